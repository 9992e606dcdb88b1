"""The one data format, shared by environments, memory and algorithms.

A row is an observation together with what led to it. An episode of n steps is n + 1 rows, so the
final observation has a row of its own and nothing is stored twice. Two successive rows form a
transition unless the second is `first`; a truncation therefore needs no flag.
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


class Row(NamedTuple):
    observation: Observation
    mask: Tensor  # bool [..., branches, actions]: legal at this observation
    action: Tensor  # int32 [..., branches]: the action that led here
    reward: Tensor  # float32 [...]: that action's raw reward
    explored: Tensor  # bool [...]: that action was not the policy's own choice
    terminated: Tensor  # bool [...]: no value lies beyond this row
    first: Tensor  # bool [...]: an episode starts here, so nothing led to this row


class Transitions(NamedTuple):
    """A sampled batch of N windows, each of up to n steps."""

    start: Observation  # [N, history, ...], oldest frame first
    action: Tensor  # int32 [N, branches]
    rewards: Tensor  # float32 [n, N], zero beyond `length`
    length: Tensor  # int32 [N]: steps from `start` to `end`
    end: Observation  # [N, history, ...]
    end_mask: Tensor  # bool [N, branches, actions]
    terminated: Tensor  # bool [N]
    weight: Tensor  # float32 [N]: importance weight; zero where the window holds no step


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
