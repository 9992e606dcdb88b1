"""Runs a loop to its budget, and does what falls due: lines, evaluations and checkpoints."""

import logging
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from tolman.agent.agent import Agent
from tolman.envs.source import Source
from tolman.errors import ClusterError, TolmanError
from tolman.signals import Insisted, Interrupted, Signals
from tolman.storage.run_folder import Progress
from tolman.training.choice import Loop, loop_for
from tolman.training.compiled_loop import CompiledLoop
from tolman.training.distributed.cluster import Placement
from tolman.training.distributed.loop import RayLoop
from tolman.training.evaluation import Score, play
from tolman.training.keeper import Keeper
from tolman.training.statistics import Episodes, Interval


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
_Player = Callable[[int, tuple[int, ...], int], Score]


class Supervisor:
    def __init__(
        self,
        agent: Agent,
        source: Source,
        total: int,
        seed: int,
        keeper: Keeper | None = None,
        callback: Callback | None = None,
        progress: Progress | None = None,
    ) -> None:
        """`progress` is what an earlier supervisor of this run saved."""
        self._agent, self._engine, self._source = agent, agent._engine, source
        self._total, self._seed, self._keeper, self._callback = total, seed, keeper, callback
        progress = progress or Progress()
        self._episodes, self._started = progress.episodes, time.monotonic() - progress.seconds
        self._signals, self._stopping = Signals(), False
        self._is_calling_back, self._owes_evaluation = False, progress.owes_evaluation

    def run(self, placement: Placement, open_keeper: Callable[[], None] = lambda: None) -> None:
        """`open_keeper` is called once nothing is left that could refuse the run."""
        loops, keeper = self._agent._loops, self._keeper
        self._agent.learning = False
        loops.end_episodes()
        with ExitStack() as stack:
            loop = stack.enter_context(loop_for(loops, self._source, self._total, placement))
            loop.start(self._seed)
            if keeper is not None:
                stack.callback(keeper.close)
            # Without a folder there is nothing to save, but the caller may hold the agent.
            stack.enter_context(self._signals.deferred(only_ctrl_c=keeper is None))
            try:
                open_keeper()
                self._train(loop)
            except BaseException as error:
                if keeper is not None and keeper.what_is_kept:
                    error.add_note(keeper.what_is_kept)
                raise
            if keeper is not None and self._signals.received:
                logging.getLogger("tolman").warning(f"Stopped. {keeper.what_is_kept}")
            self._signals.obey()  # here too, lest a simulator that it ended fail to close
        self._signals.obey()

    def _train(self, loop: Loop) -> None:
        try:
            self._supervise(loop)
        except (Exception, KeyboardInterrupt, SystemExit) as error:
            if not self._is_sound_after(error, loop):
                raise
            if not self._signals.received:  # else that has probably ended a simulator too
                with suppress(Exception):
                    self._finish()
                raise
        self._finish()

    def _is_sound_after(self, error: BaseException, loop: Loop) -> bool:
        """Not after bad numbers or a failed write; nor a compiled loop, whose clock runs ahead."""
        if isinstance(error, Insisted):
            return False
        is_from_outside = isinstance(error, ClusterError) or not isinstance(error, TolmanError)
        return self._is_calling_back or (is_from_outside and not isinstance(loop, CompiledLoop))

    def _supervise(self, loop: Loop) -> None:
        clock, settings = self._engine.clock, self._engine.settings
        is_watched = self._keeper is not None or self._callback is not None
        value_name = self._engine.system.algorithm.value_name
        episodes = Episodes(loop.copies, self._episodes, value_name, settings)
        crew = loop if isinstance(loop, RayLoop) else None
        interval = Interval(self._engine, (crew or self._engine).inspect)
        player = crew.play if crew else partial(play, self._engine, self._source)
        eval_every = settings.eval_every if self._source.can_copy else 0

        def next_multiple(period: int) -> int:
            return min((clock.steps // period + 1) * period, self._total) if period else self._total

        if eval_every:
            self._evaluate_if_owed(player)
        while clock.steps < self._total and not (self._stopping or self._signals.received):
            log_at, eval_at = next_multiple(settings.log_every), next_multiple(eval_every)
            trace = loop.advance(min(log_at, eval_at))
            if not is_watched:
                continue
            self._owes_evaluation = bool(eval_every) and clock.steps >= eval_at
            interval.add(trace)
            for record in episodes.add(trace.by_team(self._engine.system.layout.seats)):
                self._episodes = episodes.count
                self._emit(record)
            if clock.steps >= log_at:
                self._emit(interval.close() | (crew.figures() if crew else {}))
            self._evaluate_if_owed(player)
            if self._keeper is not None and self._keeper.is_due and clock.steps < self._total:
                self._save()

    def _evaluate_if_owed(self, player: _Player) -> None:
        if self._owes_evaluation:
            with suppress(Interrupted):
                self._evaluate(player)

    def _evaluate(self, player: _Player) -> None:
        engine, settings = self._engine, self._engine.settings
        # Without a time limit, an evaluation takes at most as many steps as training between two.
        limit = max(settings.eval_every // settings.eval_episodes, 1000)
        with self._signals.at_once():  # it changes nothing, and may be long
            score = player(settings.eval_episodes, (self._seed, 5, engine.clock.steps), limit)
        if self._keeper is not None:
            self._keeper.save_if_best(self._agent._loops, score.mean)
        self._owes_evaluation = False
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
        if self._keeper is not None:
            self._keeper.write(record)
        if self._callback is not None:
            kind, step = record["kind"], record["step"]
            self._is_calling_back = True
            self._callback(Event(kind, step, self._total, record, self._agent, self._stop))
            self._is_calling_back = self._agent.learning = False

    def _stop(self) -> None:
        self._stopping = True

    def _finish(self) -> None:
        self._agent.learning = False
        self._agent._loops.end_episodes()
        self._save()

    def _save(self) -> None:
        if self._keeper is not None:
            progress = Progress(
                episodes=self._episodes,
                seconds=time.monotonic() - self._started,
                owes_evaluation=self._owes_evaluation,
            )
            self._keeper.save(self._agent._loops, progress)
