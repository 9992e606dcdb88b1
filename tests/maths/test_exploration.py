import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from probes import KEY

from tolman.experience import Action
from tolman.maths import randomness
from tolman.maths.exploration import HeldAction, drift, epsilon_greedy


@pytest.mark.parametrize("reversion", [1, 0.15])
def test_noise_is_each_streams_own_and_starts_anew_with_its_episode(reversion):
    before, first = np.full((8000, 1), 2, np.float32), np.arange(8000) < 4000
    new, old = drift(before, first, reversion, randomness.make_key(0)).reshape(2, -1)
    kept = 1 - reversion
    expected = [0, 1, 2 * kept, np.sqrt(1 - kept**2)]
    assert_allclose([new.mean(), new.std(), old.mean(), old.std()], expected, atol=0.05)


def test_each_stream_has_its_own_coin_and_explores_only_legal_actions():
    greedy, mask = np.full((4000, 1), 2), np.tile([False, True, True], (4000, 1, 1))
    action, _ = jax.jit(epsilon_greedy)(
        Action.from_discrete(greedy), mask, np.zeros(4000, bool), 0.5, None, KEY
    )
    assert_allclose(np.bincount(action.discrete[:, 0]) / 4000, [0, 0.25, 0.75], atol=0.02)


def test_a_held_action_ends_with_its_episode_or_its_legality():
    hold = HeldAction(Action.from_discrete(np.ones((4, 1), np.int32)), np.int32([3, 3, 3, 0]))
    mask = np.array([[[1, 1]], [[1, 1]], [[1, 0]], [[1, 1]]], bool)
    first = np.array([0, 1, 0, 0], bool)
    greedy = Action.from_discrete(np.zeros((4, 1), np.int32))
    action, hold = jax.jit(epsilon_greedy)(greedy, mask, first, 0.0, hold, KEY)
    assert_array_equal(action.discrete[:, 0], [1, 0, 0, 0])
    assert_array_equal(hold.remaining, [2, 0, 0, 0])
