"""The training loop for games, in which the agent is one player."""

import time
from typing import Any

import numpy as np

from tolman.experience import Percept, any_true
from tolman.maths.randomness import Purpose
from tolman.maths.summaries import accumulate
from tolman.maths.trees import take
from tolman.training.host_loop import LONGEST_STRETCH, HostLoop
from tolman.training.policies import Policy, policy_of
from tolman.training.pool import Pool
from tolman.training.step_log import StepLog, within_budget


class GameLoop(HostLoop):
    """In the first games the agent has one seat, against its opponent or a past self. In the rest
    it has every seat. Each of its seats is a stream, and moves on to the next seat after a game.

    A step runs from one of the agent's turns to its next, and earns all that is paid meanwhile.
    """

    def _count_streams(self) -> int:
        settings, games, seats = self.runtime.settings, self.num_envs, self._envs.layout.team_size
        share = (
            1 if self.env.opponent is not None else settings.pool_share * bool(settings.pool_size)
        )
        self._contested = contested = max(round(share * games), int(share > 0 and games > 1))
        if share and not contested:
            self.runtime.warnings.once(
                "pool",
                "With one copy of the game there are no games against past selves, and no rating. "
                "Give an id, or a function that makes the game.",
            )
        self._game = np.append(np.arange(contested), np.arange(contested, games).repeat(seats))
        self._seat = np.arange(len(self._game)) % seats
        self._logged = np.searchsorted(self._game, np.arange(games))  # one stream of each game
        self._owed, self._returns = np.zeros(len(self._game)), np.zeros((games, seats))
        return len(self._game)

    def start(self, seed: int) -> None:
        self._pool: Pool | None = None
        self._opponent: Policy | None = None
        if streams := self._contested * self._envs.layout.team_size:
            self._pool = Pool(self.runtime) if self.env.opponent is None else None
            player = self._pool.opponent if self._pool else self.env.opponent
            entropy = seed, Purpose.OPPONENT, self.runtime.clock.steps
            self._opponent = policy_of(player, self.env, self._envs, entropy, streams)
        super().start(seed)

    def advance(self, until: int) -> StepLog:
        """The log has the games with another player, or if there are none, one seat of each."""
        games, clock, steps = self._envs, self.runtime.clock, list[tuple[Any, ...]]()
        deadline, infos = time.monotonic() + LONGEST_STRETCH, []
        abandoned = np.ones(games.num_envs, bool) if games.is_disturbed else None
        if abandoned is not None:
            self._start_episodes()
        is_logged = np.arange(games.num_envs) < (self._contested or games.num_envs)
        while not steps or (clock.steps < until and time.monotonic() < deadline):
            epsilon = clock.epsilon
            told, reward, ended = (column[self._logged] for column in self._move())
            if clock.steps >= until and self._pipeline is not None:
                self._metrics = accumulate(self._metrics, self._pipeline.metrics(), np)
            outcome = self.collector.value[self._logged], reward, ended & is_logged
            steps.append((clock.steps, epsilon, self._metrics, told & is_logged, *outcome))
            infos.append(list(games.ended_infos))
        log = StepLog(*(np.array(column) for column in zip(*steps, strict=True)))
        info = np.array(infos, object) if any(games.ended_infos) else None
        return log._replace(abandoned=abandoned, info=info)

    def figures(self) -> dict[str, float]:
        """An agent that explores by ε is no match for its own past selves, and has no rating."""
        if self._pool is None or not self.runtime.core.algorithm.scores_are_probabilities:
            return {}
        return {"rating": self._pool.rating, "pool_score": self._pool.score}

    def _start_episodes(self) -> None:
        self.collector.end_episodes(np.ones(self.collector.streams, bool))
        self._returns[:], everyone = 0, np.ones(self._envs.streams, bool)
        if self._opponent is not None:
            self._opponent.observe(everyone, everyone, everyone)
        super()._start_episodes()

    def _move(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """One in each game. Gives the streams whose step it completes, their rewards and ends."""
        games, collector, seats = self._envs, self.collector, self._envs.layout.team_size
        place, chosen = self._game * seats + self._seat, games.layout.actions.blank(games.streams)
        if self._pool is not None:
            self._pool.before_move()
        if self._opponent is not None:
            others = games.ready.copy()
            others[place] = False
            for whole, theirs in zip(chosen, self._opponent.choose(games, others), strict=True):
                whole[: len(theirs)] = theirs
        percept, has_turn = _of_player(games.percept, place)
        self._owed[has_turn] = 0
        for whole, ours in zip(chosen, collector.choose(percept, has_turn), strict=True):
            whole[place] = ours

        result = games.step(chosen, games.ready, self._learn)
        percept, has_turn = _of_player(result.percept, place)
        reward, terminated, ended = take(result[1:], place)
        self._owed += reward
        is_out = terminated | ended | (~has_turn & (not self.env.is_turn_based))
        told = collector.awaiting & (has_turn | is_out)
        told = within_budget(told, self.total - self.runtime.clock.steps, 1)
        collector.add_step(percept, self._owed, terminated, is_out & told, told)

        self._returns += result.reward.reshape(-1, seats)
        if self._opponent is not None:
            self._opponent.observe(result.terminated, result.ended, games.ready)
        if any_true(ended):
            self._score(np.flatnonzero(ended[: self._contested]))
            self._returns[result.ended[::seats]] = 0
            self._seat[ended] = (self._seat[ended] + 1) % seats
        return told, self._owed, is_out & told

    def _score(self, over: np.ndarray) -> None:
        if self._pool is not None:
            returns, own = self._returns[over], self._returns[over, self._seat[over]]
            self._pool.add_games(own - (returns.sum(1) - own) / (returns.shape[1] - 1))


def _of_player(percept: Percept, places: np.ndarray) -> tuple[Percept, np.ndarray]:
    """Also gives whose turn it is."""
    observation, mask, alive = take(percept, places)
    return Percept(observation, mask), np.asarray(alive)
