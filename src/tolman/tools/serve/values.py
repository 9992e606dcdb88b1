"""Reads the JSON values of a space, and refuses whatever is not in it."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array
from numpy.typing import ArrayLike

from tolman.spaces.actions import Actions
from tolman.spaces.nested_actions import NestedActions
from tolman.spaces.unsized import is_text
from tolman.tools.serve.messages import LARGEST_NUMBER, RequestError, check_known, show

Reader = Callable[[Any], Any]


def reader_for(space: spaces.Space[Any], name: str) -> Reader:
    """From JSON to what `Agent` takes. Errors call the value `name`."""
    match space:
        case spaces.Box():
            return Numbers(name, space.shape, space.dtype, space.low, space.high)
        case spaces.Discrete():
            return Numbers(name, (), np.int64, space.start, int(space.start) + int(space.n) - 1)
        case spaces.MultiDiscrete():
            last = space.start.astype(np.int64) + space.nvec - 1
            return Numbers(name, space.shape, np.int64, space.start, last)
        case spaces.MultiBinary():
            return Numbers(name, space.shape, bool)
        case spaces.Dict():
            return _dict_reader(space, name)
        case spaces.Tuple():
            return _tuple_reader(space, name)
        case spaces.Sequence():
            return _sequence_reader(space, name)
    if is_text(space):
        return partial(_read_text, name, getattr(space, "max_length", math.inf))
    raise RequestError(f"The protocol has no {type(space).__name__} space, which {name} needs.")


def mask_reader(actions: Actions) -> Reader:
    """To bool [actions], with those of all the discrete entries joined."""
    sizes = [size for part in actions.parts.values() for size in part.sizes]
    flags = Numbers("mask", (sum(sizes),), bool)

    def read(mask: Any) -> Any:
        if not sizes:
            raise RequestError("A mask cannot apply to continuous actions.")
        if isinstance(actions, NestedActions) and actions.is_nested_mask(mask):
            each = (
                np.ones(part.mask_size, bool) if own is None else mask_reader(part)(own)
                for part, own in actions.masks_by_part(mask)
            )
            return np.concatenate([*each])
        if isinstance(mask, list) and [isinstance(m, list) and len(m) for m in mask] == sizes:
            mask = [flag for branch in mask for flag in branch]
        return flags(mask)

    return read


def as_json(value: Any) -> Any:
    """Arrays as lists, in any nesting."""
    if isinstance(value, dict):
        return {str(key): as_json(part) for key, part in value.items()}
    return [*map(as_json, value)] if isinstance(value, list | tuple) else np.asarray(value).tolist()


class Numbers:
    """Reads an array that is nested like `shape`, or flat in row-major order."""

    def __init__(
        self,
        name: str,
        shape: tuple[int, ...],
        dtype: Any,
        low: ArrayLike = -np.inf,
        high: ArrayLike = np.inf,
    ) -> None:
        self._name, self._shape, self._dtype = name, shape, np.dtype(dtype)
        size = math.prod(shape)
        self._shapes = {shape, (size,), *([()] if size == 1 else [])}
        self._types = {int, float, *([bool] if self._dtype.kind == "b" else [])}
        self._low, self._high = (
            np.broadcast_to(np.asarray(bound, np.float64).clip(*limits(self._dtype)), shape).ravel()
            for bound in (low, high)
        )

    def __call__(self, value: Any) -> np.ndarray:
        given = np.array(value, object)  # any other dtype would turn "1" and true into numbers
        cells = given.ravel().tolist()
        types = set(map(type, cells))
        if list in types or (given.shape not in self._shapes and isinstance(value, list)):
            found = "uneven rows" if list in types else f"shape {list(given.shape)}"
            raise RequestError(f"{self._name} has {found}, but needs shape {list(self._shape)}.")
        if given.shape not in self._shapes:
            raise RequestError(
                f"{self._name} is {show(value)}, but must be an array of shape {list(self._shape)}."
            )
        if not types <= self._types:
            raise self._refusal(given, [type(cell) in self._types for cell in cells].index(False))
        try:
            numbers = np.array(cells, np.float64)
        except OverflowError:
            raise self._refusal(given, int(np.abs(given.ravel()).argmax())) from None
        if self._dtype.kind == "f":
            with np.errstate(over="ignore"):  # rounded first, as the bounds were
                numbers = numbers.astype(self._dtype)
        fits = (self._low <= numbers) & (numbers <= self._high)
        if self._dtype.kind != "f":
            fits &= numbers == numbers.round()
        if not fits.all():
            raise self._refusal(given, int(fits.argmin()))
        return numbers.astype(self._dtype, copy=False).reshape(self._shape)

    def _refusal(self, given: np.ndarray, index: int) -> RequestError:
        place = "".join(f"[{axis}]" for axis in np.unravel_index(index, given.shape))
        low, high = self._low[index], self._high[index]
        wanted = {"b": "true, false, 1 or 0", "f": f"a number from {low:.7g} to {high:.7g}"}.get(
            self._dtype.kind, f"a whole number from {low:.0f} to {high:.0f}"
        )
        return RequestError(
            f"{self._name}{place} is {show(given.ravel()[index])}, but must be {wanted}."
        )


def limits(dtype: np.dtype[Any]) -> tuple[float, float]:
    """What fits both in `dtype` and in the 32 bits in which agents keep numbers."""
    if dtype.kind == "f":
        largest = min(float(np.finfo(dtype).max), LARGEST_NUMBER)
        return -largest, largest
    if dtype.kind == "b":
        return 0, 1
    return max(np.iinfo(dtype).min, -(2**31)), min(np.iinfo(dtype).max, 2**31 - 1)


def _dict_reader(space: spaces.Dict, name: str) -> Reader:
    parts = {str(key): (key, reader_for(part, f"{name}.{key}")) for key, part in space.items()}

    def read(value: Any) -> dict[Any, Any]:
        if not isinstance(value, dict):
            raise RequestError(f"{name} is {show(value)}, but must be an object.")
        check_known(value, parts, f"{name} has an unknown key")
        for missing in (text for text in parts if text not in value):
            raise RequestError(f"{name} lacks the key {show(missing)}.")
        return {key: read_part(value[text]) for text, (key, read_part) in parts.items()}

    return read


def _tuple_reader(space: spaces.Tuple[Any], name: str) -> Reader:
    parts = [reader_for(part, f"{name}[{index}]") for index, part in enumerate(space.spaces)]

    def read(value: Any) -> tuple[Any, ...]:
        if not isinstance(value, list) or len(value) != len(parts):
            raise RequestError(f"{name} is {show(value)}, but must be an array of {len(parts)}.")
        return tuple(read_part(part) for read_part, part in zip(parts, value, strict=True))

    return read


def _sequence_reader(space: spaces.Sequence, name: str) -> Reader:
    each = space.feature_space
    read_entity = reader_for(each, f"an entity of {name}")

    def read(value: Any) -> Any:
        if not isinstance(value, list):
            raise RequestError(f"{name} is {show(value)}, but must be an array of entities.")
        entities = tuple(map(read_entity, value))
        if not space.stack:
            return entities
        empty: Any = create_empty_array(each, len(entities))
        return concatenate(each, entities, empty) if entities else empty

    return read


def _read_text(name: str, longest: float, value: Any) -> str:
    if not isinstance(value, str) or len(value) > longest:
        limit = f" of at most {longest} characters" * math.isfinite(longest)
        raise RequestError(f"{name} is {show(value)}, but must be text{limit}.")
    return value
