"""Tiny PettingZoo environments, and the loop that drives a team."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv
from probes import LINE, TWO

# Teams with equal settings, spaces and sizes share compiled code.
SMALL = {"hidden": (8, 8, 8), "num_envs": 1, "n_step": 6, "train_every": 6, "epochs": 1}
SMALL |= {"steps": 1000, "batch_size": 100, "lstm_size": 4, "after_lstm": (), "eval_every": 0}
RAW = SMALL | {"normalize_rewards": False, "normalize_advantages": False, "gamma": 0.5}


class Shifts(ParallelEnv):
    """`shifts[name]` is (first step, last step, whether it is truncated then).

    A member sees 10 × its number + the step, and is paid that for the step that led there.
    """

    metadata = {}  # noqa: RUF012
    render_mode = None

    def __init__(self, shifts=None):
        self.shifts = shifts or {"a": (0, 3, True), "b": (0, 1, False), "c": (1, 2, True)}
        self.possible_agents = list(self.shifts)

    def observation_space(self, agent):
        return LINE

    def action_space(self, agent):
        return TWO

    def reset(self, seed=None, options=None):
        self.time = 0
        return self.turn()[0], {name: {} for name in self.agents}

    def step(self, actions):
        assert list(actions) == self.agents
        self.time += 1
        return self.turn()

    def turn(self):
        shown = {n: shift for n, shift in self.shifts.items() if shift[0] <= self.time <= shift[1]}
        self.agents = [name for name, shift in shown.items() if self.time < shift[1]]
        seen = {name: 10 * self.possible_agents.index(name) + self.time for name in shown}
        return (
            {name: np.float32([seen[name]]) for name in shown},
            {name: seen[name] * (self.time > shown[name][0]) for name in shown},
            {name: name not in self.agents and not shown[name][2] for name in shown},
            {name: name not in self.agents and shown[name][2] for name in shown},
            {name: {} for name in shown},
        )


class Assorted(ParallelEnv):
    """Random observations of each member's own space, and a check of every action."""

    def __init__(self, masks=None, **members):
        self.members, self.possible_agents, self.masks = members, list(members), masks or {}

    def observation_space(self, agent):
        return self.members[agent][0]

    def action_space(self, agent):
        return self.members[agent][1]

    def reset(self, seed=None, options=None):
        self.agents, self.time = list(self.members), 0
        for number, name in enumerate(self.agents):
            self.observation_space(name).seed(number)
        return self.show()

    def step(self, actions):
        for name, action in actions.items():
            assert self.action_space(name).contains(action)
            assert name not in self.masks or self.masks[name][action]
        self.time += 1
        (obs, infos), names = self.show(), self.agents
        self.agents = names if self.time < 4 else []
        ends = dict.fromkeys(names, not self.agents)
        return obs, dict.fromkeys(names, 1), ends, dict.fromkeys(names, False), infos

    def show(self):
        obs = {name: self.observation_space(name).sample() for name in self.agents}
        return obs, {name: {"action_mask": self.masks.get(name)} for name in self.agents}


class Whisper(Assorted):
    """Only the speaker sees which action pays, and only the listener's first action counts.

    They are paid after `delay` more steps, in which both see nothing.
    """

    def __init__(self, delay=0):
        speaker = spaces.Box(-1, 1, (2,), np.float32), spaces.Discrete(1)
        super().__init__(speaker=speaker, listener=(LINE, TWO))
        self.delay = delay

    def reset(self, seed=None, options=None):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.agents, self.secret, self.answers = list(self.members), self.rng.integers(2), []
        return {"speaker": np.float32([2 * self.secret - 1, 1]), "listener": np.float32([0])}, {}

    def step(self, actions):
        self.answers.append(actions["listener"])
        if len(self.answers) <= self.delay:
            nothing = {"speaker": np.float32([0, 0]), "listener": np.float32([1])}
            return nothing, dict.fromkeys(self.agents, 0.0), {}, {}, {}
        reward, names, self.agents = float(self.answers[0] == self.secret), self.agents, []
        return {}, dict.fromkeys(names, reward), dict.fromkeys(names, True), {}, {}


def drive(agent, env, steps, obs=None):
    """The loop of the manual. Gives the observations to go on from, and the actions."""
    obs = env.reset(seed=0)[0] if obs is None else obs
    actions = []
    for _ in range(steps):
        actions.append(agent.act(obs))
        obs, rewards, terminations, truncations, _ = env.step(actions[-1])
        agent.observe(obs, rewards, terminations, truncations)
        if not env.agents:
            obs, _ = env.reset()
    return obs, actions
