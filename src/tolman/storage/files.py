"""Writes that survive a kill or a power cut, and errors that name the file."""

import os
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeVar

from pydantic import TypeAdapter, ValidationError

from tolman.errors import StorageError

Content = TypeVar("Content")

PARTIAL = ".partial"
_WAITS_FOR_READER = [0.01 * 2**n for n in range(11)]  # seconds


@contextmanager
def explaining(action: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"Cannot {action} {path}: {error.strerror or error}.") from error


def read_json(path: Path, kind: type[Content], remedy: str = "") -> Content:
    with explaining("read", path):
        try:
            return TypeAdapter(kind).validate_json(path.read_bytes())
        except ValidationError:
            raise StorageError(f"{path} is damaged. {remedy}".rstrip()) from None


def write_atomically(path: Path, data: bytes) -> None:
    """Once it returns the file is on the disk, under its name."""
    with replacing(path) as file:
        file.write(data)


def duplicate(source: Path, path: Path, *, may_link: bool) -> None:
    """Copies a file, unless `path` is such a copy already. A hard link will do if it `may_link`."""
    with explaining("write", path):
        status = source.stat()
        own = path.stat() if path.exists() else None
        if own and (own.st_size, own.st_mtime_ns) == (status.st_size, status.st_mtime_ns):
            return
        if may_link:
            with suppress(OSError):  # not every file system can
                os.link(source, partial := _partial(path))
                _replace(partial, path)
                return
        with source.open("rb") as original, replacing(path) as file:
            shutil.copyfileobj(original, file)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def make_folder(folder: Path) -> None:
    with explaining("make the folder", folder):
        missing = [each for each in (folder, *folder.parents) if not each.is_dir()]
        folder.mkdir(parents=True, exist_ok=True)
    for each in missing:
        sync_folder(each.parent)


def sync_folder(folder: Path) -> None:
    """Makes the names in it durable."""
    with suppress(OSError):  # Windows and some network drives cannot, and need not
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path`, whole or not at all."""
    with explaining("write", path):
        partial = _partial(path)
        try:
            with partial.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            _replace(partial, path)
        finally:
            partial.unlink(missing_ok=True)
    sync_folder(path.parent)


def _replace(partial: Path, path: Path) -> None:
    """Windows refuses while a reader, such as a report or a virus scanner, has the file open."""
    for wait in _WAITS_FOR_READER if sys.platform == "win32" else ():
        with suppress(PermissionError):
            partial.replace(path)
            return
        time.sleep(wait)
    partial.replace(path)


def _partial(path: Path) -> Path:
    """A free name. What a killed process left under it may be a link to a file in use."""
    partial = path.with_name(path.name + PARTIAL)
    partial.unlink(missing_ok=True)
    return partial
