"""Each algorithm learns: the values and policies that small tasks are known to have."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose
from probes import DIAL, LINE, Recall, Table, slow
from team_probes import Whisper

import tolman
from benchmarks.tasks import chase

LOOP = [[(0, 1), (0, 1)]]
DEFAULTS = {"steps": 4000, "gamma": 0.9, "train_every": 2, "batch_size": 32, "num_envs": 8}
DEFAULTS |= {"eval_every": 0}
SHORT = DEFAULTS | {"steps": 1000}


def fork(unit):
    """Patience pays, but only if the second choice is right too."""
    return [[(None, unit), (1, 0)], [(None, 4 * unit), (None, -6 * unit)]]


# A wrong turn pays a little and ends the episode. Of three right ones, only the last pays.
CHAIN = [[(None, 0.1), (1, 0)], [(2, 0), (None, 0.1)], [(None, 0.1), (None, 8)]]
SMALL = {"gamma": 0.8, "hidden": 16, "num_envs": 8, "eval_every": 0}


def reaches(bar, env, **settings):
    """With one of three seeds. Some seeds fail, and a processor's rounding decides which."""
    for seed in range(3):
        score = tolman.evaluate(tolman.train(env, seed=seed, **settings), env, seed=1).mean
        print(f"Seed {seed} scores {score}.")
        if score >= bar:
            return True
    return False


def chain():
    return Table(CHAIN)


@pytest.mark.parametrize(
    "head",
    [{}, {"distributional": True, "atoms": 21}, {"quantiles": 8}],
    ids=["scalar", "categorical", "quantiles"],
)
def test_q_learning_bootstraps_a_late_reward(head):
    settings = {"steps": 3000, "n_step": 1, "train_every": 2, "batch_size": 32}
    agent = tolman.train(chain, preset="dqn", learning_rate=0.01, **SMALL, **settings, **head)
    expected = [[0.1, 8 * 0.8**2], [8 * 0.8, 0.1], [0.1, 8]]
    assert_allclose([agent.values([state]) for state in range(3)], expected, atol=0.5)
    assert tolman.evaluate(agent, chain, episodes=1).mean == 8


@pytest.mark.parametrize(
    "settings",
    [
        {"preset": "reinforce", "n_step": 4},
        {"preset": "a2c", "n_step": 1, "train_every": 8},  # later rewards come by the critic alone
        {"preset": "ppo"},
    ],
    ids=lambda settings: settings["preset"],
)
def test_a_policy_gradient_credits_the_steps_before_a_reward(settings):
    plan = {"steps": 4000, "train_every": 64, "learning_rate": 0.01}
    agent = tolman.train(chain, **SMALL | plan | settings)
    assert tolman.evaluate(agent, chain, episodes=1).mean == 8
    if agent.preset != "reinforce":
        assert_allclose([agent.values([s]) for s in range(3)], [8 * 0.8**2, 8 * 0.8, 8], atol=1)


class Throw(gymnasium.Env):
    """The first action is a throw, best at 4. It is shown, and paid for a step later."""

    observation_space, action_space = spaces.Box(-2, 6, (2,), np.float32), DIAL

    def reset(self, *, seed=None, options=None):
        self.thrown = None
        return np.float32([0, 0]), {}

    def step(self, action):
        if self.thrown is None:
            self.thrown = float(action[0])
            return np.float32([1, self.thrown]), 0.0, False, False, {}
        return np.float32([0, 0]), 10 - (self.thrown - 4) ** 2, True, False, {}


@pytest.mark.parametrize(
    "settings",
    [{"preset": "ddpg", "bounding": "invert"}, {"preset": "td3"}, {"preset": "sac"}],
    ids=lambda settings: settings["preset"],
)
def test_an_actor_follows_a_critic_that_bootstraps(settings):
    plan = {"steps": 3000, "n_step": 1, "train_every": 2, "batch_size": 32, "hidden": 32}
    agent = tolman.train(Throw, learning_rate=0.005, **SMALL | plan, **settings)
    assert agent.act([0, 0])[0] == pytest.approx(4, abs=0.7)
    assert agent.values([0, 0]) == pytest.approx(10 * 0.8, abs=1.5)


def test_a_time_limit_is_not_an_end():
    agent = tolman.train(lambda: Table(LOOP, limit=5), **DEFAULTS)
    assert_allclose(agent.values([0]), 10, rtol=0.03)


def test_an_end_at_the_time_limit_is_an_end():
    agent = tolman.train(lambda: Table(LOOP, limit=1, ends_at_limit=True), **DEFAULTS)
    assert_allclose(agent.values([0]), 1, rtol=0.03)


@pytest.mark.parametrize(
    ("unit", "scale", "offset"),
    [slow(1, 1, 0), (1e6, 1e-6, 0), (1e-6, 1e3, 1e6), slow(-1e3, 1, -1e4)],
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
def test_the_default_for_continuous_actions_learns_from_pixels():
    agent = tolman.train(chase, steps=8000)
    assert agent.preset == "drq"
    assert tolman.evaluate(agent, chase).mean > -4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "preset", "steps", "bar"),
    [
        ("tolman/CartPole-v0", "dqn", 50_000, 475),
        pytest.param("CartPole-v1", "rainbow", 50_000, 475, marks=pytest.mark.long),
        pytest.param("CartPole-v1", "dqn-clamp", 50_000, 70, marks=pytest.mark.long),
        ("MountainCar-v0", "dqn", 120_000, -115),
        ("FrozenLake-v1", "dqn", 50_000, 0.6),
        ("Taxi-v4", "dqn", 100_000, 6),
        ("tolman/CartPole-v0", "ppo", 100_000, 475),
        ("tolman/CartPole-v0", "a2c", 500_000, 475),
        ("tolman/CartPole-v0", "reinforce", 1_000_000, 450),
        ("tolman/CartPole-v0", "a3c", 300_000, 200),
        ("Pendulum-v1", "sac", 10_000, -180),
        pytest.param("tolman/CartPole-v0", "sac", 30_000, 475, marks=pytest.mark.long),
        ("Pendulum-v1", "td3", 20_000, -180),
        ("Pendulum-v1", "ddpg", 20_000, -180),
        ("Pendulum-v1", "ppo", 300_000, -250),
    ],
)
def test_the_final_policy_is_good(env, preset, steps, bar):
    assert reaches(bar, env, preset=preset, steps=steps)


@pytest.mark.long
@pytest.mark.parametrize("preset", ["dqn-nips", "dqn-nature", "double-dueling", "dqn-graves"])
def test_the_classic_presets_learn_from_pixels(preset):
    """Only the horizons and the convolutions are scaled down to the task."""
    horizons = {"warmup": 500, "epsilon_steps": 5000, "replay_size": 10_000, "epsilon_frozen": 0}
    horizons |= {} if preset == "dqn-nips" else {"target_every": 250}
    task = {"env": "tolman/Catch-v0", "env_args": {"size": 6}}
    agent = tolman.train(**task, preset=preset, steps=20_000, convs=[(16, 3, 1)], **horizons)
    assert tolman.evaluate(agent, **task).mean > 0.8


class Aim(gymnasium.Env):
    """Pays most for the action that is shown, in odd units."""

    observation_space, action_space = LINE, DIAL

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wanted = self.np_random.choice([0, 5])
        return np.float32([1e4 + self.wanted]), {}

    def step(self, action):
        return np.float32([1e4]), 1e3 * (10 - (action[0] - self.wanted) ** 2), True, False, {}


@pytest.mark.parametrize(
    "settings",
    [
        slow({}),
        slow({"preset": "ddpg", "bounding": "invert"}),
        {"preset": "ppo", "initial_std": 0.15},
    ],
    ids=str,
)
def test_the_best_action_and_its_value_are_learnt(settings):
    agent = tolman.train(Aim, steps=3000, eval_every=0, hidden=32, batch_size=32, **settings)
    assert_allclose([agent.act([1e4 + wanted])[0] for wanted in (0, 5)], [0, 5], atol=0.6)
    assert agent.values([1e4]) == pytest.approx(1e4, rel=0.15)


@pytest.mark.parametrize("unit", [1e-5, slow(1e5)])
def test_a_time_limit_is_not_an_end_at_any_scale(unit):
    settings = {"preset": "ppo", "steps": 8000, "gamma": 0.9, "hidden": 16, "eval_every": 0}
    agent = tolman.train(lambda: Table([[(0, unit), (0, unit)]], limit=5), **settings)
    assert agent.values([0]) == pytest.approx(10 * unit, rel=0.03)


class Locks(gymnasium.Env):
    """Pays each entry of the action. The best of the first branch is masked."""

    observation_space, action_space = LINE, spaces.MultiDiscrete([3, 2], start=[-1, 5])

    def action_masks(self):
        return [1, 1, 0, 1, 1]

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, "f"), {}

    def step(self, action):
        assert action[0] != 1
        return np.zeros(1, "f"), float(action.sum()), True, False, {}


@pytest.mark.parametrize("preset", ["reinforce", slow("ppo"), slow("sac")])
def test_masked_branches_are_learnt(preset):
    agent = tolman.train(Locks, preset=preset, steps=1500, hidden=8, eval_every=0)
    assert tolman.evaluate(agent, Locks, episodes=2).mean == 6


@pytest.mark.parametrize(
    "settings",
    [
        {"preset": "dqn", "steps": 2000, "batch_size": 32, "sequence_length": 8, "burn_in": 2},
        slow({"preset": "ppo", "steps": 5000, "n_step": 8}),
    ],
    ids=["dqn", "ppo"],
)
def test_a_cue_is_remembered(settings):
    small = {
        "recurrent": True,
        "hidden": 8,
        "lstm_size": 8,
        "after_lstm": (),
        "learning_rate": 5e-3,
    }
    agent = tolman.train(lambda: Recall(3), eval_every=0, **small, **settings)
    assert tolman.evaluate(agent, lambda: Recall(3), episodes=30).mean == 1


@pytest.mark.slow
def test_a3c_lstm_remembers_too():
    assert reaches(1, lambda: Recall(3), preset="a3c-lstm", steps=60_000)


@pytest.mark.parametrize(
    "update",
    [
        {"preset": "commnet"},
        slow({"preset": "reinforce", "communication_rounds": 1}),
        slow({"preset": "a2c", "communication_rounds": 3}),
        slow({"preset": "commnet", "recurrent": True}),
    ],
    ids=str,
)
def test_a_team_passes_on_a_secret_that_pays_later(update):
    settings = {"hidden": 16, "num_envs": 4, "n_step": 4, "train_every": 32, "learning_rate": 0.01}
    agent = tolman.train(lambda: Whisper(1), steps=3000, eval_every=0, **settings, **update)
    assert tolman.evaluate(agent, lambda: Whisper(1), episodes=16).mean == 1
