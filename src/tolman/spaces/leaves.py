"""Takes a nested observation space apart into its leaves."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from tolman.errors import SpaceError, Warnings
from tolman.experience import (
    Field,
    FieldKind,
)
from tolman.maths.trees import NARROWER
from tolman.spaces import kinds, unsized
from tolman.spaces.sizes import LARGEST_OBSERVATION, SizeLimit

MASK_KEY = "action_mask"
_STORED_AS = NARROWER | {"bool": "uint8"}
_MOST_CATEGORIES = 2**20
ABSENT = object()  # the value of a OneOf's other options


class Leaf(NamedTuple):
    field: Field
    get: Callable[[Any], Any]
    start: np.ndarray  # of a category's values
    space: spaces.Space[Any]
    convert: Callable[[Any], Any] | None = None  # if `space` is a stand-in


class Leaves:
    """Gives each leaf of a space its place. `like` names the kinds that Boxes are to have."""

    def __init__(
        self,
        space: spaces.Space[Any],
        like: Mapping[str, str],
        max_entities: int,
        warnings: Warnings,
    ) -> None:
        self._kinds, self._max_entities, self._warnings = like, max_entities, warnings
        self.each: list[Leaf] = []
        self.images: list[Field] = []
        self.width = 0
        self.fields = self._visit(without_mask(space), "observation", lambda value: value)

    def _visit(self, space: spaces.Space[Any], name: str, get: Callable[[Any], Any]) -> Any:
        def part(select: Callable[[Any], Any]) -> Callable[[Any], Any]:
            return lambda value: ABSENT if (whole := get(value)) is ABSENT else select(whole)

        def child(key: Any, subspace: spaces.Space[Any]) -> Any:
            return self._visit(subspace, f"{name}[{key!r}]", part(lambda whole: whole[key]))

        def option(index: int, subspace: spaces.Space[Any]) -> Any:
            select = part(lambda whole: whole[1] if whole[0] == index else ABSENT)
            return self._visit(subspace, f"{name} (option {index})", select)

        if isinstance(space, spaces.Dict):  # sorted, as JAX orders a dict's leaves
            for key in (key for key in space.spaces if not isinstance(key, str | int)):
                raise SpaceError(f"{name} has the key {key!r}. Keys must be str or int.")
            return {str(key): child(key, space[key]) for key in sorted(space.keys(), key=str)}
        if isinstance(space, spaces.Tuple):
            return tuple(child(index, subspace) for index, subspace in enumerate(space.spaces))
        if isinstance(space, spaces.OneOf):
            choice = child(0, spaces.Discrete(len(space.spaces)))
            return (choice, *(option(*pair) for pair in enumerate(space.spaces)))
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
            if sizes.sum() > _MOST_CATEGORIES:
                raise SpaceError(
                    f"{name} is {space}: too many values to encode (the limit is "
                    f"{_MOST_CATEGORIES:,}). Describe it as a Box or as several smaller spaces."
                )
            return self._add(name, "category", space, get, tuple(sizes.tolist()), space.start)
        if isinstance(space, spaces.MultiBinary):
            return self._add(name, "binary", space, get)
        if isinstance(space, spaces.Box):
            own = (
                "image" if kinds.is_image(space) else "binary" if kinds.is_binary(space) else "real"
            )
            if (kind := self._kinds.get(name, own)) == "image":
                return self._add_image(name, space, get)
            return self._add(name, "binary" if kind == "binary" else "real", space, get)
        if unsized.is_text(space):
            stand_ins = unsized.for_text(space).items()
            return {key: self._add_stand_in(f"{name}.{key}", each, get) for key, each in stand_ins}
        if isinstance(space, spaces.Sequence) and kinds.is_entity(space.feature_space):
            size = self._max_entities, 1 + spaces.flatdim(space.feature_space)
            SizeLimit(LARGEST_OBSERVATION).add(size, f"With max_entities={size[0]:,}, {name}")
            stand_in = unsized.for_sequence(space, name, self._max_entities, self._warnings)
            return self._add_stand_in(name, stand_in, get)
        inner = f"Sequence of {space.feature_space}" if isinstance(space, spaces.Sequence) else None
        raise SpaceError(
            f"{name} is a {inner or type(space).__name__} space. Tolman takes Box, Discrete, "
            "MultiDiscrete, MultiBinary, Text and a Sequence of the first four, nested in Dict, "
            "Tuple and OneOf. Convert it by gymnasium.wrappers.TransformObservation(env, convert, "
            "space), or leave it out by gymnasium.wrappers.FilterObservation(env, keys_to_keep)."
        )

    def _add_stand_in(
        self, name: str, stand_in: unsized.StandIn, get: Callable[[Any], Any]
    ) -> Field | None:
        kind, space, convert = stand_in
        categories = tuple(map(int, getattr(space, "nvec", ())))
        return self._add(name, kind, space, get, categories, convert=convert)

    def _add(
        self,
        name: str,
        kind: FieldKind,
        space: spaces.Space[Any],
        get: Callable[[Any], Any],
        categories: tuple[int, ...] = (),
        start: Any = 0,
        convert: Callable[[Any], Any] | None = None,
    ) -> Field | None:
        shape = tuple(int(side) for side in space.shape or ())
        if not math.prod(shape):
            return None
        place = slice(self.width, self.width + math.prod(shape))
        self.width = place.stop
        field = kinds.as_grid(Field(name, kind, shape, place, categories=categories), space)
        self.each.append(Leaf(field, get, np.asarray(start, np.int64), space, convert))
        return field

    def _add_image(self, name: str, space: spaces.Box, get: Callable[[Any], Any]) -> Field:
        low, high = float(space.low.min()), float(space.high.max())
        bounds = (low, high) if 0 < high - low < 1e30 else (0.0, 1.0)
        dtype = _STORED_AS.get(str(space.dtype), str(space.dtype))
        field = Field(name, "image", space.shape, len(self.images), dtype, bounds=bounds)
        self.images.append(field := kinds.as_grid(field, space))
        self.each.append(Leaf(field, get, np.zeros((), np.int64), space))
        return field


def without_mask(space: spaces.Space[Any]) -> spaces.Space[Any]:
    if isinstance(space, spaces.Dict) and MASK_KEY in space.spaces and len(space) > 1:
        return spaces.Dict({key: part for key, part in space.items() if key != MASK_KEY})
    return space
