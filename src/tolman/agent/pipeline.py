"""Queues a training run's rows on the host, and learns from them while the environments step on.

For a small network a compiled call costs more than its arithmetic, and more again when calls of
different kinds take turns. So one call records many rows and makes many updates. What it is given,
and when the actor takes up its result, depend on the count of steps alone: a seed fixes the run.
"""

from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from tolman.agent.runtime import Chunk, Runtime
from tolman.experience import AnyArray
from tolman.maths.packing import Packed
from tolman.maths.summaries import accumulate

_CHUNK_BYTES, _CHUNK_ROWS, _MOST_CHUNKS = 2**18, 128, 64
# Rounds wait for each other, for at most so many steps of each environment, that share of the
# steps so far, and until there is so much work: weights × batch size × updates.
_LONGEST_WAIT, _WAITING_SHARE, _ENOUGH_WORK = 32, 0.01, 10**8
_PROMPT_STEPS, _PROMPT_ROUNDS = 2000, 10  # until both have passed, each round is acted on at once


class Pipeline:
    """Stands between a collector and the runtime, whose state and buffer wait for it when read."""

    @staticmethod
    def suits(runtime: Runtime) -> bool:
        is_wanted = getattr(runtime.settings, "overlap", True)
        return is_wanted and runtime.jitted.can_queue and not runtime.buffer_is_on_host

    def __init__(self, runtime: Runtime, streams: int) -> None:
        self._runtime, self._clock = runtime, runtime.clock
        settings, packing = runtime.settings, runtime.jitted.step_input
        self._capacity = min(-(-_CHUNK_BYTES // (streams * packing.nbytes)), _CHUNK_ROWS)
        self._chunks: list[Chunk] = []
        self._open, self._count = packing.zeros(self._capacity, streams), 0
        self._learns_first, period = settings.updates_before_acting, settings.train_every
        self._prompt_steps = max(_PROMPT_STEPS, _PROMPT_ROUNDS * period)
        rounds = _ENOUGH_WORK // max(runtime.jitted.work * settings.updates_per_round, 1)
        self._longest_wait = min(_LONGEST_WAIT * streams, rounds * period)
        self._steps = 0  # whose rows have been queued
        self._thread = ThreadPoolExecutor(1, "tolman-learner")
        self._job: Future[AnyArray] | None = None
        self._acting: Packed | None = None  # the train state that the latest job began with
        self._unreported: AnyArray | None = None
        runtime.background = self

    def compile_learning(self) -> None:
        """Begins that on the learner's thread. The first job waits for it, or meets its error."""
        runtime, plan = self._runtime, np.zeros(2 + len(self._clock.rates), np.float32)
        arguments = runtime.state, runtime.buffer, self._open, plan
        self._thread.submit(runtime.jitted.catch_up.compiled.lower(*arguments).compile)

    def act(self, actor: Packed, sent: Packed) -> tuple[Packed, np.ndarray]:
        """As `Runtime.act`."""
        self.record(sent)
        if self._learns_first and self._clock.steps >= self._clock.next_round:
            self._learn_now(self._clock.take_rounds())
        return self._choose(self._acting or self._runtime.state, actor, sent)

    def record(self, sent: Packed) -> None:
        for queued, array in zip(self._open.arrays, sent.arrays, strict=True):
            queued[self._count] = array
        self._count += 1
        if self._count == self._capacity:
            self._close_chunk()
            if len(self._chunks) > _MOST_CHUNKS:
                self.flush()

    def learn(self) -> AnyArray:
        """Starts the rounds that have waited long enough. Gives the metrics of earlier ones."""
        steps = self._steps = self._clock.steps
        if self._learns_first or steps < self._prompt_steps:
            return self.finish()
        if steps < self._clock.next_round + min(self._longest_wait, _WAITING_SHARE * steps):
            return self._runtime.core.no_metrics
        earlier, self._acting = self.metrics(), self._runtime.state
        work = self._take_chunks(), self._clock.take_rounds(), self._clock.rates
        self._job = self._thread.submit(self._runtime.catch_up, *work)
        return earlier

    def finish(self) -> AnyArray:
        """Makes the rounds that are waiting, and gives the `metrics`."""
        if rounds := self._clock.take_rounds(self._steps):
            self._learn_now(rounds)
        return self.metrics()

    def metrics(self) -> AnyArray:
        """Of all rounds that have been started, and not yet reported."""
        self.wait()
        found, self._unreported = self._unreported, None
        return self._runtime.core.no_metrics if found is None else found

    def wait(self) -> None:
        if self._job is not None:
            metrics, self._job = self._job.result(), None
            self._note(metrics)

    def flush(self) -> None:
        """Brings the buffer up to date, which changes nothing that follows."""
        self.wait()
        if self._chunks or self._count:
            self._runtime.catch_up(self._take_chunks(), 0, self._clock.rates)

    def close(self) -> None:
        self._thread.shutdown()
        try:
            self.flush()
        finally:
            self._runtime.background = None

    def _choose(self, state: Packed, actor: Packed, sent: Packed) -> tuple[Packed, np.ndarray]:
        choice, *arrays = self._runtime.jitted.choose(state.arrays, actor.arrays, sent.arrays)
        return Packed(tuple(arrays)), np.asarray(choice)

    def _learn_now(self, rounds: int) -> None:
        self.wait()
        self._note(self._runtime.catch_up(self._take_chunks(), rounds, self._clock.rates))

    def _note(self, metrics: AnyArray) -> None:
        earlier = self._unreported
        self._unreported = metrics if earlier is None else accumulate(earlier, metrics, np)

    def _take_chunks(self) -> list[Chunk]:
        """At least one, even if it is empty."""
        self._close_chunk()
        chunks, self._chunks = self._chunks, []
        return chunks

    def _close_chunk(self) -> None:
        self._chunks.append(Chunk(self._open, self._count))
        self._open, self._count = Packed(tuple(map(np.zeros_like, self._open.arrays))), 0
