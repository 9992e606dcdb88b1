"""Plays a share of a run's copies to the learner's orders. It knows nothing of Ray."""

import time
from contextlib import ExitStack
from dataclasses import replace

import jax
import numpy as np

from tolman.agent.engine import Engine
from tolman.agent.exchange import Exchange
from tolman.agent.loops import Loops
from tolman.algorithms.base import Learner
from tolman.algorithms.policy_gradient import Course
from tolman.envs.source import Source
from tolman.maths.packing import Packed
from tolman.training.distributed.messages import MOST_ROWS, Delivery, Gradient, Job, Order, Rows
from tolman.training.evaluation import Score, play
from tolman.training.host_loop import HostLoop, training_copies
from tolman.training.trace import Trace

_LONGEST_ORDER = 0.5  # seconds, after which rows are shipped though the order is not filled


class Worker:
    def __init__(self, job: Job) -> None:
        self._stack = ExitStack()
        self._source = self._stack.enter_context(Source(job.env, job.env_args))
        settings = job.blueprint.settings
        if hasattr(settings, "replay_size"):  # the ring only holds rows until they are shipped
            outbox = {"prioritized": False, "replacement": "oldest"}
            size = (MOST_ROWS + 1) * settings.num_envs
            settings = settings.model_copy(update=outbox | {"replay_size": size})
        self._engine = engine = Engine(
            replace(job.blueprint, settings=settings, team=self._source.team)
        )
        engine.clock.next_round, engine.clock.epsilon_power = 2**63, job.epsilon_power
        self._exchange = Exchange(engine.programs)
        copies = self._stack.enter_context(training_copies(engine, self._source))
        self._loop = HostLoop(Loops(engine), copies, 0)
        self._loop.start(job.blueprint.seed)
        self._shipped = np.zeros(copies.count, np.int32)  # the cursors
        self._course: Course | None = None
        self._taught = 0  # of the course's minibatches

    def work(self, order: Order) -> Delivery:
        return self._fill(order)._replace(has_met_mask=self._engine.has_met_mask)

    def _fill(self, order: Order) -> Delivery:
        engine = self._engine
        self._adopt(order.policy)
        if not order.steps:
            return Delivery(None, gradient=self._next_gradient(None))
        trace = self._play(order)
        if not engine.system.is_on_policy:
            return Delivery(trace, rows=self._new_rows())
        assert engine.memory is not None
        if order.steps < engine.settings.train_every:  # the budget's remainder is no rollout
            return Delivery(trace)
        engine.learner, ledger, self._course, judged = self._exchange.judge(
            engine.learner, engine.memory
        )
        engine.memory, self._taught = engine.memory._replace(ledger=ledger), 0
        if not np.any(self._course.lesson.rollout.weight):
            return Delivery(trace)
        insides = engine.inspect() if order.inspect else None
        return Delivery(trace, gradient=self._next_gradient(judged), insides=insides)

    def evaluate(
        self, policy: Packed, episodes: int, entropy: tuple[int, ...], limit: int
    ) -> Score:
        self._adopt(policy)
        return play(self._engine, self._source, episodes, entropy, limit)

    def close(self) -> None:
        self._stack.close()

    def _adopt(self, policy: Packed | None) -> None:
        if policy is not None:
            self._engine.learner = self._exchange.adopt(self._engine.learner, policy)

    def _play(self, order: Order) -> Trace:
        clock, loop, traces = self._engine.clock, self._loop, list[Trace]()
        clock.steps, loop.total = order.step, order.step + order.steps
        deadline = np.inf if self._engine.system.is_on_policy else time.monotonic() + _LONGEST_ORDER
        while not traces or (clock.steps < loop.total and time.monotonic() < deadline):
            traces.append(loop.advance(loop.total).by_team(self._engine.system.layout.seats))
        loop.driver.record_ahead()
        trace = Trace.concatenate(traces)
        return trace._replace(step=trace.step - order.step)

    def _new_rows(self) -> Rows:
        assert self._engine.memory is not None
        rows, ledger = jax.tree.map(np.asarray, self._engine.memory)
        cursors, length = ledger.clock[0].copy(), len(rows.arrays[0])
        counts = (cursors - self._shipped) % length
        lane, offset = np.nonzero(np.arange(length) < counts[:, None])
        slot, self._shipped = (self._shipped[lane] + offset) % length, cursors
        return Rows(Packed(tuple(array[slot, lane] for array in rows.arrays)), counts)

    def _next_gradient(self, judged: Learner | None) -> Gradient:
        course, index = self._course, np.int32(self._taught)
        assert course is not None
        gradient, statistics = self._exchange.gradient(self._engine.learner, course, index)
        self._taught += 1
        gradient, statistics, judged = jax.device_get((gradient, statistics, judged))
        return Gradient(gradient, statistics, judged, self._taught < len(course.order))
