"""A two-player game of your own, learnt by self-play, and then checked against perfect play.

python examples/nim.py
"""

from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv

import tolman

STONES, MOST_TAKEN = 13, 3


class Nim(AECEnv):
    """The players take one, two or three stones in turn. Whoever takes the last one wins."""

    def __init__(self) -> None:
        self.metadata, self.possible_agents = {}, ["first", "second"]
        self.seen, self.moves = spaces.Discrete(STONES + 1), spaces.Discrete(MOST_TAKEN)

    def observation_space(self, agent: str) -> spaces.Discrete:
        return self.seen

    def action_space(self, agent: str) -> spaces.Discrete:
        return self.moves

    def reset(self, seed: int | None = None, options: Any = None) -> None:
        self.agents, self.agent_selection, self.stones = list(self.possible_agents), "first", STONES
        self.rewards = dict.fromkeys(self.agents, 0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {name: {"action_mask": legal_moves(STONES)} for name in self.agents}

    def observe(self, agent: str) -> int:
        return self.stones

    def step(self, action: int) -> None:
        if self.terminations[mover := self.agent_selection]:
            self._was_dead_step(action)
            return
        self.stones -= int(action) + 1
        other = self.agent_selection = "second" if mover == "first" else "first"
        self.infos[other] = {"action_mask": legal_moves(self.stones)}
        if self.stones == 0:
            self.rewards = {mover: 1, other: -1}
            self.terminations = dict.fromkeys(self.agents, True)
            self._accumulate_rewards()


def legal_moves(stones: int) -> np.ndarray:
    return (np.arange(MOST_TAKEN) < stones).astype(np.int8)


def perfect(stones: int) -> int:
    """Leaves a multiple of four, if it can."""
    return max(stones % (MOST_TAKEN + 1) - 1, 0)


if __name__ == "__main__":
    agent = tolman.train(Nim, steps=60_000)
    # The seats alternate, and whoever begins can force a win: 0 is the best possible mean.
    score = tolman.evaluate(agent, Nim, opponent=perfect, episodes=2)
    print(f"Against perfect play, moving first: {score.returns[0]:+g}")
    print(f"Against random play: {tolman.evaluate(agent, Nim, opponent='random').mean:+.2f}")
