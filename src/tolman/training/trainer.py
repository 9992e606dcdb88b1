"""Runs a loop to its budget, and does what falls due: lines, evaluations and checkpoints."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Any

from tolman import envs
from tolman.agent.agent import Agent
from tolman.agent.collectors import Collectors
from tolman.cluster.connection import Placement
from tolman.envs.factory import EnvFactory
from tolman.errors import ClusterError, EnvError, TolmanError
from tolman.presets import is_asynchronous
from tolman.signals import Insisted, Interrupted, Signals
from tolman.storage.run_folder import Progress
from tolman.training.budget import Budget
from tolman.training.checkpointer import Checkpointer
from tolman.training.compiled_loop import CompiledLoop
from tolman.training.deadline import Deadline
from tolman.training.distributed.loop import RayLoop
from tolman.training.evaluator import Evaluator
from tolman.training.events import Callback, Events
from tolman.training.game_loop import GameLoop
from tolman.training.host_loop import HostLoop
from tolman.training.loop import Loop
from tolman.training.score import Score
from tolman.training.statistics import EpisodeLogger, LearningLogger


def open_loop(
    collectors: Collectors, env: EnvFactory, total: int, placement: Placement, owned: ExitStack
) -> Loop:
    """The quickest that suits. `owned` closes it."""
    if placement:
        return RayLoop(collectors, env, total, placement, owned)
    if CompiledLoop.suits(collectors.runtime, env):
        return CompiledLoop([collectors], env, total)
    return (GameLoop if env.is_game else HostLoop)(collectors, env, total, owned)


class Trainer:
    def __init__(
        self,
        agent: Agent,
        env: EnvFactory,
        total: int,
        seed: int,
        checkpointer: Checkpointer | None = None,
        callbacks: Sequence[Callback] = (),
        progress: Progress | None = None,
        deadline: Deadline | None = None,
        eval_env: EnvFactory | None = None,
    ) -> None:
        """`progress` is where the run stands. With a `deadline`, `total` is only an estimate."""
        self._agent, self._runtime, self._env = agent, agent._runtime, env
        self._budget = Budget(self._runtime, total, deadline)
        self._seed, self._eval_env = seed, eval_env
        self._checkpointer, progress = checkpointer, progress or Progress()
        self._events = Events(agent, list(callbacks), checkpointer, progress.seconds)
        self._is_logged = bool(checkpointer or callbacks)
        is_only_watched = all(hasattr(each, "only_watches") for each in callbacks)
        self._is_evaluated = bool(checkpointer) or not is_only_watched
        # A user's callback may reach into the environments, or change what they read.
        env.may_spread = is_only_watched
        env.declared.warn_of_statistics(env.warnings)
        self._episodes, self._owes_evaluation = progress.episodes, progress.owes_evaluation
        self._signals, self._until = Signals(), progress.until
        self._best_score: float | None = None
        self._evaluation: dict[str, Any] = {}  # the latest
        if self._until is not None and not (env.can_copy or eval_env):
            raise EnvError(
                "`until` plays episodes beside the training ones. Give an id or a function that "
                "makes the environment, not an instance; or give an `eval_env`."
            )

    def run(
        self,
        placement: Placement,
        open_checkpointer: Callable[[], None] = lambda: None,
        loop: Loop | None = None,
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
            loop = loop or open_loop(collectors, self._env, self._budget.end, placement, stack)
            loop.start(self._seed)
            if checkpointer is not None:
                stack.callback(checkpointer.close)
            # Without a folder there is nothing to save, but the caller may hold the agent.
            stack.enter_context(
                self._signals.deferred(only_ctrl_c=checkpointer is None, may_hang=envs.__name__)
            )
            try:
                open_checkpointer()
                self._best_score = checkpointer.best_score if checkpointer else None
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
        evaluator = Evaluator(
            loop, self._eval_env, self._seed, self._signals, self._budget.deadline
        )
        clock = self._runtime.clock
        try:
            self._emit({"kind": "start", "step": clock.steps})
            self._step_and_log(loop, evaluator)
        except (Exception, KeyboardInterrupt, SystemExit) as error:
            self._env.instances.has_hung = isinstance(error, Interrupted)  # nothing else raises it
            if not self._is_sound_after(error, loop):
                raise
            if not self._signals.received:  # else that has probably ended a simulator too
                with suppress(Exception):
                    self._finish()
                raise
        self._finish()
        # After the checkpoint, so that a run which goes on from that drops these lines.
        is_cut_short = self._events.is_stopping and not self._signals.received
        if is_cut_short and evaluator.period and self._evaluation.get("step") != clock.steps:
            self._owes_evaluation = True
            self._evaluate_if_owed(evaluator)
        for record in loop.conclusions() if self._budget.is_spent else ():
            self._emit(record)
        final = self._evaluation if self._evaluation.get("step") == clock.steps else {}
        self._emit(final | {"kind": "end", "step": clock.steps})

    def _is_sound_after(self, error: BaseException, loop: Loop) -> bool:
        """Not after a divergence or a failed write. Bad data is refused before it is stored."""
        if isinstance(error, Insisted):
            return False
        is_from_outside = isinstance(error, ClusterError | EnvError) or not isinstance(
            error, TolmanError
        )
        return self._events.is_calling_back or (is_from_outside and loop.survives_errors)

    def _step_and_log(self, loop: Loop, evaluator: Evaluator) -> None:
        clock, settings, budget = self._runtime.clock, self._runtime.settings, self._budget
        value_name = self._runtime.core.algorithm.value_name
        episodes = EpisodeLogger(loop.num_envs, self._episodes, value_name, settings)
        learning = LearningLogger(loop)
        eval_every = evaluator.period

        def next_multiple(period: int) -> int:
            return min((clock.steps // period + 1) * period, budget.end) if period else budget.end

        if eval_every:
            self._evaluate_if_owed(evaluator)
        while not (budget.is_spent or self._events.is_stopping or self._signals.received):
            log_at, eval_at = next_multiple(settings.log_every), next_multiple(eval_every)
            log = loop.advance(min(log_at, eval_at, budget.next_pause))
            budget.keep_time()
            is_line_due = clock.steps >= min(log_at, budget.end)
            reached = self._check_target(evaluator) if is_line_due else None
            if reached is None and budget.is_spent:
                loop.finish(log)
                evaluator.settle_sampling()
            learning.add(log)  # which also finds out if it has diverged
            if not self._is_logged:
                continue
            is_due = bool(eval_every) and clock.steps >= min(eval_at, budget.end)
            self._owes_evaluation = is_due and self._is_evaluated
            for record in episodes.add(log.by_team(self._runtime.core.layout.team_size)):
                self._episodes = episodes.count
                self._emit(record)
            if clock.steps >= min(log_at, budget.end):
                self._emit(learning.close())
            if reached is not None:
                self._report(evaluator, reached)
            self._evaluate_if_owed(evaluator)
            if self._checkpointer and self._checkpointer.is_due and not budget.is_spent:
                self._save()
        if self._until is not None and budget.is_spent:
            logging.getLogger("tolman").warning(
                f"The budget ran out before the policy reached a return of {self._until:g}."
            )

    def _check_target(self, evaluator: Evaluator) -> Score | None:
        """Ends the run, and gives the score, if the policy has reached `until`."""
        if self._until is None or self._budget.is_time_up:
            return None
        if (score := evaluator.confirm(self._until)) is not None:
            self._until = None
            self._budget.end_now()
        return score

    def _evaluate_if_owed(self, evaluator: Evaluator) -> None:
        self._owes_evaluation &= evaluator.episodes > 0
        if not self._owes_evaluation:
            return
        steps, is_stopping = self._runtime.clock.steps, self._events.is_stopping
        is_final = is_stopping or self._budget.is_spent
        with suppress(Interrupted):
            score = evaluator.evaluate(steps if is_final else self._budget.total, is_final=is_final)
            self._owes_evaluation = False
            if score is not None:
                self._report(evaluator, score)

    def _report(self, evaluator: Evaluator, score: Score) -> None:
        is_best = self._best_score is None or score.mean >= self._best_score
        if is_best and self._checkpointer is not None:
            self._checkpointer.save_best(self._agent._collectors, score.mean)
        self._owes_evaluation, self._evaluation = False, evaluator.record_of(score)
        self._emit(self._evaluation)
        if is_best:
            self._best_score = score.mean
            self._emit(self._evaluation | {"kind": "best"})

    def _emit(self, record: dict[str, Any]) -> None:
        self._events.emit(record, self._budget.total)

    def _finish(self) -> None:
        self._agent.learning = False
        self._agent._collectors.end_episodes()
        self._save()

    def _save(self) -> None:
        if self._checkpointer is None:
            return
        now, deadline = time.monotonic(), self._budget.deadline
        progress = Progress(
            episodes=self._episodes,
            seconds=self._events.seconds,
            owes_evaluation=self._owes_evaluation,
            seconds_left=None if deadline is None else deadline.end - now,
            until=self._until,
        )
        # The config first: beside a checkpoint that still has time left, its steps are not read.
        self._checkpointer.revise(self._budget.total, self._runtime.spec)
        self._checkpointer.save(self._agent._collectors, progress)
        if deadline is not None:
            deadline.save_seconds = time.monotonic() - now
