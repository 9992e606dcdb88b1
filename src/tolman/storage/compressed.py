"""Arrays that a file holds as one Zstandard frame each, under their name and `.zst`."""

from collections.abc import Mapping

import numpy as np
import zstandard

from tolman.machine import free_memory

_SUFFIX, _LEVEL = ".zst", 1


def compressed(arrays: Mapping[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    """Those whose names have the `prefix` are compressed."""
    result = dict(arrays)
    for name in (name for name in arrays if name.startswith(prefix)):
        data = zstandard.compress(result.pop(name).tobytes(), _LEVEL)
        result[name + _SUFFIX] = np.frombuffer(data, np.uint8)
    return result


def expanded(
    arrays: Mapping[str, np.ndarray], like: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """The compressed ones take their shape and dtype from `like`, and can grow no larger."""
    result = dict(arrays)
    for name, blank in like.items():
        if (data := result.pop(name + _SUFFIX, None)) is not None:
            if blank.nbytes > free_memory() // 2:
                raise ValueError(f"{name} would take over half of the free memory")
            raw = zstandard.ZstdDecompressor().stream_reader(data.tobytes()).read(blank.nbytes + 1)
            result[name] = np.frombuffer(raw, blank.dtype).reshape(blank.shape)
    return result
