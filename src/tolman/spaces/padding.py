"""Lets members whose spaces differ only in size share one network."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from gymnasium import spaces

from tolman.errors import SpaceError
from tolman.experience import Percept
from tolman.spaces.layout import Layout


def widest(each: Sequence[spaces.Space[Any]]) -> spaces.Space[Any]:
    """The smallest space of their kind to which all can be padded."""
    first: Any = each[0]
    if all(space == first for space in each):
        return each[0]
    every: Sequence[Any] = each
    for other in (space for space in every if _kind(space) != _kind(first)):
        raise SpaceError(f"{first} and {other} differ in more than their size")
    match first:
        case spaces.Box():
            shape = tuple(np.max([space.shape for space in every], axis=0).astype(int).tolist())
            low = min(space.low.min(initial=0) for space in every)
            high = max(space.high.max(initial=0) for space in every)
            return spaces.Box(low, high, shape, first.dtype.type)
        case spaces.Discrete():
            return spaces.Discrete(max(space.n for space in every), start=first.start)
        case spaces.MultiBinary():
            return spaces.MultiBinary(np.max([space.shape for space in every], axis=0).tolist())
        case spaces.MultiDiscrete():
            sizes = np.ones(np.max([space.shape for space in every], axis=0), np.int64)
            for space in every:
                corner = sizes[_corner(space.shape)]
                np.maximum(corner, space.nvec, out=corner)
            return spaces.MultiDiscrete(sizes)
        case spaces.Dict():
            return spaces.Dict({key: widest([space[key] for space in every]) for key in first})
        case spaces.Tuple():
            return spaces.Tuple(widest(parts) for parts in zip(*every, strict=True))
    raise SpaceError(f"{type(first).__name__} spaces cannot be padded")


def _kind(space: spaces.Space[Any]) -> tuple[Any, ...]:
    if isinstance(space, spaces.Dict):
        return spaces.Dict, set(space.keys())
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple, len(space)
    return type(space), len(space.shape or ()), space.dtype if type(space) is spaces.Box else None


def _corner(shape: tuple[int, ...]) -> tuple[slice, ...]:
    return tuple(map(slice, shape))


class Padding:
    """Reads observations by one member's own layout, and writes them in the team's."""

    def __init__(self, own: Layout, shared: Layout) -> None:
        self._own, self._scratch = own, own.empty(1)
        mine, theirs = (jax.tree.leaves(layout.fields) for layout in (own, shared))
        if [(f.name, f.kind) for f in mine] != [(f.name, f.kind) for f in theirs]:
            raise SpaceError(f"A member's {own.space} cannot be padded to {shared.space}.")
        places = [
            np.arange(wide.place.start, wide.place.stop).reshape(wide.shape)[_corner(field.shape)]
            for field, wide in zip(mine, theirs, strict=True)
            if field.kind != "image"
        ]
        self._places = np.concatenate([np.zeros(0, int), *map(np.ravel, places)])

    def write(self, percept: Percept, stream: int, observation: Any, mask: Any) -> None:
        self._own.write(self._scratch, 0, observation, mask)
        (vector, images), legal = self._scratch.observation, self._scratch.mask[0]
        percept.observation.vector[stream, self._places] = vector[0]
        for image, into in zip(images, percept.observation.images, strict=True):
            into[stream][_corner(image.shape[1:])] = image[0]
        percept.mask[stream] = np.arange(percept.mask.shape[-1]) == 0  # for a branch that it lacks
        percept.mask[stream][_corner(legal.shape)] = legal
