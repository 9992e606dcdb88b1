"""Agents learn the values that probe environments are known to have."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose
from probes import Recall, Table

import tolman

LOOP = [[(0, 1), (0, 1)]]
DEFAULTS = {"steps": 4000, "gamma": 0.9, "train_every": 2, "batch_size": 32, "num_envs": 8}
SHORT = DEFAULTS | {"steps": 1000}


def fork(unit):
    """Patience pays, but only if the second choice is right too."""
    return [[(None, unit), (1, 0)], [(None, 4 * unit), (None, -6 * unit)]]


def test_a_time_limit_is_not_an_end():
    agent = tolman.train(lambda: Table(LOOP, limit=5), **DEFAULTS)
    assert_allclose(agent.values([0]), 10, rtol=0.03)


def test_an_end_at_the_time_limit_is_an_end():
    agent = tolman.train(lambda: Table(LOOP, limit=1, ends_at_limit=True), **DEFAULTS)
    assert_allclose(agent.values([0]), 1, rtol=0.03)


@pytest.mark.parametrize(
    ("unit", "scale", "offset"), [(1, 1, 0), (1e6, 1e-6, 0), (1e-6, 1e3, 1e6), (-1e3, 1, -1e4)]
)
def test_values_are_right_at_any_scale(unit, scale, offset):
    env = Table(fork(unit), scale=scale, offset=offset)
    agent = tolman.train(lambda: Table(fork(unit), scale=scale, offset=offset), **DEFAULTS)
    later = np.array([4 * unit, -6 * unit])
    assert_allclose(agent.values(env.show(1)), later, atol=0.15 * abs(unit))
    assert_allclose(agent.values(env.show(0)), [unit, 0.9 * later.max()], atol=0.3 * abs(unit))


@pytest.mark.slow
def test_rainbow_learns_the_values_too():
    agent = tolman.train(
        lambda: Table(fork(100)), preset="rainbow", n_step=1, atoms=11, hidden=16, **DEFAULTS
    )
    assert_allclose([agent.values([0]), agent.values([1])], [[100, 360], [400, -600]], atol=40)


class Match(gymnasium.Env):
    """Pays 1 for each entry of the action that repeats the observation's."""

    observation_space = action_space = spaces.MultiDiscrete([3, 2], start=[-1, 5])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wanted = self.np_random.integers([-1, 5], [2, 7])
        return self.wanted, {}

    def step(self, action):
        return self.wanted, (action == self.wanted).sum(), True, False, {}


def test_branches_and_offsets_of_multi_discrete_spaces():
    agent = tolman.train(Match, **SHORT)
    assert tolman.evaluate(agent, Match, episodes=30).mean == 2
    assert [len(branch) for branch in agent.values([0, 5])] == [3, 2]


def test_a_history_remembers():
    agent = tolman.train(Recall, **SHORT, history=2)
    assert tolman.evaluate(agent, Recall, episodes=30).mean == 1


def test_the_default_for_pixels_learns_catch():
    agent = tolman.train("tolman/Catch-v0", steps=3000, train_every=4, env_args={"size": 5})
    assert agent.preset == "atari-fast"
    assert tolman.evaluate(agent, "tolman/Catch-v0", env_args={"size": 5}).mean > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "preset", "steps", "bar"),
    [
        ("tolman/CartPole-v0", "dqn", 50_000, 475),
        ("CartPole-v1", "rainbow", 50_000, 475),
        ("CartPole-v1", "dqn-clamp", 50_000, 150),
        ("MountainCar-v0", "dqn", 120_000, -115),
        ("FrozenLake-v1", "dqn", 50_000, 0.6),
        ("Taxi-v4", "dqn", 100_000, 6),
        ("tolman/CartPole-v0", "ppo", 100_000, 475),
        ("tolman/CartPole-v0", "a2c", 500_000, 475),
        ("tolman/CartPole-v0", "reinforce", 1_000_000, 450),
        ("tolman/CartPole-v0", "a3c", 300_000, 200),
        ("Pendulum-v1", "td3", 20_000, -180),
        ("Pendulum-v1", "ddpg", 20_000, -180),
        ("Pendulum-v1", "ppo", 300_000, -250),
    ],
)
def test_the_final_policy_is_good(env, preset, steps, bar):
    agent = tolman.train(env, preset=preset, steps=steps)
    assert tolman.evaluate(agent, env, seed=1).mean >= bar


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["dqn-nips", "dqn-nature", "double-dueling", "dqn-graves"])
def test_the_classic_presets_learn_from_pixels(preset):
    """Only the horizons and the convolutions are scaled down to the task."""
    horizons = {"warmup": 500, "epsilon_steps": 5000, "replay_size": 10_000, "epsilon_frozen": 0}
    horizons |= {} if preset == "dqn-nips" else {"target_every": 250}
    task = {"env": "tolman/Catch-v0", "env_args": {"size": 6}}
    agent = tolman.train(**task, preset=preset, steps=20_000, convs=[(16, 3, 1)], **horizons)
    assert tolman.evaluate(agent, **task).mean > 0.8
