import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from tolman.maths.losses import invert_gradient, policy_loss, td_loss


def test_inverted_gradients():
    action = np.float32([0, 0.5, 0.5, 1, 2, -2])
    assert_allclose(invert_gradient(np.float32([4, 4, -4, 4, 4, -4]), action), [2, 1, -3, 0, -2, 2])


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


@pytest.mark.parametrize(
    ("ratio", "advantage", "clip", "slope"),
    [
        (1, 2, 0.2, -2),
        (1.5, 2, 0.2, 0),
        (1.5, -2, 0.2, 3),
        (0.5, -2, 0.2, 0),
        (0.5, 2, 0.2, -1),
        (1.5, 2, 0, -3),
    ],
)
def test_the_clip_stops_only_changes_that_have_gone_far_enough(ratio, advantage, clip, slope):
    assert jax.grad(policy_loss)(math.log(ratio), advantage, clip) == pytest.approx(slope)
