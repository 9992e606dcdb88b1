import math

import jax
import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose
from probes import KEY

from tolman.experience import Action
from tolman.maths.distributions import Categorical, Gaussian, SquashedGaussian


def test_a_masked_policy_over_two_branches():
    logits = np.tile(np.log(np.float32([[9, 1, 3], [1, 1, 50]])), (4000, 1, 1))
    mask = np.tile(np.array([[0, 1, 1], [1, 1, 0]], bool), (4000, 1, 1))
    policy = Categorical(logits, mask)
    assert_allclose(
        np.bincount(policy.sample(KEY).discrete[:, 0]) / 4000, [0, 0.25, 0.75], atol=0.02
    )
    assert policy.mode().discrete[0].tolist() == [2, 0]
    action = Action.from_discrete(np.tile([2, 1], (4000, 1)))
    assert_allclose(policy.log_probability(action), math.log(0.375), rtol=1e-5)
    assert_allclose(policy.entropy(), 0.562335 + math.log(2), rtol=1e-5)
    slope = jax.grad(lambda logits: Categorical(logits, mask).entropy().sum())(logits)
    assert np.isfinite(slope).all()
    assert not slope[~mask].any()


def test_a_gaussian_policy():
    policy = Gaussian(np.tile(np.float32([1, -1]), (4000, 1)), np.log(np.float32([0.5, 2])))
    action = Action.from_continuous(np.float32([[2, -1]]))
    assert_allclose(policy.log_probability(action), -2 - math.log(2 * math.pi), 1e-5)
    assert_allclose(policy.entropy(), 1 + math.log(2 * math.pi), rtol=1e-5)
    drawn = policy.sample(KEY).continuous
    assert_allclose([*drawn.mean(0), *drawn.std(0)], [1, -1, 0.5, 2], atol=0.08)


def test_a_squashed_gaussians_entropy_is_that_of_its_draws():
    shape = 200_000, 1
    policy = SquashedGaussian(np.full(shape, 0.5, "f"), np.full(shape, -0.5, "f"))
    actions, entropy = policy.draw(KEY)
    density, _ = np.histogram(actions, 200, (-1, 1), density=True)
    assert entropy.mean() == pytest.approx(scipy.special.entr(density).sum() / 100, abs=0.02)
