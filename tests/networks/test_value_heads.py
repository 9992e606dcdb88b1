"""Each head on outputs that are set by hand, and quantiles as an agent learns them."""

import gymnasium
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from probes import LINE, TWO

import tolman
from tolman.maths.losses import quantile_loss
from tolman.networks.value_heads import CategoricalHead, QuantileHead, ScalarHead


@pytest.mark.parametrize(
    ("head", "following"),
    [
        (ScalarHead("huber", 1), [[2], [6]]),
        (QuantileHead(0), [[1, 3], [0, 12]]),
        (CategoricalHead(np.array([-2, 2, 6])), [[-50, 50, -50], [-50, -50, 50]]),
    ],
)
def test_a_targets_mean_is_the_reward_and_the_discounted_mean_of_the_branches(head, following):
    target = head.target(np.float32([1, 1]), np.float32([0.5, 0]), np.float32([following] * 2))
    assert_allclose(head.target_mean(target), [3, 1], atol=1e-5)


@pytest.mark.parametrize(("threshold", "expected"), [(0, 0.75 + 0.75), (2, 0.34375 + 0.34375)])
def test_the_quantile_loss(threshold, expected):
    """Levels 1/4 and 3/4, at 0 and 2. The errors are (-1, 3) and (-3, 1)."""
    loss = quantile_loss(np.float32([0, 2]), np.float32([-1, 3]), threshold)
    assert loss == pytest.approx(expected)


def test_the_quantile_loss_is_least_at_the_quantiles():
    samples = np.arange(100, dtype=np.float32)
    slope = jax.grad(quantile_loss)(np.float32([24.5, 74.5]), samples, 0)
    assert_allclose(slope, 0, atol=1e-6)


class Lottery(gymnasium.Env):
    """Pays 1 for certain, or 10 one time in four: the better bet has the worse median."""

    observation_space, action_space = LINE, TWO

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        reward = 10.0 * (self.np_random.random() < 0.25) if action else 1.0
        return np.zeros(1, np.float32), reward, True, False, {}


def test_quantiles_learn_the_mean_of_a_skewed_reward():
    agent = tolman.train(Lottery, steps=3000, quantiles=16, hidden=8, n_step=1, eval_every=0)
    assert_allclose(agent.values([0]), [1, 2.5], atol=0.5)


def test_quantiles_are_a_switch_and_take_the_place_of_a_presets_categorical_head():
    settings = tolman.Agent(LINE, TWO, preset="rainbow", quantiles=True).settings
    assert (settings.quantiles, settings.distributional) == (32, False)
    with pytest.raises(tolman.SettingError, match="choose one"):
        tolman.Agent(LINE, TWO, quantiles=8, distributional=True)
