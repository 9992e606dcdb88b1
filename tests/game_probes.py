"""Tiny games."""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv
from probes import LINE, TWO
from team_probes import Assorted

SMALL = {"hidden": 8, "num_envs": 4, "train_every": 16, "epochs": 1, "eval_every": 0}


class Script(AECEnv):
    """Each of the `moves` is (who makes it, what it pays to whom, who is then out).

    A player sees the number of moves so far. Whoever is left at the end is truncated.
    """

    metadata = {}  # noqa: RUF012
    THREE = (
        ("a", {"a": 1, "b": 2, "c": 4}, ""),
        ("b", {"a": 8}, ""),
        ("c", {"a": 16, "b": 32}, "b"),
        ("a", {"c": 64}, ""),
        ("a", {"a": 128}, "a"),
    )

    def __init__(self, moves=THREE, names="abc", **own_spaces):
        self.moves, self.possible_agents, self.own_spaces = moves, list(names), own_spaces

    def observation_space(self, agent):
        return self.own_spaces.get(agent, (LINE, TWO))[0]

    def action_space(self, agent):
        return self.own_spaces.get(agent, (LINE, TWO))[1]

    def reset(self, seed=None, options=None):
        self.agents, self.time, self.made = list(self.possible_agents), 0, []
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations = (
            dict.fromkeys(self.agents, blank) for blank in (0, 0, False, False)
        )
        self.infos = {name: {} for name in self.agents}
        self.agent_selection = self.moves[0][0]

    def observe(self, agent):
        return np.full(self.observation_space(agent).shape, self.time, np.float32)

    def step(self, action):
        if self.terminations[self.agent_selection] or self.truncations[self.agent_selection]:
            return self._was_dead_step(action)
        assert self.action_space(self.agent_selection).contains(action)
        (_, paid, out), self.time = self.moves[self.time], self.time + 1
        self.rewards = {name: paid.get(name, 0) for name in self.agents}
        self.terminations |= dict.fromkeys(out, True)
        if self.time == len(self.moves):
            self.truncations = {name: not self.terminations[name] for name in self.agents}
        else:
            self.agent_selection = self.moves[self.time][0]
        self._deads_step_first()
        return None


class Nim(Script):
    """Take one or two of seven stones; whoever takes the last wins. The mask is in `info`."""

    def __init__(self):
        super().__init__((("white",),), ["white", "black"])

    def observation_space(self, agent):
        return STONES

    def reset(self, seed=None, options=None):
        super().reset()
        self.stones = 7

    def observe(self, agent):
        return self.stones

    def step(self, action):
        if self.terminations[mover := self.agent_selection]:
            return self._was_dead_step(action)
        assert action < self.stones
        self.stones -= 1 + int(action)
        other = self.agent_selection = "black" if mover == "white" else "white"
        self.infos[other] = {"action_mask": np.int8([1, self.stones > 1])}
        if not self.stones:
            self.rewards, self.terminations = (
                {mover: 1, other: -1},
                dict.fromkeys(self.agents, True),
            )
            self._accumulate_rewards()
        return None


STONES = spaces.Discrete(8)


def best_nim(stones):
    return int(stones % 3 == 2)


class Hands(Assorted):
    """Rock, paper, scissors, at once, where scissors' win counts double. Nash is (2, 1, 1) / 4."""

    PAYS = np.array([[0, -1, 1], [1, 0, -2], [-1, 2, 0]])

    def __init__(self):
        super().__init__(**dict.fromkeys(("left", "right"), (LINE, spaces.Discrete(3))))

    def reset(self, seed=None, options=None):
        self.agents = list(self.members)
        return dict.fromkeys(self.agents, np.float32([0])), {}

    def step(self, actions):
        won, names, self.agents = self.PAYS[actions["left"], actions["right"]], self.agents, []
        return {}, {"left": won, "right": -won}, dict.fromkeys(names, True), {}, {}
