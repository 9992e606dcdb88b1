"""The learner's side: writes orders, and learns from what comes back. It knows nothing of Ray."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from tolman.agent.exchange import Exchange
from tolman.agent.loops import Loops
from tolman.experience import Tensor
from tolman.maths.packing import Packed
from tolman.training.distributed.messages import (
    MOST_ROWS,
    REPLAY_STRETCH,
    Delivery,
    Gradient,
    Job,
    Order,
    Rows,
)
from tolman.training.trace import Trace, env_seeds

_POLICY_BYTES_PER_STEP = 4096  # a replay's workers get a large policy less often,
_LONGEST_WITH_POLICY = 400  # but after this many steps at the latest


class Ticket(NamedTuple):
    """What the learner remembers of an order until it is delivered."""

    steps: int
    updates: int  # its count when the order's policy was sent
    rollouts: int


@dataclass
class _Account:
    open_orders: int = 0
    has_more: bool = False  # gradients, of the rollout in hand
    with_policy: int | None = None  # the steps ordered since the policy was sent
    updates: int = 0  # at that time


class Coordinator:
    def __init__(self, loops: Loops, workers: int, fixed_count: int | None, total: int) -> None:
        """`fixed_count` is the number of copies in each worker, if the environment decides it."""
        self._engine = engine = loops.engine
        self._total, self._exchange = total, Exchange(engine.programs)
        self._is_on_policy, settings = engine.system.is_on_policy, engine.settings
        self.workers, self.copies = workers, fixed_count or -(-settings.num_envs // workers)
        loops.end_episodes()
        loops.recorder = None
        if self._is_on_policy:
            self._stretch = -(-settings.train_every // settings.num_envs) * self.copies
            engine.memory = None
        else:
            self._stretch = REPLAY_STRETCH * self.copies
            engine.use_lanes(workers * self.copies)
        self._accounts = [_Account() for _ in range(workers)]
        self._hired = self._reserved = self._updates = self._rollouts = 0
        self._policy: Packed | None = None
        self._insides: Any = None
        self._staleness: Counter[int] = Counter()
        self._bytes, self._counted_from = 0, engine.clock.steps

    def job(self, worker: int, env: Any, env_args: dict[str, Any], seed: int) -> Job:
        """Each has its own seed, and for a replay its own ε: from √ε to ε², as workers go."""
        engine, self._hired = self._engine, self._hired + 1
        share = {"num_envs": self.copies}
        share |= {"train_every": self._stretch} if self._is_on_policy else {}
        blueprint = replace(
            engine.blueprint,
            settings=engine.settings.model_copy(update=share),
            seed=env_seeds(1, seed, 6, engine.clock.steps, self._hired)[0],
        )
        place = worker / (self.workers - 1) if self.workers > 1 else 0.5
        return Job(blueprint, env, env_args, 2 ** (2 * place - 1))

    def policy(self) -> Packed:
        if self._policy is None:
            self._policy = jax.device_get(self._exchange.policy(self._engine.learner))
        return self._policy

    def order(self, worker: int, until: int) -> tuple[Order, Ticket] | None:
        """None while the worker has enough to do. A line of statistics falls due at `until`.

        A gradient is worth less with every update, so its worker is given no order in advance.
        """
        account, step = self._accounts[worker], self._engine.clock.steps
        steps = 0 if account.has_more else min(self._stretch, self._total - step - self._reserved)
        if account.open_orders > (not self._is_on_policy) or not (steps or account.has_more):
            return None
        policy, size = None, self._exchange.policy_packing.nbytes
        patience = min(size // _POLICY_BYTES_PER_STEP, _LONGEST_WITH_POLICY)
        if self._is_on_policy or account.with_policy is None or account.with_policy >= patience:
            policy, account.with_policy, account.updates = self.policy(), 0, self._updates
            self._bytes += size
        account.open_orders += 1
        account.with_policy += steps
        self._reserved += steps
        inspect = self._is_on_policy and (self._insides is None or step + self._reserved >= until)
        ticket = Ticket(steps, account.updates, self._rollouts)
        return Order(step, steps, policy, inspect), ticket

    def receive(self, worker: int, ticket: Ticket, delivery: Delivery) -> Trace:
        """Learns all that the delivery makes due, so neither side can run ahead of the other."""
        engine, account = self._engine, self._accounts[worker]
        account.open_orders -= 1
        account.has_more = delivery.gradient is not None and delivery.gradient.has_more
        self._reserved -= ticket.steps
        self._bytes += sum(getattr(leaf, "nbytes", 0) for leaf in jax.tree.leaves(delivery))
        self._staleness[self._updates - ticket.updates] += 1
        engine.has_met_mask |= delivery.has_met_mask
        self._insides = delivery.insides or self._insides
        trace = self.idle() if delivery.trace is None else self._widen(worker, delivery.trace)
        engine.clock.steps = int(trace.step[-1])
        if delivery.rows is not None:
            self._store(worker, delivery.rows)
            trace.statistics[-1] = engine.learn()
            self._updates += int(trace.statistics[-1, 0, -1])
        else:
            engine.clock.take_rounds()  # so that training in one process can go on from here
        if delivery.gradient is not None:
            trace.statistics[-1] = self._apply(delivery.gradient, ticket)
        self._policy = None
        return trace

    def lose(self, worker: int, tickets: list[Ticket]) -> Trace:
        """The worker's open orders go back into the budget, and its open episodes are dropped."""
        self._reserved -= sum(ticket.steps for ticket in tickets)
        self._accounts[worker] = _Account()
        abandoned = np.arange(self.workers * self.copies) // self.copies == worker
        return self.idle()._replace(abandoned=abandoned)

    def idle(self) -> Trace:
        """One step in which no copy is active."""
        clock, lanes = self._engine.clock, (1, self.workers * self.copies)
        nothing = self._engine.system.no_statistics[None].copy()
        flags, numbers = np.zeros(lanes, bool), np.zeros(lanes, np.float32)
        when = np.array([clock.steps]), np.array([clock.epsilon])
        return Trace(*when, nothing, flags, numbers, numbers, flags)

    def inspect(self) -> Any:
        return self._insides if self._is_on_policy else self._engine.inspect()

    def figures(self) -> dict[str, float]:
        """Since the last call. Staleness is the updates between a policy and its delivery."""
        staleness, steps = self._staleness or Counter([0]), self._engine.clock.steps
        found = {
            "staleness_mean": sum(age * n for age, n in staleness.items()) / staleness.total(),
            "staleness_max": max(staleness),
            "bytes_per_step": self._bytes / max(steps - self._counted_from, 1),
        }
        self._staleness, self._bytes, self._counted_from = Counter(), 0, steps
        return found

    def _widen(self, worker: int, trace: Trace) -> Trace:
        """A worker's trace among the lanes of all, counting on from the learner's step."""
        others = worker * self.copies, (self.workers - 1 - worker) * self.copies
        lanes = [None if part is None else np.pad(part, ((0, 0), others)) for part in trace[3:]]
        step = self._engine.clock.steps + trace.step
        return Trace(step, trace.epsilon, trace.statistics.copy(), *lanes)

    def _store(self, worker: int, shipment: Rows) -> None:
        lane, index = np.nonzero(np.arange(MOST_ROWS) < shipment.counts[:, None])

        def by_time(rows: Tensor) -> Tensor:
            block = np.zeros((MOST_ROWS, self.copies, *rows.shape[1:]), rows.dtype)
            block[index, lane] = rows
            return block

        rows, first_lane = jax.tree.map(by_time, shipment.rows), np.int32(worker * self.copies)
        engine = self._engine
        engine.memory = self._exchange.store(engine.memory, rows, shipment.counts, first_lane)

    def _apply(self, gradient: Gradient, ticket: Ticket) -> Tensor:
        """Rollouts that were judged from the same running statistics share in the new ones."""
        engine, weight = self._engine, 1 / (1 + self._rollouts - ticket.rollouts)
        plan = np.array([engine.clock.learning_rate, weight], np.float32)
        engine.learner = self._exchange.apply(
            engine.learner, gradient.gradient, gradient.judged, plan
        )
        self._updates += 1
        self._rollouts += gradient.judged is not None
        return np.column_stack([gradient.statistics, np.ones(2)])
