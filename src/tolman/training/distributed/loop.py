"""The training loop on Ray: hires workers, passes orders and deliveries, replaces the dead."""

import logging
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

import tolman
from tolman.agent.loops import Loops
from tolman.envs.source import Source
from tolman.errors import ClusterError, EnvError, TolmanError
from tolman.training.distributed.actor import TolmanWorker
from tolman.training.distributed.cluster import Cluster, Placement, connected
from tolman.training.distributed.coordinator import Coordinator, Ticket
from tolman.training.evaluation import Score, play
from tolman.training.trace import Trace

_PATIENCE = 0.2  # seconds of waiting, after which the supervisor gets a turn
_PLACING_SECONDS = 15  # a run starts without the workers that have no CPU by then,
_NO_ROOM_SECONDS = 120  # and stops after so long without any
_CLOSING_SECONDS = 3
_MOST_DEATHS = 4  # for each worker, while none delivers. A lost node may cost two

_log = logging.getLogger("tolman")


@dataclass
class _Post:
    """One worker's place in the run, which outlives the process that fills it."""

    actor: Any = None
    calls: deque[tuple[Any, Ticket | None]] = field(default_factory=deque)  # oldest first
    answers: int = 0  # the first says that it has a CPU, the second that it is ready

    @property
    def is_ready(self) -> bool:
        return self.answers > 1


@contextmanager
def ray_loop(loops: Loops, source: Source, total: int, placement: Placement) -> Iterator["RayLoop"]:
    if not source.can_copy:
        raise EnvError(
            "Workers make their own copies of the environment. Give an id or a function that "
            "makes one, not an instance."
        )
    with connected(placement, source.env_args.values()) as cluster:
        workers = placement.workers or min(cluster.free_cpus, loops.engine.settings.num_envs) or 1
        loop = RayLoop(
            loops, source, Coordinator(loops, workers, source.fixed_count, total), cluster
        )
        try:
            yield loop
        finally:
            loop.close()


class RayLoop:
    def __init__(
        self, loops: Loops, source: Source, coordinator: Coordinator, cluster: Cluster
    ) -> None:
        self._engine, self._source, self._coordinator = loops.engine, source, coordinator
        self._cluster, self._ray = cluster, cluster.ray
        self._kind = self._ray.remote(num_cpus=1, scheduling_strategy="SPREAD")(TolmanWorker)
        errors = self._ray.exceptions
        self._deaths = errors.RayActorError, errors.ObjectLostError, errors.OutOfMemoryError
        self._posts = [_Post() for _ in range(coordinator.workers)]
        self._seed = self._turn = self._died = 0
        self._staffed_at = time.monotonic()
        self.copies, self.inspect = coordinator.workers * coordinator.copies, coordinator.inspect

    def start(self, seed: int) -> None:
        """Waits for the workers, or the first to be ready could spend the whole budget."""
        self._seed, posts = seed, self._posts
        for worker in range(len(posts)):
            self._hire(worker)
        deadline = time.monotonic() + _PLACING_SECONDS
        while not all(post.is_ready for post in posts):
            self._collect()
            ready = sum(post.is_ready for post in posts)
            is_settled = ready == sum(post.answers > 0 for post in posts)
            if 0 < ready < len(posts) and is_settled and time.monotonic() > deadline:
                _log.warning(
                    f"The cluster has CPUs for {ready} of {len(posts)} workers. The others join "
                    "when it has room."
                )
                return

    def advance(self, until: int) -> Trace:
        """Takes one delivery, or waits a moment for it."""
        self._place_orders(until)
        trace = self._collect()
        self._place_orders(until)
        return trace

    def figures(self) -> dict[str, float]:
        return {"workers": sum(post.is_ready for post in self._posts)} | self._coordinator.figures()

    def play(self, episodes: int, entropy: tuple[int, ...], limit: int) -> Score:
        """The workers share an evaluation. The share of one that dies is played here."""
        actors = [post.actor for post in self._posts if post.is_ready][:episodes]
        if not actors or self._source.episodes_are_identical:
            return play(self._engine, self._source, episodes, entropy, limit)
        shares = [
            (len(share), (*entropy, index), limit)
            for index, share in enumerate(np.array_split(range(episodes), len(actors)))
        ]
        policy, scores = self._coordinator.policy(), list[Score]()
        calls = [a.evaluate.remote(policy, *share) for a, share in zip(actors, shares, strict=True)]
        for call, share in zip(calls, shares, strict=True):
            try:
                scores.append(self._result(call))
            except self._deaths:
                scores.append(play(self._engine, self._source, *share))
        returns, lengths = zip(*((score.returns, score.lengths) for score in scores), strict=True)
        return replace(scores[0], returns=np.concatenate(returns), lengths=np.concatenate(lengths))

    def close(self) -> None:
        """Gives the environments a moment to close: a simulator may have processes of its own."""
        try:
            if closing := [post.actor.close.remote() for post in self._posts if post.is_ready]:
                self._ray.wait(closing, num_returns=len(closing), timeout=_CLOSING_SECONDS)
        finally:
            for post in (post for post in self._posts if post.actor is not None):
                self._ray.kill(post.actor)

    def _hire(self, worker: int) -> None:
        env = self._source.portable
        env = self._cluster.name_for(env) if isinstance(env, str) else env
        job = self._coordinator.job(worker, env, self._source.env_args, self._seed)
        try:
            pickled = self._ray.cloudpickle.dumps(job)
        except Exception as error:
            raise EnvError(
                f"The environment or the network cannot be sent to workers: {error}. Name the "
                "environment as file.py:factory, and let that function open what it needs."
            ) from None
        post = self._posts[worker] = _Post(self._kind.remote())
        where = self._cluster.surroundings, bool(jax.config.values["jax_compilation_cache_dir"])
        post.calls.append((post.actor.arrive.remote(tolman.__version__, *where), None))
        post.calls.append((post.actor.begin.remote(pickled), None))

    def _place_orders(self, until: int) -> None:
        for worker, post in enumerate(self._posts):
            while post.is_ready and (placed := self._coordinator.order(worker, until)):
                post.calls.append((post.actor.work.remote(placed[0]), placed[1]))

    def _collect(self) -> Trace:
        # Ray gives the first in the list that is ready, so the list starts after the last served.
        turns = [(self._turn + n) % len(self._posts) for n in range(len(self._posts))]
        oldest = {self._posts[w].calls[0][0]: w for w in turns if self._posts[w].calls}
        done, _ = self._ray.wait(list(oldest), timeout=_PATIENCE)
        if not done:
            self._check_staffed()
            return self._coordinator.idle()
        worker = oldest[done[0]]
        post, self._turn, self._staffed_at = self._posts[worker], worker + 1, time.monotonic()
        try:
            delivery = self._result(done[0])
        except self._deaths as death:
            return self._replace(worker, death)
        (_, ticket), post.answers = post.calls.popleft(), post.answers + 1
        if ticket is None:
            return self._coordinator.idle()
        self._died = 0
        return self._coordinator.receive(worker, ticket, delivery)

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

    def _replace(self, worker: int, death: Exception) -> Trace:
        post = self._posts[worker]
        self._died += 1
        if self._died >= _MOST_DEATHS * len(self._posts):
            raise ClusterError(
                f"Workers died {self._died} times in a row, and none delivered. Without workers, "
                f"a crash of the environment shows in full. Ray says: {death}"
            ) from None
        step = self._engine.clock.steps
        _log.warning(f"Worker {worker + 1} was lost at step {step:,}. Another takes its place.")
        self._ray.kill(post.actor)
        trace = self._coordinator.lose(worker, [ticket for _, ticket in post.calls if ticket])
        self._hire(worker)
        return trace

    def _check_staffed(self) -> None:
        if any(post.answers for post in self._posts):
            self._staffed_at = time.monotonic()
        elif time.monotonic() - self._staffed_at > _NO_ROOM_SECONDS:
            raise ClusterError(
                f"For {_NO_ROOM_SECONDS} s the cluster had no free CPU for a worker."
            )
