"""SAC on tasks whose soft values and policies are known."""

import math

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose
from probes import DIAL, LINE, Recall, Table, network_of, slow, state_of

import tolman

PLAN = {"preset": "sac", "steps": 3000, "hidden": 16, "batch_size": 32, "eval_every": 0}
PLAN |= {"learning_rate": 0.01, "train_every": 2, "num_envs": 8, "n_step": 1, "actor_every": 1}
FIXED = {"normalize_rewards": False, "reward_scale": 1, "temperature": 1, "temperature_rate": 0}


def test_discrete_actions_learn_the_soft_values():
    """With α = 1, V = log Σ exp Q. Here Q = reward + V / 2, so V = 2 log(1 + e)."""
    agent = tolman.train(lambda: Table([[(0, 0), (0, 1)]], limit=20), gamma=0.5, **PLAN, **FIXED)
    assert_allclose(agent.values([0]), np.array([0, 1]) + math.log(1 + math.e), atol=0.1)


class Hill(gymnasium.Env):
    """One step, which pays most for the middle of the action's range."""

    observation_space, action_space = LINE, DIAL

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), -(float(action[0] - 2) ** 2), True, False, {}


@pytest.mark.parametrize("settings", [{}, slow({"batch_norm": False})], ids=str)
def test_the_temperature_brings_the_entropy_to_its_target(settings):
    """On the scale of ±1 the reward is -16 a², so the best Gaussian has σ² = α / 32."""
    events = []
    agent = tolman.train(Hill, target_std=0.2, callback=events.append, **PLAN, **settings)
    last = [event.metrics for event in events if event.kind == "learning"][-1]
    assert last["entropy_mean"] == pytest.approx(
        math.log(0.2 * math.sqrt(2 * math.pi * math.e)), abs=0.15
    )
    assert last["temperature_mean"] == pytest.approx(32 * 0.2**2, rel=0.35)
    assert agent.act([0])[0] == pytest.approx(2, abs=0.4)
    assert agent.values([0]) == pytest.approx(0, abs=0.4)

    towers = network_of(agent, state_of(agent), "critics").towers
    lengths = [np.linalg.norm(tower.dense[0].weight, axis=1) for tower in towers]
    assert np.allclose(lengths, 1, atol=1e-4) == agent.settings.batch_norm


class Sign(Recall):
    """The cue is named by the side of a continuous action."""

    action_space = spaces.Box(-1, 1, (1,), np.float32)

    def step(self, action):
        return super().step(int(action[0] > 0))


@pytest.mark.slow
@pytest.mark.parametrize("task", [Recall, Sign])
def test_an_lstm_remembers_a_cue(task):
    memory = {"lstm_size": 8, "after_lstm": (), "sequence_length": 8, "burn_in": 2}
    agent = tolman.train(lambda: task(3), recurrent=True, **PLAN | {"steps": 5000}, **memory)
    assert tolman.evaluate(agent, lambda: task(3), episodes=30).mean == 1
