"""Turns the calls of a loop over B copies into rows.

A step's reward and action wait here until the next observation completes their row. The user's
loop, the trainer and evaluation all go through this class. For a team, B counts the seats of all
copies, and the seats of one copy are `active`, and end their episode, together.
"""

from typing import Any

import jax
import numpy as np

from tolman.agent.engine import Engine, to_device
from tolman.agent.system import Actor
from tolman.algorithms.base import Proposal
from tolman.envs.copies import copy_percept
from tolman.errors import DivergenceError, EnvError
from tolman.experience import Percept, Tensor

_LARGEST_REWARD = float(np.finfo(np.float32).max)


class Driver:
    def __init__(self, engine: Engine, count: int, key: Tensor, *, recording: bool) -> None:
        self.count, self.recording = count, recording
        self._engine, self._settings = engine, engine.settings
        self._layout = engine.system.layout
        self._packing = engine.programs.actor_packing(count, exploring=recording)
        actor = engine.system.actor(count, key, exploring=recording)
        self._actor = to_device(self._packing.pack(actor))
        self._sent = engine.programs.arrival.zeros(count)
        self._arrival = engine.programs.arrival.unpack(self._sent)
        self.row = self._arrival.row
        self.row.first[:] = True
        self.latest = Percept(self.row.observation, self.row.mask, self.row.alive)
        self.awaiting = np.zeros(count, bool)  # acted, and not yet told the outcome
        self.unrecorded = np.zeros(count, bool)  # `latest` is news from `observe`
        self.repeats_left = np.zeros(count, np.int32)
        self.value = np.zeros(count, np.float32)  # at the last choice
        self.joined: Tensor = None  # the members whose first choice in the episode that was
        self.earned: Tensor = None  # from a predictor, by the episodes that have just ended
        self._took_part = np.zeros(count, bool)
        # The members whose end `observe` has just told of. The user's dicts may still show them.
        self.departed: Tensor = np.zeros(count, bool) if self._layout.is_team else None

    @property
    def actor(self) -> Actor:
        return self._packing.unpack(jax.tree.map(np.array, self._actor))

    def foresee(self, percept: Percept) -> Proposal:
        """What the policy makes of `percept` if it comes next. Nothing changes."""
        engine, row = self._engine, self.row._replace(**percept._asdict())
        found: Proposal = engine.programs.greedy(engine.learner, engine.frozen, self.actor, row)
        return found

    def act(self, percept: Percept, active: Tensor) -> Tensor:
        """Actions [B, ...], which have meaning only for the `active` copies."""
        engine, row = self._engine, self.row
        self._layout.check(percept, engine.clock.steps)
        if not _all(percept.mask):
            if not percept.mask[active].any(-1).all():
                raise EnvError(f"At step {engine.clock.steps:,} the action mask allows no action.")
            if self.recording and not engine.has_met_mask:
                engine.has_met_mask = not _all(percept.mask == self._layout.actions.all_legal)
        if self.recording:
            row.first[:] |= self.awaiting & active  # the last action's outcome is unknown
        choosing = active if self._settings.action_repeat == 1 else self._due(percept, active)
        copy_percept(percept, self.latest)
        self.awaiting |= active
        self.unrecorded &= ~active
        if choosing is active or choosing.any():
            self._choose(choosing)
        return row.action

    def observe(
        self,
        percept: Percept | None,
        reward: Tensor,
        terminated: Tensor,
        ended: Tensor,
        active: Tensor,
    ) -> None:
        """The outcome for the `active` copies. One `terminated` but not `ended` plays on."""
        row, clock = self.row, self._engine.clock
        ended = ended & active
        if self.recording:
            if not np.abs(reward).max() <= _LARGEST_REWARD:
                bad = reward[~(np.abs(reward) <= _LARGEST_REWARD)][0]
                raise EnvError(
                    f"At step {clock.steps + 1:,} the reward is {bad}. "
                    "The environment must give numbers that are finite in float32."
                )
            if percept is not None:
                self._layout.check(percept, clock.steps + 1)
            np.add(row.reward, reward, out=row.reward, where=active, casting="same_kind")
            np.logical_or(row.terminated, terminated, out=row.terminated, where=active)
            clock.steps += int(np.count_nonzero(active)) // self._layout.seats
        if percept is not None:
            copy_percept(percept, self.latest, _index_of(active))
            self.unrecorded |= active
        self.awaiting &= ~active
        if np.count_nonzero(ended):
            self.end_episodes(ended)

    def override(self, action: Tensor, active: Tensor) -> None:
        """Says which actions [B, ...] were really taken."""
        actions = self._layout.actions
        as_given = actions.from_env(actions.to_env(self.row.action), self.count)
        differs = active & (action != as_given).any(1)
        self.row.explored[differs] = True
        self.row.action[differs] = action[differs]

    def end_episodes(self, which: Tensor) -> None:
        """Those that have not terminated end as truncated, at their last known observation."""
        row = self.row
        final = which & (self.unrecorded | row.terminated) & ~row.first
        if self.recording and final.any():
            self._arrival.present[:] = self._whole_teams(final)
            self._engine.use_lanes(self.count)
            self.earned = self._engine.record(self._actor, self._sent)
        row.first[which] = True
        row.reward[which] = 0
        row.terminated[which] = self.awaiting[which] = self.unrecorded[which] = False
        if self.departed is not None:
            self.departed[which] = self._took_part[which] = False

    def record_ahead(self) -> None:
        """Records the rows that `observe` has completed, which would wait for the next `act`."""
        stored = self._arrival.stored
        whole = self.unrecorded & ~stored & ((self.repeats_left == 0) | self.row.terminated)
        self._arrival.present[:] = whole = self._whole_teams(whole)
        self._engine.record(self._actor, self._sent)
        stored |= whole

    def get_state(self) -> dict[str, Any]:
        return {
            "actor": self.actor,
            "row": self.row,
            "awaiting": self.awaiting,
            "unrecorded": self.unrecorded,
            "repeats_left": self.repeats_left,
            "departed": self.departed,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self._actor = to_device(self._packing.pack(state["actor"]))
        for mine, saved in zip(*map(jax.tree.leaves, (self.get_state(), state)), strict=True):
            mine[...] = saved

    def _whole_teams(self, lanes: Tensor) -> Tensor:
        return lanes.reshape(-1, self._layout.seats).any(1).repeat(self._layout.seats)

    def _due(self, percept: Percept, active: Tensor) -> Tensor:
        """The copies that have finished repeating their action, or may repeat it no longer."""
        row = self.row
        due = row.first | row.terminated | (self.repeats_left == 0)
        if self._layout.actions.controls.branches:
            due |= ~np.take_along_axis(percept.mask, row.action[..., None], 2).all((1, 2))
        due &= active
        self.repeats_left[due] = self._settings.action_repeat
        self.repeats_left -= active
        return due

    def _choose(self, choosing: Tensor) -> None:
        engine, row = self._engine, self.row
        self._arrival.present[:] = choosing
        epsilon = engine.clock.epsilon if self.recording else self._settings.epsilon_frozen
        self._arrival.epsilon[:] = epsilon
        if self.recording and engine.memory is None:  # it was loaded without one
            engine.use_lanes(self.count)
        self._actor, choice = engine.act(self._actor, self._sent, self.recording)
        copies = _index_of(choosing)
        choice = choice[copies]
        row.action[copies] = choice[:, :-2]
        self.value[copies] = choice[:, -2]
        row.explored[copies] = choice[:, -1]
        if row.alive is not None:
            self.joined = row.alive & choosing & ~self._took_part
            self._took_part |= self.joined
        row.first[copies] = False if row.alive is None else ~row.alive[copies]
        row.reward[copies] = row.terminated[copies] = self._arrival.stored[copies] = 0
        if not _all(np.isfinite(self.value)):
            raise diverged(engine.clock.steps)


def _index_of(copies: Tensor) -> Tensor:
    """The same selection, but several times quicker to index with when it is of all copies."""
    return slice(None) if _all(copies) else copies


def _all(flags: Tensor) -> bool:
    return bool(np.count_nonzero(flags) == flags.size)  # a third of the cost of `all`


def diverged(step: int) -> DivergenceError:
    return DivergenceError(
        f"At step {step:,} the network's outputs are no longer finite. Train with a lower "
        "learning_rate, or with normalize=true and normalize_rewards=true."
    )
