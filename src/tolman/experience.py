"""The one data format, shared by environments, memory and algorithms.

A row is an observation together with what led to it. An episode of n steps is n + 1 rows, so the
final observation has a row of its own and nothing is stored twice. Two successive rows form a
transition unless the second is `first`; a truncation therefore needs no flag.

Each member of a team has rows of its own, which are `first` wherever it did not act at the row
before. `alive` is None for an agent that is no team.
"""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

Tensor: TypeAlias = Any
"""A NumPy array on the host, or a JAX array inside compiled code."""


class Observation(NamedTuple):
    """Any nested observation, flattened. Leading axes are written `...`."""

    vector: Tensor  # float32 [..., D]: all that is not an image; a category is its index
    images: tuple[Tensor, ...]  # each in its own dtype


class Percept(NamedTuple):
    """What an agent is shown before it acts."""

    observation: Observation
    mask: Tensor  # bool [..., branches, actions]: the legal actions
    alive: Tensor = None  # bool [...]: the members that act


class Row(NamedTuple):
    observation: Observation
    mask: Tensor  # bool [..., branches, actions]: legal at this observation
    action: Tensor  # the action that led here, as in `Controls`
    reward: Tensor  # float32 [...]: that action's raw reward
    explored: Tensor  # bool [...]: that action was not the policy's own choice
    terminated: Tensor  # bool [...]: no value lies beyond this row
    first: Tensor  # bool [...]: an episode starts here, so nothing led to this row
    carry: Tensor = None  # float32 [..., K]: a recurrent actor's state before it saw this row
    alive: Tensor = None  # bool [...]: this member acts here


class Context(NamedTuple):
    """What a network needs beside N sequences of T observations, joined as [T × N, ...].

    An agent that is neither recurrent nor a team has None.
    """

    carry: Tensor  # float32 [N, K]: the state before the first
    first: Tensor  # bool [T, N]
    action: Tensor  # [T, N, ...]: the action that led to each
    heard: Tensor = None  # bool [teams, members], of the T × N: whom their teammates hear


class Transitions(NamedTuple):
    """A sampled batch of N windows, each of up to n steps.

    With a `context` the windows lie along sequences, time-major. `start` then holds the whole
    sequences, from the burn-in to the last window's end, and `end` is the same.
    """

    start: Observation  # [N, history, ...], oldest frame first
    action: Tensor  # [N, ...]
    rewards: Tensor  # float32 [n, N], zero beyond `length`
    length: Tensor  # int32 [N]: steps from `start` to `end`
    end: Observation  # [N, history, ...]
    end_mask: Tensor  # bool [N, branches, actions]
    terminated: Tensor  # bool [N]
    weight: Tensor  # float32 [N]: importance weight; zero where the window holds no step
    context: Context | None = None


class Rollout(NamedTuple):
    """N pieces of the latest play, each of T successive steps.

    All arrays are [T, N, ...], or for a team [T, N, members, ...].
    """

    start: Observation  # stacks, as in `Transitions`
    mask: Tensor
    first: Tensor  # `start` begins an episode
    previous: Tensor  # the action that led to `start`
    carry: Tensor  # the actor's state before `start`; None if it has none
    action: Tensor
    reward: Tensor
    end: Observation
    terminated: Tensor
    weight: Tensor  # float32: 1 for a step to learn from now, else 0
    heard: Tensor = None  # the members that their teammates hear at `start`
    end_heard: Tensor = None


@dataclass(frozen=True)
class Controls:
    """Actions as a network has them: int32 [..., branches], or float32 [..., dimensions] whose
    bounds are ±1."""

    branches: tuple[int, ...] = ()  # the number of choices in each
    dimensions: int = 0


@dataclass(frozen=True)
class Field:
    """One leaf of an observation space, and its place in an `Observation`."""

    name: str
    kind: Literal["real", "binary", "category", "image"]
    shape: tuple[int, ...]
    place: slice | int  # a slice of `vector`, or an index into `images`
    dtype: str = "float32"
    categories: tuple[int, ...] = ()  # the number of values of each entry of a category field
    bounds: tuple[float, float] = (0.0, 1.0)  # of an image's pixels
