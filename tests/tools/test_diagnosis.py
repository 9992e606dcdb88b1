"""Each diagnosis, on a real run that is made to fail in that way."""

import gymnasium
import numpy as np
import pytest
from probes import Table, bare, plain, slow

import tolman
from tolman.presets.run_config import RunConfig
from tolman.tools.diagnosis import Diagnosis

CHOICE = [[(None, 0), (None, 1)]]
SHORT = {"steps": 2000, "eval_every": 0, "log_every": 100}


def findings(folder, env, settings):
    tolman.train(env, out=folder, **settings | SHORT)
    return dict(Diagnosis.of(folder).findings())


class Fading(gymnasium.Wrapper):
    """From the 600th step of an environment on, what it pays has nothing to do with the action."""

    played = 0

    def step(self, action):
        self.played += 1
        return super().step(action if self.played < 600 else self.np_random.integers(2))


class Deaf(gymnasium.Wrapper):
    def step(self, action):
        return super().step(self.np_random.integers(2))


@pytest.mark.parametrize(
    "settings", [plain(), slow(bare("a2c", learning_rate=0.03))], ids=["q", "policy"]
)
def test_a_healthy_run_is_never_warned(settings, tmp_path):
    warned = []

    def look(event):
        if event.kind == "learning":
            warned.extend(Diagnosis.of(tmp_path).findings())

    agent = tolman.train(lambda: Table(CHOICE), out=tmp_path, callback=look, **settings | SHORT)
    assert tolman.evaluate(agent, Table(CHOICE), episodes=1).mean == 1
    assert not warned


def test_no_better_than_random(tmp_path):
    assert list(findings(tmp_path, lambda: Deaf(Table(CHOICE, offset=1)), plain())) == [
        "no better than random"
    ]


@pytest.mark.slow
def test_the_first_episodes_to_end_are_no_baseline(tmp_path):
    """They are the shortest, so an agent that never changes would seem to improve."""
    settings = bare("a2c", learning_rate=1e-12, num_envs=32, steps=20_000, eval_every=0)
    tolman.train("CartPole-v1", out=tmp_path, **settings)
    assert list(dict(Diagnosis.of(tmp_path).findings())) == ["no better than random"]


def test_a_collapse(tmp_path):
    found = findings(tmp_path, lambda: Fading(Table(CHOICE, offset=1)), plain(warmup=200))
    assert "fallen back to 0." in found["collapse"]


def test_q_values_beyond_the_rewards(tmp_path):
    """Large steps towards a target that moves with them."""
    settings = plain(learning_rate=0.03, target="none", hidden=(32, 32), loss="huber")
    found = findings(tmp_path, "CartPole-v1", settings)
    assert "target=soft" in found["impossible values"]


def test_dead_units(tmp_path):
    settings = plain(learning_rate=30, hidden=(16, 16))
    found = findings(tmp_path, "CartPole-v1", settings)
    assert "layer_norm=true" in found["dead units"]


def test_vanished_entropy(tmp_path):
    settings = bare("a2c", learning_rate=1, entropy_weight=0)
    found = findings(tmp_path, lambda: Deaf(Table(CHOICE, offset=1)), settings)
    assert "entropy_weight=0.02" in found["vanished entropy"]


def verdict(returns, evaluations=(), reward=1):
    """On made-up lines: an episode for each step, with noise of 20."""
    settings = {"log_every": 100, "epsilon_steps": 10}
    diagnosis, rng = (
        Diagnosis(RunConfig(steps=len(returns), settings=settings)),
        np.random.default_rng(0),
    )
    learning = {"kind": "learning", "loss_mean": 1, "epsilon": 0, "dead_units": {}}
    for step, mean in enumerate(returns, 1):
        total = reward * rng.normal(mean, 20)
        diagnosis.add({"kind": "episode", "step": step, "return": total, "length": 1})
        if step % 100 == 0:
            diagnosis.add(learning | {"step": step, "reward_max": reward, "reward_mean": 0})
    for mean in evaluations:
        line = {"kind": "evaluation", "step": len(returns), "episodes": 10, "cut": 0}
        diagnosis.add(line | dict.fromkeys(("mean", "min", "max"), mean) | {"standard_error": 6})
    return [name for name, _ in diagnosis.verdict()]


def test_trends_show_beside_a_very_poor_start():
    start = [-14_000] * 100
    assert verdict([*start, *[-700] * 900], [-705, -700]) == ["plateau"]
    assert verdict([*start, *np.linspace(-900, -700, 900)]) == ["still improving"]
    assert verdict([*start, *[-700] * 700, *[-1000] * 200]) == ["fell back"]
    assert verdict([*start, *[-900] * 900], [-700, -850]) == ["fell back"]
    assert verdict([0] * 1000, reward=0) == ["no reward seen"]
