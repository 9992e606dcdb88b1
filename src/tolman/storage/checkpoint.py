"""A checkpoint: a folder of safetensors files and one JSON manifest that lists them.

Each file is named by its checksum, and the manifest is replaced last. A save is therefore atomic,
and it can keep the files of an earlier save that have not changed.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import numpy as np
import safetensors.numpy

from tolman.errors import StorageError
from tolman.experience import Tensor

FORMAT_VERSION = 1
MANIFEST = "tolman.json"
Kind = Literal["agent", "recording", "predictor"]
_FILE_NAME = re.compile(r"(?:state|replay|encoder|play)-([0-9a-f]{32})\.safetensors")


@contextmanager
def explaining(action: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"Cannot {action} {path}: {error.strerror or error}.") from error


@contextmanager
def restoring(folder: Path) -> Iterator[None]:
    """Around code that trusts a manifest's contents."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise StorageError(f"{folder} is damaged: {type(error).__name__}: {error}.") from error


def write_atomically(path: Path, data: bytes) -> None:
    partial = path.with_name(f"{path.name}.partial")
    with explaining("write", path):
        try:
            with partial.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


class CheckpointWriter:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: set[str] = set()
        with explaining("make the folder", folder):
            folder.mkdir(parents=True, exist_ok=True)

    def add(self, kind: str, tensors: Mapping[str, Tensor]) -> str:
        """Writes a file of one of the kinds in `_FILE_NAME`, and gives its name."""
        # safetensors reads an array's memory as it lies, whatever its strides.
        data = safetensors.numpy.save({k: np.asarray(v, order="C") for k, v in tensors.items()})
        name = f"{kind}-{_checksum(data)}.safetensors"
        write_atomically(self._folder / name, data)
        self._files.add(name)
        return name

    def keep(self, name: str) -> bool:
        """Adopts a file of an earlier save, if it is in this folder."""
        if found := (self._folder / name).is_file():
            self._files.add(name)
        return found

    def commit(self, kind: Kind, manifest: Mapping[str, Any]) -> None:
        head = {"format_version": FORMAT_VERSION, "kind": kind}
        text = json.dumps({**head, **manifest}, indent=1, allow_nan=False)
        write_atomically(self._folder / MANIFEST, text.encode())
        for file in self._folder.iterdir():
            name = file.name.removesuffix(".partial")
            if _FILE_NAME.fullmatch(name) and file.name not in self._files:
                file.unlink()


def read_manifest(folder: Path, kind: Kind | None = "agent") -> dict[str, Any]:
    """Raises unless the folder holds this `kind` of thing, if one is given."""
    path = folder / MANIFEST
    with explaining("read", path):
        data = path.read_bytes()
    try:
        manifest: dict[str, Any] = json.loads(data)
        version = manifest["format_version"]
    except (ValueError, LookupError, TypeError) as error:
        raise StorageError(f"{path} is damaged: {type(error).__name__}: {error}.") from None
    if version != FORMAT_VERSION:
        raise StorageError(
            f"{folder} has format version {version}, and this Tolman reads version "
            f"{FORMAT_VERSION}. Upgrade Tolman."
        )
    if kind not in (None, manifest.get("kind")):
        raise StorageError(f"{folder} holds a saved {manifest.get('kind')}, not the {kind} needed.")
    return manifest


def read_tensors(folder: Path, name: str) -> dict[str, Tensor]:
    match = _FILE_NAME.fullmatch(name)
    if match is None:
        raise StorageError(f"{folder / MANIFEST} is damaged: it lists the file {name!r}.")
    with explaining("read", folder / name):
        data = (folder / name).read_bytes()
    if _checksum(data) != match[1]:
        raise StorageError(f"{folder / name} is damaged: its checksum does not match.")
    return safetensors.numpy.load(data)


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
