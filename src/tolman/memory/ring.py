"""A ring of rows [T, lanes], from which stacks are built when reading.

Each copy of the environment writes to its own lane at its own cursor, so an episode's final row
costs the other copies nothing.
"""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.experience import Observation, Row, Tensor
from tolman.maths import randomness
from tolman.maths.packing import Packed, Packing
from tolman.memory.priorities import SumTree
from tolman.settings.schema import Settings

_MOST_LAPS = np.iinfo(np.int32).max  # the count then starts again at 1, since 0 means not full


class Ledger(NamedTuple):
    """All of a ring's state but its rows."""

    clock: Tensor  # int32 [2, lanes]: each cursor, and how often it has wrapped
    priorities: SumTree = ()  # of prioritised replay
    top_priority: Tensor = None  # float32 []: what a new transition gets there
    waiting: Tensor = None  # int32 [lanes], of rollouts: the steps not yet learnt from

    @property
    def lanes(self) -> int:
        return int(self.clock.shape[-1])


class Memory(NamedTuple):
    rows: Packed
    ledger: Ledger


@partial(jax.jit, static_argnums=0)
def _zeros(shapes: tuple[jax.ShapeDtypeStruct, ...]) -> tuple[Array, ...]:
    return tuple(jnp.zeros(each.shape, each.dtype) for each in shapes)


class Ring(ABC):
    def __init__(self, row: Row, lanes: int, length: int, settings: Settings) -> None:
        """`row` is one example row, without leading axes."""
        self.packing = Packing(row, largest=256)
        self.lanes, self.length = lanes, length
        self.block = 0
        """If not 0, only rows within one block of so many slots follow each other."""
        self.history, self._stacked = settings.history, settings.stacked

    @property
    def nbytes(self) -> int:
        return self.length * self.lanes * self.packing.nbytes

    def init(self) -> Memory:
        rows = Packed(_zeros(self.packing.shapes(self.length, self.lanes)))
        return Memory(rows, jax.device_put(self.empty_ledger()))

    def add(self, memory: Memory, row: Row, present: Array, lane: Tensor = None) -> Memory:
        """Appends `row` [L] where it is `present` [L]: to all lanes, or to those in `lane` [L]."""
        which = slice(None) if lane is None else lane
        lane = np.arange(self.lanes, dtype=np.int32) if lane is None else lane
        cursor, laps = memory.ledger.clock[:, which]
        # An agent that was loaded without its memory may be in the middle of an episode.
        row = row._replace(first=row.first | ((cursor | laps) == 0))
        slot = jnp.where(present, cursor, self.length)
        rows = jax.tree.map(
            lambda ring, new: ring.at[slot, lane].set(new, mode="drop", unique_indices=True),
            memory.rows,
            self.packing.pack(row),
        )
        if not isinstance(which, slice):  # the ledger keeps account of every lane

            def spread(flags: Array) -> Array:
                return jnp.zeros(self.lanes, bool).at[lane].set(flags)

            row, present = row._replace(first=spread(row.first)), spread(present)
        clock = self._advance(memory.ledger.clock, present)
        return Memory(rows, self._note(memory.ledger, row, present)._replace(clock=clock))

    @abstractmethod
    def empty_ledger(self) -> Ledger: ...

    @abstractmethod
    def sample(self, memory: Memory, key: Array, beta: Array) -> tuple[Any, Array]:
        """A batch, which has a `weight` for each step, and a receipt for `settle`."""

    @abstractmethod
    def settle(self, ledger: Ledger, receipt: Array, error: Array, weight: Array) -> Ledger:
        """Notes that a batch has been learnt from, and with what errors."""

    @abstractmethod
    def _note(self, ledger: Ledger, row: Row, present: Array) -> Ledger:
        """Notes a row that is about to be written at the cursors. It may read only its flags."""

    def _advance(self, clock: Array, present: Array) -> Array:
        """The clock once a row is written. In a full ring of blocks, each new block is a lap."""
        cursor, laps = clock
        wraps, start = present & (cursor == self.length - 1), jnp.zeros_like(cursor)
        if self.block:
            wraps |= present & (laps > 0) & ((cursor + 1) % self.block == 0)
            keys = jnp.stack([laps, np.arange(self.lanes, dtype=np.int32)]).astype(np.uint32)
            start = self.block * randomness.below(keys, self.length // self.block, (self.lanes,))
        laps = jnp.where(wraps & (laps == _MOST_LAPS), 1, laps + wraps)
        return jnp.stack([jnp.where(wraps, start, cursor + present), laps])

    def _read(self, memory: Memory, slot: Array, lane: Tensor) -> Row:
        """Whole rows; the compiler drops the arrays that the caller leaves unused."""
        slot, lane = jnp.broadcast_arrays(slot % self.length, lane)

        def gather(ring: Any) -> Any:
            return ring.at[slot, lane].get(mode="promise_in_bounds", wrap_negative_indices=False)

        return self.packing.unpack(jax.tree.map(gather, memory.rows))

    def _stack(self, memory: Memory, slot: Array, lane: Array) -> Observation:
        """[N, history, ...], padded before an episode's start as the actor pads it."""
        slot, lane = slot[:, None], lane[:, None]
        if self.history == 1:
            return self._read(memory, slot, lane).observation
        back = np.arange(self.history, dtype=np.int32)[::-1]
        first = self._read(memory, slot - back, lane).first
        age = jnp.where(first, back, back[0]).min(1, keepdims=True)
        stack = self._read(memory, slot - jnp.minimum(back, age), lane).observation
        if not self._stacked:
            return stack
        real = (back <= age)[..., None, None, None]
        return stack._replace(images=tuple(jnp.where(real, image, 0) for image in stack.images))
