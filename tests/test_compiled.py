"""Compiled environments, and the loop that they run in."""

import re

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose
from probes import LINE, bare, plain

import tolman
from tolman.training.compiled_loop import CompiledLoop, Plan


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
        (bare("a2c", steps=601, recurrent=True, lstm_size=4, after_lstm=()), "value"),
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


@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize("task", ["CartPole", "Catch", "Forage", "Hover"])
def test_built_in_tasks_pass_gymnasiums_checker(task):
    env = gymnasium.make(f"tolman/{task}-v0", render_mode="rgb_array")
    check_env(env.unwrapped)
    env.reset(seed=0)
    assert env.render().std() > 0


def test_cart_pole_moves_like_gymnasiums():
    theirs, ours = gymnasium.make("CartPole-v1"), gymnasium.make("tolman/CartPole-v0")
    theirs.reset(seed=0)
    theirs.unwrapped.state = ours.reset(seed=0)[0]
    for step in range(100):
        expected, got = (env.step(int(step % 3 > 0)) for env in (theirs, ours))
        assert_allclose(got[0], expected[0], atol=1e-5)
        assert got[1:4] == expected[1:4]
        if got[2]:
            return
    pytest.fail("the pole never fell")


@pytest.mark.parametrize("program", ["compiled loop", "act", "learn"])
def test_no_step_copies_the_replay(program):
    """Which would make a step's cost grow with the replay's size."""
    task = Corridor()
    settings = SETTINGS | {"replay_size": 2 * 7777}
    agent = tolman.Agent(task.observation_space, task.action_space, **settings)
    runtime, loop = agent._runtime, CompiledLoop([agent._collectors], task, 100)
    collector, memory = agent._collectors.recorder, runtime.memory
    if program == "act":
        lowered = runtime.jitted.act.compiled.lower(
            runtime.learner, None, collector._actor, memory, collector._sent, True
        )
    elif program == "learn":
        lowered = runtime.jitted.learn.compiled.lower(
            runtime.learner, *memory, np.ones(3, np.float32)
        )
    else:
        loop.start(0)
        plan = Plan(np.ones(9), np.ones(9, int), np.ones(9), np.ones(9), np.ones((9, 2), bool))
        lowered = loop._run_compiled.lower(runtime.learner, runtime.memory, loop._world, plan, 9)
    large = re.findall(r"= \w+\[(?:7777,|487,32)\S* ([\w-]+)\(", lowered.compile().as_text())
    assert "parameter" in large
    assert "copy" not in large
