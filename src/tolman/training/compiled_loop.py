"""The training loop for compiled environments: the host only plans and listens."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.agent.driver import diverged
from tolman.agent.engine import Engine
from tolman.agent.loops import Loops
from tolman.agent.system import Actor
from tolman.envs.batched import Batched
from tolman.envs.compiled import CompiledEnv
from tolman.errors import EnvError
from tolman.experience import Percept, Row, Tensor
from tolman.maths import randomness
from tolman.maths.compiling import jit
from tolman.maths.packing import Packed
from tolman.maths.trees import select
from tolman.memory.ring import Memory
from tolman.training.trace import Trace, within_budget

_LONGEST_STRETCH = 1024  # steps of all copies
_AIMED_SECONDS = 0.5  # for a stretch, so that the display and Ctrl-C stay prompt
_FAULTS = (
    "the observation is not finite",
    "the reward is not finite",
    "the action mask allows no action",
)


class World(NamedTuple):
    """Copies of the environment in B lanes, and the actor that is in them."""

    state: Any
    age: Tensor  # int32 [B]
    row: Row  # what they show now; already recorded
    actor: Actor
    key: Tensor


class Plan(NamedTuple):
    """The clock's word on each step of a stretch. It stays on the host, in 64 bits."""

    epsilon: Tensor
    rounds: Tensor
    learning_rate: Tensor
    beta: Tensor
    active: Tensor


class CompiledLoop:
    """Trains one agent, or side by side several that differ only in their seeds."""

    def __init__(self, agents: Sequence[Loops], env: CompiledEnv, total: int) -> None:
        self._engines = [loops.engine for loops in agents]
        first = self._engines[0]
        self._system, self._packing, self._total = first.system, first.programs.learner, total
        self._env = Batched(env, first.system.layout, first.settings.num_envs)
        self._seats = first.system.layout.seats
        self.copies = first.settings.num_envs
        self._count = self.copies * self._seats
        self._ring = self._system.ring(self._count)
        limits = (env.max_episode_steps, first.settings.max_episode_steps)
        self._limit = min(filter(None, limits), default=0)
        self._actors = [loops.start_recording(self._count).actor for loops in agents]
        for engine in self._engines:
            engine.has_met_mask |= type(env).action_mask is not CompiledEnv.action_mask
        self._length = 8
        self._world: Any = None
        begin, run = self._begin, self._run
        if len(agents) > 1:  # the plan is shared, so that its loops stay loops under vmap
            begin, run = jax.vmap(begin), jax.vmap(run, (0, 0, 0, None, None))
        self._begin_compiled = jit(begin, donate_argnums=0)
        self._run_compiled = jit(run, donate_argnums=(0, 1, 2))
        self._state: Any = None  # several agents' learners and memories, stacked

    @staticmethod
    def suits(engine: Engine) -> bool:
        """Otherwise the host loop trains the environment, through its Gymnasium adapter."""
        engine.use_lanes(engine.settings.num_envs * engine.system.layout.seats)
        is_plain = engine.settings.action_repeat == 1 and engine.frozen is None
        return is_plain and engine.memory_host is None

    def start(self, *seeds: int) -> None:
        keys = [randomness.make_key(seed, 3, self._engines[0].clock.steps) for seed in seeds]
        learner, memory = self._take()
        actor, key = self._join(list(zip(self._actors, keys, strict=True)))
        memory, self._world = self._begin_compiled(memory, actor, key)
        self._give(learner, memory)

    def advance(self, until: int) -> Trace:
        """Steps towards `until`. With several agents, the device's columns lead with their axis."""
        clock = self._engines[0].clock
        planned: list[tuple[Any, ...]] = []
        steps = []
        while len(planned) < self._length and clock.steps < until:
            active = within_budget(
                np.ones(self._count, bool), self._total - clock.steps, self._seats
            )
            rates = clock.learning_rate, clock.importance_exponent
            planned.append((clock.epsilon, clock.take_rounds(), *rates, active))
            clock.steps += int(active.sum()) // self._seats
            steps.append(clock.steps)
        plan = Plan(*(np.array(column) for column in zip(*planned, strict=True)))
        padded = jax.tree.map(lambda a: np.resize(a, (_LONGEST_STRETCH, *a.shape[1:])), plan)

        started = time.monotonic()
        *state, self._world, log = self._run_compiled(
            *self._take(), self._world, padded, len(steps)
        )
        self._give(*state)
        axis = int(len(self._engines) > 1)
        faults, statistics, value, *outcomes = (
            np.asarray(column).take(range(len(steps)), axis) for column in log
        )
        quick = time.monotonic() - started < _AIMED_SECONDS
        self._length = min(self._length * 2, _LONGEST_STRETCH) if quick else -(-self._length // 2)

        for *_, index, fault in np.argwhere(faults)[:1]:
            raise EnvError(f"At step {steps[index]:,} {_FAULTS[fault]}.")
        if not np.isfinite(value).all():
            raise diverged(clock.steps)
        columns = plan.epsilon, statistics, plan.active, value, *outcomes
        return Trace(np.array(steps), *columns)

    def part(self) -> None:
        """Hands each of several agents its own state back."""
        clock = self._engines[0].clock
        for index, engine in enumerate(self._engines if len(self._engines) > 1 else ()):
            engine.learner, engine.memory = jax.tree.map(lambda a, i=index: a[i], self._state)
            engine.clock.steps, engine.clock.next_round = clock.steps, clock.next_round

    def _join(self, trees: list[Any]) -> Any:
        return jax.tree.map(lambda *a: jnp.stack(a), *trees) if len(trees) > 1 else trees[0]

    def _take(self) -> Any:
        return self._state or self._join([(e.learner, e.memory) for e in self._engines])

    def _give(self, learner: Packed, memory: Memory) -> None:
        if len(self._engines) > 1:
            self._state = learner, memory
        else:
            self._engines[0].learner, self._engines[0].memory = learner, memory

    def _row(self, percept: Percept) -> Row:
        blank = self._system.blank_row(percept.observation)
        return blank._replace(mask=percept.mask, alive=percept.alive)

    def _reset(self, key: Array) -> tuple[Any, Row]:
        state, percept = self._env.reset(randomness.fold(key, 0))
        return state, self._row(percept)._replace(first=np.ones(self._count, bool))

    def _begin(self, memory: Memory, actor: Actor, key: Array) -> tuple[Memory, World]:
        state, row = self._reset(key)
        memory = self._system.record(self._ring, memory, actor, row, row.first)
        age = np.zeros(self._count, np.int32)
        return memory, World(state, age, row, actor, randomness.advance(key))

    def _step(self, learner: Any, memory: Memory, world: World, now: Plan) -> tuple[Any, ...]:
        """One step, in the order of the host loop."""
        system, ring = self._system, self._ring
        updated, ledger, statistics = system.learn(
            ring, learner, memory, now.rounds, now.learning_rate, now.beta
        )
        chooser, learner = updated if system.is_on_policy else learner, updated
        actor, choice = system.choose(
            chooser, world.actor, world.row, now.active, now.epsilon, exploring=True
        )
        key = randomness.fold(world.key, 1)
        state, percept, reward, is_over = self._env.step(world.state, choice.action, key)
        row = self._row(percept)._replace(
            action=choice.action, reward=reward, explored=choice.explored, terminated=is_over
        )
        team: tuple[Array, ...] = ()
        if (acted := world.row.alive) is not None:
            reward, terminated = jnp.where(acted, reward, 0), is_over | ~percept.alive
            row = row._replace(reward=reward, terminated=terminated, first=~acted)
            team = acted, acted & world.row.first
        # Always true, but it orders this write after the updates' reads. Without that XLA copies
        # the whole ring at every step.
        has_learnt = learner.updates >= 0
        memory = Memory(memory.rows, ledger)
        memory = system.record(ring, memory, actor, row, now.active & has_learnt)
        age = world.age + 1
        ended = (is_over | (age == self._limit) if self._limit else is_over) & now.active
        fresh, opening = self._reset(world.key)
        state, shown = select(ended[:: self._seats], fresh, state), select(ended, opening, row)
        memory = system.record(ring, memory, actor, shown, ended)

        seen = jax.tree.leaves((world.row.observation, row.observation))
        floats = [jnp.isfinite(a).all() for a in seen if a.dtype.kind == "f"]
        sound = [jnp.stack(floats).all(), jnp.isfinite(row.reward).all(), shown.mask.any(-1).all()]
        world = World(state, jnp.where(ended, 0, age), shown, actor, randomness.advance(world.key))
        report = ~jnp.stack(sound), statistics, choice.value, row.reward, ended, *team
        return learner, memory, world, report

    def _run(self, packed: Packed, memory: Memory, world: World, plan: Plan, length: Array) -> Any:
        def body(index: Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
            *state, log = carry
            *state, report = self._step(*state, jax.tree.map(lambda a: a[index], plan))  # type: ignore[call-arg]
            return *state, jax.tree.map(lambda a, new: a.at[index].set(new), log, report)

        each = np.zeros(self._count, np.float32)
        flags = [each > 0] * (3 if self._system.layout.is_team else 1)
        report = np.zeros(len(_FAULTS), bool), self._system.no_statistics, each, each, *flags
        log = tuple(jnp.zeros((_LONGEST_STRETCH, *a.shape), a.dtype) for a in report)
        start = self._packing.unpack(packed), memory, world, log
        learner, *rest = jax.lax.fori_loop(0, length, body, start)
        return self._packing.pack(learner), *rest
