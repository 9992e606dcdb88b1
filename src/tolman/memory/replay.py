"""Replay: n-step windows drawn from a ring, alone or along sequences, uniformly or by priority."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.experience import Context, Row, Transitions
from tolman.maths import randomness
from tolman.memory import priorities
from tolman.memory.ring import Ledger, Memory, Ring
from tolman.settings.families import QSettings, ReplaySettings

_LEAST_ERROR = 1e-3  # so that a well-fitted transition still comes up again
_WINDOWS_PER_BLOCK = 32  # random replacement loses `history` transitions at each block's edge
_LEAST_BLOCKS = 8
_SHARE_OF_WORST = 0.9  # in a sequence's error; the rest is the mean (Kapturowski et al., 2019)


class Replay(Ring):
    def __init__(self, row: Row, lanes: int, settings: ReplaySettings) -> None:
        length = max(-(-settings.replay_size // lanes), settings.window_rows)
        super().__init__(row, lanes, length, settings)
        if settings.replacement == "random":
            windows = min(length // (_LEAST_BLOCKS * settings.window_rows), _WINDOWS_PER_BLOCK)
            self.block = max(windows, 1) * settings.window_rows
            self.length = length // self.block * self.block
        self.settings = settings
        self._burn_in, self._run = 0, 1
        if isinstance(settings, QSettings) and settings.recurrent:
            self._burn_in, self._run = settings.burn_in, settings.sequence_length

    @property
    def nbytes(self) -> int:
        return super().nbytes + 5 * self.length * self.lanes * self.settings.prioritized

    def empty_ledger(self) -> Ledger:
        clock = np.zeros((2, self.lanes), np.int32)
        if not self.settings.prioritized:
            return Ledger(clock)
        tree = priorities.build(np.zeros(self.length * self.lanes, np.float32))
        return Ledger(clock, tree, np.ones((), np.float32))

    def sample(self, memory: Memory, key: Array, beta: Array) -> tuple[Transitions, Array]:
        """The receipt is the place at which each window or sequence starts."""
        ledger, size = memory.ledger, -(-self.settings.batch_size // self._run)
        if ledger.priorities:
            place, priority = priorities.sample(ledger.priorities, key, size)
            slot, lane = place // self.lanes, place % self.lanes
            lowest = jnp.where(priority > 0, priority, jnp.inf).min()
            weight = jnp.where(priority > 0, (lowest / priority) ** beta, 0)
        else:
            lane = randomness.below(randomness.fold(key, 0), self.lanes, (size,))
            cursor, laps = ledger.clock[:, lane]
            starts = jnp.where(laps > 0, self.length - self.history, cursor - 1)
            age = 2 + randomness.below(randomness.fold(key, 1), jnp.maximum(starts, 1), (size,))
            slot, weight = (cursor - age) % self.length, starts > 0
        batch = (self.sequences if self.settings.recurrent else self.windows)(memory, slot, lane)
        weight = batch.weight * jnp.tile(weight, self._run)
        return batch._replace(weight=weight), slot * self.lanes + lane

    def settle(self, ledger: Ledger, receipt: Array, error: Array, weight: Array) -> Ledger:
        if not ledger.priorities:
            return ledger
        valid = weight > 0
        if self.settings.recurrent:
            error, valid = (a.reshape(self._run, -1) for a in (jnp.where(valid, error, 0), valid))
            mean = error.sum(0) / jnp.maximum(valid.sum(0), 1)
            error = _SHARE_OF_WORST * error.max(0) + (1 - _SHARE_OF_WORST) * mean
            valid = valid.any(0)
        priority = jnp.where(valid, (error + _LEAST_ERROR) ** self.settings.priority_exponent, 0)
        tree = priorities.assign(ledger.priorities, receipt, priority, valid)
        return Ledger(ledger.clock, tree, jnp.maximum(ledger.top_priority, priority.max()))

    def windows(self, memory: Memory, slot: Array, lane: Array) -> Transitions:
        """The windows that start at rows `slot` [N] of `lane` [N].

        A window ends after `n_step` steps, or sooner with its episode or at the cursor.
        """
        steps = np.arange(1, self.settings.n_step + 1, dtype=np.int32)[:, None]
        ahead = self._read(memory, slot + steps, lane)
        blocked = ahead.first | (steps > self._following(memory.ledger.clock[0, lane], slot))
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

    def sequences(self, memory: Memory, slot: Array, lane: Array) -> Transitions:
        """The sequences whose burn-in starts at rows `slot` [N] of `lane` [N].

        They run across episodes. At the cursor they stop, and repeat the newest row with no weight.
        """
        steps = np.arange(self._burn_in + self._run + self.settings.n_step, dtype=np.int32)[:, None]
        written = self._following(memory.ledger.clock[0, lane], slot)
        slots, lanes = jnp.broadcast_arrays(slot + jnp.minimum(steps, written), lane)
        rows, stacks = (
            self._read(memory, slots, lane),
            self._stack(memory, slots.ravel(), lanes.ravel()),
        )
        learnt = slice(self._burn_in, self._burn_in + self._run)
        batch = self.windows(memory, slots[learnt].ravel(), lanes[learnt].ravel())
        context = Context(self._read(memory, slot, lane).carry, rows.first, rows.action)
        return batch._replace(start=stacks, end=stacks, context=context)

    def _following(self, cursor: Array, slot: Array) -> Array:
        """How many rows go on from `slot`. None do where its stack reaches into another block."""
        written = (cursor - 1 - slot) % self.length
        if not self.block:
            return written
        offset = slot % self.block
        return jnp.where(
            offset < self.history - 1, 0, jnp.minimum(written, self.block - 1 - offset)
        )

    def _note(self, ledger: Ledger, row: Row, present: Array) -> Ledger:
        if not ledger.priorities:
            return ledger
        # The row before gains its successor. This row has none yet, and the oldest row that had a
        # whole stack has just lost a frame.
        offsets = np.array([[-1], [0], [self.history - 1]], np.int32)
        lane = np.arange(self.lanes, dtype=np.int32)
        leaves = (ledger.clock[0] + offsets) % self.length * self.lanes + lane
        goes_on = ~row.first & (self._following(ledger.clock[0] + 1, ledger.clock[0] - 1) > 0)
        new = jnp.where((offsets < 0) & goes_on, ledger.top_priority, 0)
        tree = priorities.assign(
            ledger.priorities, leaves.ravel(), new.ravel(), jnp.tile(present, 3)
        )
        return ledger._replace(priorities=tree)
