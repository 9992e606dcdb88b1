"""The replay buffer: n-step transitions, alone or along sequences, uniformly or by priority."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.buffers import compression, priorities
from tolman.buffers.ring import BufferState, BufferStatus, RingBuffer, by_any_member
from tolman.experience import AnyArray, Context, Row, Transitions
from tolman.maths import randomness
from tolman.maths.trees import take
from tolman.settings.regimes import OffPolicySettings

_LEAST_ERROR = 1e-3  # so that a well-fitted transition still comes up again
_SAMPLES_PER_BLOCK = 32  # random replacement loses `history` transitions at each block's edge
_LEAST_BLOCKS = 8
_SHARE_OF_WORST = 0.9  # in a sequence's error; the rest is the mean (Kapturowski et al., 2019)


class ReplayBuffer(RingBuffer):
    reuses_steps = True

    def __init__(
        self, row: Row, streams: int, settings: OffPolicySettings, team_size: int = 1
    ) -> None:
        """A team's joint move counts as one of the `replay_size`."""
        length = max(-(-settings.replay_size * team_size // streams), settings.sample_rows)
        super().__init__(row, streams, length, settings)
        if settings.replacement == "random":
            samples = min(length // (_LEAST_BLOCKS * settings.sample_rows), _SAMPLES_PER_BLOCK)
            self.block = max(samples, 1) * settings.sample_rows
            self.length = length // self.block * self.block
        self._team_size, self.together = team_size, team_size if settings.samples_teams else 1
        self.settings, self.batch_steps = settings, settings.batch_size * self.together
        self._burn_in, self._sequence_length = settings.sequence if settings.recurrent else (0, 1)

    @property
    def compresses(self) -> bool:
        rows = self.settings.replay_size * self._team_size
        size = rows * sum(image.nbytes for image in self._row.observation.images)
        choice = self.settings.compress_images if self.has_images else "never"
        return compression.is_worth_it(size) if choice == "auto" else choice == "always"

    @property
    def nbytes(self) -> int:
        return super().nbytes + 5 * self.length * self.streams * self.settings.prioritized

    @property
    def batch_bytes(self) -> int:
        """Its rows, and the dense layers' activations."""
        rows = (self.history + self.settings.n_step) * self.packing.nbytes
        return self.batch_steps * (rows + 4 * sum(self.settings.hidden))

    def empty_status(self) -> BufferStatus:
        cursors = np.zeros((2, self.streams), np.int32)
        if not self.settings.prioritized:
            return BufferStatus(cursors)
        tree = priorities.build(np.zeros(self.length * self.streams, np.float32))
        return BufferStatus(cursors, tree, np.ones((), np.float32))

    def sample(
        self, state: BufferState, key: AnyArray, importance_exponent: AnyArray
    ) -> tuple[Transitions, Array]:
        """Also gives the place at which each transition or sequence starts."""
        status, size = state.status, -(-self.settings.batch_size // self._sequence_length)
        if status.priorities:
            place, priority = priorities.sample(status.priorities, key, size)
            slot, stream = place // self.streams, place % self.streams
            lowest = jnp.where(priority > 0, priority, jnp.inf).min()
            weight = jnp.where(priority > 0, (lowest / priority) ** importance_exponent, 0)
        else:
            stream = randomness.below(randomness.fold(key, 0), self.streams, (size,))
            cursor, laps = jnp.asarray(status.cursors)[:, stream]
            starts = jnp.where(laps > 0, self.length - self.history, cursor - 1)
            age = 2 + randomness.below(randomness.fold(key, 1), jnp.maximum(starts, 1), (size,))
            slot, weight = (cursor - age) % self.length, jnp.asarray(starts > 0)
        if (members := self.together) > 1:
            stream = (
                stream[:, None] // members * members + np.arange(members, dtype=np.int32)
            ).ravel()
            slot, weight = slot.repeat(members), weight.repeat(members)
        batch = (self.sequences if self.settings.recurrent else self.transitions)(
            state, slot, stream
        )
        weight = jnp.tile(weight, self._sequence_length) * batch.weight
        return batch._replace(weight=weight), slot * self.streams + stream

    def finish(
        self, status: BufferStatus, drawn: Array, error: Array, weight: AnyArray
    ) -> BufferStatus:
        if status.top_priority is None:
            return status
        valid = jnp.asarray(weight) > 0
        if self.settings.recurrent:
            error, valid = (
                a.reshape(self._sequence_length, -1) for a in (jnp.where(valid, error, 0), valid)
            )
            mean = error.sum(0) / jnp.maximum(valid.sum(0), 1)
            error = _SHARE_OF_WORST * error.max(0) + (1 - _SHARE_OF_WORST) * mean
            valid = valid.any(0)
        priority = jnp.where(valid, (error + _LEAST_ERROR) ** self.settings.priority_exponent, 0)
        tree = priorities.assign(status.priorities, drawn, priority, valid)
        return BufferStatus(status.cursors, tree, jnp.maximum(status.top_priority, priority.max()))

    def steps_left(
        self, state: BufferState, slot: Array, stream: Array, most: int, *, greedy: bool = False
    ) -> Array:
        """The steps [N] from rows `slot` [N] to the end of their episode's record, up to `most`.

        With `greedy`, they also end before an exploratory action that is not the first.
        """
        steps = np.arange(1, most + 1, dtype=np.int32)[:, None]
        ahead = self._read(state, slot + steps, stream)
        first, explored, terminated = ahead.first, ahead.explored, ahead.terminated
        if self.settings.samples_teams:  # a team goes on while any of its members does
            first, explored = ~self._by_any_member(~first), self._by_any_member(explored & ~first)
            terminated = np.zeros((), bool)
        blocked = first | (steps > self._following(state.status.cursors[0, stream], slot))
        if greedy:
            blocked |= explored & (steps > 1)
        return jnp.where(blocked, steps - 1, jnp.where(terminated, steps, most)).min(0)

    def transitions(self, state: BufferState, slot: Array, stream: Array) -> Transitions:
        """Those that start at rows `slot` [N] of `stream` [N]."""
        most = self.settings.n_step
        length = self.steps_left(state, slot, stream, most, greedy=self.settings.n_step_cut)
        steps = np.arange(1, most + 1, dtype=np.int32)[:, None]
        ahead, end = (self._read(state, slot + later, stream) for later in (steps, length))
        batch = Transitions(
            obs=self._stack(state, slot, stream),
            mask=self._read(state, slot, stream).mask,
            action=take(ahead.action, 0),
            reward=jnp.where(steps <= length, ahead.reward, 0),
            length=length,
            next_obs=self._stack(state, slot + length, stream),
            next_mask=end.mask,
            terminated=end.terminated,
            weight=(length > 0).astype(np.float32),
        )
        if not self.settings.samples_teams:
            return batch
        # Those who acted have a weight. Those who act next, or were truncated, have a value.
        assert end.alive is not None
        return batch._replace(
            reward=jnp.where(ahead.first, 0, batch.reward),
            terminated=~end.alive & (end.first | end.terminated),
            weight=batch.weight * ~ahead.first[0],
        )

    def sequences(self, state: BufferState, slot: Array, stream: Array) -> Transitions:
        """The sequences whose burn-in starts at rows `slot` [N] of `stream` [N].

        They run across episodes. At the cursor they stop, and repeat the newest row with no weight.
        """
        steps = np.arange(
            self._burn_in + self._sequence_length + self.settings.n_step, dtype=np.int32
        )[:, None]
        written = self._following(state.status.cursors[0, stream], slot)
        slots, streams = jnp.broadcast_arrays(slot + jnp.minimum(steps, written), stream)
        rows, stacks = (
            self._read(state, slots, stream),
            self._stack(state, slots.ravel(), streams.ravel()),
        )
        learnt = slice(self._burn_in, self._burn_in + self._sequence_length)
        batch = self.transitions(state, slots[learnt].ravel(), streams[learnt].ravel())
        context = Context(self._read(state, slot, stream).carry, rows.first, rows.action)
        if self.settings.samples_teams and rows.alive is not None:
            context = context._replace(alive=rows.alive.reshape(-1, self.together))
        return batch._replace(obs=stacks, next_obs=stacks, context=context)

    def _by_any_member(self, flags: AnyArray) -> Array:
        return by_any_member(flags, self.together)

    def _following(self, cursor: AnyArray, slot: AnyArray) -> Array:
        """How many rows go on from `slot`. None do where its stack reaches into another block."""
        written = jnp.asarray(cursor - 1 - slot) % self.length
        if not self.block:
            return written
        offset = slot % self.block
        return jnp.where(
            offset < self.history - 1, 0, jnp.minimum(written, self.block - 1 - offset)
        )

    def _note_row(self, status: BufferStatus, row: Row, present: AnyArray) -> BufferStatus:
        if status.top_priority is None:
            return status
        # The row before gains its successor. This row has none yet, and the oldest row that had a
        # whole stack has just lost a frame.
        offsets = np.array([[-1], [0], [self.history - 1]], np.int32)
        stream = np.arange(self.streams, dtype=np.int32)
        leaves = (status.cursors[0] + offsets) % self.length * self.streams + stream
        goes_on = ~row.first & (self._following(status.cursors[0] + 1, status.cursors[0] - 1) > 0)
        new = jnp.where((offsets < 0) & goes_on, status.top_priority, 0)
        tree = priorities.assign(
            status.priorities, leaves.ravel(), new.ravel(), jnp.tile(present, 3)
        )
        return status._replace(priorities=tree)
