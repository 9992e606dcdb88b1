"""Rollouts: the newest steps of a ring, each learnt from once."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.experience import Rollout, Row
from tolman.memory.ring import Ledger, Memory, Ring
from tolman.settings.families import PolicySettings


class Rollouts(Ring):
    """Each lane gives its share of `train_every` steps, cut into pieces of `n_step`.

    Without a critic a return has to be whole, so a lane is one piece, and reaches back a further
    `n_step` for the steps whose episode was still open at the last round.

    The `seats` of a team are neighbouring lanes that are written together, so their slots agree.
    """

    def __init__(self, row: Row, lanes: int, settings: PolicySettings, seats: int = 1) -> None:
        self._seats, self._is_team = seats, row.alive is not None
        share = -(-settings.train_every * seats // lanes)
        self._patience = settings.n_step if settings.critic == "none" else 0
        self._pieces = 1 if self._patience else -(-share // settings.n_step)
        self._steps = -(-share // self._pieces) * self._pieces + self._patience
        # At worst each step is a whole episode, and so two rows.
        super().__init__(row, lanes, 2 * self._steps + settings.history + 1, settings)

    def empty_ledger(self) -> Ledger:
        return Ledger(np.zeros((2, self.lanes), np.int32), waiting=np.zeros(self.lanes, np.int32))

    def sample(self, memory: Memory, key: Array, beta: Array) -> tuple[Rollout, Array]:
        """The receipt is how many steps of each lane are left waiting."""
        cursor, laps = memory.ledger.clock
        # Adds nothing, but keeps XLA from hoisting all this out of a loop that seldom runs.
        cursor += memory.ledger.waiting < 0
        lane = np.arange(self.lanes, dtype=np.int32)
        age = np.arange(self.length - self.history, dtype=np.int32)[:, None]
        is_written = (laps > 0) | (age < cursor)
        ends_step = is_written & self._ends_step(self._read(memory, cursor - 1 - age, lane))
        rank = jnp.where(ends_step, ends_step.cumsum(0) - 1, self._steps)
        ages = jnp.zeros((self._steps, self.lanes), np.int32).at[rank, lane].set(age, mode="drop")

        # Counting back from the newest step. A lane that is short pads itself with its own steps,
        # which keeps the running moments of observations right.
        back = np.arange(self._steps, dtype=np.int32)[::-1, None]
        found = ends_step.sum(0)
        slot = cursor - 1 - ages[back % jnp.maximum(found, 1), lane]
        start, end = self._read(memory, slot - 1, lane), self._read(memory, slot, lane)
        held = jnp.zeros(self.lanes, np.int32)
        if self._patience:
            is_last = self._read(memory, slot + 1, lane).first & (slot < cursor - 1)
            held = jnp.where(end.terminated | is_last, back, self._patience).min(0)
            held = jnp.minimum(held, self._patience)
        waiting = jnp.minimum(memory.ledger.waiting, found)

        def stack(slot: Array) -> Any:
            stacks = self._stack(memory, slot.ravel(), jnp.tile(lane, self._steps))
            return jax.tree.map(lambda a: a.reshape(*slot.shape, *a.shape[1:]), stacks)

        rollout = Rollout(
            start=stack(slot - 1),
            mask=start.mask,
            first=start.first,
            previous=start.action,
            carry=start.carry,
            action=end.action,
            reward=end.reward,
            end=stack(slot),
            terminated=end.terminated,
            weight=((held <= back) & (back < waiting)).astype(np.float32),
        )
        if self._is_team:
            rollout = self._of_members(rollout, start, end)
        return jax.tree.map(self._cut, rollout), jnp.minimum(held, waiting)

    def settle(self, ledger: Ledger, receipt: Array, error: Array, weight: Array) -> Ledger:
        return ledger._replace(waiting=receipt)

    def _note(self, ledger: Ledger, row: Row, present: Array) -> Ledger:
        return ledger._replace(waiting=ledger.waiting + (present & self._ends_step(row)))

    def _ends_step(self, row: Row) -> Array:
        return self._by_any_member(~row.first) if self._is_team else jnp.logical_not(row.first)

    def _by_any_member(self, flags: Array) -> Array:
        return flags.reshape(*flags.shape[:-1], -1, self._seats).any(-1).repeat(self._seats, -1)

    def _of_members(self, rollout: Rollout, start: Row, end: Row) -> Rollout:
        """Gives the team its axis, and leaves out the steps in which a member did not act."""
        # Once all have left, the truncated are valued as if they had stayed.
        stayed = jnp.where(self._by_any_member(end.alive), end.alive, ~end.first & ~end.terminated)
        rollout = rollout._replace(
            first=start.first | end.first,
            weight=rollout.weight * ~end.first,
            heard=start.alive,
            end_heard=stayed,
        )
        lead = self._steps, self.lanes // self._seats, self._seats
        by_team: Rollout = jax.tree.map(lambda a: a.reshape(*lead, *a.shape[2:]), rollout)
        return by_team

    def _cut(self, steps: Array) -> Array:
        """[pieces × T, copies, ...] to [T, pieces × copies, ...]."""
        length, (copies, *rest) = self._steps // self._pieces, steps.shape[1:]
        pieces = steps.reshape(self._pieces, length, copies, *rest)
        return pieces.swapaxes(0, 1).reshape(length, self._pieces * copies, *rest)
