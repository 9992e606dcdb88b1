import time

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from team_probes import Shifts

from tolman.agent.choosing import for_env
from tolman.envs.factory import EnvFactory
from tolman.tools.check import survey
from tolman.tools.check.findings import find_troubles


class Faulty(gymnasium.Env):
    """Sound, but for its one `fault`."""

    observation_space = spaces.Box(-1e9, 1e9, (2,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, fault=None):
        self.fault, self.shown = fault, np.zeros(2, np.float32)
        if fault == "bounds":
            self.observation_space = spaces.Box(0, 0.999 * np.float32([1, 0.5]))

    def show(self):
        rng = np.random.default_rng() if self.fault == "seed" else self.np_random
        values = (
            0.999 * rng.random(2) * {"large": 1e6, "small": 1e-6, "blind": 0}.get(self.fault, 1)
        )
        self.shown[:] = values
        return {"reuse": self.shown, "dtype": values}.get(self.fault, self.shown.copy())

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.show(), {}

    def step(self, action):
        self.age += 1
        time.sleep(0.003 * (self.fault == "slow"))
        reward = {"zero": 0, "constant": -1, "huge": 1e6 * action}.get(self.fault, action)
        ended = self.age == 5 and self.fault != "endless"
        return self.show(), float(reward), int(ended) if self.fault == "flag" else ended, False, {}


class Strict(Faulty):
    def action_masks(self):
        return np.array([self.age % 2, 1 - self.age % 2])

    def step(self, action):
        if not self.action_masks()[action]:
            raise ValueError("illegal move")
        return super().step(action)


def troubles(env, monkeypatch):
    monkeypatch.setattr(survey, "_MOST_STEPS", 150)
    monkeypatch.setattr("tolman.tools.check.findings._SLOW", 0.0025)
    with EnvFactory(env) as source:
        plan = for_env(source, None, None, 0, {})
        return dict(find_troubles(survey.Survey(source, plan, 0), plan.settings))


@pytest.mark.parametrize(
    ("fault", "name", "words"),
    [
        ("bounds", "outside the space", "observation[1] ranges"),
        ("dtype", "outside the space", "is float64"),
        ("large", "bad scale", "1e+06"),
        ("small", "bad scale", "1e-06"),
        ("blind", "constant observation", "never changed"),
        ("reuse", "reused arrays", "share"),
        ("seed", "seed ignored", "np_random"),
        ("zero", "no reward", "150 random steps"),
        ("constant", "constant reward", "-1"),
        ("huge", "huge rewards", "1e+06"),
        ("endless", "endless episodes", "max_episode_steps"),
        ("slow", "slow step", "--workers"),
        ("flag", "Gymnasium's checker", "terminated"),
    ],
)
def test_each_fault_is_named_and_nothing_else(fault, name, words, monkeypatch):
    found = troubles(lambda: Faulty(fault), monkeypatch)
    assert list(found) == [name]
    assert words in found[name]


@pytest.mark.parametrize(
    "env", [Faulty, Strict, "CartPole-v1", "Pendulum-v1", "Blackjack-v1", Shifts]
)
def test_a_sound_environment_gets_no_warning(env, monkeypatch):
    assert troubles(env, monkeypatch) == {}


def test_the_command_ends_with_the_costs(run):
    lines = run("check", "CartPole-v1", "--steps", "20k", "--set", "hidden=8").splitlines()
    assert lines[-4] == "Preset: dqn, for 20,000 steps."
    assert lines[-3].startswith("Memory: 0.6 MB for the replay")
    assert lines[-2].startswith("Time: about")
