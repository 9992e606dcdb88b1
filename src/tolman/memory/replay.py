"""A ring of rows [T, lanes], from which stacks and n-step windows are built when sampling.

Each copy of the environment writes to its own lane at its own cursor, so an episode's final row
costs the other copies nothing.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.experience import Observation, Row, Tensor, Transitions
from tolman.maths import randomness
from tolman.maths.packing import Packed, Packing
from tolman.memory import priorities
from tolman.memory.priorities import SumTree
from tolman.settings.schema import QSettings

_LEAST_ERROR = 1e-3  # so that a well-fitted transition still comes up again


class Ledger(NamedTuple):
    """All of a replay's state but its rows."""

    clock: Tensor  # int32 [2, lanes]: each cursor, and how often it has wrapped
    priorities: SumTree  # empty for uniform replay
    top_priority: Tensor  # float32 []: what a new transition gets; None for uniform replay

    @property
    def lanes(self) -> int:
        return int(self.clock.shape[-1])


class Memory(NamedTuple):
    rows: Packed
    ledger: Ledger


class Replay:
    def __init__(self, row: Row, lanes: int, settings: QSettings) -> None:
        """`row` is one example row, without leading axes."""
        self.packing = Packing(row, largest=256)
        self.lanes = lanes
        self.length = max(-(-settings.replay_size // lanes), settings.history + settings.n_step + 1)
        self.settings = settings

    @property
    def nbytes(self) -> int:
        return self.length * self.lanes * (self.packing.nbytes + 5 * self.settings.prioritized)

    def empty_ledger(self) -> Ledger:
        clock = np.zeros((2, self.lanes), np.int32)
        if not self.settings.prioritized:
            return Ledger(clock, (), None)
        tree = priorities.build(np.zeros(self.length * self.lanes, np.float32))
        return Ledger(clock, tree, np.ones((), np.float32))

    def init(self) -> Memory:
        rows = jax.jit(lambda: self.packing.zeros(self.length, self.lanes, xp=jnp))()
        return Memory(rows, jax.device_put(self.empty_ledger()))

    def add(self, memory: Memory, row: Row, present: Array) -> Memory:
        """Appends `row` [lanes] to the lanes that are `present` [lanes]."""
        ledger = memory.ledger
        cursor, laps = ledger.clock
        lane = np.arange(self.lanes, dtype=np.int32)
        slot = jnp.where(present, cursor, self.length)
        rows = jax.tree.map(
            lambda ring, new: ring.at[slot, lane].set(new, mode="drop", unique_indices=True),
            memory.rows,
            self.packing.pack(row),
        )
        wraps = present & (cursor == self.length - 1)
        clock = jnp.stack([jnp.where(wraps, 0, cursor + present), laps + wraps])
        tree = ledger.priorities
        if tree:
            # The row before gains its successor. This row has none yet, and the oldest row that
            # had a whole stack has just lost a frame.
            offsets = np.array([[-1], [0], [self.settings.history - 1]], np.int32)
            leaves = (cursor + offsets) % self.length * self.lanes + lane
            new = jnp.where((offsets < 0) & ~row.first, ledger.top_priority, 0)
            tree = priorities.assign(tree, leaves.ravel(), new.ravel(), jnp.tile(present, 3))
        return Memory(rows, Ledger(clock, tree, ledger.top_priority))

    def sample(
        self, memory: Memory, key: Array, beta: Array, size: int
    ) -> tuple[Transitions, Array]:
        """`size` windows, and their places for `reprioritize`."""
        ledger = memory.ledger
        if ledger.priorities:
            place, priority = priorities.sample(ledger.priorities, key, size)
            batch = self.windows(memory, place // self.lanes, place % self.lanes)
            lowest = jnp.where(priority > 0, priority, jnp.inf).min()
            importance = jnp.where(priority > 0, (lowest / priority) ** beta, 0)
            return batch._replace(weight=batch.weight * importance), place
        lane = randomness.below(randomness.fold(key, 0), self.lanes, (size,))
        cursor, laps = ledger.clock[:, lane]
        starts = jnp.where(laps > 0, self.length - self.settings.history, cursor - 1)
        age = 2 + randomness.below(randomness.fold(key, 1), jnp.maximum(starts, 1), (size,))
        slot = (cursor - age) % self.length
        batch = self.windows(memory, slot, lane)
        return batch._replace(weight=batch.weight * (starts > 0)), slot * self.lanes + lane

    def reprioritize(self, ledger: Ledger, place: Array, error: Array, where: Array) -> Ledger:
        if not ledger.priorities:
            return ledger
        priority = jnp.where(where, (error + _LEAST_ERROR) ** self.settings.priority_exponent, 0)
        tree = priorities.assign(ledger.priorities, place, priority, where)
        return Ledger(ledger.clock, tree, jnp.maximum(ledger.top_priority, priority.max()))

    def windows(self, memory: Memory, slot: Array, lane: Array) -> Transitions:
        """The windows that start at rows `slot` [N] of `lane` [N].

        A window ends after `n_step` steps, or sooner with its episode or at the cursor.
        """
        steps = np.arange(1, self.settings.n_step + 1, dtype=np.int32)[:, None]
        ahead = self._read(memory, slot + steps, lane)
        written = (memory.ledger.clock[0, lane] - 1 - slot) % self.length
        blocked = ahead.first | (steps > written)
        if self.settings.n_step_cut:
            blocked |= ahead.explored & (steps > 1)
        limit = jnp.where(blocked, steps - 1, jnp.where(ahead.terminated, steps, len(steps)))
        length = limit.min(0)
        end = self._read(memory, slot + length, lane)
        return Transitions(
            start=self._stack(memory, slot, lane),
            action=ahead.action[0],
            rewards=jnp.where(steps <= length, ahead.reward, 0),
            length=length,
            end=self._stack(memory, slot + length, lane),
            end_mask=end.mask,
            terminated=end.terminated,
            weight=(length > 0).astype(np.float32),
        )

    def _read(self, memory: Memory, slot: Array, lane: Array) -> Row:
        """Whole rows; the compiler drops the arrays that the caller leaves unused."""
        slot, lane = jnp.broadcast_arrays(slot % self.length, lane)

        def gather(ring: Any) -> Any:
            return ring.at[slot, lane].get(mode="promise_in_bounds", wrap_negative_indices=False)

        return self.packing.unpack(jax.tree.map(gather, memory.rows))

    def _stack(self, memory: Memory, slot: Array, lane: Array) -> Observation:
        """[N, history, ...], padded before an episode's start as the actor pads it."""
        slot, lane = slot[:, None], lane[:, None]
        if self.settings.history == 1:
            return self._read(memory, slot, lane).observation
        back = np.arange(self.settings.history, dtype=np.int32)[::-1]
        first = self._read(memory, slot - back, lane).first
        age = jnp.where(first, back, back[0]).min(1, keepdims=True)
        stack = self._read(memory, slot - jnp.minimum(back, age), lane).observation
        if not self.settings.stacked:
            return stack
        real = (back <= age)[..., None, None, None]
        return stack._replace(images=tuple(jnp.where(real, image, 0) for image in stack.images))
