import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tolman.experience import Transitions
from tolman.maths.indexing import best_action, pick
from tolman.maths.returns import advantages, project, share_advantages


def test_n_step_return_bootstraps_only_past_a_truncation():
    rewards = np.array([[1, 1, 1], [2, 2, 2], [0, 0, 4]], np.float32)
    ends = {"length": np.array([2, 2, 3]), "terminated": np.array([0, 1, 0], bool)}
    batch = Transitions(**dict.fromkeys(Transitions._fields) | {"reward": rewards, **ends})
    total, discount = batch.n_step_return(0.5)
    assert_allclose(total + discount * 8, [4, 2, 4])


def test_best_action_is_legal_and_pick_ignores_the_rest():
    values = np.array([[9.0, 1, 2], [-5, -7, 100]])
    best = best_action(values, np.array([[0, 1, 1], [1, 1, 0]], bool))
    assert_array_equal(best, [2, 0])
    assert_array_equal(pick(values[..., None], best), [[2], [-5]])


def test_projection_shares_mass_between_neighbours_and_clips():
    support = np.array([-1, 0, 1, 5], np.float32)
    points, mass = np.array([-7, 0, 0.25, 2, 9]), np.array([0.1, 0.2, 0.4, 0.2, 0.1])
    assert_allclose(project(points, mass, support), [0.1, 0.5, 0.25, 0.15], rtol=1e-6)


def column(*values, dtype=np.float32):
    return np.array(values, dtype)[:, None]


@pytest.mark.parametrize(
    ("lambda_", "expected"), [(1, [3.5, 4, 5]), (0.5, [2.1875, 2.75, 5]), (0, [1.5, 1.5, 5])]
)
def test_advantages(lambda_, expected):
    never = column(0, 0, 0, dtype=bool)
    found = advantages(
        column(1, 2, 4), column(0, 1, 1), column(1, 1, 4), never, never, 0.5, lambda_
    )
    assert_allclose(found[:, 0], expected)


@pytest.mark.parametrize(("terminated", "expected"), [(False, [4, 6, 100]), (True, [2, 2, 100])])
def test_nothing_leaks_back_from_the_next_episode(terminated, expected):
    ends, first = column(0, terminated, 0, dtype=bool), column(1, 0, 1, dtype=bool)
    found = advantages(column(1, 2, 100), column(0, 0, 0), column(0, 8, 0), ends, first, 0.5, 1)
    assert_allclose(found[:, 0], expected)


@pytest.mark.parametrize(
    ("other", "expected"), [([1, 3], [4, 4]), ([3, 1], [2, 6]), ([2, 2], [2, 6])], ids=str
)
def test_advantages_are_shared_as_far_as_rewards_are(other, expected):
    reward, acted = np.float32([[1, 3], other, [50, 9]]).T, np.array([[1, 1, 0]] * 2, bool)
    shared = share_advantages(np.float32([[2, 6, 100]] * 2), reward, acted, 1)
    assert_allclose(shared[0, :2], expected)
