"""Asks the workers for experience, and learns from what comes back. It knows nothing of Ray."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from tolman.agent.collectors import Collectors
from tolman.experience import Batch
from tolman.maths.compiling import jit
from tolman.maths.donation import InPlaceJit
from tolman.maths.packing import Packed, Packing
from tolman.maths.randomness import Purpose
from tolman.maths.trees import bytes_of, take
from tolman.training.distributed.messages import (
    MOST_ROWS,
    REPLAY_STRETCH,
    Request,
    Response,
    WorkerSpec,
    policy_part,
)
from tolman.training.step_log import StepLog, env_seeds

_POLICY_BYTES_PER_STEP = 4096  # workers that send rows get a large policy less often,
_LONGEST_WITH_POLICY = 400  # but after this many steps at the latest


class Pending(NamedTuple):
    """What the learner remembers of a request until it is answered."""

    steps: int
    updates: int  # its count when the worker's policy was sent


@dataclass
class _WorkerStatus:
    open_requests: int = 0
    with_policy: int | None = None  # the steps requested since the policy was sent
    updates: int = 0  # at that time


class Learner:
    def __init__(
        self, collectors: Collectors, workers: int, fixed_count: int | None, total: int
    ) -> None:
        """`fixed_count` is the number of environments in each worker, if they decide it."""
        self._runtime = runtime = collectors.runtime
        self._total, settings, state = total, runtime.settings, runtime.jitted.state
        self.workers, self.envs_each = workers, fixed_count or -(-settings.num_envs // workers)
        self._takes_rows = settings.workers_send == "rows"
        collectors.end_episodes()
        collectors.recorder = None
        if self._takes_rows:
            self._stretch = REPLAY_STRETCH * self.envs_each
            self._streams_each = self.envs_each * runtime.spec.layout.team_size
            runtime.use_streams(streams := workers * self._streams_each)
            self._extend = InPlaceJit(runtime.core.buffer(streams).extend, donate_argnums=0)
        else:
            self._stretch = -(-settings.train_every // settings.num_envs) * self.envs_each
            runtime.buffer = None
        self._packing = Packing(policy_part(runtime.get_state()))
        self._extract = jit(lambda packed: self._packing.pack(policy_part(state.unpack(packed))))
        self._apply = jit(self._with_gradients, donate_argnums=0)
        self._statuses = [_WorkerStatus() for _ in range(workers)]
        self._started = self._reserved = self._updates = 0
        self._policy: Packed | None = None
        self._rollout: Batch | None = None
        self._staleness: Counter[int] = Counter()
        self._bytes, self._counted_from = 0, runtime.clock.steps

    def worker_spec(
        self, worker: int, env: Any, env_args: dict[str, Any], seed: int, opponent: Any = None
    ) -> WorkerSpec:
        """Each has its own seed, and its own ε: from √ε to ε², as workers go."""
        runtime, self._started = self._runtime, self._started + 1
        share = {} if self._takes_rows else {"train_every": self._stretch}
        seed = env_seeds(1, seed, Purpose.WORKERS, runtime.clock.steps, self._started)[0]
        agent = replace(runtime.spec.with_settings(num_envs=self.envs_each, **share), seed=seed)
        place = worker / (self.workers - 1) if self.workers > 1 else 0.5
        return WorkerSpec(agent, env, env_args, 2 ** (2 * place - 1), opponent)

    def policy(self) -> Packed:
        if self._policy is None:
            self._policy = jax.device_get(self._extract(self._runtime.state))
        return self._policy

    def request(self, worker: int, until: int) -> tuple[Request, Pending] | None:
        """None while the worker has enough to do. A line of statistics falls due at `until`.

        A rollout is worth less with every update, so none is asked for in advance.
        """
        status, step = self._statuses[worker], self._runtime.clock.steps
        steps = min(self._stretch, self._total - step - self._reserved)
        if status.open_requests > self._takes_rows or not steps:
            return None
        policy, size = None, self._packing.nbytes
        patience = self._takes_rows * min(size // _POLICY_BYTES_PER_STEP, _LONGEST_WITH_POLICY)
        if status.with_policy is None or status.with_policy >= patience:
            policy, status.with_policy, status.updates = self.policy(), 0, self._updates
            self._bytes += size
        status.open_requests += 1
        status.with_policy += steps
        self._reserved += steps
        wants_rollout = self._rollout is None or step + self._reserved >= until
        request = Request(step, steps, policy, wants_rollout, self._runtime.revised)
        return request, Pending(steps, status.updates)

    def receive(self, worker: int, pending: Pending, response: Response) -> StepLog:
        """Learns all that the response makes due, so neither side can run ahead of the other."""
        runtime, log = self._runtime, self._widen(worker, response.log)
        self._statuses[worker].open_requests -= 1
        self._reserved -= pending.steps
        self._bytes += bytes_of(response)
        self._staleness[self._updates - pending.updates] += 1
        self._rollout, self._policy = response.rollout or self._rollout, None
        runtime.has_met_mask |= response.has_met_mask
        runtime.clock.steps = int(log.step[-1])
        if response.rows is not None:
            self._store(worker, *response.rows)
            log.metrics[-1] = runtime.learn()
        elif response.gradients is not None:
            gradients, log.metrics[-1] = response.gradients
            runtime.state = self._apply(
                runtime.state, gradients, np.float32(runtime.clock.rates.learning_rate)
            )
        elif response.rollout is not None:
            log.metrics[-1] = runtime.update(response.rollout)[-1]
        runtime.clock.take_rounds()  # so that training in one process can go on from here
        self._updates += int(log.metrics[-1, 0, -1])
        return log

    def lose(self, worker: int, pending: list[Pending]) -> StepLog:
        """The worker's open requests go back into the budget, and its open episodes are dropped."""
        self._reserved -= sum(each.steps for each in pending)
        self._statuses[worker] = _WorkerStatus()
        abandoned = np.arange(self.workers * self.envs_each) // self.envs_each == worker
        return self.idle()._replace(abandoned=abandoned)

    def idle(self) -> StepLog:
        clock, streams = self._runtime.clock, self.workers * self.envs_each
        return StepLog.idle(clock.steps, clock.epsilon, self._runtime.core.no_metrics, streams)

    def recent_batches(self) -> list[Batch]:
        return self._runtime.recent_batches() if self._rollout is None else [self._rollout]

    def figures(self) -> dict[str, float]:
        """Since the last call. Staleness is the updates between a policy and its response."""
        staleness, steps = self._staleness or Counter([0]), self._runtime.clock.steps
        found = {
            "staleness_mean": sum(age * n for age, n in staleness.items()) / staleness.total(),
            "staleness_max": max(staleness),
            "bytes_per_step": self._bytes / max(steps - self._counted_from, 1),
        }
        self._staleness, self._bytes, self._counted_from = Counter(), 0, steps
        return found

    def _widen(self, worker: int, log: StepLog) -> StepLog:
        """A worker's log among the streams of all, counting on from the learner's step."""
        others = worker * self.envs_each, (self.workers - 1 - worker) * self.envs_each
        streams = [None if part is None else np.pad(part, ((0, 0), others)) for part in log[3:]]
        step = self._runtime.clock.steps + log.step
        return StepLog._make([step, log.epsilon, log.metrics.copy(), *streams])

    def _store(self, worker: int, rows: Packed, counts: np.ndarray) -> None:
        """In blocks of one size, of which there are several only after hindsight."""
        blocks = max(-(-int(counts.max()) // MOST_ROWS), 1)
        stream, time = np.nonzero(np.arange(blocks * MOST_ROWS) < counts[:, None])

        def by_time(part: np.ndarray) -> np.ndarray:
            whole = np.zeros((blocks * MOST_ROWS, self._streams_each, *part.shape[1:]), part.dtype)
            whole[time, stream] = part
            return whole

        runtime, first = self._runtime, np.int32(worker * self._streams_each)
        whole = jax.tree.map(by_time, rows)
        for start in range(0, blocks * MOST_ROWS, MOST_ROWS):
            block = take(whole, slice(start, start + MOST_ROWS))
            own = (counts - start).clip(0, MOST_ROWS)
            runtime.add_rows(self._extend, runtime.buffer, block, own, first)

    def _with_gradients(self, packed: Packed, gradients: dict[str, Packed], rate: Array) -> Packed:
        state = self._runtime.jitted.state.unpack(packed)
        for name, model in self._runtime.core.models.items():
            state = model.apply(state, gradients[name], rate)
        return self._runtime.jitted.state.pack(state)
