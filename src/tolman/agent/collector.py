"""Turns the calls of a loop over B streams into rows.

A step's reward and action wait here until the next observation completes their row. The user's
loop, training and evaluation all go through this class. A team's streams are `active`, and end
their episode, together.
"""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from tolman.agent.core import ActorState
from tolman.agent.outliers import Outliers
from tolman.agent.pipeline import Pipeline
from tolman.agent.runtime import Runtime
from tolman.algorithms.base import PolicyOutput
from tolman.algorithms.exploration import read_prior
from tolman.errors import EnvError, UsageError, diverged
from tolman.experience import Action, AnyArray, Percept, Row, all_true, any_true, copy_percept
from tolman.maths import randomness
from tolman.maths.exploration import LEAST_PRIOR
from tolman.maths.packing import Packed
from tolman.subprocesses import refuse_fork


class Collector:
    def __init__(
        self, runtime: Runtime, streams: int, entropy: tuple[int, ...], *, recording: bool = False
    ) -> None:
        """One that is not `recording` plays the frozen policy."""
        refuse_fork()
        self.streams, self.recording = streams, recording
        self._runtime, self._settings, self._layout = runtime, runtime.settings, runtime.spec.layout
        self.pipeline: Pipeline | None = None  # which then records and acts, for the runtime
        self._is_asked_to_sample = False
        self._outliers = Outliers(self._layout, runtime.warnings)
        self._packing = runtime.jitted.actor(streams, exploring=recording)
        actor = runtime.core.actor(streams, randomness.make_key(*entropy), exploring=recording)
        self._actor = self._packing.to_device(actor)
        self._sent = runtime.jitted.step_input.zeros(streams)
        self._input = runtime.jitted.step_input.unpack(self._sent)  # views of what is sent
        self.row = row = self._input.row
        row.first[:] = True
        self.latest = Percept(row.observation, row.mask, row.alive)
        self.awaiting = np.zeros(streams, bool)  # acted, and not yet told the outcome
        self.unrecorded = np.zeros(streams, bool)  # `latest` is news from `observe`
        self.was_told_mask = False  # by the last `observe`
        self.repeats_left = np.zeros(streams, np.int32)
        self.value = np.zeros(streams, np.float32)  # at the last choice
        self.bonus_return: AnyArray | None = None  # a predictor's, of the episodes just ended
        self.joined: np.ndarray | None = None  # the members whose first choice the last one was
        self._took_part = np.zeros(streams, bool)
        # The members whose end `observe` has just told of. The user's dicts may still show them.
        self.departed = np.zeros(streams, bool) if self._layout.is_team else None

    @property
    def actor(self) -> ActorState:
        return self._packing.to_host(self._actor)

    def act(self, percept: Percept, *, has_mask: bool, sample: bool = False) -> Action:
        """For a user's loop: `choose` in all streams, then learn what is due."""
        self._is_asked_to_sample = bool(sample)
        if not has_mask and not self._layout.has_mask:
            self._recall_mask(percept)
        if self.recording:
            self._check_follows(percept)
        action = self.choose(percept, np.ones(self.streams, bool))
        if self.recording:
            # Only now is the last step's row complete, and the updates overlap the user's step.
            self._runtime.learn()
        return action

    def observe(
        self,
        percept: Percept | None,
        reward: np.ndarray,
        terminated: np.ndarray,
        ended: np.ndarray,
        active: np.ndarray,
        taken: Action | None,
        *,
        has_mask: bool,
    ) -> None:
        """For a user's loop: `add_step`, with checks. `taken` is what was really done, if given."""
        if self.recording:
            if percept is None and (ended & ~terminated).any():
                raise UsageError(
                    "A truncated episode needs its final observation: obs cannot be None."
                )
            if (active > self.awaiting).any():
                if taken is None or not self.unrecorded.all():
                    raise unexpected_outcome()
                self.act(self.latest, has_mask=True)  # logged data needs no choice of ours
        self.was_told_mask = has_mask
        if taken is not None:
            self.override(taken, active)
        self.add_step(percept, reward, terminated, ended, active)

    def choose(self, percept: Percept, active: np.ndarray) -> Action:
        """Actions [B, ...], for the `active` streams. They are valid until the next call.

        `percept` may be `latest`, which has been checked already.
        """
        runtime, row, streams = self._runtime, self.row, _index_of(active)
        if percept is not self.latest:
            self._layout.check(percept, runtime.clock.steps)
        if not all_true(percept.mask):
            if not percept.mask[active].any(-1).all():
                raise EnvError(f"At step {runtime.clock.steps:,} the action mask allows no action.")
            if self.recording and not runtime.has_met_mask:
                runtime.has_met_mask = self._is_masked(percept)
        if self.recording and any_true(self.awaiting):
            row.first[:] |= self.awaiting & active  # the last action's outcome is unknown
        due = active if self._settings.action_repeat == 1 else self._due(percept, active)
        if percept is not self.latest:
            copy_percept(percept, self.latest)
        self.awaiting[streams], self.unrecorded[streams] = True, False
        if due is active or any_true(due):
            self._call_policy(due)
        return row.action

    def add_step(
        self,
        percept: Percept | None,
        reward: np.ndarray,
        terminated: np.ndarray,
        ended: np.ndarray,
        active: np.ndarray,
    ) -> None:
        """The outcome for the `active` streams. One `terminated` but not `ended` plays on."""
        row: Any = self.row
        clock, streams = self._runtime.clock, _index_of(active)
        if self.recording:
            self._outliers.check_reward(reward, clock.steps + 1)
            if percept is not None:
                self._layout.check(percept, clock.steps + 1)
                self._outliers.check_observation(percept.observation.vector, clock.steps + 1)
            row.reward[streams] += reward[streams].astype(np.float32)
            if any_true(terminated):
                row.terminated[terminated & active] = True
            clock.steps += active.tobytes().count(1) // self._layout.team_size
        if percept is not None:
            copy_percept(percept, self.latest, streams)
            self.unrecorded[streams] = True
        self.awaiting[streams] = False
        if any_true(ended) and any_true(ended := ended & active):
            self.end_episodes(ended)

    def override(self, action: Action, active: np.ndarray) -> None:
        """Says which actions [B, ...] were really taken."""
        done, chosen = np.hstack(action), self.row.action
        as_given = self._layout.actions.as_given(chosen)
        differs = active & ((done != np.hstack(as_given)) & (done != np.hstack(chosen))).any(1)
        self.row.explored[differs] = True
        for part, taken in zip(self.row.action, action, strict=True):
            part[differs] = taken[differs]

    def end_episodes(self, which: np.ndarray) -> None:
        """Those that have not terminated end as truncated, at their last known observation."""
        row = self.row
        final = which & (self.unrecorded | row.terminated) & ~row.first
        if self.recording and final.any():
            self.bonus_return = self._record(final)
        row.first[which] = True
        row.reward[which] = 0
        row.terminated[which] = self.awaiting[which] = self.unrecorded[which] = False
        if self.departed is not None:
            self.departed[which] = self._took_part[which] = False

    def record_ahead(self) -> None:
        """Records the rows that are complete, and would otherwise wait for the next choice."""
        is_whole = (self.repeats_left == 0) | self.row.terminated
        self._record(self.unrecorded & ~self._input.recorded & is_whole)
        self._input.recorded[:] |= self._input.present

    def record_episodes(self, episodes: Mapping[int, Row]) -> None:
        """Records whole episodes [T] that were not played, each in a stream whose own has ended."""
        if not episodes:
            return
        packing, length = (
            self._runtime.jitted.step_input,
            max(len(r.first) for r in episodes.values()),
        )
        block = packing.unpack(sent := packing.zeros(length, self.streams))
        for stream, rows in episodes.items():
            block.present[: len(rows.first), stream] = True
            for into, part in zip(*map(jax.tree.leaves, (block.row, rows)), strict=True):
                into[: len(part), stream] = part
        actor = self._packing.zeros()  # with no memory of the real episode's end
        for arrays in zip(*sent.arrays, strict=True):
            self._send(Packed(arrays), actor)

    def upcoming(self, percept: Percept) -> tuple[ActorState, Row]:
        """What the policy would start from, if `percept` came next."""
        self._layout.check(percept, self._runtime.clock.steps)
        return self.actor, self.row._replace(**percept._asdict())

    def preview(self, percept: Percept) -> PolicyOutput:
        """What the greedy policy makes of `percept` if it comes next. Nothing changes."""
        weights = self._runtime.state, self._runtime.encoder_weights
        return PolicyOutput(*self._runtime.jitted.greedy(*weights, *self.upcoming(percept)))

    def probabilities(self, percept: Percept) -> np.ndarray:
        """Likewise, those [B, branches, actions] of a frozen agent that samples."""
        own, legal = self.preview(percept), np.asarray(percept.mask)
        if own.scores is not None and self._runtime.core.algorithm.scores_are_probabilities:
            shares = np.asarray(own.scores, np.float64)
        else:
            shares = 1.0 * (np.asarray(own.action.discrete)[..., None] == np.arange(legal.shape[2]))
        if not legal.any(2).all():
            raise EnvError("The action mask allows no action.")
        if not np.isfinite(shares).all():
            raise diverged(self._runtime.clock.steps)
        branches = self._layout.actions.spec.branches
        prior = read_prior(getattr(self._settings, "action_prior", ()), branches)
        at_random = legal * (
            1 if prior is None else np.maximum(prior, LEAST_PRIOR, dtype=np.float64)
        )
        shares, at_random = (each / each.sum(2, keepdims=True) for each in (shares, at_random))
        return np.asarray(shares + self._settings.epsilon_frozen * (at_random - shares))

    def values(self, percept: Percept) -> np.ndarray:
        """Likewise, the algorithm's `values`."""
        weights = self._runtime.state, self._runtime.encoder_weights
        return np.array(self._runtime.jitted.values(*weights, *self.upcoming(percept)))

    def get_state(self) -> dict[str, Any]:
        """Under their stored names."""
        return {
            "actor": self.actor,
            "row": self.row,
            "awaiting": self.awaiting,
            "unrecorded": self.unrecorded,
            "repeats_left": self.repeats_left,
            "departed": self.departed,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self._actor = self._packing.to_device(state["actor"])
        for mine, saved in zip(*map(jax.tree.leaves, (self.get_state(), state)), strict=True):
            mine[...] = saved

    def _recall_mask(self, percept: Percept) -> None:
        """`observe` may have been given this observation's."""
        known = self.unrecorded
        if not all_true(self.row.mask):
            percept.mask[known] &= self.row.mask[known]
        if not self._runtime.has_met_mask or (self.was_told_mask and any_true(known)):
            return
        team, space = self._runtime.spec.team, self._layout.actions.space
        if team is None or all(own == space for *_, own in team.members):  # padding is a mask too
            self._runtime.warnings.once(
                "mask",
                "This agent has trained with action masks, but `act` was given none, so it may "
                "choose an illegal action. Pass mask=..., true for each action that is allowed.",
            )

    def _is_masked(self, percept: Percept) -> bool:
        """By the environment, and not by a member's padding, or a mask that it observes."""
        spec = self._runtime.spec
        if not spec.groups:
            return not all_true(percept.mask == self._layout.actions.all_legal)
        if spec.team is None or percept.alive is None:
            return False
        by_member = percept.mask.reshape(-1, spec.team.size, *percept.mask.shape[1:])
        return any(
            (own.actions.all_legal > spec.team_layout.own_scores(by_member[:, i], i)).any()
            for i, own in enumerate(spec.team_layout.layouts)
            if not own.has_mask
        )

    def _check_follows(self, percept: Percept) -> None:
        going_on = self.unrecorded & ~self.row.first
        streams = _index_of(going_on if percept.alive is None else going_on & percept.alive)
        (new, new_images), (old, old_images) = percept.observation, self.latest.observation
        pairs = zip((new, *new_images), (old, *old_images), strict=True)
        if any(a[streams].tobytes() != b[streams].tobytes() for a, b in pairs):
            self._runtime.warnings.once(
                "boundary",
                "`act` was given another observation than `observe` was, with no end of an episode "
                "between them, so the two are joined. If you reset the environment, tell `observe` "
                "(terminated or truncated) or call agent.reset(). If not, give `observe` None.",
            )

    def _record(self, streams: AnyArray) -> AnyArray | None:
        size = self._layout.team_size
        self._input.present[:] = streams.reshape(-1, size).any(1).repeat(size)
        return self._send(self._sent, self._actor)

    def _send(self, sent: Packed, actor: Packed) -> AnyArray | None:
        if self.pipeline is not None:
            self.pipeline.record(sent)
            return None
        self._runtime.use_streams(self.streams)
        return self._runtime.record(actor, sent)

    def _due(self, percept: Percept, active: np.ndarray) -> np.ndarray:
        """The streams that have finished repeating their action, or may repeat it no longer."""
        row, chosen = self.row, np.asarray(self.row.action.discrete)[..., None]
        legal = np.take_along_axis(np.asarray(percept.mask)[:, : chosen.shape[1]], chosen, 2)
        may_repeat = (self.repeats_left > 0) & legal.all((1, 2)) & ~(row.first | row.terminated)
        due: np.ndarray = active & ~np.asarray(may_repeat)
        self.repeats_left[due] = self._settings.action_repeat
        self.repeats_left -= active
        return due

    def _call_policy(self, due: np.ndarray) -> None:
        runtime, row = self._runtime, self.row
        epsilon = runtime.clock.epsilon if self.recording else self._settings.epsilon_frozen
        self._input.present[:], self._input.epsilon[:] = due, epsilon
        if self.pipeline is not None:
            self._actor, choice = self.pipeline.act(self._actor, self._sent)
        else:
            if self.recording and runtime.buffer is None:  # it was loaded without one
                runtime.use_streams(self.streams)
            samples = self._is_asked_to_sample or runtime.settings.samples_frozen
            arguments = self._actor, self._sent, self.recording, samples and not self.recording
            self._actor, choice = runtime.act(*arguments)
        streams = _index_of(due)
        choice, start = choice[streams], 0
        for part in row.action:
            if width := part.shape[1]:
                part[streams] = choice[:, start : (start := start + width)]
        value, log_probability, explored = choice[:, start:].T  # in `PolicyOutput`'s order
        self.value[streams], row.explored[streams] = value, explored
        if row.log_probability is not None:
            row.log_probability[streams] = log_probability
        if row.alive is not None:
            self.joined = np.asarray(row.alive) & due & ~self._took_part
            self._took_part |= self.joined
        row.first[streams] = False if row.alive is None else ~row.alive[streams]
        row.reward[streams] = row.terminated[streams] = self._input.recorded[streams] = 0
        if not all_true(np.isfinite(choice)):
            raise diverged(runtime.clock.steps)


def unexpected_outcome() -> UsageError:
    return UsageError("`observe` tells the outcome of an action: call `act` before it.")


def _index_of(streams: np.ndarray) -> np.ndarray | slice:
    """The same selection, but several times quicker to index with when it is of all streams."""
    return slice(None) if all_true(streams) else streams
