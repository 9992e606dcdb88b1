"""What a learner and its workers say to each other."""

from typing import Any, NamedTuple

from tolman.agent.blueprint import Blueprint
from tolman.algorithms.base import Learner
from tolman.experience import Tensor
from tolman.maths.packing import Packed
from tolman.training.trace import Trace

REPLAY_STRETCH = 16  # the most steps of each copy in one order for a replay
MOST_ROWS = 2 * REPLAY_STRETCH + 2  # that those add to a lane, if each step ends an episode


class Job(NamedTuple):
    """What one worker is, for its whole life."""

    blueprint: Blueprint  # with its share of the copies
    env: Any
    env_args: dict[str, Any]
    epsilon_power: float


class Order(NamedTuple):
    step: int  # the learner's count, for the schedules
    steps: int  # how many to play; 0 for the next gradient of the rollout in hand
    policy: Packed | None  # None to keep the one that the worker has
    inspect: bool


class Rows(NamedTuple):
    """The rows that have been added to a worker's lanes."""

    rows: Packed  # [N, ...], lane after lane
    counts: Tensor  # [lanes]


class Gradient(NamedTuple):
    gradient: Packed
    statistics: Tensor  # [2, K]
    judged: Learner | None  # with a rollout's first gradient, the running statistics that it moved
    has_more: bool  # the rollout has further minibatches or epochs


class Delivery(NamedTuple):
    trace: Trace | None  # one lane for each copy, and steps counted from 0
    rows: Rows | None = None
    gradient: Gradient | None = None
    insides: Any = None  # as `Engine.inspect` gives them
    has_met_mask: bool = False
