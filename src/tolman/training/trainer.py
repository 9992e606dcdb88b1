"""Runs a loop to its budget, and does what falls due: lines, evaluations and checkpoints."""

import logging
import math
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

from tolman import envs
from tolman.agent.agent import Agent
from tolman.agent.collectors import Collectors
from tolman.cluster.connection import Placement
from tolman.envs.factory import EnvFactory, OneCopyError
from tolman.errors import ClusterError, EnvError, TolmanError
from tolman.presets import is_asynchronous
from tolman.signals import Insisted, Interrupted, Signals
from tolman.storage.run_folder import Progress
from tolman.training.checkpointer import Checkpointer
from tolman.training.compiled_loop import CompiledLoop
from tolman.training.deadline import Deadline
from tolman.training.distributed.loop import RayLoop
from tolman.training.evaluation import OutOfTimeError, Score
from tolman.training.host_loop import HostLoop
from tolman.training.loop import Loop
from tolman.training.statistics import EpisodeLogger, LearningLogger

_CONFIRMATIONS = 2, 10, 50  # episodes: a policy that is far from `until` costs only the first
_ENDLESS = 2**58  # steps


@dataclass(frozen=True)
class Event:
    """What a callback is given, once for each line of `metrics.jsonl`."""

    kind: str
    """`episode`, `learning` or `evaluation`. Later versions may add kinds."""
    step: int
    total_steps: int
    """The step at which the run ends; with `minutes`, the latest estimate of it."""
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
        deadline: Deadline | None = None,
    ) -> None:
        """`progress` is where the run stands. With a `deadline`, `total` is only an estimate."""
        self._agent, self._runtime, self._env = agent, agent._runtime, env
        self._total, self._seed = total, seed
        self._checkpointer, self._callback = checkpointer, callback
        # A user's callback may reach into the environments, or change what they read.
        env.may_spread = callback is None or hasattr(callback, "only_watches")
        env.warn_of_statistics()
        progress = progress or Progress()
        self._episodes, self._started = progress.episodes, time.monotonic() - progress.seconds
        self._signals, self._stopping, self._is_time_up = Signals(), False, False
        self._is_calling_back, self._owes_evaluation = False, progress.owes_evaluation
        self._deadline, self._until = deadline, progress.until
        self._eval_episodes = self._runtime.settings.eval_episodes
        self._eval_seconds = math.inf if deadline is None else deadline.longest_evaluation
        if self._until is not None and not env.can_copy:
            raise EnvError(
                "`until` plays episodes beside the training ones. Give an id or a function that "
                "makes the environment, not an instance."
            )

    @property
    def _end(self) -> int:
        return self._total if self._deadline is None else _ENDLESS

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
            loop = open_loop(collectors, self._env, self._end, placement, stack)
            loop.start(self._seed)
            if checkpointer is not None:
                stack.callback(checkpointer.close)
            # Without a folder there is nothing to save, but the caller may hold the agent.
            stack.enter_context(
                self._signals.deferred(only_ctrl_c=checkpointer is None, may_hang=envs.__name__)
            )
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
            self._env.has_hung = isinstance(error, Interrupted)  # nothing else lets that out
            if not self._is_sound_after(error, loop):
                raise
            if not self._signals.received:  # else that has probably ended a simulator too
                with suppress(Exception):
                    self._finish()
                raise
        self._finish()

    def _is_sound_after(self, error: BaseException, loop: Loop) -> bool:
        """Not after a divergence or a failed write. Bad data is refused before it is stored."""
        if isinstance(error, Insisted):
            return False
        is_from_outside = isinstance(error, ClusterError | EnvError) or not isinstance(
            error, TolmanError
        )
        return self._is_calling_back or (is_from_outside and loop.survives_errors)

    def _step_and_log(self, loop: Loop) -> None:
        clock, settings = self._runtime.clock, self._runtime.settings
        is_watched = self._checkpointer is not None or self._callback is not None
        value_name = self._runtime.core.algorithm.value_name
        episodes = EpisodeLogger(loop.num_envs, self._episodes, value_name, settings)
        learning = LearningLogger(loop)
        eval_every = settings.eval_every if self._env.can_copy else 0

        def next_multiple(period: int) -> int:
            return min((clock.steps // period + 1) * period, self._end) if period else self._end

        if eval_every:
            self._evaluate_if_owed(loop)
        while clock.steps < self._end and not (self._stopping or self._signals.received):
            log_at, eval_at = next_multiple(settings.log_every), next_multiple(eval_every)
            # Towards a deadline the stretches shorten, so that none runs far over it.
            pause_at = self._end if self._deadline is None else self._halfway
            log = loop.advance(min(log_at, eval_at, pause_at))
            self._keep_time()
            reached = self._check_target(loop) if clock.steps >= min(log_at, self._end) else None
            if reached is None and clock.steps >= self._end:
                loop.finish(log)
            if not is_watched:
                continue
            self._owes_evaluation = bool(eval_every) and clock.steps >= min(eval_at, self._end)
            learning.add(log)
            for record in episodes.add(log.by_team(self._runtime.core.layout.team_size)):
                self._episodes = episodes.count
                self._emit(record)
            if clock.steps >= min(log_at, self._end):
                self._emit(learning.close())
            if reached is not None:
                self._report(reached)
            self._evaluate_if_owed(loop)
            if self._checkpointer and self._checkpointer.is_due and clock.steps < self._end:
                self._save()
        if self._until is not None and clock.steps >= self._end:
            logging.getLogger("tolman").warning(
                f"The budget ran out before the policy reached a return of {self._until:g}."
            )

    @property
    def _halfway(self) -> int:
        steps = self._runtime.clock.steps
        return steps + max((self._total - steps) // 2, steps // 200, 1)

    def _keep_time(self) -> None:
        """Revises the total by the clock on the wall, and ends the run when its time is up."""
        if self._deadline is None:
            return
        clock, settings = self._runtime.clock, self._runtime.settings
        if self._deadline.training_seconds <= 0 and clock.steps:
            self._total, self._deadline, self._is_time_up = clock.steps, None, True
            return
        has_learnt = clock.next_round > settings.delay + 2 * settings.train_every
        if has_learnt and (total := self._deadline.revised_total(clock.steps)):
            self._total = total
            if settings.anneal_revisions and settings.annealed_at(clock.steps) < 1:
                self._runtime.revise_annealing(total)
        self._total = max(self._total, clock.steps + 1)

    def _check_target(self, loop: Loop) -> Score | None:
        """Ends the run, and gives the last score, if ever more fresh episodes all reach `until`."""
        if self._until is None or self._is_time_up:
            return None
        steps, episode_seconds = self._runtime.clock.steps, 0.0
        for stage, episodes in enumerate(_CONFIRMATIONS):
            left = math.inf if self._deadline is None else self._deadline.training_seconds
            if episodes * episode_seconds > left:
                return None
            started = time.monotonic()
            try:
                score = self._play(loop, episodes, (self._seed, 8 + stage, steps), left)
            except (Interrupted, OutOfTimeError):
                return None
            if score.mean < self._until:
                return None
            episode_seconds = (time.monotonic() - started) / episodes
        self._total, self._deadline, self._until = steps, None, None
        return score

    def _evaluate_if_owed(self, loop: Loop) -> None:
        self._owes_evaluation &= self._eval_episodes > 0
        if self._owes_evaluation:
            with suppress(Interrupted):
                self._evaluate(loop)

    def _evaluate(self, loop: Loop) -> None:
        started, entropy = time.monotonic(), (self._seed, 5, self._runtime.clock.steps)
        try:
            self._report(self._play(loop, self._eval_episodes, entropy, self._eval_seconds))
        except OutOfTimeError:
            self._eval_episodes, self._owes_evaluation = int(self._eval_episodes > 1), False
            if not self._eval_episodes:
                logging.getLogger("tolman").warning(
                    "One episode takes too much of the time, so this run has no more evaluations."
                )
        except OneCopyError as error:
            self._eval_episodes, self._owes_evaluation = 0, False
            cause = str(error).rpartition(" To train")[0]
            logging.getLogger("tolman").warning(f"This run has no evaluations. {cause}")
        if self._deadline is not None:
            self._deadline.evaluation_seconds = time.monotonic() - started

    @property
    def _episode_limit(self) -> int:
        """Without a time limit, an evaluation takes at most as many steps as lie between two."""
        settings = self._runtime.settings
        return max(settings.eval_every // settings.eval_episodes, 1000)

    def _play(self, loop: Loop, episodes: int, entropy: tuple[int, ...], seconds: float) -> Score:
        with self._signals.at_once():  # it changes nothing, and may be long
            return loop.evaluate(episodes, entropy, self._episode_limit, seconds)

    def _report(self, score: Score) -> None:
        if self._checkpointer is not None:
            self._checkpointer.save_if_best(self._agent._collectors, score.mean)
        self._owes_evaluation, limit = False, self._env.cut_after(self._episode_limit)
        self._emit(
            {
                "kind": "evaluation",
                "step": self._runtime.clock.steps,
                "episodes": len(score.returns),
                "mean": score.mean,
                "min": float(score.returns.min()),
                "max": float(score.returns.max()),
                "length": float(score.lengths.mean()),
                "cut": int((score.lengths == limit).sum())
                if limit != self._env.episode_limit
                else 0,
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
        if self._checkpointer is None:
            return
        now, deadline = time.monotonic(), self._deadline
        progress = Progress(
            episodes=self._episodes,
            seconds=now - self._started,
            owes_evaluation=self._owes_evaluation,
            seconds_left=None if deadline is None else deadline.end - now,
            until=self._until,
        )
        # The config first: beside a checkpoint that still has time left, its steps are not read.
        self._checkpointer.revise(self._total, self._runtime.spec)
        self._checkpointer.save(self._agent._collectors, progress)
        if deadline is not None:
            deadline.save_seconds = time.monotonic() - now
