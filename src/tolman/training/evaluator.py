"""The evaluations that a run makes of itself, within its share of the time."""

import logging
import math
import time
from contextlib import suppress
from typing import Any

from tolman.agent.runtime import Runtime
from tolman.envs.factory import EnvFactory
from tolman.envs.instances import OneCopyError
from tolman.maths.randomness import Purpose
from tolman.settings.schema import Settings
from tolman.signals import Interrupted, Signals
from tolman.training.deadline import Deadline
from tolman.training.loop import Loop
from tolman.training.playing import OutOfTimeError, play
from tolman.training.score import Score, joined, summary_of

_CONFIRMATIONS = 2, 10, 50  # episodes: a policy that is far from `until` costs only the first
# The final evaluation aims at this standard error, as a share of its mean, in this share of steps.
_WANTED_ERROR, _FINAL_SHARE = 0.005, 0.1
_COMPARED, _LEAST_STEPS_TO_COMPARE = 48, 20_000  # episodes; and steps, beside which they are few

_logger = logging.getLogger("tolman")


class Evaluator:
    def __init__(
        self,
        loop: Loop,
        eval_env: EnvFactory | None,
        seed: int,
        signals: Signals,
        deadline: Deadline | None,
    ) -> None:
        self._loop, self._seed, self._signals = loop, seed, signals
        self._env, self._deadline = eval_env or loop.env, deadline
        self._seconds = math.inf if deadline is None else deadline.longest_evaluation
        settings = loop.runtime.settings
        is_possible = eval_env is not None or loop.env.can_copy
        self.period = settings.eval_every * is_possible
        self.episodes = settings.eval_episodes
        """Fewer if they prove slow, and 0 if there can be none."""
        self._limit = _longest_episode(settings)

    def evaluate(self, total: int, *, is_final: bool) -> Score | None:
        """None if it could not be made. `total` is the run's steps."""
        started, steps, score = time.monotonic(), self._loop.runtime.clock.steps, None
        try:
            score = self._play(
                self.episodes, (self._seed, Purpose.PERIODIC_EVALUATION, steps), self._seconds
            )
        except OutOfTimeError:
            self.episodes = int(self.episodes > 1)
            if not self.episodes:
                _logger.warning(
                    "One episode takes too much of the time, so this run has no more evaluations."
                )
        except OneCopyError as error:
            self.episodes = 0
            _logger.warning(f"This run has no evaluations. {error.args[0]}")
        seconds = time.monotonic() - started
        if score is not None and (more := self._further_episodes(score, total, seconds)):
            seconds *= 1 + more / self.episodes
            if is_final:
                with suppress(OutOfTimeError):
                    entropy = self._seed, Purpose.FINAL_EVALUATION, steps
                    score = joined([score, self._play(more, entropy, self._seconds)])
        if self._deadline is not None:
            self._deadline.evaluation_seconds = seconds
        return score

    def confirm(self, target: float) -> Score | None:
        """The last score, if ever more fresh episodes all reach the `target`."""
        steps, episode_seconds, score = self._loop.runtime.clock.steps, 0.0, None
        for stage, episodes in enumerate(_CONFIRMATIONS):
            left = math.inf if self._deadline is None else self._deadline.training_seconds
            if episodes * episode_seconds > left:
                return None
            started = time.monotonic()
            try:
                score = self._play(
                    episodes, (self._seed, Purpose.CONFIRMATION + stage, steps), left
                )
            except (Interrupted, OutOfTimeError):
                return None
            except OneCopyError as error:
                self._env.warnings.once(
                    "until", f"Without an `eval_env`, `until` cannot be checked. {error.args[0]}"
                )
                return None
            if score.mean < target:
                return None
            episode_seconds = (time.monotonic() - started) / episodes
        return score

    def settle_sampling(self) -> None:
        with suppress(Interrupted), self._signals.at_once():
            settle_sampling(self._loop.runtime, self._env, self._seed, self._seconds)

    def record_of(self, score: Score) -> dict[str, Any]:
        return {
            "kind": "evaluation",
            "step": self._loop.runtime.clock.steps,
            "episodes": len(score.returns),
            **summary_of(score),
            "min": float(score.returns.min()),
            "max": float(score.returns.max()),
            "length": float(score.lengths.mean()),
            "cut": self._env.declared.count_cut(score.lengths, self._limit),
        }

    def _further_episodes(self, score: Score, total: int, seconds: float) -> int:
        """Those that a final evaluation needs beyond a `score` that took so many `seconds`."""
        count, error = len(score.returns), score.standard_error
        if error == 0:
            return 0
        ratio = error / (_WANTED_ERROR * abs(score.mean)) if score.mean and count > 1 else math.inf
        limits = (
            count * ratio * ratio,
            self._loop.runtime.settings.final_episodes,
            _FINAL_SHARE * (total - self._loop.runtime.clock.start) / score.lengths.mean(),
            count * self._seconds / 2 / max(seconds, 1e-9),
        )
        return max(int(min(limits)) - count, 0)

    def _play(self, episodes: int, entropy: tuple[int, ...], seconds: float) -> Score:
        with self._signals.at_once():  # it changes nothing, and may be long
            if self._env is self._loop.env:
                return self._loop.evaluate(episodes, entropy, self._limit, seconds)
            return play(self._loop.runtime, self._env, episodes, entropy, self._limit, seconds)


def settle_sampling(
    runtime: Runtime, env: EnvFactory, seed: int, seconds: float = math.inf
) -> None:
    """sample_frozen=auto becomes true if the policy clearly beats its mode, which may be stuck."""
    settings, clock, scores = runtime.settings, runtime.clock, []
    is_long_enough = clock.scheduled >= _LEAST_STEPS_TO_COMPARE
    if not (settings.sample_frozen == "auto" and env.can_copy and is_long_enough):
        return
    entropy, limit = (seed, Purpose.SAMPLING_TRIAL, clock.steps), _longest_episode(settings)
    with suppress(OneCopyError, OutOfTimeError):
        for samples in (True, False):
            (player := runtime.without_experience()).revise(sample_frozen=samples)
            scores.append(play(player, env, _COMPARED, entropy, limit, seconds))
        if scores[0].compare(scores[1]).interval[0] > 0:
            runtime.revise(sample_frozen=True)


def _longest_episode(settings: Settings) -> int:
    """Without a time limit, an evaluation takes at most as many steps as lie between two."""
    return max(settings.eval_every // settings.eval_episodes, 1000)
