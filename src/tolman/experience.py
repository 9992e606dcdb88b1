"""The one data format, shared by environments, buffers and algorithms.

A stream is the experience of one agent in one of the parallel environments. It is a series of rows,
and a row is an observation together with what led to it. An episode of n steps is n + 1 rows, so
the final observation has a row of its own and nothing is stored twice. Two successive rows form a
transition unless the second is `first`; a truncation therefore needs no flag.

Each member of a team has a stream, whose rows are `first` wherever it did not act at the row
before. `alive` is None for an agent that is no team.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.stored_names import stored_as

FieldKind = Literal["real", "binary", "category", "image", "words", "entities"]
ACHIEVED, DESIRED = "achieved_goal", "desired_goal"

AnyArray: TypeAlias = Array | np.ndarray
"""For what is NumPy's on the host, and JAX's inside compiled code."""


@stored_as("vector", "images")
class Observation(NamedTuple):
    """Any nested observation, flattened. Leading axes are written `...`."""

    vector: AnyArray  # float32 [..., D]: all that is not an image; a category is its index
    images: tuple[AnyArray, ...]  # each in its own dtype


@stored_as("discrete", "continuous")
class Action(NamedTuple):
    """Any action, flattened. The part that a space does not have is empty."""

    discrete: AnyArray  # int32 [..., branches]: an index into each branch
    continuous: AnyArray  # float32 [..., dimensions], where the space's bounds are ±1

    @staticmethod
    def from_discrete(indices: AnyArray) -> "Action":
        return Action(indices, np.zeros((*indices.shape[:-1], 0), np.float32))

    @staticmethod
    def from_continuous(values: AnyArray) -> "Action":
        return Action(np.zeros((*values.shape[:-1], 0), np.int32), values)


class Percept(NamedTuple):
    """What an agent is shown before it acts."""

    observation: Observation
    mask: AnyArray  # bool [..., branches, actions]: the legal actions
    alive: AnyArray | None = None  # bool [...]: the members that act


@stored_as(
    *("observation", "mask", "action", "reward", "explored", "terminated", "first"),
    *("carry", "alive", "log_probability"),
)
class Row(NamedTuple):
    observation: Observation
    mask: AnyArray  # bool [..., branches, actions]: legal at this observation
    action: Action  # the one that led here
    reward: AnyArray  # float32 [...]: that action's raw reward
    explored: AnyArray  # bool [...]: that action was not the policy's own choice
    terminated: AnyArray  # bool [...]: no value lies beyond this row
    first: AnyArray  # bool [...]: an episode starts here, so nothing led to this row
    carry: AnyArray | None = None  # float32 [..., K]: an LSTM's state before it saw this row
    alive: AnyArray | None = None  # bool [...]: this member acts here
    log_probability: AnyArray | None = None  # float32 [...], on-policy: of the action, when taken

    def with_images(self, images: tuple[AnyArray, ...]) -> "Row":
        return self._replace(observation=self.observation._replace(images=images))


class Context(NamedTuple):
    """What a network needs beside N sequences of T observations, joined as [T × N, ...].

    An agent that is neither recurrent nor a team has None.
    """

    carry: AnyArray | None  # float32 [N, K]: the LSTM's state before the first
    first: AnyArray  # bool [T, N]
    action: Action  # [T, N, ...]: the one that led to each
    alive: AnyArray | None = None  # bool [teams, members], of the T × N: whom teammates hear


class Transitions(NamedTuple):
    """A batch from a replay buffer: N transitions, each of up to `n_step` steps.

    With a `context` they lie along sequences, time-major. `obs` then holds the whole sequences,
    from the burn-in to the last transition's end, and `next_obs` is the same.
    """

    obs: Observation  # [N, history, ...], oldest frame first
    mask: AnyArray  # bool [N, branches, actions]
    action: Action  # [N, ...]
    reward: AnyArray  # float32 [n_step, N], zero beyond `length`
    length: AnyArray  # int32 [N]: steps from `obs` to `next_obs`
    next_obs: Observation
    next_mask: AnyArray
    terminated: AnyArray  # bool [N]
    weight: AnyArray  # float32 [N]: the importance weight; zero for padding
    context: Context | None = None

    def n_step_return(self, gamma: float) -> tuple[Array, Array]:
        """The discounted sum of the rewards [N], and the weight [N] of the value at `next_obs`.

        Sutton and Barto (2018), section 7.1.
        """
        powers = (gamma ** np.arange(len(self.reward))).astype(np.float32)
        discount = jnp.where(self.terminated, 0.0, gamma ** self.length.astype(np.float32))
        return jnp.sum(powers[:, None] * self.reward, 0), discount


class Rollout(NamedTuple):
    """A batch from a rollout buffer: the latest T steps of N environments.

    All arrays are [T, N, ...], or for a team [T, N, members, ...].
    """

    obs: Observation  # stacks, as in `Transitions`
    mask: AnyArray
    first: AnyArray  # `obs` begins an episode
    action: Action
    log_probability: AnyArray  # of `action`, under the policy that took it
    explored: AnyArray  # `action` was not the policy's, so `log_probability` is not known
    reward: AnyArray
    next_obs: Observation
    terminated: AnyArray
    weight: AnyArray  # float32: 1 for a step to learn from now, else 0
    previous_action: Action  # the one that led to `obs`
    carry: AnyArray | None = None  # the LSTM's state before `obs`
    alive: AnyArray | None = None  # the members that their teammates hear at `obs`
    next_alive: AnyArray | None = None


Batch: TypeAlias = Transitions | Rollout


@dataclass(frozen=True)
class ActionSpec:
    """The sizes of an `Action`."""

    branches: tuple[int, ...] = ()  # the number of choices in each discrete one
    dimensions: int = 0  # of the continuous part

    @property
    def is_hybrid(self) -> bool:
        return bool(self.branches and self.dimensions)

    @property
    def choices(self) -> tuple[int, int]:
        """The shape [branches, actions] of a table with a row for each branch."""
        return len(self.branches), max(self.branches, default=0)

    @property
    def is_real(self) -> np.ndarray:
        """The places in that table that are no padding."""
        return np.arange(self.choices[1]) < np.array(self.branches)[:, None]

    @property
    def width(self) -> int:
        """As a network's input, with the choices one-hot."""
        return sum(self.branches) + self.dimensions


@dataclass(frozen=True)
class Field:
    """One leaf of an observation space, and its place in an `Observation`."""

    name: str
    kind: FieldKind
    shape: tuple[int, ...]
    place: slice | int  # a slice of `vector`, or an index into `images`
    dtype: str = "float32"
    categories: tuple[int, ...] = ()  # the number of values of each entry of a category field
    bounds: tuple[float, float] = (0.0, 1.0)  # of an image's pixels, or a grid's cells
    levels: int = 0  # if it may be read as a grid of categories, how many


def goal_pairs(fields: Iterable[Field]) -> list[tuple[Field, Field]]:
    """The leaves of `achieved_goal`, each with its like in `desired_goal`; else none."""
    every = list(fields)
    achieved, desired = (
        [field for field in every if field.name.startswith(f"observation[{key!r}]")]
        for key in (ACHIEVED, DESIRED)
    )
    first, second = (
        [(f.kind, f.shape, f.categories) for f in goal] for goal in (achieved, desired)
    )
    return list(zip(achieved, desired, strict=True)) if first == second else []


def all_true(flags: AnyArray) -> bool:
    """`flags.all()` of booleans, at a tenth of its cost, for checks that are made at every step."""
    return 0 not in flags.tobytes()


def any_true(flags: AnyArray) -> bool:
    """Likewise."""
    return 1 in flags.tobytes()


def copy_percept(
    source: Percept, target: Percept, streams: np.ndarray | slice = slice(None)
) -> None:
    target.observation.vector[streams] = source.observation.vector[streams]
    target.mask[streams] = source.mask[streams]
    if source.alive is not None and target.alive is not None:
        target.alive[streams] = source.alive[streams]
    for image, into in zip(source.observation.images, target.observation.images, strict=True):
        into[streams] = image[streams]


def ends_in_sequences(batch: Transitions, burn_in: int) -> AnyArray:
    """With a `context`: the place [N] in `next_obs` at which each transition ends."""
    assert batch.context is not None
    later = (burn_in + batch.length) * batch.context.first.shape[1]
    return np.arange(len(later)) + later
