"""A player's past selves as its opponents, and its rating against them."""

import math
from statistics import fmean

import numpy as np

from tolman.agent import past_selves
from tolman.agent.runtime import Runtime
from tolman.maths.randomness import Purpose

_MOVES_WITH_ONE = 64  # of the parallel games, before another past self takes over


class Pool:
    """The rating is Elo's, counted from the first self, which plays at random."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self.opponent = runtime, runtime.without_experience()
        # It samples as the learner does. Else it would win against its equal, and ratings sink.
        self.opponent.revise(sample_frozen=True)
        self._rng = np.random.default_rng(
            [runtime.spec.seed, Purpose.PAST_SELVES, runtime.clock.steps]
        )
        self._margins: list[float] = []  # of the games since the latest self was kept
        self._ratings: list[float] = []  # and their opponents'
        self._moves, self._opponent_rating, self.score = 0, 0.0, 0.5

    @property
    def rating(self) -> float:
        return self._runtime.past_selves[-1].rating if self._runtime.past_selves else 0.0

    def before_move(self) -> None:
        runtime, pool = self._runtime, self._runtime.past_selves
        if not pool or runtime.clock.steps >= pool[-1].step + runtime.settings.pool_every:
            past_selves.remember(runtime, self._performance())
        if self._moves % _MOVES_WITH_ONE == 0:
            past = runtime.past_selves[self._rng.integers(len(runtime.past_selves))]
            past_selves.become(self.opponent, past)
            self._opponent_rating = past.rating
        self._moves += 1

    def add_games(self, margins: np.ndarray) -> None:
        """The player's returns, less the mean of the others'."""
        self._margins += margins.tolist()
        self._ratings += [self._opponent_rating] * len(margins)

    def _performance(self) -> float:
        """The widest margin is a whole win. One draw is added, since Elo has no 100%."""
        (margins, ratings), self._margins, self._ratings = (self._margins, self._ratings), [], []
        if not margins:
            return self.rating
        widest = max(map(abs, margins)) or 1
        self.score = 0.5 + sum(margins) / widest / (2 * len(margins) + 2)
        return fmean(ratings) + 400 * math.log10(self.score / (1 - self.score))
