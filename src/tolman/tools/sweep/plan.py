"""Which runs a sweep consists of, and where each is kept."""

import json
import logging
import math
import re
import sys
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, astuple, dataclass
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

from tolman import __version__
from tolman.errors import SettingError, StorageError
from tolman.presets import check_names
from tolman.presets.run_config import RunConfig
from tolman.settings.values import read_assignments, read_count
from tolman.storage.files import read_json, write_atomically

_MOST_RUNS = 10_000
_LONGEST_NAME = 80
_ARGUMENTS = ("preset", "steps")  # of a run, which a grid may vary like its settings
_OF_ENV = "env."  # begins the name of an environment's argument
_FORMAT = 1

Variant = dict[str, Any]


@dataclass
class _StoredScore:
    returns: list[float]


@dataclass
class _StoredSweep:
    format: int
    fixed: dict[str, Any]
    release: str = "0.1.0"  # that began it


@dataclass(frozen=True)
class Trial:
    """One run, and the evaluation after it."""

    config: RunConfig
    episodes: int
    folder: Path

    @property
    def score_file(self) -> Path:
        return self.folder / "score.json"

    @property
    def log_file(self) -> Path:
        return self.folder / "output.txt"

    @property
    def score(self) -> float | None:
        """None until the trial has finished."""
        return None if (returns := self.returns) is None else fmean(returns)

    @property
    def returns(self) -> list[float] | None:
        if not self.score_file.exists():
            return None
        return read_json(self.score_file, _StoredScore, "Delete it to score again.").returns


@dataclass(frozen=True)
class Plan:
    base: RunConfig
    variants: Sequence[Variant]
    seeds: int
    episodes: int
    folder: Path

    def __post_init__(self) -> None:
        base, varied = self.base, {name for variant in self.variants for name in variant}
        names = {name for name in (*base.settings, *varied) if not name.startswith(_OF_ENV)}
        if "algorithm" not in names:  # whose settings are known only once it is imported
            check_names(names - set(_ARGUMENTS))
        for name in varied.intersection(fixed_in(base)):
            raise SettingError(f"'{name}' is in the grid, so it cannot also have one value.")
        _check_size(self.seeds * len(self.variants))
        by_folder: dict[str, Variant] = {}
        for variant in self.variants if sys.platform != "linux" else ():
            other = by_folder.setdefault(_folder_name(variant).casefold().rstrip("."), variant)
            if other is not variant:
                raise SettingError(
                    f"On this system {describe(other)} and {describe(variant)} would share a "
                    "folder. Run them as two sweeps."
                )

    def trials(self, variant: Variant) -> list[Trial]:
        folder = self.folder / _folder_name(variant)
        return [self.trial(variant, seed, folder / f"seed-{seed}") for seed in range(self.seeds)]

    def trial(self, variant: Variant, seed: int, folder: Path) -> Trial:
        changes: dict[str, Any] = {"seed": seed}
        changes |= {"settings": dict(self.base.settings), "env_args": dict(self.base.env_args)}
        for name, value in variant.items():
            table = changes["env_args" if name.startswith(_OF_ENV) else "settings"]
            (changes if name in _ARGUMENTS else table)[name.removeprefix(_OF_ENV)] = value
        return Trial(self.base.model_copy(update=changes), self.episodes, folder)

    def claim_folder(self) -> None:
        """A sweep may go on with more seeds and another grid, but all else has to stay."""
        file, base = self.folder / "sweep.json", self.base
        fixed = {"env": base.env, "preset": base.preset, "steps": base.steps}
        fixed |= {"--set": _text(base.settings), "--env-arg": _text(base.env_args)}
        fixed |= {"episodes": self.episodes}
        if not file.exists():
            if any(not path.name.startswith(".") for path in self.folder.iterdir()):
                raise StorageError(f"{self.folder} holds something else. Choose a new folder.")
            write_atomically(
                file, json.dumps(asdict(_StoredSweep(_FORMAT, fixed, __version__))).encode()
            )
        version, earlier, release = astuple(read_json(file, _StoredSweep))
        if version != _FORMAT:
            raise StorageError(f"{file} has format {version}. Upgrade Tolman to go on with it.")
        for name in (name for name in fixed if earlier.get(name) != fixed[name]):
            raise SettingError(
                f"The sweep in {self.folder} has {name} {earlier.get(name) or 'unset'}, not "
                f"{fixed[name] or 'unset'}. Only its seeds and its grid may change."
            )
        if release != __version__:
            logging.getLogger("tolman").warning(
                f"Tolman {release} began this sweep. Its defaults may differ from today's, and "
                "then new runs do not compare with the earlier ones: use a new folder for those."
            )


def fixed_in(base: RunConfig) -> list[str]:
    """What has one value, by the names that a variant would use."""
    arguments = (name for name in _ARGUMENTS if getattr(base, name) is not None)
    return [*base.settings, *arguments, *(_OF_ENV + name for name in base.env_args)]


def variants_of(grid: Mapping[str, list[Any]]) -> list[Variant]:
    _check_size(math.prod(map(len, grid.values())))
    return [dict(zip(grid, each, strict=True)) for each in product(*grid.values())]


def _check_size(runs: int) -> None:
    if runs > _MOST_RUNS:
        raise SettingError(f"That is {runs:,} runs, and a sweep takes at most {_MOST_RUNS:,}.")


def read_grid(assignments: list[str]) -> dict[str, list[Any]]:
    """Reads `key=a,b` words. A value that is itself a list goes in brackets."""
    grid: dict[str, list[Any]] = {}
    for assignment in assignments:
        key, _, text = (part.strip() for part in assignment.partition("="))
        words = [word for word in _split(text) if word.strip()]
        if not key or not words:
            raise SettingError(f"--grid takes key=value,value, not '{assignment}'.")
        if key in ("seed", "seeds"):
            raise SettingError("Seeds are an option of their own: use --seeds N.")
        values = grid.setdefault(key, [])
        for word in words:
            value = read_assignments([f"{key}={word}"], "--grid")[key]
            value = read_count(key, value) if key == "steps" else value
            values += [value] * (value not in values)
    return grid


def describe(variant: Variant) -> str:
    return _text(variant) or "defaults"


def _text(values: Mapping[str, Any]) -> str:
    pairs = sorted(values.items())
    return " ".join(f"{name}={str(value).replace(', ', ',')}" for name, value in pairs)


def _folder_name(variant: Variant) -> str:
    name = describe(variant).replace(" ", ",")
    safe = re.sub(r"[^A-Za-z0-9_.,=+-]+", "_", name)[:_LONGEST_NAME]
    return safe if safe == name else f"{safe}-{zlib.crc32(name.encode()):08x}"


def _split(text: str) -> list[str]:
    """At the commas that are outside all brackets."""
    words, depth = [""], 0
    for character in text:
        depth += (character in "[(") - (character in "])")
        if character == "," and not depth:
            words.append("")
        else:
            words[-1] += character
    return words
