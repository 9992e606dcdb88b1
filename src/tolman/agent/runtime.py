"""Owns an agent's train state, buffer and clock, and makes the compiled calls on them."""

import copy
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from tolman.agent.clock import Clock, Rates
from tolman.agent.jitted import jitted_core
from tolman.agent.spec import AgentSpec
from tolman.buffers import allocation, pieces
from tolman.buffers.compression import CompressedImages
from tolman.buffers.ring import BufferState, BufferStatus, RingBuffer
from tolman.errors import Warnings
from tolman.experience import AnyArray, Batch
from tolman.maths import randomness
from tolman.maths.donation import InPlaceJit
from tolman.maths.packing import Packed
from tolman.maths.randomness import Purpose
from tolman.maths.summaries import accumulate
from tolman.networks.model import TrainState
from tolman.pretrained.weights import pretrain
from tolman.spaces.team import Team
from tolman.storage.checkpoint import StoredFile


class Chunk(NamedTuple):
    inputs: Packed  # each a `StepInput`: [T, B]
    used: int  # of the T


class PastSelf(NamedTuple):
    step: int
    rating: float
    arrays: dict[str, np.ndarray]  # those that it acts by, under their stored names


class Background(Protocol):
    """What has work in hand for a runtime."""

    def wait(self) -> None:
        """Until the train state is up to date."""

    def flush(self) -> None:
        """Until the buffer is, too."""


class Runtime:
    def __init__(self, spec: AgentSpec, stored_bytes: float = math.inf) -> None:
        self.spec, self.settings = spec, spec.settings
        self.clock = Clock(spec.settings, spec.schedule_start)
        self.jitted = jitted_core(spec, stored_bytes)
        self.core = self.jitted.core
        self.background: Background | None = None
        self._state: Packed
        self.set_state(self.core.initial_state(np.random.default_rng([spec.seed, Purpose.WEIGHTS])))
        tensors = None if spec.encoder is None else spec.encoder.tensors
        self.encoder_weights = jax.device_put(self.core.transform.weights(tensors))
        self._buffer: BufferState | None = None  # made on first use, with the streams that it needs
        self.images: CompressedImages | None = None  # the buffer's, if it compresses them
        self.buffer_is_on_host = False  # for that reason, or since the accelerator has no room
        self.data_streams = 0  # the buffer's last ones, which hold demonstrations for good
        self.saved_files: dict[object, StoredFile] = {}  # what the last save wrote, by content
        self.warnings = Warnings()
        self.has_met_mask = False  # then it has learnt nothing about illegal actions
        self.trained_on: dict[str, str] | None = None  # an `EnvFactory.description`
        self.past_selves: tuple[PastSelf, ...] = ()  # of self-play, oldest first
        self.lineage: tuple[int, ...] = ()  # which frozen copy it is, of which copy, and so on
        self._frozen_copies = 0
        self.revised: dict[str, Any] = {}  # the settings that have changed under way
        self._unreported: AnyArray = self.core.no_metrics  # of a round that `act` had to run

    @staticmethod
    def fresh(spec: AgentSpec, *, trains: bool = True) -> "Runtime":
        """A new agent's. If it `trains`, its buffer must fit."""
        runtime = Runtime(spec)
        if trains:
            allocation.check_room(runtime.core.buffer(spec.layout.team_size), spec.settings)
        if "algorithm" in spec.own_code:
            with jax.enable_x64(False):
                runtime.jitted.check(runtime.state, runtime.encoder_weights)
        if spec.settings.pretrained:
            state = runtime.get_state()
            for model in runtime.core.models.values():
                pretrain(model.online(state), spec.settings)
                state = model.move_target(state, 1)
            runtime.set_state(state)
        return runtime

    @property
    def state(self) -> Packed:
        if self.background is not None:
            self.background.wait()
        return self._state

    @state.setter
    def state(self, state: Packed) -> None:
        if self.background is not None:
            self.background.wait()
        self._state = state

    @property
    def buffer(self) -> BufferState | None:
        if self.background is not None:
            self.background.flush()
        return self._buffer

    @buffer.setter
    def buffer(self, buffer: BufferState | None) -> None:
        self._buffer = buffer

    @property
    def needs_mask(self) -> bool:
        """Whether it has trained with masks that its observations do not hold."""
        return self.has_met_mask and not self.spec.layout.has_mask

    def with_team(self, team: Team | None) -> "Runtime":
        """This one if the team is its own; else one that shares its train state, with no buffer."""
        if team == self.spec.team:
            return self
        runtime = self._followed_by(Runtime(replace(self.spec, team=team)))
        runtime.past_selves = self.past_selves
        return runtime

    def with_settings(self, **changes: Any) -> "Runtime":
        """One that shares its train state, with no buffer."""
        return self._followed_by(Runtime(self.spec.with_settings(**changes)))

    def without_experience(self) -> "Runtime":
        """A copy with a train state of its own, and no buffer. It shares the compiled code."""
        runtime = copy.copy(self)
        runtime.background = runtime.buffer = runtime.images = None
        runtime.past_selves = ()
        runtime.clock, runtime.saved_files = Clock(self.settings, self.clock.start), {}
        self._followed_by(runtime).set_state(self.get_state())
        return runtime

    def frozen_copy(self) -> "Runtime":
        """One `without_experience` that draws other random numbers than any before it."""
        self._frozen_copies += 1
        runtime = self.without_experience()
        runtime.lineage = *self.lineage, self._frozen_copies
        return runtime

    def succeed(self, old: "Runtime") -> None:
        """Takes over all that another has come to know, but for its train state and buffer."""
        self.clock.steps, self.trained_on = old.clock.steps, old.trained_on
        self.has_met_mask, self.warnings = old.has_met_mask, old.warnings
        self.lineage, self._frozen_copies = old.lineage, old._frozen_copies
        self.clock.wait_for_warmup()

    def _followed_by(self, runtime: "Runtime") -> "Runtime":
        runtime.state = self.state
        runtime.succeed(self)
        return runtime

    def revise_annealing(self, end: int) -> None:
        """From this step on, it is spread up to the step `end`."""
        revisions = *self.settings.anneal_revisions, (self.clock.scheduled, end - self.clock.start)
        self.revise(anneal_revisions=revisions)

    def revise(self, **changes: Any) -> None:
        """Settings that compiled code is not shown."""
        self.spec, self.revised = self.spec.with_settings(**changes), self.revised | changes
        self.settings = self.clock.settings = self.spec.settings

    def get_state(self) -> TrainState:
        return self.jitted.state.to_host(self.state)

    def set_state(self, state: TrainState) -> None:
        self.state = self.jitted.state.to_device(state)

    def unpacked_state(self) -> TrainState:
        """Each packed copy of the weights is a network again, as it is stored."""
        state = self.get_state()
        models = {
            name: model.unpacked(state.models[name]) for name, model in self.core.models.items()
        }
        return state._replace(models=models)

    def set_unpacked_state(self, state: TrainState) -> None:
        models = {
            name: model.packed(state.models[name]) for name, model in self.core.models.items()
        }
        self.set_state(state._replace(models=models))

    def install(
        self, buffer: RingBuffer, make: Callable[[CompressedImages | None], BufferState]
    ) -> None:
        """`make` also fills the new buffer's images, if they are compressed."""
        is_on_host = allocation.needs_host(buffer, self.settings)
        images = buffer.init_images()
        self.buffer = allocation.allocate(partial(make, images), is_on_host)
        self.images, self.buffer_is_on_host, self.saved_files = images, is_on_host, {}

    def use_streams(self, streams: int) -> None:
        if (
            before := self.buffer
        ) is not None and before.status.streams == streams + self.data_streams:
            return
        if before is not None and self.data_streams:
            self.warnings.once(
                "data",
                "With another number of environments the demonstrations become ordinary steps, "
                "which may be overwritten. To keep them apart, give `data` to `train` again.",
            )
        new, self.data_streams = self.core.buffer(streams), 0
        if before is None or (before.status.streams != streams and not new.reuses_steps):
            self.install(new, lambda _: new.init())
        elif before.status.streams != streams:
            old = self.core.buffer(before.status.streams)
            self.install(new, partial(pieces.redistribute, old, before, new, self.images))

    def act(
        self, actor: Packed, sent: Packed, recording: bool, sampling: bool = False
    ) -> tuple[Packed, np.ndarray]:
        """Records a `StepInput`'s row, if `recording`, and chooses its actions."""
        is_due = self.clock.steps >= self.clock.next_round
        learns_first = is_due and self.settings.updates_before_acting
        is_one_call = recording and not (self.buffer_is_on_host or learns_first)
        if recording and not is_one_call:
            self.record(actor, sent)
            self._unreported = self.learn() if learns_first else self.core.no_metrics
        buffer = self.buffer if is_one_call else None
        arguments = self.state, self.encoder_weights, actor, buffer, sent, recording, sampling
        _, actor, choice = self.jitted.act(*arguments, keep=self._keep_buffer)
        return actor, np.asarray(choice)

    def record(self, actor: Packed, sent: Packed) -> AnyArray | None:
        """Gives each episode's sum of a predictor's rewards; None without one."""
        # The call may outlive this one, and the caller will write to these arrays again.
        copied = Packed(tuple(array.copy() for array in sent.arrays))
        actor = jax.device_get(actor) if self.buffer_is_on_host else actor
        arguments = self.encoder_weights, self.buffer, actor, copied
        bonus: AnyArray | None = self.add_rows(self.jitted.record, *arguments)[2]
        return bonus

    def add_rows(self, call: InPlaceJit, *arguments: Any) -> Any:
        """By a call whose results begin with the buffer, and its `NewImages` or None."""

        def keep(result: tuple[Any, ...]) -> None:
            self.buffer, new, *_ = result
            if self.images and new:
                self.images.write(new)

        result = call(*arguments, keep=keep)
        if self.images:
            self.images.check_room()
        return result

    def compile_learning(self) -> None:
        """Begins that on another thread. The first `learn` waits for it, or meets its error."""
        if self.buffer is not None and not self.buffer_is_on_host:
            plan = np.zeros(1 + len(self.clock.rates), np.float32)
            lowered = self.jitted.learn.compiled.lower(self.state, *self.buffer, plan)
            ThreadPoolExecutor(1).submit(lowered.compile)

    def learn(self, rounds: int | None = None) -> AnyArray:
        """Starts the rounds that are due, or so many without any step. Gives their metrics."""
        if self.buffer is None or not (rounds := rounds or self.clock.take_rounds()):
            earlier, self._unreported = self._unreported, self.core.no_metrics
            return earlier
        if self.buffer_is_on_host:
            return self._learn_across_devices(rounds)
        rows, plan = self.buffer.rows, np.array([rounds, *self.clock.rates], np.float32)

        def keep(result: tuple[Packed, BufferStatus, AnyArray]) -> None:
            self.state, self.buffer = result[0], BufferState(rows, result[1])

        metrics: AnyArray = self.jitted.learn(self.state, *self.buffer, plan, keep=keep)[2]
        return metrics

    def catch_up(self, chunks: list[Chunk], rounds: int, rates: Rates) -> AnyArray:
        """For the `background`, on any thread: records, then learns. Gives the metrics."""

        def keep(result: tuple[Packed, BufferState, AnyArray]) -> None:
            self._state, self._buffer, _ = result

        for chunk in chunks:
            plan = np.array([chunk.used, rounds * (chunk is chunks[-1]), *rates], np.float32)
            result = self.jitted.catch_up(self._state, self._buffer, chunk.inputs, plan, keep=keep)
        return np.asarray(result[2])

    def sample(self, key: AnyArray) -> tuple[Batch, np.ndarray]:
        """On the host: a batch, and what `finish` needs to know of how it was drawn."""
        drawn = self.jitted.sample(
            self.buffer, np.array(key), np.float32(self.clock.rates.importance_exponent)
        )
        return self._to_host(drawn[0]), np.asarray(drawn[1])

    def update(self, batch: Batch, *, ends_round: bool = True) -> tuple[AnyArray, ...]:
        """One update on a batch from elsewhere. Gives the next key, the errors and the metrics."""
        arguments = self.state, batch, np.array(self.clock.rates, np.float32), ends_round
        _, *rest = self.jitted.update(*arguments, keep=lambda r: setattr(self, "state", r[0]))
        return tuple(rest)

    def finish(self, batch: Batch, drawn: np.ndarray, errors: AnyArray) -> None:
        """Tells the buffer that a batch from `sample` has been learnt from."""
        assert self.buffer is not None
        rows, status = self.buffer
        arguments = status, drawn, np.array(errors), batch.weight
        self.jitted.finish(*arguments, keep=lambda new: self._keep_buffer([BufferState(rows, new)]))

    def recent_batches(self) -> list[Batch]:
        """A few to look at. Changes nothing."""
        assert self.buffer is not None
        reuses = self.core.buffer(self.buffer.status.streams).reuses_steps
        count = max(1, min(256 // self.settings.batch_size, 8)) if reuses else 1
        keys = (np.array(randomness.make_key(self.clock.steps, n)) for n in range(count))
        exponent = np.float32(self.clock.rates.importance_exponent)
        return [self._to_host(self.jitted.peek(self.buffer, key, exponent)[0]) for key in keys]

    def _to_host(self, drawn: Batch) -> Batch:
        batch: Batch = jax.tree.map(np.asarray, drawn)
        if self.images is None:
            return batch
        obs, next_obs = self.images.filled(batch.obs, batch.next_obs)
        return batch._replace(obs=obs, next_obs=next_obs)

    def _keep_buffer(self, result: Any) -> None:
        self.buffer = result[0] or self.buffer

    def _learn_across_devices(self, rounds: int) -> AnyArray:
        updates, key = self.settings.updates_per_round, self.jitted.key(self.state)
        totals: AnyArray = self.core.no_metrics
        for number in range(1, rounds * updates + 1):
            batch, drawn = self.sample(key)
            key, errors, metrics = self.update(batch, ends_round=number % updates == 0)
            self.finish(batch, drawn, errors)
            totals = accumulate(totals, np.asarray(metrics), np)
        return totals
