"""Reads weights that others have saved: safetensors, from a file or Hugging Face, and `.npy`."""

import re
from itertools import count, takewhile
from pathlib import Path

import numpy as np
import safetensors.numpy

from tolman.errors import StorageError
from tolman.paths import user_path
from tolman.storage.files import explaining

_ON_THE_HUB = re.compile(r"timm/[\w.-]+")
_HUB_FILE = "model.safetensors"


def read_safetensors(source: str) -> dict[str, np.ndarray]:
    """`source` is a file, a folder with a `model.safetensors`, or a name such as timm/NAME."""
    path = user_path(source)
    if not path.exists():
        if not _ON_THE_HUB.fullmatch(source):
            raise StorageError(
                f"{source} does not exist, and is no name of timm's, such as timm/resnet18.a1_in1k."
            )
        path = _download(source)
    path = path / _HUB_FILE if path.is_dir() else path
    with explaining("read", path):
        try:
            return safetensors.numpy.load_file(path)
        except (safetensors.SafetensorError, TypeError) as error:
            raise StorageError(f"{path} is not a safetensors file of weights: {error}.") from None


def _download(name: str) -> Path:
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise StorageError(
            f"Fetching {name} needs the extra `hub`: pip install 'tolman[hub]'. Or give the path "
            f"of its {_HUB_FILE}."
        ) from None
    try:
        return Path(hf_hub_download(name, _HUB_FILE))
    except Exception as error:  # the hub's client raises its own errors and its transport's
        reason = str(error).strip().partition("\n")[0]
        raise StorageError(f"Cannot fetch {name} from Hugging Face: {reason}") from error


def holds_npy_layers(source: str) -> bool:
    return any(user_path(source).glob("*.npy"))


def read_npy_layers(source: str) -> dict[Path, np.ndarray]:
    """The weights and then the biases of `l1`, `l2` and so on, and last those of `q_value`."""
    folder = user_path(source)
    numbered = takewhile(lambda n: n == 1 or any(folder.glob(f"l{n}_*.npy")), count(1))
    layers = [*(f"l{number}" for number in numbered), "q_value"]
    paths = [folder / f"{layer}_{part}.npy" for layer in layers for part in "Wb"]
    return {path: _read_npy(path) for path in paths}


def _read_npy(path: Path) -> np.ndarray:
    with explaining("read", path):
        try:
            array = np.lib.format.open_memmap(path, "r").astype(np.float32)
        except (ValueError, TypeError) as error:
            raise StorageError(f"{path} is not an array of numbers: {error}") from None
    if not np.isfinite(array).all():
        raise StorageError(f"{path} holds numbers that are not finite.")
    return np.asarray(array)
