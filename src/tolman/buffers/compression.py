"""Keeps a replay buffer's images on the host, each row's compressed by Zstandard.

In compiled code a handle stands in for each image: 1 + slot × streams + stream, or 0 for a blank.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import zstandard

from tolman.buffers.accelerator import accelerator_room
from tolman.errors import SettingError
from tolman.experience import AnyArray, Observation
from tolman.machine import free_memory, total_memory
from tolman.maths.trees import take

_COMFORTABLE_SHARE = 1 / 16  # of the machine's memory
_LEVEL = -1  # with no entropy coding: a tenth larger, and two to four times as quick to read
_TRIAL_ROWS = 1024  # after which the full buffer's size is foreseen
_ROW_OVERHEAD = 56  # bytes: Python's, for each string of them
BEST_RATIO = 30  # about what an Atari frame reaches


@cache  # since compiled code relies on the answer
def is_worth_it(image_bytes: int) -> bool:
    is_large = image_bytes > _COMFORTABLE_SHARE * total_memory()
    return is_large and image_bytes > (accelerator_room() or 0)


class NewImages(NamedTuple):
    """Those of the rows that a compiled call has added."""

    handles: AnyArray  # int32 [...]; 0 where no row was added
    images: tuple[AnyArray, ...]  # [..., *shape]


class CompressedImages:
    def __init__(self, blank: tuple[AnyArray, ...], length: int, streams: int) -> None:
        self._record = np.dtype([(str(n), each.dtype, each.shape) for n, each in enumerate(blank)])
        self._compressor = zstandard.ZstdCompressor(_LEVEL)
        self._decompressor = zstandard.ZstdDecompressor()
        self._by_handle = np.empty(1 + length * streams, object)
        self._by_handle.fill(self._compress(np.zeros((), self._record)))
        self.rows = self._by_handle[1:].reshape(length, streams)
        self._written, self._written_bytes, self._is_checked = 0, 0, False

    def write(self, new: NewImages) -> None:
        handles = np.asarray(new.handles)
        records = np.empty(np.count_nonzero(handles), self._record)
        for field, images in enumerate(new.images):
            records[str(field)] = np.asarray(images)[handles > 0]
        for handle, record in zip(handles[handles > 0], records, strict=True):
            self._by_handle[handle] = data = self._compress(record)
            self._written += 1
            self._written_bytes += len(data) + _ROW_OVERHEAD

    def read(self, handles: np.ndarray) -> tuple[np.ndarray, ...]:
        """Each field's images [*handles.shape, *shape]."""
        distinct, inverse = np.unique(handles, return_inverse=True)  # stacks overlap
        # As one stream, which takes a third of the time of a call for each.
        joined = b"".join(self._by_handle[distinct])
        reader = self._decompressor.stream_reader(joined, read_across_frames=True)
        records = np.frombuffer(reader.read(len(distinct) * self._record.itemsize), self._record)
        return tuple(records[name][inverse] for name in self._record.names or ())

    def filled(self, *observations: Observation) -> list[Observation]:
        """With images for their handles [..., 1, 1, 1], which are of one shape."""
        images = self.read(np.stack([obs.images[0][..., 0, 0, 0] for obs in observations]))
        return [obs._replace(images=take(images, n)) for n, obs in enumerate(observations)]

    def check_room(self) -> None:
        """Raises, once and early, if these images compress too badly for the buffer to fill."""
        if not _TRIAL_ROWS <= self._written < self.rows.size or self._is_checked:
            return
        self._is_checked, each = True, self._written_bytes / self._written
        if (needed := each * self.rows.size) > (free := free_memory() + self._written_bytes):
            raise SettingError(
                f"replay_size={self.rows.size:,} needs {needed / 1e9:,.1f} GB of memory, even with "
                f"its images compressed, but {free / 1e9:.1f} GB are free. Use at most "
                f"{int(0.8 * free / each):,}, or shrink images with frame_size."
            )

    def _compress(self, record: np.ndarray | np.void) -> bytes:
        # A copy, since the codec's result keeps the memory of the worst case.
        return bytes(memoryview(self._compressor.compress(record.tobytes())))
