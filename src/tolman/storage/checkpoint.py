"""A checkpoint: a folder of safetensors files and one JSON manifest that lists them.

Each file is named by its checksum, and the manifest is replaced last. A save is therefore atomic,
and it can keep the files of an earlier save that have not changed.
"""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

import ml_dtypes
import numpy as np
import safetensors.numpy

from tolman.errors import StorageError, TolmanError
from tolman.machine import free_memory
from tolman.storage.files import (
    PARTIAL,
    duplicate,
    explaining,
    make_folder,
    sync_folder,
    write_atomically,
)

FORMAT_VERSION = 2
MANIFEST = "tolman.json"
Kind = Literal["agent", "recording", "predictor"]
_LARGEST_MANIFEST = 2**26  # bytes
_DTYPES = {  # safetensors writes more kinds than its own loader for NumPy reads
    **{f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)},
    **{"F16": "<f2", "F32": "<f4", "F64": "<f8", "C64": "<c8", "BOOL": bool},
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
}
_FILE_NAME = re.compile(r"(?:state|replay|encoder|play|pool)-([0-9a-f]{32})\.safetensors")


class DamageError(StorageError):
    """A checkpoint that cannot be read as it is, where an earlier one might."""


class StoredFile(NamedTuple):
    """A file that this process has written or verified, as it was then."""

    name: str
    identity: tuple[int, int, int]

    @staticmethod
    def of(folder: Path, name: str) -> "StoredFile":
        status = (folder / name).stat()
        return StoredFile(name, (status.st_ino, status.st_size, status.st_mtime_ns))


@contextmanager
def restoring(folder: Path) -> Iterator[None]:
    """Around code that trusts a manifest's contents."""
    try:
        yield
    except TolmanError:
        raise
    except Exception as error:  # a stranger's manifest can make any library raise anything
        cause = f"{type(error).__name__}: {str(error)[:300].rstrip('.')}"
        raise DamageError(f"{folder} is damaged: {cause}.") from error


class CheckpointWriter:
    """Use it in a `with` block. Unless that commits, the files that it added are removed."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: set[str] = set()
        self._new: set[str] = set()
        self.bytes_written = 0
        make_folder(folder)

    def __enter__(self) -> "CheckpointWriter":
        return self

    def __exit__(self, *_: object) -> None:
        for name in self._new - listed_in(self._folder) if self._new else ():
            with suppress(OSError):
                (self._folder / name).unlink()

    def add(self, kind: str, tensors: Mapping[str, np.ndarray]) -> StoredFile:
        """Writes a file of one of the kinds in `_FILE_NAME`."""
        # safetensors reads an array's memory as it lies, whatever its strides.
        data = safetensors.numpy.save({k: np.asarray(v, order="C") for k, v in tensors.items()})
        name = f"{kind}-{_checksum(data)}.safetensors"
        if not (self._folder / name).exists():
            self._new.add(name)
        write_atomically(self._folder / name, data)
        self._files.add(name)
        self.bytes_written += len(data)
        return StoredFile.of(self._folder, name)

    def keep(self, file: StoredFile) -> bool:
        """Adopts a file of an earlier save, if it is in this folder and nothing has touched it."""
        with suppress(OSError):
            if StoredFile.of(self._folder, file.name) == file:
                self._files.add(file.name)
                return True
        return False

    def commit(self, kind: Kind, contents: Mapping[str, Any]) -> None:
        head = {"format_version": FORMAT_VERSION, "kind": kind, "files": sorted(self._files)}
        data = seal(head | dict(contents))
        if len(data) > _LARGEST_MANIFEST:
            raise StorageError(
                f"{self._folder / MANIFEST} would pass its limit of {_LARGEST_MANIFEST:,} bytes. "
                "Give each large Box one `low` and one `high`, not arrays of them."
            )
        _publish(self._folder, data, self._files)
        self._new.clear()


def seal(manifest: Mapping[str, Any]) -> bytes:
    """As a file, with a checksum that does not depend on its spacing or its order."""
    contents = {key: value for key, value in manifest.items() if key != "checksum"}
    sealed = contents | {"checksum": _checksum_of(contents)}
    return json.dumps(sealed, indent=1, allow_nan=False).encode()


def read_manifest(folder: Path, kind: Kind | None = "agent") -> dict[str, Any]:
    """Raises unless the folder holds this `kind` of thing, if one is given."""
    path = folder / MANIFEST
    data = _read(path, _LARGEST_MANIFEST, "a manifest's limit")
    with restoring(path):
        manifest: dict[str, Any] = json.loads(data)
        if (version := int(manifest["format_version"])) > FORMAT_VERSION:
            raise DamageError(
                f"{folder} has format version {version}, and this Tolman reads up to version "
                f"{FORMAT_VERSION}. Upgrade Tolman."
            )
        if manifest.pop("checksum") != _checksum_of(manifest):
            raise DamageError(f"{path} is damaged: its checksum does not match.")
    if kind not in (None, manifest.get("kind")):
        raise StorageError(f"{folder} holds a saved {manifest.get('kind')}, not the {kind} needed.")
    return manifest


def read_tensors(folder: Path, name: str) -> dict[str, np.ndarray]:
    match = _FILE_NAME.fullmatch(name)
    if match is None:
        raise DamageError(f"{folder / MANIFEST} is damaged: it lists the file {name!r:.100}.")
    data = _read(folder / name, free_memory() // 2, "half of the free memory")
    if _checksum(data) != match[1]:
        raise DamageError(f"{folder / name} is damaged: its checksum does not match.")
    with restoring(folder / name):
        return {
            key: np.frombuffer(part["data"], _DTYPES[part["dtype"]]).reshape(part["shape"])
            for key, part in safetensors.deserialize(data)  # type: ignore[no-untyped-call]
        }


def listed_in(folder: Path) -> set[str]:
    """The files that a folder's manifest names; none if it has no sound manifest."""
    try:
        with restoring(folder):
            return set(filter(_FILE_NAME.fullmatch, read_manifest(folder, None)["files"]))
    except StorageError:
        return set()


def mirror(source: Path, target: Path) -> None:
    """Makes `target` the checkpoint that `source` is, unless that has lost a part."""
    names = listed_in(source)
    if names and all((source / name).is_file() for name in names):
        make_folder(target)
        for name in names:
            # The encoder stays in `source` too, and no agent could do without it.
            duplicate(source / name, target / name, may_link=not name.startswith("encoder"))
        sync_folder(target)
        _publish(target, seal(read_manifest(source, None)), names)


def _read(path: Path, limit: int, limit_name: str) -> bytes:
    with explaining("read", path):
        if not path.is_file():  # a link to a device could be read for ever
            raise DamageError(f"{path} is missing.")
        if (size := path.stat().st_size) > limit:
            raise DamageError(f"{path} has {size:,} bytes, and {limit_name} is {limit:,}.")
        return path.read_bytes()


def _publish(folder: Path, manifest: bytes, listed: set[str]) -> None:
    write_atomically(folder / MANIFEST, manifest)
    for file in folder.iterdir():
        if _FILE_NAME.fullmatch(file.name.removesuffix(PARTIAL)) and file.name not in listed:
            with suppress(OSError):  # on Windows a reader may hold it; the next save tries again
                file.unlink()


def _checksum_of(contents: Mapping[str, Any]) -> str:
    return _checksum(json.dumps(contents, sort_keys=True, separators=(",", ":")).encode())


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
