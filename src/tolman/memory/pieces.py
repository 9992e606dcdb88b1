"""Moves a replay between device and host in pieces, so that a large one is never held twice."""

from collections.abc import Iterable, Iterator
from functools import partial

import jax
import numpy as np

from tolman.experience import Row, Tensor
from tolman.maths.packing import Packed
from tolman.memory import priorities
from tolman.memory.ring import Ledger, Memory, Ring

PIECE_BYTES = 2**24


@partial(jax.jit, static_argnums=2)
def _take(rows: Packed, start: int, count: int) -> Packed:
    return Packed(tuple(jax.lax.dynamic_slice_in_dim(ring, start, count) for ring in rows.arrays))


@partial(jax.jit, donate_argnums=0)
def _put(rows: Packed, piece: Packed, start: int) -> Packed:
    pairs = zip(rows.arrays, piece.arrays, strict=True)
    return Packed(tuple(jax.lax.dynamic_update_slice_in_dim(a, b, start, 0) for a, b in pairs))


def _piece_length(replay: Ring) -> int:
    return min(max(1, PIECE_BYTES // (replay.lanes * replay.packing.nbytes)), replay.length)


def spans(replay: Ring, ledger: Ledger) -> Iterator[tuple[range, int]]:
    """The slots of each piece that holds data, and how many writes it has ever received."""
    cursor, laps = np.array(ledger.clock, np.int64)
    step = _piece_length(replay)
    used = replay.length if laps.any() else int(cursor.max())
    for start in range(0, used, step):
        slots = range(start, min(start + step, used))
        yield slots, int((laps * len(slots) + np.clip(cursor - start, 0, len(slots))).sum())


def read(replay: Ring, memory: Memory, slots: range) -> Row:
    """Rows [len(slots), lanes] on the host."""
    # Whole pieces only, so that a replay that is filling up does not compile at every save.
    count = _piece_length(replay)
    start = min(slots.start, replay.length - count)
    piece = jax.device_get(_take(memory.rows, start, count))
    wanted = slice(slots.start - start, slots.stop - start)
    return replay.packing.unpack(Packed(tuple(array[wanted] for array in piece.arrays)))


def assemble(replay: Ring, ledger: Ledger, pieces: Iterable[tuple[int, Row]]) -> Memory:
    """A memory made of `pieces`, each given with its first slot."""
    rows = replay.init().rows
    for start, piece in pieces:
        rows = jax.block_until_ready(_put(rows, replay.packing.pack(piece), start))
    return Memory(rows, jax.device_put(ledger))


def relane(old: Ring, memory: Memory, new: Ring) -> Memory:
    """The same experience in another number of lanes, for an agent whose loop has changed."""
    cursor, laps = np.array(memory.ledger.clock)
    rows = old.packing.unpack(jax.device_get(memory.rows))
    leaves = np.array(memory.ledger.priorities[0]).ravel() if memory.ledger.priorities else None

    def standalone(places: Tensor) -> Tensor:
        """A run of rows that starts mid-episode lacks the frames for its first stacks."""
        if old.history == 1:
            return places
        return places[np.logical_or.accumulate(rows.first[np.divmod(places, old.lanes)])]

    runs: list[Tensor] = []
    for lane in range(old.lanes):
        slots = np.arange(cursor[lane] - old.length * (laps[lane] > 0), cursor[lane]) % old.length
        edges: Tensor = np.flatnonzero(slots % old.block == 0) if old.block and laps[lane] else []
        runs += map(standalone, np.split(slots * old.lanes + lane, edges))
    seams = [run[0] for run in runs if len(run)]
    ledger = new.empty_ledger()
    packed = new.packing.zeros(new.length, new.lanes)
    target = new.packing.unpack(packed)
    priority = np.zeros((new.length, new.lanes), np.float32)
    for lane, run in enumerate(np.array_split(np.concatenate(runs), new.lanes)):
        places = standalone(run[1 - new.length :])
        count = ledger.clock[0, lane] = len(places)
        for source, sink in zip(jax.tree.leaves(rows), jax.tree.leaves(target), strict=True):
            sink[:count, lane] = source[np.divmod(places, old.lanes)]
        target.first[:count, lane] |= np.isin(places, [*seams, *places[:1]])
        if leaves is not None and count:
            priority[: count - 1, lane] = leaves[places[:-1]] * ~target.first[1:count, lane]
    if leaves is not None:
        top = np.array(memory.ledger.top_priority)
        ledger = Ledger(ledger.clock, priorities.build(priority.ravel()), top)
    return assemble(new, ledger, [(0, target)])
