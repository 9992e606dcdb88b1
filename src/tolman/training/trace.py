"""What a training loop reports about a stretch of steps."""

from typing import NamedTuple

import numpy as np

from tolman.experience import Tensor


class Trace(NamedTuple):
    """T steps of B lanes."""

    step: Tensor  # int64 [T]: the agent's count after each
    epsilon: Tensor  # [T]
    statistics: Tensor  # [T, 2, K]: as in `System.no_statistics`
    active: Tensor  # bool [T, B]: the steps that count
    value: Tensor  # [T, B]: the best Q, or V, where the step began
    reward: Tensor  # [T, B]
    ended: Tensor  # bool [T, B]
    alive: Tensor = None  # bool [T, B]: the members of a team that acted
    joined: Tensor = None  # [T, B]: those that did for the first time
    earned: Tensor = None  # [T, B]: where an episode ended, its rewards from a predictor
    abandoned: Tensor = None  # bool [B]: the open episodes were lost with their worker

    @staticmethod
    def concatenate(traces: list["Trace"]) -> "Trace":
        if traces[-1].earned is not None:  # it is None until an episode has ended
            traces = [t._replace(earned=0 * t.reward) if t.earned is None else t for t in traces]
        columns = zip(*traces, strict=True)
        return Trace(*(None if parts[0] is None else np.concatenate(parts) for parts in columns))

    def by_team(self, seats: int) -> "Trace":
        """With one lane for each copy: its members' mean value, and the sum of their rewards."""
        if self.alive is None:
            return self
        active, value, reward, ended, alive, joined = (
            column.reshape(len(column), -1, seats) for column in self[3:9]
        )
        value = (value * alive).sum(2) / np.maximum(alive.sum(2), 1)
        columns = active[..., 0], value, reward.sum(2), ended[..., 0], None, joined.sum(2)
        return Trace(*self[:3], *columns)


def env_seeds(count: int, *entropy: int) -> list[int]:
    """Unrelated seeds: with seed + i, neighbouring runs would share most of their copies."""
    return [int(word) >> 2 for word in np.random.SeedSequence(entropy).generate_state(count)]


def within_budget(ready: Tensor, steps_left: int, seats: int) -> Tensor:
    """The lanes that take the next step, so that the count lands on the budget exactly."""
    left = steps_left * seats
    return ready if left >= len(ready) else ready & (ready.cumsum() <= left)
