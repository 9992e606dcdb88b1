"""What a training loop reports about a stretch of steps."""

from typing import NamedTuple

import numpy as np

from tolman.experience import Tensor


class Trace(NamedTuple):
    """T steps of B copies."""

    step: Tensor  # int64 [T]: the agent's count after each
    epsilon: Tensor  # [T]
    statistics: Tensor  # [T, 2, K]: as in `System.no_statistics`
    active: Tensor  # bool [T, B]: the steps that count
    value: Tensor  # [T, B]: the best Q, or V, where the step began
    reward: Tensor  # [T, B]
    ended: Tensor  # bool [T, B]


def env_seeds(count: int, *entropy: int) -> list[int]:
    """Unrelated seeds: with seed + i, neighbouring runs would share most of their copies."""
    return [int(word) >> 2 for word in np.random.SeedSequence(entropy).generate_state(count)]


def within_budget(ready: Tensor, steps_left: int) -> Tensor:
    """The copies that take the next step, so that the count lands on the budget exactly."""
    return ready if steps_left >= len(ready) else ready & (ready.cumsum() <= steps_left)
