import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tolman.maths import randomness
from tolman.maths.losses import td_loss
from tolman.maths.moments import Moments
from tolman.maths.optimizers import Optimizer
from tolman.maths.packing import Packing
from tolman.maths.returns import best_action, n_step_return, pick, project
from tolman.settings.schema import Settings


def test_n_step_return_bootstraps_only_past_a_truncation():
    rewards = np.array([[1, 1, 1], [2, 2, 2], [0, 0, 4]], np.float32)
    total, discount = n_step_return(rewards, np.array([2, 2, 3]), np.array([0, 1, 0], bool), 0.5)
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


@pytest.mark.parametrize(
    ("kind", "losses", "slopes"),
    [
        ("huber", [0.125, 2.5, 99.5], [0.5, -1, 1]),
        ("squared", [0.25, 9, 10_000], [1, -6, 200]),
        ("clamped", [0.25, 1, 1], [1, -2, 2]),
    ],
)
def test_losses_and_their_slopes(kind, losses, slopes):
    value, target = jnp.array([1.5, -2, 101]), jnp.ones(3)
    assert_allclose(td_loss(value, target, kind, 1.0), losses)
    assert_allclose(jax.grad(lambda v: td_loss(v, target, kind, 1.0).sum())(value), slopes)


def descend(gradients, **settings):
    optimizer = Optimizer(Settings(**settings))
    weights = np.zeros(len(gradients[0]), np.float32)
    state, path = optimizer.init(weights), []
    for gradient in gradients:
        weights, state = optimizer.apply(weights, state, jnp.array(gradient, float), 0.1)
        path.append(weights)
    return np.array(path)


def test_graves_rmsprop_keeps_its_moments_and_momentum():
    # n = 2, m = 1, then n = 9, m = 2.5; so the roots are of 1 + 3 and 2.75 + 3.
    second = 0.5 * -0.1 - 0.1 * 4 / np.sqrt(5.75)
    path = descend([[2], [4]], optimizer="graves", rms_decay=0.5, momentum=0.5, optimizer_eps=3)
    assert_allclose(path[:, 0], [-0.1, -0.1 + second], rtol=1e-6)


def test_sgd_with_momentum_and_a_clipped_norm():
    path = descend([[3, 4], [0, 0.5]], optimizer="sgd", momentum=0.5, max_grad_norm=1)
    assert_allclose(path, [[-0.06, -0.08], [-0.09, -0.17]], rtol=1e-6)


def test_adam_first_moves_by_the_learning_rate():
    assert_allclose(descend([[1e-3, -50]], optimizer="adam"), [[-0.1, 0.1]], rtol=1e-4)


def test_moments_equal_those_of_all_batches_together():
    data = np.random.default_rng(0).normal([1e4, 0], [1, 1e-6], (5, 20, 2)).astype(np.float32)
    moments = Moments.identity((2,))
    for count, batch in enumerate(data, 1):
        moments = moments.update(batch, 1 / count)
    assert_allclose(moments.mean, data.mean((0, 1), dtype=float), rtol=1e-4)
    assert_allclose(moments.variance, data.var((0, 1), dtype=float), rtol=1e-2)
    assert_allclose(np.std(moments.standardize(data), (0, 1)), 1, rtol=0.03)


def test_packing_round_trips_and_gives_views():
    tree = {"a": np.arange(6.0).reshape(2, 3), "b": np.float64(7), "c": np.arange(9), "d": np.True_}
    packing = Packing(tree, largest=6)
    assert len(packing.pack(tree).arrays) == 3
    jax.tree.map(assert_array_equal, packing.unpack(packing.pack(tree)), tree)
    packed = packing.zeros(2)
    packing.unpack(packed)["a"][1, 1, 2] = 5
    assert packed.arrays[0][1].tolist() == [0, 0, 0, 0, 0, 5, 0]


def test_random_draws_are_uniform_and_unrelated():
    def step(key, _):
        draws = [randomness.uniform(randomness.fold(key, purpose), (4,)) for purpose in (0, 1)]
        return randomness.advance(key), jnp.concatenate(draws)

    draws = np.array(jax.lax.scan(step, np.array([2**32 - 9, 0], np.uint32), length=20_000)[1])
    assert 0 < draws.min() < draws.max() < 1
    assert_allclose(np.histogram(draws, 10, (0, 1))[0] / draws.size, 0.1, atol=0.004)
    assert_allclose(np.corrcoef(np.hstack([draws[1:], draws[:-1]]).T), np.eye(16), atol=0.03)
    normal = randomness.normal(randomness.make_key(0), (50_000,))
    assert_allclose([normal.mean(), normal.std()], [0, 1], atol=0.02)


def test_a_key_counts_in_64_bits():
    assert_array_equal(randomness.advance(np.array([2**32 - 1, 7], np.uint32)), [0, 8])
