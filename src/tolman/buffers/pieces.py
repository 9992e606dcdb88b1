"""Moves a buffer between device and host in pieces, so that a large one is never held twice."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np

from tolman.buffers import priorities
from tolman.buffers.compression import CompressedImages, NewImages
from tolman.buffers.ring import BufferState, BufferStatus, RingBuffer
from tolman.experience import Row
from tolman.maths.packing import Packed

PIECE_BYTES = 2**24


@partial(jax.jit, static_argnums=2)
def _take(rows: Packed, start: int, count: int) -> Packed:
    return Packed(tuple(jax.lax.dynamic_slice_in_dim(ring, start, count) for ring in rows.arrays))


@partial(jax.jit, donate_argnums=0)
def _put(rows: Packed, piece: Packed, start: int) -> Packed:
    pairs = zip(rows.arrays, piece.arrays, strict=True)
    return Packed(tuple(jax.lax.dynamic_update_slice_in_dim(a, b, start, 0) for a, b in pairs))


def _piece_length(buffer: RingBuffer) -> int:
    return min(max(1, PIECE_BYTES // (buffer.streams * buffer.packing.nbytes)), buffer.length)


def _handles(buffer: RingBuffer, slots: range) -> np.ndarray:
    return np.asarray(buffer.handles(np.array(slots)[:, None], np.arange(buffer.streams)))


def spans(buffer: RingBuffer, status: BufferStatus) -> Iterator[tuple[range, int]]:
    """The slots of each piece that holds data, and how many writes it has ever received."""
    cursor, laps = np.array(status.cursors, np.int64)
    step = _piece_length(buffer)
    used = buffer.length if laps.any() else int(cursor.max())
    for start in range(0, used, step):
        slots = range(start, min(start + step, used))
        yield slots, int((laps * len(slots) + np.clip(cursor - start, 0, len(slots))).sum())


def read(
    buffer: RingBuffer, state: BufferState, slots: range, images: CompressedImages | None = None
) -> Row:
    """Rows [len(slots), streams] on the host."""
    # Whole pieces only, so that a buffer that is filling up does not compile at every save.
    count = _piece_length(buffer)
    start = min(slots.start, buffer.length - count)
    piece = jax.device_get(_take(state.rows, start, count))
    wanted = slice(slots.start - start, slots.stop - start)
    rows = buffer.kept.unpack(Packed(tuple(array[wanted] for array in piece.arrays)))
    return rows if images is None else rows.with_images(images.read(_handles(buffer, slots)))


def assemble(
    buffer: RingBuffer,
    status: BufferStatus,
    pieces: Iterable[tuple[int, Row]],
    images: CompressedImages | None = None,
) -> BufferState:
    """A buffer made of `pieces`, each given with its first slot. It also fills the `images`."""
    rows = buffer.init().rows
    for start, piece in pieces:
        if images is not None:
            handles = _handles(buffer, range(start, start + len(piece.first)))
            images.write(NewImages(handles, piece.observation.images))
            images.check_room()
        kept = buffer.kept.pack(buffer.without_compressed(piece))
        rows = jax.block_until_ready(_put(rows, kept, start))
    return BufferState(rows, jax.device_put(status))


def redistribute(
    old: RingBuffer,
    state: BufferState,
    new: RingBuffer,
    old_images: CompressedImages | None = None,
    new_images: CompressedImages | None = None,
) -> BufferState:
    """The same experience in another number of streams, for an agent whose loop has changed."""
    cursor, laps = np.array(state.status.cursors)
    rows = old.kept.unpack(jax.device_get(state.rows))
    leaves = np.array(state.status.priorities[0]).ravel() if state.status.priorities else None
    size = old.together  # places are those of each team's first member
    starts = rows.first.reshape(old.length, -1, size).all(2).repeat(size, 1)

    def standalone(places: np.ndarray) -> np.ndarray:
        """A run of rows that starts mid-episode lacks the frames for its first stacks."""
        if old.history == 1:
            return places
        return places[np.logical_or.accumulate(starts[np.divmod(places, old.streams)])]

    runs: list[np.ndarray] = []
    for stream in range(0, old.streams, size):
        written = old.length if laps[stream] else cursor[stream]
        slots = np.arange(cursor[stream] - written, cursor[stream]) % old.length
        edges: Any = np.flatnonzero(slots % old.block == 0) if old.block and laps[stream] else []
        runs += map(standalone, np.split(slots * old.streams + stream, edges))
    seams = [run[0] for run in runs if len(run)]
    status = new.empty_status()
    target = new.kept.unpack(new.kept.zeros(new.length, new.streams))
    sources = jax.tree.leaves((rows, old_images and old_images.rows))
    sinks = jax.tree.leaves((target, new_images and new_images.rows))
    priority = np.zeros((new.length, new.streams), np.float32)
    shares = np.array_split(np.concatenate(runs), new.streams // size)
    for stream in range(new.streams):
        leading = standalone(shares[stream // size][1 - new.length :])
        places = leading + stream % size
        count = status.cursors[0, stream] = len(places)
        for source, sink in zip(sources, sinks, strict=True):
            sink[:count, stream] = source[np.divmod(places, old.streams)]
        target.first[:count, stream] |= np.isin(leading, [*seams, *leading[:1]])
        if leaves is not None and count:
            priority[: count - 1, stream] = leaves[places[:-1]] * ~target.first[1:count, stream]
    if leaves is not None:
        top = np.array(state.status.top_priority)
        status = BufferStatus(status.cursors, priorities.build(priority.ravel()), top)
    return assemble(new, status, [(0, target)])
