"""The training loop on Ray: starts workers, passes their messages, replaces the dead."""

import logging
import time
from collections import deque
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

import tolman
from tolman.agent.collectors import Collectors
from tolman.agent.runtime import Runtime
from tolman.cluster.connection import Placement, connected
from tolman.envs.factory import EnvFactory
from tolman.errors import ClusterError, EnvError, SettingError, TolmanError
from tolman.experience import Batch
from tolman.training.distributed.actor import TolmanWorker
from tolman.training.distributed.learner import Learner, Pending
from tolman.training.loop import Loop
from tolman.training.score import Score, joined
from tolman.training.step_log import StepLog

_PATIENCE = 0.2  # seconds of waiting, after which the trainer gets a turn
_PLACING_SECONDS = 15  # a run starts without the workers that have no CPU by then,
_NO_ROOM_SECONDS = 120  # and stops after so long without any
_CLOSING_SECONDS = 3
_MOST_DEATHS = 4  # for each worker, while none delivers. A lost node may cost two

_logger = logging.getLogger("tolman")


@dataclass
class _WorkerHandle:
    """One worker's place in the run, which outlives the process that fills it."""

    actor: Any = None
    calls: deque[tuple[Any, Pending | None]] = field(default_factory=deque)  # oldest first
    answers: int = 0  # the first says that it has a CPU, the second that it is ready

    @property
    def is_ready(self) -> bool:
        return self.answers > 1


class RayLoop(Loop):
    def __init__(
        self,
        collectors: Collectors,
        env: EnvFactory,
        total: int,
        placement: Placement,
        owned: ExitStack,
    ) -> None:
        """`owned` ends the workers, and a private Ray."""
        if not env.can_copy:
            raise EnvError(
                "Workers make their own environments. Give an id or a function that makes one, not "
                "an instance."
            )
        if isinstance(env.opponent, Runtime):
            raise SettingError(
                "An agent as the opponent cannot go to workers. Leave `workers` out."
            )
        if collectors.runtime.data_streams:
            raise SettingError("Demonstrations cannot go with workers. Leave `workers` out.")
        self._cluster = cluster = owned.enter_context(connected(placement, env.env_args.values()))
        workers = (
            placement.workers or min(cluster.free_cpus, collectors.runtime.settings.num_envs) or 1
        )
        self._learner, self._ray = Learner(collectors, workers, env.fixed_count, total), cluster.ray
        super().__init__(collectors.runtime, env, workers * self._learner.envs_each, total)
        self._kind = self._ray.remote(num_cpus=1, scheduling_strategy="SPREAD")(TolmanWorker)
        errors = self._ray.exceptions
        self._deaths = errors.RayActorError, errors.ObjectLostError, errors.OutOfMemoryError
        self._handles = [_WorkerHandle() for _ in range(workers)]
        self._seed = self._turn = self._died = 0
        self._last_heard = time.monotonic()
        owned.callback(self._close)

    def start(self, seed: int) -> None:
        """Waits for the workers, or the first to be ready could spend the whole budget."""
        self._seed, handles = seed, self._handles
        for worker in range(len(handles)):
            self._launch(worker)
        deadline = time.monotonic() + _PLACING_SECONDS
        while not all(handle.is_ready for handle in handles):
            self._collect()
            ready = sum(handle.is_ready for handle in handles)
            is_settled = ready == sum(handle.answers > 0 for handle in handles)
            if 0 < ready < len(handles) and is_settled and time.monotonic() > deadline:
                _logger.warning(
                    f"The cluster has CPUs for {ready} of {len(handles)} workers. The others join "
                    "when it has room."
                )
                return

    def advance(self, until: int) -> StepLog:
        """Takes one response, or waits a moment for it."""
        self._send_requests(until)
        log = self._collect()
        self._send_requests(until)
        return log

    def figures(self) -> dict[str, float]:
        return {
            "workers": sum(handle.is_ready for handle in self._handles)
        } | self._learner.figures()

    def recent_batches(self) -> list[Batch]:
        return self._learner.recent_batches()

    def evaluate(
        self, episodes: int, entropy: tuple[int, ...], limit: int, seconds: float
    ) -> Score:
        """The workers share an evaluation. The share of one that dies is played here."""
        seats = self.env.team.size if self.env.team and self.env.is_game else 1  # taken in turn
        actors = [handle.actor for handle in self._handles if handle.is_ready]
        actors = actors[: -(-episodes // seats)]
        if not actors or self.env.declared.episodes_are_identical:
            return super().evaluate(episodes, entropy, limit, seconds)
        counts = np.bincount(np.arange(episodes) // seats % len(actors)).tolist()
        shares = [(count, (*entropy, index), limit, seconds) for index, count in enumerate(counts)]
        agent, scores = (self._learner.policy(), self.runtime.revised), list[Score]()
        calls = [a.evaluate.remote(*agent, *share) for a, share in zip(actors, shares, strict=True)]
        for call, share in zip(calls, shares, strict=True):
            try:
                scores.append(self._result(call))
            except self._deaths:
                scores.append(super().evaluate(*share))
        return joined(scores)

    def _close(self) -> None:
        """Gives the environments a moment to close: a simulator may have processes of its own."""
        try:
            if closing := [
                handle.actor.close.remote() for handle in self._handles if handle.is_ready
            ]:
                self._ray.wait(closing, num_returns=len(closing), timeout=_CLOSING_SECONDS)
        finally:
            for handle in (handle for handle in self._handles if handle.actor is not None):
                self._ray.kill(handle.actor)

    def _launch(self, worker: int) -> None:
        env = self.env.portable
        env = self._cluster.name_for(env) if isinstance(env, str) else env
        spec = self._learner.worker_spec(
            worker, env, self.env.env_args, self._seed, self.env.opponent
        )
        try:
            pickled = self._ray.cloudpickle.dumps(spec)
        except Exception as error:
            raise EnvError(
                f"The environment, network or algorithm cannot be sent to workers: {error}. Name "
                "the environment as file.py:factory, and let that function open what it needs."
            ) from None
        handle = self._handles[worker] = _WorkerHandle(self._kind.remote())
        where = self._cluster.context, bool(jax.config.values["jax_compilation_cache_dir"])
        handle.calls.append((handle.actor.arrive.remote(tolman.__version__, *where), None))
        handle.calls.append((handle.actor.begin.remote(pickled), None))

    def _send_requests(self, until: int) -> None:
        for worker, handle in enumerate(self._handles):
            while handle.is_ready and (placed := self._learner.request(worker, until)):
                handle.calls.append((handle.actor.work.remote(placed[0]), placed[1]))

    def _collect(self) -> StepLog:
        # Ray gives the first in the list that is ready, so the list starts after the last served.
        turns = [(self._turn + n) % len(self._handles) for n in range(len(self._handles))]
        oldest = {self._handles[w].calls[0][0]: w for w in turns if self._handles[w].calls}
        done, _ = self._ray.wait(list(oldest), timeout=_PATIENCE)
        if not done:
            self._check_has_workers()
            return self._learner.idle()
        worker = oldest[done[0]]
        handle, self._turn, self._last_heard = self._handles[worker], worker + 1, time.monotonic()
        try:
            response = self._result(done[0])
        except self._deaths as death:
            return self._replace(worker, death)
        (_, pending), handle.answers = handle.calls.popleft(), handle.answers + 1
        if pending is None:
            return self._learner.idle()
        self._died = 0
        return self._learner.receive(worker, pending, response)

    def _result(self, call: Any) -> Any:
        """Any error but Tolman's own carries the worker's traceback."""
        try:
            return self._ray.get(call)
        except self._ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, TolmanError):
                raise error.cause from None
            raise
        except self._ray.exceptions.RuntimeEnvSetupError as error:
            raise ClusterError(f"Ray could not give a worker your files: {error}") from None

    def _replace(self, worker: int, death: Exception) -> StepLog:
        handle = self._handles[worker]
        self._died += 1
        if self._died >= _MOST_DEATHS * len(self._handles):
            raise ClusterError(
                f"Workers died {self._died} times in a row, and none delivered. Without workers, "
                f"a crash of the environment shows in full. Ray says: {death}"
            ) from None
        step = self.runtime.clock.steps
        _logger.warning(f"Worker {worker + 1} was lost at step {step:,}. Another takes its place.")
        self._ray.kill(handle.actor)
        log = self._learner.lose(worker, [pending for _, pending in handle.calls if pending])
        self._launch(worker)
        return log

    def _check_has_workers(self) -> None:
        if any(handle.answers for handle in self._handles):
            self._last_heard = time.monotonic()
        elif time.monotonic() - self._last_heard > _NO_ROOM_SECONDS:
            raise ClusterError(
                f"For {_NO_ROOM_SECONDS} s the cluster had no free CPU for a worker."
            )
