"""The rollout buffer: the newest steps of a ring, each learnt from once."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.buffers.ring import BufferState, BufferStatus, RingBuffer, by_any_member
from tolman.experience import AnyArray, Observation, Rollout, Row
from tolman.settings.regimes import OnPolicySettings


class RolloutBuffer(RingBuffer):
    """Each stream gives its share of `train_every` steps.

    If steps wait for the end of their episode, it reaches back further, for those that were still
    waiting at the last round. A team's streams are neighbours, and are written together.
    """

    reuses_steps = False

    def __init__(self, row: Row, streams: int, settings: OnPolicySettings, team_size: int) -> None:
        self._team_size, self._is_team = team_size, row.alive is not None
        self.batch_steps = min(settings.batch_size, settings.train_every) * team_size
        self._wait = settings.episode_wait
        self._steps = settings.rollout_length(streams // team_size) + self._wait
        # At worst each step is a whole episode, and so two rows.
        super().__init__(row, streams, 2 * self._steps + settings.history + 1, settings)

    def empty_status(self) -> BufferStatus:
        return BufferStatus(
            np.zeros((2, self.streams), np.int32), unused=np.zeros(self.streams, np.int32)
        )

    def sample(
        self, state: BufferState, key: AnyArray, importance_exponent: AnyArray
    ) -> tuple[Rollout, Array]:
        """Also gives how many steps of each stream are left unused."""
        assert state.status.unused is not None
        cursor, laps = state.status.cursors
        # Adds nothing, but keeps XLA from hoisting all this out of a loop that seldom runs.
        cursor += state.status.unused < 0
        stream = np.arange(self.streams, dtype=np.int32)
        age = np.arange(self.length - self.history, dtype=np.int32)[:, None]
        is_written = (laps > 0) | (age < cursor)
        ends_step = is_written & self._ends_step(self._read(state, cursor - 1 - age, stream))
        rank = jnp.where(ends_step, ends_step.cumsum(0) - 1, self._steps)
        ages = (
            jnp.zeros((self._steps, self.streams), np.int32).at[rank, stream].set(age, mode="drop")
        )

        # Counting back from the newest step. A stream that is short pads itself with its own steps,
        # which keeps the running moments of observations right.
        back = np.arange(self._steps, dtype=np.int32)[::-1, None]
        found = ends_step.sum(0)
        slot = cursor - 1 - ages[back % jnp.maximum(found, 1), stream]
        start, end = self._read(state, slot - 1, stream), self._read(state, slot, stream)
        held = jnp.zeros(self.streams, np.int32)
        if self._wait:
            is_last = self._read(state, slot + 1, stream).first & (slot < cursor - 1)
            held = jnp.where(end.terminated | is_last, back, self._wait).min(0)
            held = jnp.minimum(held, self._wait)
        unused = jnp.minimum(state.status.unused, found)

        def stack(slot: Array) -> Observation:
            stacks = self._stack(state, slot.ravel(), jnp.tile(stream, self._steps))
            return Observation(
                *jax.tree.map(lambda a: a.reshape(*slot.shape, *a.shape[1:]), stacks)
            )

        assert end.log_probability is not None
        rollout = Rollout(
            obs=stack(slot - 1),
            mask=start.mask,
            first=start.first,
            previous_action=start.action,
            carry=start.carry,
            action=end.action,
            log_probability=end.log_probability,
            explored=end.explored,
            reward=end.reward,
            next_obs=stack(slot),
            terminated=end.terminated,
            weight=((held <= back) & (back < unused)).astype(np.float32),
        )
        if self._is_team:
            rollout = self._of_members(rollout, start, end)
        return rollout, jnp.minimum(held, unused)

    def finish(
        self, status: BufferStatus, drawn: Array, error: Array, weight: AnyArray
    ) -> BufferStatus:
        return status._replace(unused=drawn)

    def _note_row(self, status: BufferStatus, row: Row, present: AnyArray) -> BufferStatus:
        assert status.unused is not None
        return status._replace(unused=status.unused + (present & self._ends_step(row)))

    def _ends_step(self, row: Row) -> Array:
        return (
            by_any_member(~row.first, self._team_size)
            if self._is_team
            else jnp.logical_not(row.first)
        )

    def _of_members(self, rollout: Rollout, start: Row, end: Row) -> Rollout:
        """Gives the team its axis, and leaves out the steps in which a member did not act."""
        assert end.alive is not None
        # Once all have left, the truncated are valued as if they had stayed.
        stayed = jnp.where(
            by_any_member(end.alive, self._team_size), end.alive, ~end.first & ~end.terminated
        )
        rollout = rollout._replace(
            first=start.first | end.first,
            weight=rollout.weight * ~end.first,
            alive=start.alive,
            next_alive=stayed,
        )
        lead = self._steps, self.streams // self._team_size, self._team_size
        by_team: Rollout = jax.tree.map(lambda a: a.reshape(*lead, *a.shape[2:]), rollout)
        return by_team
