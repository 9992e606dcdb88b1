"""The loop that compiled environments run in."""

import os
import re

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose
from probes import LINE, bare, collectors_of, plain, runtime_of, slow

import tolman
from tolman.envs.factory import EnvFactory
from tolman.training import evaluator
from tolman.training.compiled_loop import CompiledLoop, Schedule


class Corridor(tolman.CompiledEnv):
    """Deterministic, with ends of both kinds, offset actions and a mask."""

    observation_space = spaces.Dict({"place": spaces.Discrete(5, start=-2), "again": LINE})
    action_space = spaces.Discrete(3, start=-1)
    max_episode_steps = 6

    def __init__(self, prize=3.0):
        self.prize = prize

    def show(self, place):
        return {"place": place, "again": place[None] / 2}

    def reset(self, key):
        return jnp.int32(0), self.show(jnp.int32(0))

    def step(self, state, action, key):
        place = state + action
        return place, self.show(place), jnp.where(place == 2, self.prize, -0.1), place == 2

    def action_mask(self, state):
        return jnp.array([state > -2, True, True])


SETTINGS = plain(steps=601, history=2, n_step=2, prioritized=True, replay_size=200)


@pytest.mark.parametrize(
    ("settings", "value"),
    [
        (SETTINGS, "q"),
        slow(bare("a2c", steps=601, recurrent=True, lstm_size=4, after_lstm=()), "value"),
    ],
)
def test_both_loops_learn_the_same(settings, value):
    def train(env):
        events = []
        agent = tolman.train(env, callback=events.append, **settings, eval_every=0)
        episodes = [event.metrics for event in events if event.kind == "episode"]
        names = ("step", "return", "length", "epsilon", f"{value}_first", f"{value}_mean")
        return agent, [[episode[name] for name in names] for episode in episodes]

    task = Corridor()
    compiled, compiled_episodes = train(task)
    hosted, hosted_episodes = train(lambda: gymnasium.Wrapper(task.to_gymnasium()))
    assert compiled.steps == hosted.steps == 601
    assert_allclose(compiled_episodes, hosted_episodes, atol=1e-4)
    start = {"place": 0, "again": [0]}
    assert np.any(compiled.values(start))
    assert_allclose(compiled.values(start), hosted.values(start), atol=1e-4)


def test_several_seeds_at_once_equal_each_alone(tmp_path):
    settings = plain(steps=200)
    agents = tolman.train_seeds("tolman/CartPole-v0", seeds=[3, 4], **settings)
    alone = tolman.train("tolman/CartPole-v0", seed=4, **settings)
    agents[1].save(tmp_path)
    first, second, expected = (
        a.values(np.ones(4)) for a in (agents[0], tolman.load(tmp_path), alone)
    )
    assert_allclose(second, expected, atol=1e-4)
    assert not np.allclose(first, second, atol=1e-4)
    assert [(agent.steps, agent.learning) for agent in agents] == [(200, False)] * 2


def test_nan_from_a_compiled_environment_is_named():
    with pytest.raises(tolman.EnvError, match=r"At step \d+ the reward is not finite"):
        tolman.train(Corridor, env_args={"prize": np.nan}, **plain())


@pytest.mark.parametrize("program", ["compiled loop", "act", "learn"])
def test_no_step_copies_the_replay(program):
    """Which would make a step's cost grow with the replay's size."""
    task = Corridor()
    settings = SETTINGS | {"replay_size": 2 * 7777}
    agent = tolman.Agent(task.observation_space, task.action_space, **settings)
    runtime, loop = runtime_of(agent), CompiledLoop([collectors_of(agent)], EnvFactory(task), 100)
    collector, buffer = collectors_of(agent).recorder, runtime.buffer
    if program == "act":
        lowered = runtime.jitted.act.compiled.lower(
            runtime.state, None, collector._actor, buffer, collector._sent, True
        )
    elif program == "learn":
        lowered = runtime.jitted.learn.compiled.lower(
            runtime.state, *buffer, np.ones(5, np.float32)
        )
    else:
        loop.start(0)
        plan = Schedule(np.ones(9), np.ones(9, int), np.ones((9, 2)), np.ones((9, 2), bool))
        lowered = loop._run_compiled.lower(runtime.state, runtime.buffer, loop._loop_state, plan, 9)
    # The quick tests' compiler fuses differently, so this one asks for a user's.
    is_changed = "fusion_emitters" in os.environ["XLA_FLAGS"]
    text = lowered.compile({"xla_cpu_use_fusion_emitters": True} if is_changed else None).as_text()
    large = re.findall(r"= \w+\[(?:7777,|487,32)\S* ([\w-]+)\(", text)
    assert "parameter" in large
    assert "copy" not in large


def test_seeds_that_train_at_once_decide_whether_to_sample_as_a_lone_run_does(monkeypatch):
    monkeypatch.setattr(evaluator, "_LEAST_STEPS_TO_COMPARE", 0)
    monkeypatch.setattr(tolman.Score, "compare", lambda *_: tolman.Difference(1, 0, (1, 1)))
    agents = tolman.train_seeds(
        Corridor, seeds=[0, 1], **bare("a2c", steps=8, sample_frozen="auto")
    )
    assert [agent.settings.sample_frozen for agent in agents] == [True, True]
