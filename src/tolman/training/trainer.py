"""Runs a loop to its budget, and does what falls due: lines, evaluations and checkpoints."""

import logging
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

from tolman.agent.agent import Agent
from tolman.agent.collectors import Collectors
from tolman.cluster.connection import Placement
from tolman.envs.factory import EnvFactory
from tolman.errors import ClusterError, TolmanError
from tolman.presets import is_asynchronous
from tolman.signals import Insisted, Interrupted, Signals
from tolman.storage.run_folder import Progress
from tolman.training.checkpointer import Checkpointer
from tolman.training.compiled_loop import CompiledLoop
from tolman.training.distributed.loop import RayLoop
from tolman.training.host_loop import HostLoop
from tolman.training.loop import Loop
from tolman.training.statistics import EpisodeLogger, LearningLogger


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


def open_loop(
    collectors: Collectors, env: EnvFactory, total: int, placement: Placement, owned: ExitStack
) -> Loop:
    """The quickest that suits. `owned` closes it."""
    if placement:
        return RayLoop(collectors, env, total, placement, owned)
    if CompiledLoop.suits(collectors.runtime, env):
        return CompiledLoop([collectors], env, total)
    return HostLoop(collectors, env, total, owned)


class Trainer:
    def __init__(
        self,
        agent: Agent,
        env: EnvFactory,
        total: int,
        seed: int,
        checkpointer: Checkpointer | None = None,
        callback: Callback | None = None,
        progress: Progress | None = None,
    ) -> None:
        """`progress` is what an earlier trainer of this run saved."""
        self._agent, self._runtime, self._env = agent, agent._runtime, env
        self._total, self._seed = total, seed
        self._checkpointer, self._callback = checkpointer, callback
        progress = progress or Progress()
        self._episodes, self._started = progress.episodes, time.monotonic() - progress.seconds
        self._signals, self._stopping = Signals(), False
        self._is_calling_back, self._owes_evaluation = False, progress.owes_evaluation

    def run(
        self, placement: Placement, open_checkpointer: Callable[[], None] = lambda: None
    ) -> None:
        """`open_checkpointer` is called once nothing is left that could refuse the run."""
        collectors, checkpointer = self._agent._collectors, self._checkpointer
        self._agent.learning = False
        collectors.end_episodes()
        if not placement and is_asynchronous(preset := self._agent.preset):
            logging.getLogger("tolman").warning(
                f"Without workers, '{preset}' is updating synchronously. For A3C itself, use "
                "--workers N (in Python, workers=N)."
            )
        with ExitStack() as stack:
            loop = open_loop(collectors, self._env, self._total, placement, stack)
            loop.start(self._seed)
            if checkpointer is not None:
                stack.callback(checkpointer.close)
            # Without a folder there is nothing to save, but the caller may hold the agent.
            stack.enter_context(self._signals.deferred(only_ctrl_c=checkpointer is None))
            try:
                open_checkpointer()
                self._train(loop)
            except BaseException as error:
                if checkpointer is not None and checkpointer.what_is_kept:
                    error.add_note(checkpointer.what_is_kept)
                raise
            if checkpointer is not None and self._signals.received:
                logging.getLogger("tolman").warning(f"Stopped. {checkpointer.what_is_kept}")
            self._signals.obey()  # here too, lest a simulator that it ended fail to close
        self._signals.obey()

    def _train(self, loop: Loop) -> None:
        try:
            self._step_and_log(loop)
        except (Exception, KeyboardInterrupt, SystemExit) as error:
            if not self._is_sound_after(error, loop):
                raise
            if not self._signals.received:  # else that has probably ended a simulator too
                with suppress(Exception):
                    self._finish()
                raise
        self._finish()

    def _is_sound_after(self, error: BaseException, loop: Loop) -> bool:
        """Not after bad numbers or a failed write."""
        if isinstance(error, Insisted):
            return False
        is_from_outside = isinstance(error, ClusterError) or not isinstance(error, TolmanError)
        return self._is_calling_back or (is_from_outside and loop.survives_errors)

    def _step_and_log(self, loop: Loop) -> None:
        clock, settings = self._runtime.clock, self._runtime.settings
        is_watched = self._checkpointer is not None or self._callback is not None
        value_name = self._runtime.core.algorithm.value_name
        episodes = EpisodeLogger(loop.num_envs, self._episodes, value_name, settings)
        learning = LearningLogger(loop)
        eval_every = settings.eval_every if self._env.can_copy else 0

        def next_multiple(period: int) -> int:
            return min((clock.steps // period + 1) * period, self._total) if period else self._total

        if eval_every:
            self._evaluate_if_owed(loop)
        while clock.steps < self._total and not (self._stopping or self._signals.received):
            log_at, eval_at = next_multiple(settings.log_every), next_multiple(eval_every)
            log = loop.advance(min(log_at, eval_at))
            if not is_watched:
                continue
            self._owes_evaluation = bool(eval_every) and clock.steps >= eval_at
            learning.add(log)
            for record in episodes.add(log.by_team(self._runtime.core.layout.team_size)):
                self._episodes = episodes.count
                self._emit(record)
            if clock.steps >= log_at:
                self._emit(learning.close())
            self._evaluate_if_owed(loop)
            if self._checkpointer and self._checkpointer.is_due and clock.steps < self._total:
                self._save()

    def _evaluate_if_owed(self, loop: Loop) -> None:
        if self._owes_evaluation:
            with suppress(Interrupted):
                self._evaluate(loop)

    def _evaluate(self, loop: Loop) -> None:
        runtime, settings = self._runtime, self._runtime.settings
        # Without a time limit, an evaluation takes at most as many steps as training between two.
        limit = max(settings.eval_every // settings.eval_episodes, 1000)
        with self._signals.at_once():  # it changes nothing, and may be long
            score = loop.evaluate(
                settings.eval_episodes, (self._seed, 5, runtime.clock.steps), limit
            )
        if self._checkpointer is not None:
            self._checkpointer.save_if_best(self._agent._collectors, score.mean)
        self._owes_evaluation = False
        self._emit(
            {
                "kind": "evaluation",
                "step": runtime.clock.steps,
                "episodes": len(score.returns),
                "mean": score.mean,
                "min": float(score.returns.min()),
                "max": float(score.returns.max()),
                "length": float(score.lengths.mean()),
                "cut": int((score.lengths == limit).sum()) if self._env.needs_time_limit else 0,
            }
        )

    def _emit(self, record: dict[str, Any]) -> None:
        record["time"] = round(time.monotonic() - self._started, 3)
        if self._checkpointer is not None:
            self._checkpointer.write(record)
        if self._callback is not None:
            kind, step = record["kind"], record["step"]
            self._is_calling_back = True
            self._callback(Event(kind, step, self._total, record, self._agent, self._stop))
            self._is_calling_back = self._agent.learning = False

    def _stop(self) -> None:
        self._stopping = True

    def _finish(self) -> None:
        self._agent.learning = False
        self._agent._collectors.end_episodes()
        self._save()

    def _save(self) -> None:
        if self._checkpointer is not None:
            progress = Progress(
                episodes=self._episodes,
                seconds=time.monotonic() - self._started,
                owes_evaluation=self._owes_evaluation,
            )
            self._checkpointer.save(self._agent._collectors, progress)
