"""Tiny environments whose values are known, and helpers that the tests share."""

import json

import gymnasium
import jax
import numpy as np
from gymnasium import spaces

from tolman.agent.state import get_state
from tolman.buffers import pieces

LINE = spaces.Box(-np.inf, np.inf, (1,), np.float32)
TWO = spaces.Discrete(2)
DIAL = spaces.Box(-2, 6, (1,), np.float32)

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


def plain(**changes):
    return PLAIN | changes


def bare(preset, **changes):
    """The same, for the other families."""
    shared = ("steps", "hidden", "layer_norm", "normalize", "normalize_rewards", "reward_scale")
    return {name: PLAIN[name] for name in shared} | {"preset": preset, "num_envs": 2} | changes


def network_of(agent, learner, name, part="weights"):
    """In NumPy views: writing to them writes to `learner`."""
    packing = agent._runtime.core.algorithm.networks[name].packing
    return packing.unpack(getattr(learner.models[name], part))


def scrambled(agent):
    """A learner with random weights, since fresh output layers are zero."""
    learner, rng = agent._runtime.get_state(), np.random.default_rng(0)
    for model in learner.models.values():
        for array in jax.tree.leaves((model.weights, model.target)):
            array += 0.3 * rng.standard_normal(array.shape, np.float32)
    agent._runtime.set_state(learner)
    return learner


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


def lines(folder, kind=None):
    records = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [record for record in records if kind in (None, record["kind"])]


def stored_rows(agent):
    """Each lane's rows, oldest first. The ring must not have wrapped."""
    memory = agent._runtime.memory
    replay = agent._runtime.core.ring(memory.ledger.streams)
    cursor, laps = np.array(memory.ledger.clock)
    assert not laps.any()
    rows = pieces.read(replay, memory, range(cursor.max()))
    return [jax.tree.map(lambda a, i=i, n=n: a[:n, i], rows) for i, n in enumerate(cursor)]


def stored_transitions(agent):
    """(observation, reward, next observation, terminated) of one-number observations."""
    return [
        (rows.observation.vector[t - 1, 0], rows.reward[t], rows.observation.vector[t, 0], end)
        for rows in stored_rows(agent)
        for t, end in enumerate(rows.terminated)
        if not rows.first[t]
    ]


def whole_state(agent):
    arrays = (get_state(agent._collectors), agent._runtime.memory)
    clock = agent._runtime.clock
    return [clock.steps, clock.next_round, *(np.array(a) for a in jax.tree.leaves(arrays))]


def assert_identical(first, second):
    for a, b in zip(first, second, strict=True):
        np.testing.assert_array_equal(a, b, strict=True)
