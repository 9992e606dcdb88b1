"""Tiny environments whose values are known, and helpers that the tests share.

Those from `runtime_of` on are the tests' only way to an agent's private attributes.
"""

import json
import sys
from functools import cache

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces

from tolman.agent.checkpoints import get_arrays
from tolman.agent.clock import Rates
from tolman.buffers import pieces
from tolman.experience import Action, Observation, Transitions
from tolman.maths import randomness

LINE = spaces.Box(-np.inf, np.inf, (1,), np.float32)
TWO = spaces.Discrete(2)
DIAL = spaces.Box(-2, 6, (1,), np.float32)
KEY = randomness.make_key(0)

# Agents with equal settings and spaces share compiled code, so most tests start from these.
PLAIN = {
    "preset": "dqn",
    "steps": 1000,
    "hidden": (8,),
    "layer_norm": False,
    "normalize": False,
    "normalize_rewards": False,
    "reward_scale": 1,
    "double": False,
    "dueling": False,
    "n_step": 1,
    "num_envs": 2,
    "batch_size": 8,
    "train_every": 4,
    "warmup": 16,
    "replay_size": 400,
}

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX's signals, fork or files")


def plain(**changes):
    return PLAIN | changes


def bare(preset, **changes):
    """The same, for the other algorithms."""
    shared = ("steps", "hidden", "layer_norm", "normalize", "normalize_rewards", "reward_scale")
    return {name: PLAIN[name] for name in shared} | {"preset": preset, "num_envs": 2} | changes


class Counter(gymnasium.Env):
    """Shows the step number in one array that it overwrites, and pays that number."""

    observation_space, action_space = LINE, TWO

    def __init__(self, length=3, terminates=False):
        self.length, self.terminates = length, terminates
        self.shown = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown[0] = 0
        return self.shown, {}

    def step(self, action):
        self.shown += 1
        over = bool(self.shown[0] == self.length)
        ends = over and self.terminates, over and not self.terminates
        return self.shown, float(self.shown[0]), *ends, {}


class Table(gymnasium.Env):
    """A deterministic MDP: `table[state][action]` is (next state or None, reward)."""

    observation_space, action_space = LINE, TWO

    def __init__(self, table, limit=0, ends_at_limit=False, scale=1.0, offset=0.0):
        self.table, self.limit, self.ends_at_limit = table, limit, ends_at_limit
        self.scale, self.offset = scale, offset

    def show(self, state):
        return np.array([state * self.scale + self.offset], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.age = 0
        return self.show(0), {}

    def step(self, action):
        following, reward = self.table[self.state][action]
        self.state, self.age = following or 0, self.age + 1
        late = self.age == self.limit
        ended = following is None or (late and self.ends_at_limit)
        return self.show(self.state), reward, ended, late, {}


class Recall(gymnasium.Env):
    """Shows a cue, then `delay` blanks, and pays for naming the cue."""

    observation_space, action_space = LINE, TWO

    def __init__(self, delay=1):
        self.delay = delay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.age = self.np_random.integers(2), 0
        return np.float32([2 * self.cue - 1]), {}

    def step(self, action):
        done, self.age = self.age == self.delay, self.age + 1
        return np.float32([0]), float(done and action == self.cue), done, False, {}


class Noise(gymnasium.Env):
    """Random observations of any space, and a check of every action."""

    def __init__(self, observation_space=LINE, action_space=TWO):
        self.observation_space, self.action_space = observation_space, action_space
        self.actions = []

    def show(self):
        self.observation_space.seed(int(self.np_random.integers(2**30)))
        return self.observation_space.sample()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.show(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.actions.append(action)
        reward, end = self.np_random.normal(), self.np_random.random()
        return self.show(), reward, end < 0.1, end > 0.95, {}


def play(agent, env, steps, obs=None):
    """The loop of the README. Gives the observation to go on from, and the actions."""
    obs = env.reset(seed=0)[0] if obs is None else obs
    actions = []
    for _ in range(steps):
        actions.append(agent.act(obs))
        obs, reward, terminated, truncated, _ = env.step(actions[-1])
        agent.observe(obs, reward, terminated, truncated)
        if terminated or truncated:
            obs, _ = env.reset()
    return obs, actions


def slow(*values, **options):
    """A case of a parametrised test that `make test` leaves out."""
    return pytest.param(*values, marks=pytest.mark.slow, **options)


def lines(folder, kind=None):
    records = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [record for record in records if kind in (None, record["kind"])]


def assert_identical(first, second):
    for a, b in zip(first, second, strict=True):
        np.testing.assert_array_equal(a, b, strict=True)


def transitions(rewards=(0,), mask=(1, 1, 1), terminated=False, count=1):
    """A batch of equal ones: from the observation 1 to itself, by the first action."""
    obs = Observation(np.ones((count, 1, 1), np.float32), ())
    next_mask = np.tile(np.array(mask, bool), (count, 1, 1))
    return Transitions(
        obs=obs,
        mask=np.ones_like(next_mask),
        action=Action.from_discrete(np.zeros((count, 1), np.int32)),
        reward=np.tile(np.float32(rewards)[:, None], count),
        length=np.full(count, len(rewards), np.int32),
        next_obs=obs,
        next_mask=next_mask,
        terminated=np.full(count, terminated),
        weight=np.ones(count, np.float32),
    )


def runtime_of(agent):
    return agent._runtime


def collectors_of(agent):
    return agent._collectors


def state_of(agent):
    """A copy of its train state, in NumPy."""
    return runtime_of(agent).get_state()


def set_state(agent, state):
    runtime_of(agent).set_state(state)


def network_of(agent, state, name, part="weights"):
    """In NumPy views: writing to them writes to `state`."""
    packing = runtime_of(agent).core.models[name].packing
    return packing.unpack(getattr(state.models[name], part))


def scrambled(agent):
    """Gives the agent random weights, since fresh output layers are zero. Returns its state."""
    state, rng = state_of(agent), np.random.default_rng(0)
    for model in state.models.values():
        for array in jax.tree.leaves((model.weights, model.target)):
            array += 0.3 * rng.standard_normal(array.shape, np.float32)
    set_state(agent, state)
    return state


def hold_updates(agent):
    """It goes on recording, but no update falls due."""
    runtime_of(agent).clock.next_round = 10**6


def rollout_of(agent):
    """What its next update would learn from."""
    return runtime_of(agent).sample(KEY)[0]


@cache
def jitted(method):
    """Agents that share a core then share this too."""
    return jax.jit(method)


def updated(agent, state, batch, learning_rate):
    """The state after one update, its errors, and its metrics as they are logged."""
    core = runtime_of(agent).core
    result = jitted(core.update)(state, batch, Rates(np.float32(learning_rate)))
    state, errors, (means, maxima) = jax.tree.map(np.array, result)
    metrics = dict(zip(core.metrics, means[:-1], strict=True))
    return state, errors, metrics | {f"{n}_max": maxima[i] for i, n in enumerate(core.metrics)}


def estimates_of(agent, state, rollout):
    """A policy gradient's advantages and targets, after the state whose units they have moved."""
    estimate = jitted(runtime_of(agent).core.algorithm._estimate)
    return jax.tree.map(np.array, estimate(state._replace(updates=state.updates + 1), rollout))


def stored_rows(agent):
    """Each stream's rows, oldest first. The buffer must not have wrapped."""
    runtime = runtime_of(agent)
    cursor, laps = np.array(runtime.buffer.status.cursors)
    assert not laps.any()
    buffer = runtime.core.buffer(len(cursor))
    rows = pieces.read(buffer, runtime.buffer, range(cursor.max()), runtime.images)
    return [jax.tree.map(lambda a, i=i, n=n: a[:n, i], rows) for i, n in enumerate(cursor)]


def stored_transitions(agent):
    """(observation, reward, next observation, terminated) of one-number observations."""
    return [
        (rows.observation.vector[t - 1, 0], rows.reward[t], rows.observation.vector[t, 0], end)
        for rows in stored_rows(agent)
        for t, end in enumerate(rows.terminated)
        if not rows.first[t]
    ]


def sampled_at(agent, slots, kind="transitions"):
    """The transitions or sequences that start at these rows of its one stream."""
    runtime, slots = runtime_of(agent), np.int32(slots)
    return jax.jit(getattr(runtime.core.buffer(1), kind))(runtime.buffer, slots, 0 * slots)


def whole_state(agent):
    runtime = runtime_of(agent)
    arrays = jax.tree.leaves((get_arrays(collectors_of(agent)), runtime.buffer))
    return [runtime.clock.steps, runtime.clock.next_round, *map(np.array, arrays)]


class Shop(Counter):
    """Pays `price` for action 1, and a seeded tip. Its `info` is one dict, which it overwrites."""

    def __init__(self, price=1.0, tips=0.0):
        super().__init__(length=3)
        self.price, self.tips, self.info = price, tips, {}

    def reset(self, *, seed=None, options=None):
        self.info.clear()
        return super().reset(seed=seed)[0], self.info

    def step(self, action):
        obs, day, *ends, _ = super().step(action)
        self.info.update(day=day, costs={"rent": np.float32(2)}, note="=1+1, é", odd=np.nan)
        self.info.update(is_success=bool(action), shelf=np.zeros(99), clerk=object())
        return obs, self.price * action + self.tips * self.np_random.normal(), *ends, self.info
