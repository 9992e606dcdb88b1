"""The spaces of logs that state none. Values decide, since dtypes vary with the logger."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from tolman.data.logs import Logs
from tolman.errors import DataError
from tolman.spaces.descriptions import Spaces
from tolman.spaces.kinds import MOST_LEVELS
from tolman.spaces.leaves import MASK_KEY
from tolman.spaces.unsized import AnyText

_MOST_STATES, _MOST_CHOICES = 1024, 256


def guess_spaces(logs: Logs) -> Spaces:
    seen = _nested(_observed, logs.observations, logs.final_observations)
    actions, masks = _nested(_chosen, logs.actions, None), logs.masks
    if isinstance(logs.observations, dict):
        masks = logs.observations.get(MASK_KEY, masks)
    if isinstance(actions, spaces.Discrete) and isinstance(masks, np.ndarray):
        actions = spaces.Discrete(masks[0].size)
    return seen, actions


def _nested(guess: Callable[[np.ndarray], Space[Any]], arrays: Any, more: Any) -> Space[Any]:
    if isinstance(arrays, dict):
        return spaces.Dict({k: _nested(guess, a, more and more[k]) for k, a in arrays.items()})
    if isinstance(arrays, tuple):
        return spaces.Tuple(_nested(guess, a, more and more[n]) for n, a in enumerate(arrays))
    return guess(arrays if more is None or arrays.ndim > 1 else np.append(arrays, more))


def _observed(array: np.ndarray) -> Space[Any]:
    shape = array.shape[1:]
    if array.dtype.kind not in "biuf":
        return AnyText()
    low, high = float(array.min()), float(array.max())
    if not shape and _are_whole(array) and low >= 0 and high < _MOST_STATES:
        return spaces.Discrete(int(high) + 1)
    if len(shape) > 1 and low >= 0 and high < 256 and _are_whole(array):
        return spaces.Box(0, 255 if high >= MOST_LEVELS else max(high, 1), shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, shape or (1,), np.float32)


def _chosen(array: np.ndarray) -> Space[Any]:
    if array.dtype.kind not in "biuf":
        raise DataError(f"`actions` must be numbers, but row 0 has {array[0]!r:.100}.")
    array = array.astype(np.float32).reshape(len(array), *array.shape[1:] or (1,))
    low, high = array.min(0), array.max(0)
    if not (_are_whole(array) and low.min() >= 0 and high.max() < _MOST_CHOICES):
        return spaces.Box(low, high)
    sizes = high.astype(int) + 1
    return spaces.Discrete(sizes.item()) if sizes.size == 1 else spaces.MultiDiscrete(sizes)


def _are_whole(array: np.ndarray) -> bool:
    return array.dtype.kind != "f" or not (array % 1).any()
