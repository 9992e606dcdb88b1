"""Tells from a space what kind of thing it holds."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from tolman.experience import Field

MOST_LEVELS, _LONGEST_GRID = 32, 32
_LEVELS_OF_BYTES, _LONGEST_GRID_OF_BYTES = 16, 20


def is_image(space: spaces.Box) -> bool:
    """A matrix or a tiny grid is better served by dense layers alone."""
    sides = sorted(space.shape)
    if len(sides) == 2:
        return sides[0] >= (8 if space.dtype == np.uint8 else 24)
    return len(sides) in (3, 4) and sides[0] > 0 and sides[-2] >= 4


def as_grid(field: Field, space: spaces.Space[Any]) -> Field:
    """With its `levels`, if it is a small grid of whole numbers that have few values.

    MiniGrid declares its codes as bytes, so a tiny picture in colour counts as such a grid too.
    """
    is_whole = np.dtype(space.dtype).kind in "iu"
    if not (isinstance(space, spaces.Box) and is_whole and len(field.shape) in (2, 3)):
        return field
    bounds, longest = (float(space.low.min()), float(space.high.max())), max(field.shape)
    if 2 < (levels := int(bounds[1] - bounds[0]) + 1) <= MOST_LEVELS and longest <= _LONGEST_GRID:
        return replace(field, bounds=bounds, levels=levels)
    has_channels = len(field.shape) == 3 and min(field.shape) > 1
    if bounds == (0, 255) and has_channels and longest <= _LONGEST_GRID_OF_BYTES:
        return replace(field, bounds=bounds, levels=_LEVELS_OF_BYTES)
    return field


def is_entity(space: spaces.Space[Any]) -> bool:
    if isinstance(space, spaces.Dict | spaces.Tuple | spaces.OneOf):
        parts = space.values() if isinstance(space, spaces.Dict) else space.spaces
        return all(map(is_entity, parts))
    return isinstance(
        space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
    )


def is_binary(space: spaces.Box) -> bool:
    is_whole = np.dtype(space.dtype).kind in "iub"
    return bool(is_whole and (space.low == 0).all() and (space.high == 1).all())


def is_shaped_like(space: spaces.Space[Any], value: Any) -> bool:
    """As `space.contains`, but for dtypes and bounds."""
    if isinstance(space, spaces.Dict):
        has_keys = isinstance(value, Mapping) and value.keys() == space.keys()
        return has_keys and all(is_shaped_like(part, value[key]) for key, part in space.items())
    if isinstance(space, spaces.Tuple):
        is_as_long = isinstance(value, tuple | list) and len(value) == len(space)
        return is_as_long and all(map(is_shaped_like, space.spaces, value))
    return not isinstance(value, Mapping) and space.shape in (None, np.array(value, object).shape)
