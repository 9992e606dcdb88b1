"""Runs a loop to its budget, and does what falls due: lines, evaluations and checkpoints."""

import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from tolman.agent import saving
from tolman.agent.agent import Agent
from tolman.envs.source import Source
from tolman.settings.presets import is_asynchronous
from tolman.storage.metrics import MetricsLog
from tolman.storage.run_folder import RunFolder
from tolman.training.compiled_loop import CompiledLoop
from tolman.training.distributed.cluster import Placement
from tolman.training.distributed.loop import RayLoop, ray_loop
from tolman.training.evaluation import Score, play
from tolman.training.host_loop import HostLoop, training_copies
from tolman.training.statistics import Episodes, Interval

_SAVE_SECONDS = 60.0
NO_PROGRESS = {"episodes": 0, "seconds": 0.0, "best": None, "metrics_bytes": 0}


@dataclass(frozen=True)
class Event:
    """What a callback is given, once for each line of `metrics.jsonl`."""

    kind: str
    """`episode`, `learning` or `evaluation`. Later versions may add kinds."""
    step: int
    total_steps: int
    """The step at which the run ends."""
    metrics: Mapping[str, Any]
    agent: Agent
    """The agent in training. For the callback it is frozen: acting with it disturbs nothing."""
    stop: Callable[[], None] = field(repr=False)
    """Ends the run early, and cleanly."""


Callback = Callable[[Event], object]
Loop = HostLoop | CompiledLoop | RayLoop


class Supervisor:
    def __init__(
        self,
        agent: Agent,
        source: Source,
        total: int,
        seed: int,
        folder: RunFolder | None,
        callback: Callback | None,
        placement: Placement,
        progress: Mapping[str, Any] | None = None,
    ) -> None:
        """`progress` is what an earlier supervisor of this run saved."""
        self._agent, self._engine, self._source = agent, agent._engine, source
        self._total, self._seed, self._folder, self._callback = total, seed, folder, callback
        self._placement = placement
        self._progress: dict[str, Any] = dict(progress or NO_PROGRESS)
        self._started = time.monotonic() - self._progress["seconds"]
        self._saved_at = time.monotonic()
        self._log: MetricsLog | None = None
        self._stopping = self._interrupted = False

    def run(self, before_start: Callable[[], None] = lambda: None) -> None:
        """`before_start` is called once nothing is left that could refuse the run."""
        self._agent.learning = False
        self._agent._loops.end_episodes()
        with ExitStack() as stack:
            loop, count = self._make_loop(stack)
            loop.start(self._seed)
            before_start()
            if self._folder is not None:
                size = self._progress["metrics_bytes"]
                self._log = MetricsLog(self._folder, self._agent.steps, size)
                stack.callback(self._log.close)
                stack.enter_context(self._deferring_interrupts())
                self._save()
            self._supervise(loop, count)
            self._agent._loops.end_episodes()
            self._save()
        if self._interrupted:
            raise KeyboardInterrupt

    def _make_loop(self, stack: ExitStack) -> tuple[Loop, int]:
        """Also gives its number of copies."""
        engine, source, loops = self._engine, self._source, self._agent._loops
        if self._placement:
            loop = stack.enter_context(ray_loop(loops, source, self._total, self._placement))
            return loop, loop.copies
        if is_asynchronous(preset := self._agent.preset):
            logging.getLogger("tolman").warning(
                f"Without workers, '{preset}' is updating synchronously. For A3C itself, use "
                "--workers N (in Python, workers=N)."
            )
        if source.compiled is not None and CompiledLoop.suits(engine):
            return CompiledLoop([loops], source.compiled, self._total), engine.settings.num_envs
        copies = stack.enter_context(training_copies(engine, source))
        return HostLoop(loops, copies, self._total), copies.count // copies.layout.seats

    def _supervise(self, loop: Loop, count: int) -> None:
        clock, settings = self._engine.clock, self._engine.settings
        is_watched = self._folder is not None or self._callback is not None
        value_name = self._engine.system.algorithm.value_name
        episodes = Episodes(count, self._progress["episodes"], value_name, settings)
        crew = loop if isinstance(loop, RayLoop) else None
        interval = Interval(self._engine, (crew or self._engine).inspect)
        eval_every = settings.eval_every if self._source.can_copy else 0

        def next_multiple(period: int) -> int:
            return min((clock.steps // period + 1) * period, self._total) if period else self._total

        while clock.steps < self._total and not self._stopping:
            log_at, eval_at = next_multiple(settings.log_every), next_multiple(eval_every)
            trace = loop.advance(min(log_at, eval_at))
            if not is_watched:
                continue
            interval.add(trace)
            for record in episodes.add(trace.by_team(self._engine.system.layout.seats)):
                self._emit(record)
            self._progress["episodes"] = episodes.count
            if clock.steps >= log_at:
                self._emit(interval.close() | (crew.figures() if crew else {}))
            if eval_every and clock.steps >= eval_at and not self._interrupted:
                self._evaluate(crew.play if crew else partial(play, self._engine, self._source))
            if time.monotonic() - self._saved_at > _SAVE_SECONDS:
                self._save()

    def _evaluate(self, player: Callable[[int, tuple[int, ...], int], Score]) -> None:
        engine, settings = self._engine, self._engine.settings
        # Without a time limit, an evaluation takes at most as many steps as training between two.
        limit = max(settings.eval_every // settings.eval_episodes, 1000)
        entropy = (self._seed, 5, engine.clock.steps)
        score = player(settings.eval_episodes, entropy, limit)
        best = self._progress["best"]
        if self._folder is not None and (best is None or score.mean >= best):
            saving.save(self._agent._loops, self._folder.best, replay=False)
            self._progress["best"] = score.mean
        self._emit(
            {
                "kind": "evaluation",
                "step": engine.clock.steps,
                "episodes": len(score.returns),
                "mean": score.mean,
                "min": float(score.returns.min()),
                "max": float(score.returns.max()),
                "length": float(score.lengths.mean()),
                "cut": int((score.lengths == limit).sum()) if self._source.needs_time_limit else 0,
            }
        )

    def _emit(self, record: dict[str, Any]) -> None:
        record["time"] = round(time.monotonic() - self._started, 3)
        if self._log is not None:
            self._log.write(record)
        if self._callback is not None:
            kind, step = record["kind"], record["step"]
            self._callback(Event(kind, step, self._total, record, self._agent, self._stop))
            self._agent.learning = False

    def _stop(self) -> None:
        self._stopping = True

    def _save(self) -> None:
        if self._folder is not None and self._log is not None:
            now = {"seconds": time.monotonic() - self._started, "metrics_bytes": self._log.sync()}
            saving.save(
                self._agent._loops, self._folder.last, replay=True, run=self._progress | now
            )
        self._saved_at = time.monotonic()

    @contextmanager
    def _deferring_interrupts(self) -> Iterator[None]:
        """The first Ctrl-C waits for the step in hand and for a checkpoint; a second does not."""

        def interrupt(*_: object) -> None:
            self._stopping = self._interrupted = True
            signal.signal(signal.SIGINT, signal.default_int_handler)

        is_main = threading.current_thread() is threading.main_thread()
        if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            yield
            return
        signal.signal(signal.SIGINT, interrupt)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)
