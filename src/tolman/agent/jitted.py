"""The core's functions, JIT-compiled for the host to call.

Their arguments are packed, because for a small network a call costs more by the array than by
the arithmetic.
"""

import json
import math
from collections import OrderedDict
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.agent.clock import Rates
from tolman.agent.core import ActorState, Core
from tolman.agent.spec import AgentSpec
from tolman.algorithms.base import PolicyOutput
from tolman.buffers.compression import NewImages
from tolman.buffers.ring import BufferState, BufferStatus
from tolman.errors import UsageError
from tolman.experience import AnyArray, Batch, Observation, Row
from tolman.maths import randomness
from tolman.maths.compiling import jit
from tolman.maths.donation import InPlaceJit
from tolman.maths.packing import Packed, Packing
from tolman.maths.trees import take
from tolman.networks.model import TrainState
from tolman.networks.transforms import EncoderWeights, TransformState
from tolman.networks.weight_limit import fitting_memory
from tolman.pretrained import encoders
from tolman.process import size_thread_pool
from tolman.spaces.descriptions import describe_spaces
from tolman.subprocesses import refuse_fork

Weights = EncoderWeights | None
_KEPT = 16
_LARGEST_PACKED = 1024
_CHECKED_ENVS = 7  # a size that few other axes have


class StepInput(NamedTuple):
    """What the host sends for a step of B streams."""

    row: Row
    present: AnyArray  # bool [B]: the streams for which the row is news
    epsilon: AnyArray  # float32 [B]
    recorded: AnyArray  # bool [B]: the row is in the buffer already


class JittedCore:
    def __init__(self, spec: AgentSpec, stored_bytes: float) -> None:
        with fitting_memory(stored_bytes), jax.enable_x64(False):
            self.core = core = Core(spec)
        weights = max((model.packing.nbytes for model in core.models.values()), default=0) // 4
        self.work = weights * core.buffer(spec.layout.team_size).batch_steps  # of one update
        has_images = spec.situation.inputs != "vectors"
        self.can_queue = not (has_images or spec.encoder or core.algorithm.carry_size)
        """Whether rows are small, and can be recorded without the actor's state."""
        may_overlap = not (self.can_queue or spec.settings.updates_before_acting)
        size_thread_pool(self.work, has_images, may_overlap)
        self.state: Packing[TrainState] = Packing(core.initial_state(np.random.default_rng(0)))
        row = core.blank_row(take(core.layout.empty(1), 0))
        flag, number = np.array(False), np.zeros((), np.float32)
        self.step_input = Packing(StepInput(row, flag, number, flag), largest=_LARGEST_PACKED)

        self.act = InPlaceJit(self._act, static_argnums=(5, 6), donate_argnums=3)
        self.record = InPlaceJit(self._record, donate_argnums=1)
        self.learn = InPlaceJit(self._learn, donate_argnums=(0, 2))
        # For a `Pipeline`. Its actor goes on reading the train state, which is thus not donated.
        self.choose = jit(self._choose, is_rare=True)
        self.catch_up = InPlaceJit(self._catch_up, donate_argnums=1)
        self.values, self.greedy = jit(self._values), jit(self._policy)
        self.prepare = jit(self._prepare)
        self.inspect = jit(
            lambda state, batch: core.algorithm.inspect(self.state.unpack(state), batch),
            is_rare=True,
        )
        self.peek = jit(core.sample, is_rare=True)
        # The parts of `learn`, for batches that come from elsewhere.
        self.key = jit(lambda state: self.state.unpack(state).key)
        self.sample = jit(core.sample)
        self.update = InPlaceJit(self._update, static_argnames="ends_round", donate_argnums=0)
        self.finish = InPlaceJit(self._finish, donate_argnums=0)

    def actor(self, streams: int, *, exploring: bool) -> Packing[ActorState]:
        actor = self.core.actor(streams, randomness.make_key(0), exploring=exploring)
        return Packing(actor, largest=_LARGEST_PACKED)

    def check(self, state: Packed, weights: Weights) -> None:
        """Traces a user's algorithm, so that what cannot work is refused before it trains."""
        core, streams = self.core, _CHECKED_ENVS * self.core.layout.team_size
        actor = core.actor(streams, key := randomness.make_key(0), exploring=False)
        row, each = core.blank_row(core.layout.empty(streams)), np.zeros(streams, np.float32)
        scores = np.zeros(row.mask.shape, np.float32)
        needed = row.action, each, each, scores, actor.carry, each > 0
        for given_key in (None, key):
            given = jax.eval_shape(self._policy, state, weights, actor, row, given_key)
            for name, *parts in zip(PolicyOutput._fields, given, needed, strict=True):
                found, wanted = (
                    str(jax.tree.map(lambda a: f"{a.dtype}{list(a.shape)}", part)) for part in parts
                )
                if found != wanted and (parts[0] is not None or name in ("action", "carry")):
                    raise UsageError(
                        f"For {streams} observations {type(core.algorithm).__name__}.act gave the "
                        f"{name} {found}, where {wanted} is needed."
                    )
        buffer = jax.eval_shape(core.buffer(core.layout.team_size).init)
        jax.eval_shape(self._learn, state, *buffer, np.ones(1 + len(Rates._fields), np.float32))

    def _act(
        self,
        state: Packed,
        weights: Weights,
        actor: Packed,
        buffer: BufferState | None,
        sent: Packed,
        exploring: bool,
        sampling: bool = False,
    ) -> tuple[BufferState | None, Packed, Array]:
        """Records the row too, if given a buffer. Gives the `PolicyOutput` as columns."""
        core, (row, present, epsilon, recorded) = self.core, self.step_input.unpack(sent)
        packing = self.actor(len(present), exploring=exploring)
        before, row = core.perceive(weights, packing.unpack(actor), row, present)
        inputs = self.state.unpack(state), before, row, present, epsilon
        after, choice = core.act(*inputs, exploring=exploring, sampling=sampling)
        buffer = buffer and core.record(buffer, before, row, present & ~recorded)
        columns = [part.astype(np.float32) for part in jax.tree.leaves(choice)]
        return buffer, packing.pack(after), jnp.column_stack(columns)

    def _choose(self, *arguments: tuple[AnyArray, ...]) -> tuple[AnyArray, ...]:
        """`_act` without a buffer, in plain tuples, which are quicker to pass."""
        state, actor, sent = map(Packed, arguments)
        _, actor, choice = self._act(state, None, actor, None, sent, exploring=True)
        return choice, *actor.arrays

    def _catch_up(
        self, state: Packed, buffer: BufferState, queued: Packed, plan: Array
    ) -> tuple[Packed, BufferState, AnyArray]:
        """Records as many of the `queued` inputs [T, B] as `plan` begins with; then `_learn`."""
        actor = self.core.actor(buffer.status.streams, randomness.make_key(0), exploring=True)

        def record(time: Array, buffer: BufferState) -> BufferState:
            row, present, *_ = self.step_input.unpack(take(queued, time))
            return self.core.record(buffer, actor, row, present)

        rows, status = jax.lax.fori_loop(0, plan[0].astype(np.int32), record, buffer)
        state, status, metrics = self._learn(state, rows, status, plan[1:])
        return state, BufferState(rows, status), metrics

    def _record(
        self, weights: Weights, buffer: BufferState, actor: Packed, sent: Packed
    ) -> tuple[BufferState, NewImages | None, AnyArray | None]:
        """Also gives the images to compress, and each episode's sum of a predictor's rewards."""
        row, present, *_ = self.step_input.unpack(sent)
        before = self.actor(len(present), exploring=True).unpack(actor)
        after, row = self.core.perceive(weights, before, row, present)
        bonus = None if after.transform is None else after.transform.bonus_return
        ring, row = self.core.buffer(buffer.status.streams), self.core.stored(after, row)
        return ring.add(buffer, row, present), ring.new_images(buffer.status, row, present), bonus

    def _learn(
        self, state: Packed, rows: Packed, status: BufferStatus, plan: Array
    ) -> tuple[Packed, BufferStatus, AnyArray]:
        """`plan` holds the number of rounds, and the clock's rates."""
        learnt, status, metrics = self.core.learn(
            self.state.unpack(state), BufferState(rows, status), plan[0].astype(np.int32), plan[1:]
        )
        return self.state.pack(learnt), status, metrics

    def _update(
        self, state: Packed, batch: Batch, rates: Array, ends_round: bool
    ) -> tuple[Packed, AnyArray, Array, Array]:
        new, errors, metrics = self.core.update(self.state.unpack(state), batch, Rates(*rates))
        new = self.core.algorithm.end_round(new) if ends_round else new
        return self.state.pack(new), new.key, errors, metrics

    def _finish(
        self, status: BufferStatus, drawn: Array, errors: Array, weight: Array
    ) -> BufferStatus:
        return self.core.buffer(status.streams).finish(status, drawn, errors, weight)

    def _policy(
        self, state: Packed, weights: Weights, actor: ActorState, row: Row, key: Array | None = None
    ) -> PolicyOutput:
        _, row = self.core.transform(weights, actor.transform, row)
        return self.core.policy(self.state.unpack(state), actor, row, key)[1]

    def _values(self, state: Packed, weights: Weights, actor: ActorState, row: Row) -> Array:
        _, row = self.core.transform(weights, actor.transform, row)
        inputs = self.core.policy_input(actor, row)
        with jax.default_matmul_precision("highest"):  # as in `Core.policy`
            return self.core.algorithm.values(self.state.unpack(state), inputs)

    def _prepare(self, weights: Weights, transform: TransformState | None, row: Row) -> Observation:
        return self.core.preprocessor.prepare(self.core.transform(weights, transform, row)[1])


_recent: OrderedDict[str, JittedCore] = OrderedDict()


def jitted_core(spec: AgentSpec, stored_bytes: float = math.inf) -> JittedCore:
    """Agents share compiled code if all that their core is shown is the same.

    Raises `WeightLimitError` if the weights would outgrow `stored_bytes`, the file they come from.
    """
    refuse_fork()
    if spec.own_code:
        return JittedCore(spec, stored_bytes)
    spaces = describe_spaces(spec.layout.space, spec.layout.actions.space), len(spec.groups)
    others = spec.team and spec.team.size, spec.encoder and encoders.describe(spec.encoder, "")
    settings, mode = vars(spec.settings.for_compiled_code()), jax.enable_x64.value
    key = json.dumps([spaces, settings, others, mode], default=str)
    _recent[key] = jitted = _recent.pop(key, None) or JittedCore(spec, stored_bytes)
    if len(_recent) > _KEPT:
        _recent.popitem(last=False)
    return jitted
