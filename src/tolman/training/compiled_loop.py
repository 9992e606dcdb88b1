"""The training loop for compiled environments: the host only plans and listens."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.agent.collectors import Collectors
from tolman.agent.core import ActorState
from tolman.agent.runtime import Runtime
from tolman.buffers.ring import BufferState
from tolman.envs.compiled import CompiledEnv
from tolman.envs.compiled_vector import CompiledEnvs
from tolman.envs.factory import EnvFactory
from tolman.errors import EnvError, diverged
from tolman.experience import AnyArray, Row
from tolman.maths import randomness
from tolman.maths.compiling import jit
from tolman.maths.packing import Packed
from tolman.maths.randomness import Purpose
from tolman.maths.trees import select, take
from tolman.networks.model import TrainState
from tolman.training.loop import Loop
from tolman.training.step_log import StepLog, within_budget

_LONGEST_STRETCH = 1024  # steps of all environments
_AIMED_SECONDS = 0.5  # for a stretch, so that the display and Ctrl-C stay prompt
_FAULTS = (
    "the observation is not finite",
    "the reward is not finite",
    "the action mask allows no action",
)


class LoopState(NamedTuple):
    envs: Any
    row: Row  # what they show now; already recorded
    actor: ActorState
    key: AnyArray


class Schedule(NamedTuple):
    """The clock's word on each step of a stretch."""

    epsilon: Array
    rounds: Array
    rates: Array
    active: Array


class CompiledLoop(Loop):
    """Trains one agent, or side by side several that differ only in their seeds."""

    survives_errors = False  # the clock runs ahead

    def __init__(self, agents: Sequence[Collectors], env: EnvFactory, total: int) -> None:
        self._runtimes = [collectors.runtime for collectors in agents]
        super().__init__(first := self._runtimes[0], env, first.settings.num_envs, total)
        self._core, layout, task = first.core, first.spec.layout, env.compiled
        assert task is not None
        self._envs = CompiledEnvs(task, layout, self.num_envs, first.settings.max_episode_steps)
        self._streams = self.num_envs * layout.team_size
        self._actors = [collectors.start_recording(self._streams).actor for collectors in agents]
        for runtime in self._runtimes:
            runtime.has_met_mask |= type(task).action_mask is not CompiledEnv.action_mask
        self._length = 8
        begin, run = self._begin, self._run
        if len(agents) > 1:  # the schedule is shared, so that its loops stay loops under vmap
            begin, run = jax.vmap(begin), jax.vmap(run, (0, 0, 0, None, None))
        self._begin_compiled = jit(begin, donate_argnums=0)
        self._run_compiled = jit(run, donate_argnums=(0, 1, 2))
        self._stacked: Any = None  # several agents' train states and buffers

    @staticmethod
    def suits(runtime: Runtime, env: EnvFactory) -> bool:
        """Otherwise the host loop trains the environment, through its Gymnasium adapter."""
        needs_host = runtime.settings.action_repeat > 1 or runtime.settings.relabellings
        if env.compiled is None or needs_host or runtime.spec.encoder or runtime.spec.groups:
            return False
        runtime.use_streams(runtime.settings.num_envs * runtime.spec.layout.team_size)
        return not runtime.buffer_is_on_host

    def start(self, *seeds: int) -> None:
        keys = [
            randomness.make_key(seed, Purpose.TRAINING_EPISODES, self.runtime.clock.steps)
            for seed in seeds
        ]
        state, buffer = self._take()
        actor, key = self._join(list(zip(self._actors, keys, strict=True)))
        buffer, self._loop_state = self._begin_compiled(buffer, actor, key)
        self._give(state, buffer)

    def advance(self, until: int) -> StepLog:
        """With several agents, the device's columns lead with their axis."""
        clock, size = self.runtime.clock, self._core.layout.team_size
        planned, steps = list[tuple[Any, ...]](), []
        while len(planned) < self._length and clock.steps < until:
            active = within_budget(np.ones(self._streams, bool), self.total - clock.steps, size)
            planned.append((clock.epsilon, clock.take_rounds(), clock.rates, active))
            clock.steps += int(active.sum()) // size
            steps.append(clock.steps)
        columns = [np.array(column) for column in zip(*planned, strict=True)]
        padded = Schedule._make(np.resize(a, (_LONGEST_STRETCH, *a.shape[1:])) for a in columns)

        started = time.monotonic()
        *state, self._loop_state, log = self._run_compiled(
            *self._take(), self._loop_state, padded, len(steps)
        )
        self._give(*state)
        axis = int(len(self._runtimes) > 1)
        faults, metrics, value, *outcomes = (
            np.asarray(a).take(range(len(steps)), axis) for a in log
        )
        quick = time.monotonic() - started < _AIMED_SECONDS
        self._length = min(self._length * 2, _LONGEST_STRETCH) if quick else -(-self._length // 2)

        for *_, index, fault in np.argwhere(faults)[:1]:
            raise EnvError(f"At step {steps[index]:,} {_FAULTS[fault]}.")
        if not np.isfinite(value).all():
            raise diverged(clock.steps)
        return StepLog(np.array(steps), columns[0], metrics, columns[-1], value, *outcomes)

    def unstack(self) -> None:
        """Hands each of several agents its own state back."""
        clock = self.runtime.clock
        for index, runtime in enumerate(self._runtimes if self._stacked else ()):
            runtime.state, runtime.buffer = take(self._stacked, index)
            runtime.clock.steps, runtime.clock.next_round = clock.steps, clock.next_round

    def _join(self, trees: list[Any]) -> Any:
        return jax.tree.map(lambda *a: jnp.stack(a), *trees) if len(trees) > 1 else trees[0]

    def _take(self) -> Any:
        return self._stacked or self._join([(each.state, each.buffer) for each in self._runtimes])

    def _give(self, state: Packed, buffer: BufferState) -> None:
        if len(self._runtimes) > 1:
            self._stacked = state, buffer
        else:
            self.runtime.state, self.runtime.buffer = state, buffer

    def _begin(
        self, buffer: BufferState, actor: ActorState, key: Array
    ) -> tuple[BufferState, LoopState]:
        envs, percept = self._envs.reset(key)
        row = self._core.blank_row(percept)
        buffer = self._core.record(buffer, actor, row, row.first)
        return buffer, LoopState(envs, row, actor, randomness.advance(key))

    def _step(
        self, state: TrainState, buffer: BufferState, before: LoopState, now: Schedule
    ) -> tuple[Any, ...]:
        """One step, in the order of the host loop."""
        core, acted = self._core, before.row.alive
        learnt, status, metrics = core.learn(state, buffer, now.rounds, now.rates)
        acting = learnt if core.settings.updates_before_acting else state
        actor, choice = core.act(
            acting, before.actor, before.row, now.active, now.epsilon, exploring=True
        )
        envs, step = self._envs.step(before.envs, choice.action, acted, now.active, before.key)
        row = core.blank_row(step.final)
        row = row._replace(
            action=choice.action,
            reward=step.reward,
            explored=jnp.asarray(choice.explored),
            terminated=step.terminated,
            first=~(row.first if acted is None else acted),
            log_probability=None if row.log_probability is None else choice.log_probability,
        )
        # Always true, but it orders this write after the updates' reads. Without that XLA copies
        # the whole buffer at every step.
        has_learnt = learnt.updates >= 0
        buffer = core.record(BufferState(buffer.rows, status), actor, row, now.active & has_learnt)
        shown = select(step.ended, core.blank_row(step.next), row)
        buffer = core.record(buffer, actor, shown, step.ended)

        seen = jax.tree.leaves((before.row.observation, row.observation))
        floats = [jnp.isfinite(a).all() for a in seen if a.dtype.kind == "f"]
        sound = [jnp.stack(floats).all(), jnp.isfinite(row.reward).all(), shown.mask.any(-1).all()]
        team = () if acted is None else (acted, acted & before.row.first)
        report = ~jnp.stack(sound), metrics, choice.value, row.reward, step.ended, *team
        return learnt, buffer, LoopState(envs, shown, actor, randomness.advance(before.key)), report

    def _run(
        self,
        packed: Packed,
        buffer: BufferState,
        loop: LoopState,
        schedule: Schedule,
        length: Array,
    ) -> Any:
        def body(index: Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
            *after, report = self._step(carry[0], carry[1], carry[2], take(schedule, index))
            return *after, jax.tree.map(lambda a, new: a.at[index].set(new), carry[3], report)

        each, packing = np.zeros(self._streams, np.float32), self.runtime.jitted.state
        flags = [each > 0] * (3 if self._core.layout.is_team else 1)
        report = np.zeros(len(_FAULTS), bool), self._core.no_metrics, each, each, *flags
        log = tuple(jnp.zeros((_LONGEST_STRETCH, *a.shape), a.dtype) for a in report)
        state, *rest = jax.lax.fori_loop(
            0, length, body, (packing.unpack(packed), buffer, loop, log)
        )
        return packing.pack(state), *rest
