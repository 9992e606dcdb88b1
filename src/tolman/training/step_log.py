"""What a training loop reports about a stretch of steps."""

from typing import NamedTuple

import numpy as np


class StepLog(NamedTuple):
    """T steps of B streams."""

    step: np.ndarray  # int64 [T]: the agent's count after each
    epsilon: np.ndarray  # [T]
    metrics: np.ndarray  # [T, 2, K]: as in `Core.no_metrics`
    active: np.ndarray  # bool [T, B]: the steps that count
    value: np.ndarray  # [T, B]: the best Q, or V, where the step began
    reward: np.ndarray  # [T, B]
    ended: np.ndarray  # bool [T, B]
    alive: np.ndarray | None = None  # bool [T, B]: the members of a team that acted
    joined: np.ndarray | None = None  # [T, B]: those that did for the first time
    bonus_return: np.ndarray | None = None  # [T, B]: an ended episode's rewards from a predictor
    abandoned: np.ndarray | None = None  # bool [B]: the open episodes were lost, as with a worker
    info: np.ndarray | None = None  # object [T, environments]: an ended episode's `EpisodeInfo`

    @staticmethod
    def idle(step: int, epsilon: float, metrics: np.ndarray, streams: int) -> "StepLog":
        """One step in which no environment is active."""
        flags, numbers = np.zeros((1, streams), bool), np.zeros((1, streams), np.float32)
        when = np.array([step]), np.array([epsilon])
        return StepLog(*when, metrics[None], flags, numbers, numbers, flags)

    @staticmethod
    def concatenate(logs: list["StepLog"]) -> "StepLog":
        for name in ("bonus_return", "info"):  # they may be None where no episode has ended
            if any(getattr(log, name) is not None for log in logs):
                logs = [
                    t._replace(**{name: 0 * t.reward}) if getattr(t, name) is None else t
                    for t in logs
                ]
        columns = zip(*logs, strict=True)
        return StepLog._make(
            None if parts[0] is None else np.concatenate(parts) for parts in columns
        )

    def by_team(self, team_size: int) -> "StepLog":
        """With one stream for each environment: its members' mean value and summed rewards."""
        if self.alive is None:
            return self
        active, value, reward, ended, alive, joined = (
            np.reshape(np.asarray(column), (len(self.step), -1, team_size)) for column in self[3:9]
        )
        value = (value * alive).sum(2) / np.maximum(alive.sum(2), 1)
        columns = active[..., 0], value, reward.sum(2), ended[..., 0], None, joined.sum(2)
        abandoned = None if self.abandoned is None else self.abandoned[::team_size]
        return StepLog._make([*self[:3], *columns, None, abandoned, self.info])


def env_seeds(count: int, *entropy: int) -> list[int]:
    """Unrelated seeds: with seed + i, neighbouring runs would share most of their environments."""
    return [int(word) >> 2 for word in np.random.SeedSequence(entropy).generate_state(count)]


def within_budget(ready: np.ndarray, steps_left: int, team_size: int) -> np.ndarray:
    """The streams that take the next step, so that the count lands on the budget exactly."""
    left = steps_left * team_size
    return ready if left >= len(ready) else ready & (ready.cumsum() <= left)
