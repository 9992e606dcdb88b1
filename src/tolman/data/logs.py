"""Logged steps, from flat arrays as people keep them."""

import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from tolman.errors import DataError
from tolman.machine import free_memory
from tolman.maths.trees import bytes_of, take
from tolman.spaces.descriptions import Spaces

_COPIES = 4  # as given, in 32 bits, as rows, and in the replay buffer
_OTHER_NAMES = {
    "observations": ("observation", "obs"),
    "actions": ("action", "act", "acts"),
    "rewards": ("reward", "rew", "rews"),
    "terminations": ("terminals", "terminal", "terminated", "termination"),
    "truncations": ("timeouts", "timeout", "truncated", "truncation"),
    "next_observations": ("next_observation", "next_obs"),
    "action_masks": ("action_mask",),
}
_NUMBERS = re.compile(r"[\[(\s]*[-+.]?\d[-+.,\deE\s\[\]()]*")
_NAMES = {word: name for name, others in _OTHER_NAMES.items() for word in (name, *others)}


class Logs(NamedTuple):
    """N steps of E episodes. Observations and actions are nested like their spaces."""

    observations: Any  # [N, ...]
    actions: Any
    rewards: np.ndarray | None  # float32 [N]
    terminated: np.ndarray  # bool [N]
    ended: np.ndarray  # bool [N], the last of which is true
    final_observations: Any = None  # [E, ...], if they are known
    masks: Any = None  # [N, ...]
    spaces: Spaces | None = None  # if the data says


def check_fits_memory(size: int) -> None:
    if _COPIES * size > (free := free_memory()):
        raise DataError(
            f"The data takes {size / 1e9:,.2f} GB, and loading it {_COPIES} times that, but "
            f"{free / 1e9:.2f} GB of memory are free. Use fewer episodes."
        )


def from_npz(path: Path) -> Logs:
    try:
        with zipfile.ZipFile(path) as archive:
            entries = (e for e in archive.infolist() if _split(e.filename)[0] in _NAMES)
            check_fits_memory(sum(entry.file_size for entry in entries))
        with np.load(path) as arrays:
            given = {name: arrays[name] for name in arrays if _split(name)[0] in _NAMES}
            others = dict.fromkeys(arrays)
    except DataError:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise DataError(
            f"{path} is no .npz of plain arrays, as numpy.savez writes: {error}"
        ) from None
    return from_arrays(others | given)


def from_arrays(given: Any) -> Logs:
    """`given` is a mapping, or a DataFrame. Entries that Tolman has no use for are left out."""
    (arrays, called), keys = _gathered(given), [*map(str, given.keys())]
    for name in (
        name for name in ("observations", "actions") if not jax.tree.leaves(arrays.get(name))
    ):
        raise DataError(f"The data has no `{name}`. It has: {', '.join(keys):.300}.")
    leaves = [
        (called[n] + jax.tree_util.keystr(p), a)
        for n in arrays
        for p, a in jax.tree.leaves_with_path(arrays[n])
    ]
    check_fits_memory(bytes_of(arrays))
    if not (count := len(jax.tree.leaves(arrays["actions"])[0])):
        raise DataError("The data has no rows.")
    for name, array in leaves:
        if len(array) != count:
            raise DataError(
                f"`{name}` has {len(array):,} rows, but `{called['actions']}` has {count:,}. Each "
                "array needs one for each step; final observations go in `next_observations`."
            )
        check_finite(name, array)
    terminated, truncated = (
        _flags(called[name], arrays[name]) if name in arrays else np.zeros(count, bool)
        for name in ("terminations", "truncations")
    )
    ended, rewards = terminated | truncated, arrays.get("rewards")
    if "terminations" not in arrays and (done := {"done", "dones"} & {_split(k)[0] for k in keys}):
        raise DataError(
            f"`{done.pop()}` does not say why an episode ends. Call it `terminations` if the ends "
            "are real, and mark those at a time limit in `truncations`."
        )
    if not ended.any() and (rewards is not None or {"terminations", "truncations"} & arrays.keys()):
        raise DataError(
            f"No episode ends in the {count:,} rows: `terminations` and `truncations` are missing, "
            "or all false. Mark a real end in the first, and a time limit or the end of a log in "
            "the second."
        )
    finals, ended[-1] = None, True
    if (following := arrays.get("next_observations")) is not None:
        ended[:-1] |= _jumps(arrays["observations"], following)
        finals = take(following, ended)
    rewards = None if rewards is None else _column(called["rewards"], rewards).astype(np.float32)
    steps = arrays["observations"], arrays["actions"], rewards, terminated, ended
    return Logs(*steps, finals, arrays.get("action_masks"))


def check_finite(name: str, array: np.ndarray) -> None:
    """Also refuses numbers that have become text, as they do in a CSV file with one bad cell."""
    if array.dtype.kind == "U":
        are_numbers = [bool(_NUMBERS.fullmatch(text)) for text in array.ravel()[:1000].tolist()]
        if np.mean(are_numbers) > 0.5:
            row = next((n for n, text in enumerate(array.flat) if not _NUMBERS.fullmatch(text)), 0)
            raise DataError(
                f"`{name}` has the text {array.flat[row].item()!r:.100} in row "
                f"{row // array[0].size}, where there should be numbers."
            )
    if array.dtype.kind == "f":
        is_bad = ~(np.abs(array) <= np.finfo(np.float32).max)
        for row, *_ in np.argwhere(is_bad)[:1]:
            raise DataError(
                f"`{name}` has {array[is_bad][0]} in row {row}. It must be finite in float32."
            )


def _gathered(given: Any) -> tuple[dict[str, Any], dict[str, str]]:
    """By Tolman's names; and for each of those, the user's. `a.b` or `a/b` is a part of `a`."""
    parts, called = dict[str, dict[tuple[str, ...], Any]](), dict[str, str]()
    for key in given.keys():  # noqa: SIM118 (a DataFrame has keys, but is no mapping)
        word, *path = _split(key)
        if (name := _NAMES.get(word)) is None or given[key] is None:
            continue
        if called.setdefault(name, word) != word:
            raise DataError(f"The data has both `{called[name]}` and `{key}`. Give one.")
        parts.setdefault(name, {})[tuple(path)] = _as_arrays(str(key), given[key])
    return {name: _nested(own) for name, own in parts.items()}, called


def _split(key: Any) -> list[str]:
    first, *path = str(key).strip().replace("/", ".").split(".")
    return [first.lower(), *path]


def _nested(parts: Mapping[tuple[str, ...], Any]) -> Any:
    """Parts that are numbered, and alike, are the columns of one array."""
    if () in parts:
        return parts[()]
    keys = dict.fromkeys(path[0] for path in parts)
    inner = {key: _nested({p[1:]: a for p, a in parts.items() if p[0] == key}) for key in keys}
    if inner.keys() != {str(place) for place in range(len(inner))}:
        return inner
    listed = tuple(inner[str(place)] for place in range(len(inner)))
    is_table = {getattr(each, "shape", None) for each in listed} == {np.shape(listed[0])[:1]}
    return np.stack(listed, 1) if is_table else listed


def _as_arrays(name: str, value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _as_arrays(f"{name}.{key}", part) for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple(_as_arrays(f"{name}.{place}", part) for place, part in enumerate(value))
    if not isinstance(value, list) and (array := np.asarray(value)).dtype != object:
        if array.ndim == 0:
            raise DataError(f"`{name}` must have a row for each step, but is {value!r:.100}.")
        return array
    rows = list(value if isinstance(value, list) else np.asarray(value))
    if rows and isinstance(rows[0], Mapping):
        return {key: _as_arrays(f"{name}.{key}", [r.get(key) for r in rows]) for key in rows[0]}
    if rows and isinstance(rows[0], tuple) and {*map(type, rows)} == {tuple}:
        for number in (number for number, row in enumerate(rows) if len(row) != len(rows[0])):
            raise DataError(f"`{name}` has {rows[number]!r:.100} in row {number}, unlike row 0.")
        return _nested(
            {
                (str(n),): _as_arrays(f"{name}.{n}", [*part])
                for n, part in enumerate(zip(*rows, strict=True))
            }
        )
    try:
        return _stacked(name, rows)
    except ValueError as error:
        if isinstance(error, DataError):
            raise
        raise DataError(
            f"The rows of `{name}` are uneven. Give parts as tuples or dicts."
        ) from None


def _stacked(name: str, rows: list[Any]) -> np.ndarray:
    shape = np.shape(rows[0]) if rows else ()
    for number, row in enumerate(rows):
        if row is None or str(type(row)).endswith("NAType'>") or np.shape(row) != shape:
            raise DataError(
                f"`{name}` has {row!r:.100} in row {number}, but shape {shape} in row 0."
            )
    return np.array([row.tolist() if getattr(row, "dtype", None) == "O" else row for row in rows])


def _column(name: str, array: Any) -> np.ndarray:
    if (
        not isinstance(array, np.ndarray)
        or array.size != len(array)
        or array.dtype.kind not in "biuf"
    ):
        raise DataError(
            f"`{name}` must be one number for each step, but begins {take(array, 0)!r:.100}."
        )
    return array.ravel()


def _flags(name: str, array: Any) -> np.ndarray:
    flags = _column(name, array)
    for row in np.flatnonzero((flags != 0) & (flags != 1))[:1]:
        raise DataError(
            f"`{name}` has {flags[row]} in row {row}. It must be true or false, 1 or 0."
        )
    return flags.astype(bool)


def _jumps(observations: Any, following: Any) -> np.ndarray:
    """bool [N - 1]: where the next row does not go on from this one, as in a shuffled log."""
    shapes = [jax.tree.map(lambda a: str(a.shape), each) for each in (observations, following)]
    if shapes[0] != shapes[1]:
        raise DataError(f"`next_observations` are {shapes[1]}, but `observations` {shapes[0]}.")

    def differs(now: np.ndarray, after: np.ndarray) -> np.ndarray:
        pair = (a.astype(np.float32) if a.dtype.kind == "f" else a for a in (now[1:], after[:-1]))
        return np.asarray(np.not_equal(*pair).any(tuple(range(1, now.ndim))))

    return np.asarray(np.any(jax.tree.leaves(jax.tree.map(differs, observations, following)), 0))
