"""Kuhn's and Leduc's poker as PettingZoo games, and a strategy's exact exploitability."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from itertools import permutations
from typing import Any, ClassVar, NamedTuple

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv

FOLD, CALL, RAISE = range(3)
Deal = tuple[int, ...]  # ranks: each player's, and then the table's
History = tuple[tuple[int, ...], ...]  # the moves of each round that has begun
Strategy = Callable[[list[Any]], Any]
"""From observations to their probabilities [N, 3]."""


class Rules(NamedTuple):
    suits: int
    bets: tuple[int, ...]  # in each round
    most_raises: int

    def deals(self) -> list[Deal]:
        return list(permutations([0, 1, 2] * self.suits, 1 + len(self.bets)))

    def legal(self, history: History) -> list[bool]:
        moves = history[-1]
        return [moves[-1:] == (RAISE,), True, moves.count(RAISE) < self.most_raises]

    def after(self, history: History, move: int) -> History:
        moves = (*history[-1], move)
        return (*history[:-1], moves) + ((),) * (move == CALL and len(moves) > 1)

    def payoff(self, deal: Deal, history: History) -> int | None:
        """The first player's; None while the hand goes on."""
        stakes = [bet * moves.count(RAISE) for bet, moves in zip(self.bets, history, strict=False)]
        if history[-1][-1:] == (FOLD,):
            lost = 1 + sum(stakes) - self.bets[len(history) - 1]
            return -lost if len(history[-1]) % 2 else lost
        if len(history) <= len(self.bets):
            return None
        first, second = ((rank in deal[2:], rank) for rank in deal[:2])
        return (1 + sum(stakes)) * ((first > second) - (first < second))

    def seen(self, deal: Deal, history: History, seat: int) -> dict[str, np.ndarray]:
        flags = np.zeros(8 + 8 * len(self.bets), np.float32)
        flags[[seat, 2 + deal[seat], *(5 + rank for rank in deal[2 : 1 + len(history)])]] = 1
        for number, moves in enumerate(history):
            flags[[8 + 8 * number + 2 * n + (m == RAISE) for n, m in enumerate(moves)]] = 1
        return {"observation": flags, "action_mask": np.array(self.legal(history), np.int8)}


KUHN, LEDUC = Rules(1, (1,), 1), Rules(2, (2, 4), 2)


class Poker(AECEnv):
    metadata: ClassVar[dict[str, Any]] = {"name": "poker"}

    def __init__(self, rules: Rules) -> None:
        self.rules, self.possible_agents, self._deals = (
            rules,
            ["player_0", "player_1"],
            rules.deals(),
        )
        flags = spaces.Box(0, 1, (8 + 8 * len(rules.bets),), np.float32)
        self._seen = spaces.Dict(observation=flags, action_mask=spaces.Box(0, 1, (3,), np.int8))
        self._moves, self._rng = spaces.Discrete(3), np.random.default_rng()

    def observation_space(self, agent: str) -> Any:
        return self._seen

    def action_space(self, agent: str) -> Any:
        return self._moves

    def reset(self, seed: int | None = None, options: Any = None) -> None:
        self._rng = self._rng if seed is None else np.random.default_rng(seed)
        self._deal = self._deals[self._rng.integers(len(self._deals))]
        self._history: History = ((),)
        self.agents, self.agent_selection = list(self.possible_agents), "player_0"
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations = (
            dict.fromkeys(self.agents, blank) for blank in (0, 0, False, False)
        )
        self.infos = {name: {} for name in self.agents}

    def observe(self, agent: str) -> Any:
        history = self._history[: len(self.rules.bets)]
        return self.rules.seen(self._deal, history, self.possible_agents.index(agent))

    def step(self, action: Any) -> None:
        if self.terminations[self.agent_selection]:
            return self._was_dead_step(action)
        self._history = self.rules.after(self._history, int(action))
        self.agent_selection = self.possible_agents[len(self._history[-1]) % 2]
        if (won := self.rules.payoff(self._deal, self._history)) is not None:
            self.rewards = {"player_0": won, "player_1": -won}
            self.terminations = dict.fromkeys(self.agents, True)
            self._accumulate_rewards()
        return None


def kuhn() -> Poker:
    return Poker(KUHN)


def leduc() -> Poker:
    return Poker(LEDUC)


def exploitability(rules: Rules, strategy: Strategy) -> float:
    """What a best response wins in a hand, as a mean over the two seats."""
    deals = rules.deals()

    def moves_at(history: History) -> Iterator[tuple[int, History]]:
        return ((m, rules.after(history, m)) for m in range(3) if rules.legal(history)[m])

    @cache
    def chances(history: History) -> np.ndarray:
        return np.asarray(strategy([rules.seen(d, history, len(history[-1]) % 2) for d in deals]))

    def won(seat: int, history: History, reach: np.ndarray) -> np.ndarray:
        """In each deal, times the chance that the other player comes this way."""
        if rules.payoff(deals[0], history) is not None:
            return (1 - 2 * seat) * reach * [rules.payoff(deal, history) for deal in deals]
        if len(history[-1]) % 2 != seat:
            return sum(won(seat, on, reach * chances(history)[:, m]) for m, on in moves_at(history))
        options, alike = (
            np.array([won(seat, on, reach) for _, on in moves_at(history)]),
            defaultdict(list),
        )
        for place, deal in enumerate(deals):
            alike[deal[seat], *deal[2 : 1 + len(history)]].append(place)
        best = np.zeros(len(deals))
        for places in alike.values():
            best[places] = options[options[:, places].sum(1).argmax(), places]
        return best

    return float(np.mean([won(seat, ((),), np.ones(len(deals))) for seat in (0, 1)]))
