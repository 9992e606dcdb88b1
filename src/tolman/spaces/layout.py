"""Flattens any nested observation, with its action mask, into a `Percept`."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from tolman.errors import EnvError, SpaceError, Warnings
from tolman.experience import (
    AnyArray,
    Field,
    Observation,
    Percept,
    all_true,
    any_true,
    goal_pairs,
)
from tolman.spaces.actions import Actions
from tolman.spaces.leaves import (
    ABSENT,
    MASK_KEY,
    Leaf,
    Leaves,
)


class Layout:
    """Where each leaf of an observation space goes."""

    def __init__(
        self,
        space: spaces.Space[Any],
        actions: Actions,
        team_size: int = 0,
        like: "Layout | None" = None,
        max_entities: int = 0,
        state_size: int = 0,
    ) -> None:
        """With `like`, a Box is of the same kind as there, whatever its own size and bounds.

        So many entities of a Sequence are kept: none, where no network will read them. The
        vector ends with `state_size` places for the state of a team's environment.
        """
        self.max_entities, self.state_size, self._like = max_entities, state_size, like
        self.space, self.actions, self.is_team = space, actions, bool(team_size)
        self.team_size = team_size or 1
        """The streams that one environment takes: 1 unless it has a team."""
        self._warnings = Warnings()
        self.has_mask = isinstance(space, spaces.Dict) and MASK_KEY in space.spaces
        kinds = {} if like is None else {field.name: field.kind for field, _ in like.leaves}
        found = Leaves(space, kinds, max_entities, self._warnings)
        self._leaves, self._images, self._width = found.each, found.images, found.width
        self.fields = found.fields
        """A tree of `Field`, nested like the space."""
        self._places = slice(self._width)
        if not self._leaves:
            raise SpaceError(f"The observation space {space} holds no numbers.")
        self.goal_pairs = goal_pairs(leaf.field for leaf in self._leaves)
        is_one_vector = isinstance(self.space, spaces.Box) and len(self.space.shape) == 1
        self._plain_shape = self.space.shape if is_one_vector else None
        self._to_check = [
            leaf
            for leaf in self._leaves
            if leaf.field.kind == "category"
            or (leaf.field.kind == "image" and leaf.field.dtype.startswith("float"))
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        sizes = self.team_size * self.is_team, self._like, self.max_entities, self.state_size
        return Layout, (self.space, self.actions, *sizes)

    @property
    def leaves(self) -> list[tuple[Field, spaces.Space[Any]]]:
        return [(leaf.field, leaf.space) for leaf in self._leaves]

    def has_pictures(self, *, categorical_grids: bool) -> bool:
        return any(not (categorical_grids and field.levels) for field in self._images)

    @property
    def outline(self) -> list[tuple[Any, ...]]:
        """What two spaces must share for one agent to serve both. Bounds may differ."""
        return [
            (f.name, f.shape, f.categories, f.dtype, np.ravel(start).tolist())
            for f, _, start, *_ in self._leaves
        ]

    def empty(self, streams: int) -> Percept:
        images = tuple(np.zeros((streams, *field.shape), field.dtype) for field in self._images)
        vector = np.zeros((streams, self._width + self.state_size), np.float32)
        alive = np.zeros(streams, bool) if self.is_team else None
        mask = np.tile(self.actions.all_legal, (streams, 1, 1))
        return Percept(Observation(vector, images), mask, alive)

    def write(self, percept: Percept, stream: int | None, observation: Any, mask: Any) -> None:
        """Writes one observation, or with `stream=None` a batch, as vector environments give."""
        vector, images = percept.observation
        is_plain = type(observation) is np.ndarray and observation.shape == self._plain_shape
        if is_plain and stream is not None and mask is None and observation.dtype.kind == "f":
            # The commonest case, at a third of the cost.
            vector[stream, self._places], percept.mask[stream] = observation, self.actions.all_legal
            return
        rows, lead = (slice(None), (len(vector),)) if stream is None else (stream, ())
        for field, get, start, _, convert in self._leaves:
            try:
                value = get(observation)
                if convert is not None and value is not ABSENT:
                    value = [*map(convert, value)] if lead else convert(value)
                value = np.full(field.shape, start) if value is ABSENT else np.asarray(value)
                if value.shape != lead + field.shape:
                    value = _reshape_scalars(value, lead, field)
                if isinstance(field.place, int):
                    self._write_image(images[field.place], rows, value, field)
                else:
                    value = value - start if field.categories else value
                    vector[rows, field.place] = value.reshape(*lead, -1)
            except (LookupError, TypeError, ValueError) as error:
                hint = " `reset` returns (observation, info)." if _is_pair(observation) else ""
                raise EnvError(
                    f"{field.name} does not fit the space {self.space}: "
                    f"{type(error).__name__}: {error}.{hint}"
                ) from None
        if mask is None and self.has_mask:
            mask = observation[MASK_KEY]
        legal = self.actions.all_legal if mask is None else self.actions.read_mask(mask, lead)
        percept.mask[rows] = legal

    def _write_image(self, images: Any, rows: int | slice, value: np.ndarray, field: Field) -> None:
        images[rows] = value
        # Rounding does no harm, unless the whole picture lies between 0 and 1.
        is_converted = value.dtype != images.dtype and images.dtype.kind != "f"
        if is_converted and not np.abs(images[rows] - value).max() < (value.max() > 1 or 1e-6):
            self._warnings.once(
                field.name,
                f"{field.name} is {value.dtype} from {value.min():.3g} to {value.max():.3g}, but "
                f"its space says {images.dtype}, which cannot hold that, so the agent sees other "
                "pictures. Make the space's dtype and bounds agree with the values.",
            )

    def trace(self, observation: Any, mask: Any) -> Percept:
        """As `write`, for one observation of a compiled environment, under `jit`."""
        if mask is None and self.has_mask:
            mask = observation[MASK_KEY]
        return self.join(self.split(observation), mask)

    def split(self, observation: Any) -> list[Any]:
        """One observation's value for each of the `leaves`."""

        def read(leaf: Leaf) -> Any:
            if (value := leaf.get(observation)) is ABSENT:
                return np.full(leaf.field.shape, leaf.start)
            return value if leaf.convert is None else leaf.convert(value)

        return [*map(read, self._leaves)]

    def count(self, observations: Any) -> int:
        """How many a batch holds."""
        return len(self._leaves[0].get(observations))

    def read_back(self, observation: Observation, key: str) -> Any:
        """One entry of a batch of Dict observations, nested and typed as it was given."""
        leaves = {leaf.field.name: leaf for leaf in self._leaves}

        def read(field: Field) -> Any:
            leaf, place = leaves[field.name], field.place
            kept = (
                observation.images[place]
                if isinstance(place, int)
                else observation.vector[:, place]
            )
            return (np.reshape(kept, (-1, *field.shape)) + leaf.start).astype(leaf.space.dtype)

        return jax.tree.map(read, self.fields[key])

    def join(self, values: list[Any], mask: Any) -> Percept:
        """One observation's percept from what `split` gives, under `jit`."""
        parts, images = [jnp.zeros(0)], []
        for (field, _, start, *_), value in zip(
            self._leaves, map(jnp.asarray, values), strict=True
        ):
            if value.size != math.prod(field.shape):
                raise EnvError(f"{field.name} has shape {value.shape}, not {field.shape}.")
            if field.kind == "image":
                images.append(value.reshape(field.shape).astype(field.dtype))
            else:
                parts.append((value.ravel() - np.ravel(start)).astype(np.float32))
        legal = self.actions.all_legal if mask is None else self.actions.read_mask(mask, (), jnp)
        vector = jnp.concatenate([*parts, jnp.zeros(self.state_size)])
        return Percept(Observation(vector, tuple(images)), legal)

    def check(self, percept: Percept, step: int) -> None:
        """Raises for numbers that are not finite, and for categories outside their space."""
        vector, images = percept.observation
        for field, _, start, *_ in (
            self._to_check if all_true(np.isfinite(vector)) else self._leaves
        ):
            place = field.place
            value = np.asarray(images[place] if isinstance(place, int) else vector[:, place])
            if not np.isfinite(value).all():
                raise EnvError(
                    f"At step {step:,} {field.name} holds {value[~np.isfinite(value)][0]}. "
                    "The environment must give numbers that are finite in float32."
                )
            if not field.categories:
                continue
            if any_true(outside := (value < 0) | (value >= field.categories) | (value % 1 > 0)):
                given = (value + np.ravel(start))[outside][0]
                raise EnvError(f"At step {step:,} {field.name} is {given:g}, outside {self.space}.")


def _is_pair(value: Any) -> bool:
    return isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], Mapping)


def _reshape_scalars(value: AnyArray, lead: tuple[int, ...], field: Field) -> AnyArray:
    """A single number may come with or without an axis of its own."""
    if math.prod(field.shape) == 1 and value.size == math.prod(lead):
        return value.reshape(lead + field.shape)
    raise ValueError(f"its shape is {value.shape}, not {lead + field.shape}")
