import math

import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose
from probes import LINE, TWO

import tolman
from tolman.maths.optimizers import Optimizer
from tolman.settings.schema import Settings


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


def test_the_rmsprop_of_a3c_has_its_epsilon_inside_the_root():
    optimizer, weights = Optimizer(tolman.Agent(LINE, TWO, preset="a3c").settings), np.zeros(1, "f")
    weights, _ = optimizer.apply(weights, optimizer.init(weights), np.float32([3]), 1.0)
    assert_allclose(weights, -3 / math.sqrt(0.01 * 9 + 0.1), rtol=1e-5)
