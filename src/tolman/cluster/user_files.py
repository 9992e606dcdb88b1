"""Gathers the user's own code, and the files beside it, for workers on other machines."""

import logging
import os
import shutil
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path

from tolman.paths import user_path

_MOST_FILES, _MOST_BYTES = 2000, 50 * 10**6  # of one folder
_SIGNS = "pyvenv.cfg", ".lock", "metrics.jsonl"  # of a virtual environment, and of a run

_log = logging.getLogger("tolman")


def gather(staging: Path, arguments: Iterable[object]) -> bool:
    """Fills the workers' working directory, and says whether it holds anything.

    An imported package goes whole, and a module with the folder that it is in. Of `arguments`,
    those that name something below the working directory keep their place.
    """
    folders: dict[Path, Path] = {}
    for path in _own_modules():
        if path.is_dir():
            folders[path] = staging / path.name
        else:
            folders[path.parent] = staging
    for source, target in folders.items():
        if not _copy_if_small(source, target):
            _log.warning(
                f"{source} holds over {_MOST_FILES:,} files or {_MOST_BYTES // 10**6} MB, so only "
                "its Python code goes to the cluster."
            )
            for file in source.glob("*.py" if target == staging else "**/*.py"):
                _copy(file, target / file.relative_to(source))
    for argument in arguments:
        if not (isinstance(argument, str | Path) and os.path.exists(argument)):  # noqa: PTH110
            continue  # `Path.exists` raises for text that is too long to be a path
        path = Path(argument)
        if path.parts and not path.anchor and ".." not in path.parts:
            if path.is_file():
                _copy(path, staging / path)
            elif not _copy_if_small(path, staging / path):
                _log.warning(f"{path} is too large to go to the cluster.")
    return any(staging.iterdir())


def shipped_name(env: str) -> str:
    where, _, what = env.rpartition(":")
    return f"{user_path(where).resolve().name}:{what}" if where.endswith(".py") else env


def _own_modules() -> Iterator[Path]:
    """The files of imported modules, and folders of packages, that are not installed."""
    places = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "scripts")]
    places += [*site.getsitepackages(), site.getusersitepackages(), str(Path(__file__).parents[2])]
    installed = [Path(place).resolve() for place in places]
    for name, module in list(sys.modules.items()):
        known = getattr(module, "__dict__", {})
        if "." in name or name == "sitecustomize":
            continue
        for place in known.get("__path__") or [known.get("__file__")]:
            path = Path(place).resolve() if isinstance(place, str) else None
            if path and path.exists() and not any(map(path.is_relative_to, installed)):
                yield path


def _copy_if_small(source: Path, target: Path) -> bool:
    files, size = [], 0
    for file in _visible_files(source):
        files.append(file)
        size += file.stat().st_size
        if len(files) > _MOST_FILES or size > _MOST_BYTES:
            return False
    for file in files:
        _copy(file, target / file.relative_to(source))
    return True


def _visible_files(source: Path) -> Iterator[Path]:
    """Without hidden files, caches, virtual environments and runs."""
    for folder, below, names in os.walk(source):
        below[:] = [
            name
            for name in below
            if not name.startswith((".", "__pycache__"))
            and not any(Path(folder, name, sign).exists() for sign in _SIGNS)
        ]
        files = (Path(folder, name) for name in names if not name.startswith("."))
        yield from (file for file in files if file.is_file() and os.access(file, os.R_OK))


def _copy(file: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(file, target)
