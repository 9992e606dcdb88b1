"""A ring of rows [slots, streams], from which frame stacks are built when reading.

Each stream has its own cursor, so an episode's final row costs the other environments nothing.
"""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.buffers.compression import BEST_RATIO, CompressedImages, NewImages
from tolman.buffers.priorities import SumTree
from tolman.buffers.zeros import zeros
from tolman.experience import AnyArray, Batch, Observation, Row
from tolman.maths import randomness
from tolman.maths.packing import Packed, Packing
from tolman.maths.trees import take
from tolman.settings.schema import Settings
from tolman.stored_names import stored_as

_LARGEST_PACKED = 256

_MOST_LAPS = np.iinfo(np.int32).max  # the count then starts again at 1, since 0 means not full


@stored_as("clock", "priorities", "top_priority", "waiting")
class BufferStatus(NamedTuple):
    """All of a ring's state but its rows."""

    cursors: AnyArray  # int32 [2, streams]: each cursor, and how often it has wrapped
    priorities: SumTree = ()  # of prioritised replay
    top_priority: AnyArray | None = None  # float32 []: what a new transition gets there
    unused: AnyArray | None = None  # int32 [streams], of rollouts: the steps not yet learnt from

    @property
    def streams(self) -> int:
        return int(self.cursors.shape[-1])


class BufferState(NamedTuple):
    rows: Packed
    status: BufferStatus


class RingBuffer(ABC):
    batch_steps: int
    """About how many steps pass through the network at once."""
    reuses_steps: bool
    """Whether old experience is still of use, or each step is learnt from in one round only."""
    together = 1
    """So many streams, side by side, are drawn from as one team."""

    def __init__(self, row: Row, streams: int, length: int, settings: Settings) -> None:
        """`row` is one example row, without leading axes."""
        self.packing = Packing(row, largest=_LARGEST_PACKED)
        self.streams, self.length, self._row = streams, length, row
        self.has_images = bool(row.observation.images)
        self.block = 0
        """If not 0, only rows within one block of so many slots follow each other."""
        self.history, self._stacked = settings.history, settings.stacked

    @property
    def compresses(self) -> bool:
        """Whether its images are kept apart from its state, in `CompressedImages`."""
        return False

    @cached_property
    def kept(self) -> Packing[Row]:
        """The packing of the state's rows."""
        return Packing(self.without_compressed(self._row), largest=_LARGEST_PACKED)

    @property
    def nbytes(self) -> int:
        """When it is full; if it `compresses`, at the least."""
        apart = self.packing.nbytes - self.kept.nbytes
        return self.length * self.streams * (self.kept.nbytes + apart // BEST_RATIO)

    @property
    def batch_bytes(self) -> int:
        """The least that a batch needs beyond the buffer itself."""
        return 0

    def init(self) -> BufferState:
        rows = Packed(zeros(self.kept.shapes(self.length, self.streams)))
        return BufferState(rows, jax.device_put(self.empty_status()))

    def init_images(self) -> CompressedImages | None:
        blank = self._row.observation.images
        return CompressedImages(blank, self.length, self.streams) if self.compresses else None

    def without_compressed(self, row: Row) -> Row:
        return row.with_images(()) if self.compresses else row

    def handles(self, slot: AnyArray, stream: AnyArray) -> AnyArray:
        """What stands in for the compressed images of those rows."""
        return 1 + slot * self.streams + stream

    def new_images(self, status: BufferStatus, row: Row, present: AnyArray) -> NewImages | None:
        """What is left to keep when `row` [streams] is added at `status`."""
        count = len(present)
        handles = self.handles(status.cursors[0, :count], np.arange(count, dtype=np.int32))
        return NewImages(handles * present, row.observation.images) if self.compresses else None

    def add(
        self, state: BufferState, row: Row, present: AnyArray, stream: Array | None = None
    ) -> BufferState:
        """Appends `row` [B] where it is `present` [B]: to the first streams, or to `stream` [B]."""
        if stream is None and len(present) < self.streams:
            stream = jnp.arange(len(present))
        which = np.arange(self.streams, dtype=np.int32) if stream is None else stream
        cursor, laps = state.status.cursors[:, slice(None) if stream is None else stream]
        # An agent that was loaded without its buffer may be in the middle of an episode.
        row = row._replace(first=row.first | ((cursor | laps) == 0))
        slot = jnp.where(present, cursor, self.length)
        rows = jax.tree.map(
            lambda ring, new: ring.at[slot, which].set(new, mode="drop", unique_indices=True),
            state.rows,
            self.kept.pack(self.without_compressed(row)),
        )
        if stream is not None:  # the status keeps account of every stream

            def spread(flags: AnyArray) -> Array:
                return jnp.zeros(self.streams, bool).at[stream].set(flags)

            row, present = row._replace(first=spread(row.first)), spread(present)
        cursors = self._advance(state.status.cursors, present)
        return BufferState(
            rows, self._note_row(state.status, row, present)._replace(cursors=cursors)
        )

    def extend(
        self, state: BufferState, rows: Packed, counts: Array, first: Array
    ) -> tuple[BufferState, NewImages | None]:
        """Appends `counts` [B] of `rows` [T, B] to the B streams from the `first` on."""
        stream = first + np.arange(len(counts), dtype=np.int32)

        def add(time: Array, carry: tuple[BufferState, Array]) -> tuple[BufferState, Array]:
            (state, handles), present = carry, time < counts
            new = self.handles(state.status.cursors[0, stream], stream) * present
            row = self.packing.unpack(take(rows, time))
            return self.add(state, row, present, stream), handles.at[time].set(new)

        none = jnp.zeros(rows.arrays[0].shape[:2], np.int32)
        state, handles = jax.lax.fori_loop(0, counts.max(), add, (state, none))
        images = self.packing.unpack(rows).observation.images
        return state, NewImages(handles, images) if self.compresses else None

    @abstractmethod
    def empty_status(self) -> BufferStatus: ...

    @abstractmethod
    def sample(
        self, state: BufferState, key: AnyArray, importance_exponent: AnyArray
    ) -> tuple[Batch, Array]:
        """A batch, and what `finish` needs to know of how it was drawn."""

    @abstractmethod
    def finish(
        self, status: BufferStatus, drawn: Array, error: Array, weight: AnyArray
    ) -> BufferStatus:
        """Notes that a batch has been learnt from, and with what errors."""

    @abstractmethod
    def _note_row(self, status: BufferStatus, row: Row, present: AnyArray) -> BufferStatus:
        """Notes a row that is about to be written at the cursors. It may read only its flags."""

    def _advance(self, cursors: AnyArray, present: AnyArray) -> Array:
        """The cursors once a row is written. In a full ring of blocks, each new block is a lap."""
        cursor, laps = cursors
        wraps, start = present & (cursor == self.length - 1), jnp.zeros_like(cursor)
        if self.block:
            wraps |= present & (laps > 0) & ((cursor + 1) % self.block == 0)
            keys = jnp.stack([laps, np.arange(self.streams, dtype=np.int32)]).astype(np.uint32)
            start = self.block * randomness.below(keys, self.length // self.block, (self.streams,))
        laps = jnp.where(wraps & (laps == _MOST_LAPS), 1, laps + wraps)
        return jnp.stack([jnp.where(wraps, start, cursor + present), laps])

    def _read(self, state: BufferState, slot: AnyArray, stream: AnyArray) -> Row:
        """Whole rows; the compiler drops the arrays that the caller leaves unused."""
        slot, stream = jnp.broadcast_arrays(slot % self.length, stream)

        def gather(ring: Any) -> Any:
            return ring.at[slot, stream].get(mode="promise_in_bounds", wrap_negative_indices=False)

        rows = self.kept.unpack(jax.tree.map(gather, state.rows))
        if self.compresses:
            return rows.with_images((self.handles(slot, stream)[..., None, None, None],))
        return rows

    def _stack(self, state: BufferState, slot: AnyArray, stream: AnyArray) -> Observation:
        """[N, history, ...], padded before an episode's start as the actor pads it."""
        slot, stream = slot[:, None], stream[:, None]
        if self.history == 1:
            return self._read(state, slot, stream).observation
        back = np.arange(self.history, dtype=np.int32)[::-1]
        first = self._read(state, slot - back, stream).first
        age = jnp.where(first, back, back[0]).min(1, keepdims=True)
        stack = self._read(state, slot - jnp.minimum(back, age), stream).observation
        if not self._stacked:
            return stack
        real = (back <= age)[..., None, None, None]
        return stack._replace(images=tuple(jnp.where(real, image, 0) for image in stack.images))


def by_any_member(flags: AnyArray, team_size: int) -> Array:
    """For each of `flags` [..., streams], whether any of its team's is set."""
    return jnp.reshape(flags, (*flags.shape[:-1], -1, team_size)).any(-1).repeat(team_size, -1)
