"""Writes that survive a kill or a power cut, and errors that name the file."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from tolman.errors import StorageError

PARTIAL = ".partial"


@contextmanager
def explaining(action: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"Cannot {action} {path}: {error.strerror or error}.") from error


def write_atomically(path: Path, data: bytes) -> None:
    """Once it returns the file is on the disk, under its name."""
    with _replacing(path) as file:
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
                partial.replace(path)
                return
        with source.open("rb") as original, _replacing(path) as file:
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
def _replacing(path: Path) -> Iterator[BinaryIO]:
    with explaining("write", path):
        partial = _partial(path)
        try:
            with partial.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    sync_folder(path.parent)


def _partial(path: Path) -> Path:
    """A free name. What a killed process left under it may be a link to a file in use."""
    partial = path.with_name(path.name + PARTIAL)
    partial.unlink(missing_ok=True)
    return partial
