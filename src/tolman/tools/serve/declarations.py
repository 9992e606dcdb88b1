"""Spaces as a client declares them: checked, completed with defaults, and limited in size."""

from string import ascii_letters, digits
from typing import Annotated, Any, Literal

import gymnasium
import numpy as np
from pydantic import Field

from tolman.spaces.descriptions import rebuild
from tolman.spaces.sizes import SizeLimit
from tolman.tools.serve.messages import Declare, Fields, RequestError, Whole, read_tagged, show
from tolman.tools.serve.values import Numbers, limits

_LARGEST_OBSERVATION, _LARGEST_ACTION = 2**20, 2**16
_MOST_SPACES, _DEEPEST, _MOST_AXES = 256, 8, 8

Side = Annotated[Whole, Field(ge=1)]
Start = Annotated[Whole, Field(ge=-(2**30), le=2**30)]
Shape = Annotated[list[Side], Field(max_length=_MOST_AXES, fail_fast=True)]


class Box(Fields):
    shape: Shape
    low: Any = None
    high: Any = None
    dtype: Literal["float32", "float64", "uint8", "int8", "uint16", "int16", "int32", "int64"] = (
        "float32"
    )


class Discrete(Fields):
    n: Side
    start: Start = 0


class MultiDiscrete(Fields):
    nvec: Annotated[list[Side], Field(min_length=1, fail_fast=True)]
    start: Annotated[list[Start], Field(fail_fast=True)] | None = None


class MultiBinary(Fields):
    n: Side | Shape


class Dict(Fields):
    spaces: Annotated[dict[str, Any], Field(min_length=1)]


class Tuple(Fields):
    spaces: Annotated[list[Any], Field(min_length=1)]


class Text(Fields):
    max_length: Side
    min_length: Annotated[Whole, Field(ge=0)] = 1
    charset: Annotated[str, Field(min_length=1, max_length=2**16)] = ascii_letters + digits


class AnyText(Fields):
    pass


class Sequence(Fields):
    space: Any
    stack: bool = False


_KINDS = Box, Discrete, MultiDiscrete, MultiBinary, Dict, Tuple, Text, AnyText, Sequence
_TYPES = {kind.__name__: kind for kind in _KINDS}


def declared_spaces(request: Declare) -> tuple[gymnasium.Space[Any], gymnasium.Space[Any]]:
    def space(where: str, largest: int) -> gymnasium.Space[Any]:
        limit = SizeLimit(largest, _DEEPEST, _MOST_SPACES)
        return rebuild(_describe(getattr(request, where), where, limit), SizeLimit(largest))

    return space("observation_space", _LARGEST_OBSERVATION), space("action_space", _LARGEST_ACTION)


def _describe(declaration: Any, where: str, limit: SizeLimit, depth: int = 1) -> dict[str, Any]:
    """Turns a declaration into a checkpoint's description, and counts before it allocates."""
    limit.enter(depth, where)
    kind, space = read_tagged(declaration, "type", _TYPES, where)
    details: dict[str, Any] = {}
    match space:
        case Box():
            limit.add(space.shape, where)
            details = _bounds(space, where)
        case Discrete():
            limit.add((), where, space.n)
        case MultiDiscrete():
            limit.add([len(space.nvec)], where, max(space.nvec))
            if space.start is not None and len(space.start) != len(space.nvec):
                raise RequestError(f"{where} needs one 'start' for each entry of 'nvec'.")
        case MultiBinary():
            limit.add([space.n] if isinstance(space.n, int) else space.n, where)
        case Text():
            limit.add([space.max_length], where)
            if space.min_length > space.max_length:
                raise RequestError(f"{where} has a 'min_length' above its 'max_length'.")
        case Sequence():
            details["space"] = _describe(space.space, f"{where}.space", limit, depth + 1)
        case Dict():
            details["spaces"] = [
                (key, _describe(part, f"{where}[{show(key)}]", limit, depth + 1))
                for key, part in sorted(space.spaces.items())
            ]
        case Tuple():
            details["spaces"] = [
                _describe(part, f"{where}[{index}]", limit, depth + 1)
                for index, part in enumerate(space.spaces)
            ]
    return {"type": kind, "dtype": "int64"} | dict(space) | details


def _bounds(box: Box, where: str) -> dict[str, Any]:
    """Null stands for no bound, also within an array."""
    dtype, bounds = np.dtype(box.dtype), {}
    widest = (-np.inf, np.inf) if dtype.kind == "f" else limits(dtype)
    for name, given, default in zip(("low", "high"), (box.low, box.high), widest, strict=True):
        cells = np.array(given, object)
        is_open = np.equal(cells, np.array(None))
        read = Numbers(f"{where}.{name}", tuple(box.shape) if cells.ndim else (), dtype)
        bound = read(np.where(is_open, 0, cells).tolist())
        bounds[name] = np.where(is_open.reshape(bound.shape), default, bound)
    if np.any(bounds["low"] > bounds["high"]):
        raise RequestError(f"{where} has a 'low' above its 'high'.")
    return bounds
