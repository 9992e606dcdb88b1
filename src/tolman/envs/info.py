"""The figures that an environment gives in `info`, and their sums over an episode."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tolman.spaces.leaves import MASK_KEY

Info = dict[str, Any]
"""Flat: numbers and text, under names such as `costs.holding` or `position.0`."""

SUCCESS_KEYS = "is_success", "success"
VIEWS = "info", "info_mean", "info_last"
"""A figure's sum over an episode, its mean over the steps that gave it, and its last value."""

_MOST_NAMES, _LONGEST_ARRAY = 64, 16
# Gymnasium's own. `episode` repeats the return and the length, beside a time that no seed fixes.
_LEFT_OUT = {MASK_KEY, "episode", "final_info", "final_obs", "TimeLimit.truncated"}


def flatten(value: Any, name: str = "", longest: int = _LONGEST_ARRAY) -> Info:
    """A copy, without other objects, or arrays of more than `longest` entries."""
    if isinstance(value, np.generic | np.ndarray):
        if value.size > longest:
            return {}
        value = value.item() if value.size == 1 else value.tolist()
    if isinstance(value, int | float | str):
        return {name: value}
    is_short = isinstance(value, list | tuple) and len(value) <= longest
    parts = value.items() if isinstance(value, Mapping) else enumerate(value) if is_short else ()
    flat: Info = {}
    for key, part in parts:
        if name or key not in _LEFT_OUT:
            flat |= flatten(part, f"{name}.{key}" if name else str(key), longest)
    return flat


def split(info: Mapping[Any, Any], count: int) -> list[dict[Any, Any]]:
    """A Gymnasium vector environment's, as one for each of its `count` environments."""
    each: list[dict[Any, Any]] = [{} for _ in range(count)]
    for key, value in info.items():
        values = split(value, count) if isinstance(value, Mapping) else value
        is_batch = isinstance(values, list | tuple) or getattr(values, "shape", ()) != ()
        if is_batch and len(values) == count and not str(key).startswith("_"):
            for index in np.flatnonzero(info.get(f"_{key}", [True] * count)):
                each[index][key] = values[index]
    return each


def mean_of(infos: Sequence[Info]) -> dict[str, float]:
    """Each number's mean over the `infos` that have it."""
    columns: dict[str, list[float]] = {}
    for name, value in (pair for info in infos for pair in info.items()):
        if not isinstance(value, str):
            columns.setdefault(name, []).append(value)
    return {name: sum(column) / len(column) for name, column in columns.items()}  # inf is allowed


def success_rate(lasts: Sequence[Mapping[str, float]]) -> float | None:
    """Of episodes whose figures ended so; None if none told of success."""
    flags = [[last[key] > 0 for key in SUCCESS_KEYS if key in last] for last in lasts]
    return sum(map(any, flags)) / len(flags) if any(flags) else None


class EpisodeInfo:
    def __init__(self) -> None:
        self._tallies: dict[str, tuple[float, int, float]] = {}  # the sum, the count and the last

    def __bool__(self) -> bool:
        return bool(self._tallies)

    def add(self, info: Info) -> None:
        tallies = self._tallies
        for name, value in info.items():
            if isinstance(value, str) or not abs(value) < 1e300:  # nor NaN, which JSON lacks
                continue
            if name in tallies or len(tallies) < _MOST_NAMES or name in SUCCESS_KEYS:
                total, count, _ = tallies.get(name, (0.0, 0, math.nan))
                tallies[name] = total + value, count + 1, float(value)

    def views(self) -> dict[str, dict[str, float]]:
        """By the names in `VIEWS`. Success is a state, so in place of its sum stands its last."""
        items = self._tallies.items()
        sums = {name: last if name in SUCCESS_KEYS else total for name, (total, _, last) in items}
        means = {name: total / count for name, (total, count, _) in items}
        lasts = {name: last for name, (*_, last) in items}
        return dict(zip(VIEWS, (sums, means, lasts), strict=True))
