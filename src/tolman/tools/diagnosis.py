"""Reads a run's metrics, and says in plain words what is going wrong and what to try."""

import math
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tolman.errors import StorageError
from tolman.presets.run_config import RunConfig
from tolman.storage.metrics import read_metrics
from tolman.storage.run_folder import RunFolder

TRENDS = "still improving", "plateau"
"""The findings that are no trouble."""
_BINS = 100  # over the budget
_LINES = 3  # of statistics in a row, before they count
_FIRST_EPISODES, _FEWEST_EPISODES = 20, 5
_WINDOW = 15  # bins, over which a peak and a collapse must last
_COLLAPSE = 0.75  # the share of the gain that is lost again
_EARLY, _LATE = 0.3, 0.8  # shares of the budget, after which a lack of progress may and does count
_SMALL_SHARE = 0.02  # of a return: a lesser change is no trend
_DEAD = 0.9
_MOSTLY_RANDOM = 0.2  # an ε at which training returns say little
_ENTROPY_LEFT, _NATS_LOST = 0.03, 4.0  # of discrete actions; of continuous ones


class Finding(NamedTuple):
    name: str
    text: str


class _Returns(NamedTuple):
    episodes: float
    mean: float
    variance: float

    @staticmethod
    def of(sums: Any) -> "_Returns":
        """From the number of episodes, and the sums of their returns and of their squares."""
        count, total, squares = map(float, sums)
        mean = total / max(count, 1)
        return _Returns(count, mean, max(squares / max(count, 1) - mean**2, 0))

    def exceeds(self, other: "_Returns", errors: float) -> bool:
        """By so many standard errors, and by more than rounding."""
        error = math.sqrt(sum(each.variance / max(each.episodes - 1, 1) for each in (self, other)))
        return self.mean - other.mean > errors * error + 1e-6 * abs(other.mean)


class Diagnosis:
    """Give it each line of `metrics.jsonl` in turn. It keeps a fixed amount of them."""

    def __init__(self, config: RunConfig) -> None:
        self._settings, self.total = config.settings, config.steps or 1
        self._start = config.parent_steps or 0
        self._is_timed = config.minutes is not None
        self._has_epsilon = "epsilon_steps" in self._settings
        weight = max(5 * self._settings.get("entropy_weight", 0), 0.02)
        self._more_entropy = f"entropy_weight={weight:.2g}"
        self._is_continuous = "continuous" in (config.situation or "")
        self._bins, self._first = np.zeros((_BINS, 3)), np.zeros(3)
        self._lines: deque[Mapping[str, Any]] = deque(maxlen=_LINES)
        self._evaluation: Mapping[str, Any] | None = None
        self._best_evaluation: Mapping[str, Any] | None = None
        self._has_seen_reward = bool(config.offline)  # `fit` checks its data itself
        self._step = self._longest = 0
        self._random_until = self._settings.get("warmup", 0) + 1
        self._began_fresh: bool | None = None  # else the first episodes were not random play
        self._best_reward = self._reward_size = 0.0
        self._most_entropy = -math.inf

    @staticmethod
    def of(path: Path, total: int | None = None) -> "Diagnosis":
        """One that has read the run so far."""
        folder = RunFolder(path)
        diagnosis = Diagnosis(RunConfig.read(folder.config))
        diagnosis.total = total or diagnosis.total
        with suppress(StorageError, LookupError, TypeError):  # a damaged line must not stop a run
            for line in read_metrics(folder):
                diagnosis.add(line)
        return diagnosis

    @property
    def _length(self) -> int:
        """The steps of this run, without those of a parent."""
        return max(self.total - self._start, 1)

    @property
    def _more_exploration(self) -> str:
        more = f"epsilon_steps={self._length // 2}" if self._has_epsilon else self._more_entropy
        return more if self._settings.get("novelty") else f"novelty=true or {more}"

    @property
    def _reached(self) -> int:
        return min(self._step * _BINS // self._length, _BINS)

    @property
    def first_returns(self) -> float | None:
        """Their mean, if the first episodes were near random."""
        first = _Returns.of(self._first)
        return first.mean if self._began_fresh and first.episodes else None

    def add(self, line: Mapping[str, Any]) -> None:
        self._step = step = line["step"] - self._start
        if line["kind"] == "episode":
            self._has_seen_reward |= bool(line["return"] or line.get("discounted_return"))
            sums = 1, line["return"], line["return"] * line["return"]
            self._bins[min(max(step - 1, 0) * _BINS // self._length, _BINS - 1)] += sums
            self._longest = max(self._longest, line["length"])
            # By its start, since in parallel environments the first to end are the shortest.
            began = step - line["length"] * self._settings.get("num_envs", 1)
            enough = _FEWEST_EPISODES if step > self._length / 5 else _FIRST_EPISODES
            if self._first[0] < enough:
                self._random_until = max(self._random_until, began + 1)
            if began < self._random_until:
                self._first += sums
        elif line["kind"] == "evaluation":
            self._evaluation = line
            self._has_seen_reward |= bool(line["min"] or line["max"])
            best = self._best_evaluation
            self._best_evaluation = line if best is None or line["mean"] >= best["mean"] else best
        elif line["kind"] == "learning":
            if self._began_fresh is None:
                self._began_fresh = line["step"] < 1.5 * self._settings.get("log_every", math.inf)
            if "loss_mean" in line:
                self._lines.append(line)
                self._has_seen_reward |= bool(line["reward_max"] or line["reward_mean"])
                self._best_reward = max(self._best_reward, line["reward_max"])
                self._reward_size = max(self._reward_size, self._best_reward, -line["reward_mean"])
                self._most_entropy = max(self._most_entropy, line.get("entropy_max", -math.inf))

    def findings(self) -> list[Finding]:
        """What holds now. A trouble that has passed is not listed."""
        if self._step >= _EARLY * self._length and self._lines and not self._has_seen_reward:
            return [self._no_reward()]
        found = [*self._collapse()] or [*self._setback()]
        if len(self._lines) == _LINES:
            found += self._impossible_values()
            if self._step >= _EARLY * self._length:
                found += [*self._dead_units(), *self._vanished_entropy()]
        return [*found, *self._no_progress()]

    def verdict(self) -> list[Finding]:
        """The `findings`, or without any, where the returns are heading."""
        return self.findings() or [*self._trend()]

    def _trend(self) -> Iterator[Finding]:
        now, earlier = self._window(self._reached), self._window(self._reached * 7 // 10)
        if self._reached < 2 * _WINDOW or min(now.episodes, earlier.episodes) < _FEWEST_EPISODES:
            return
        whole_gain = abs(now.mean - (self.first_returns or 0))
        margin = _SMALL_SHARE * (min(abs(now.mean), whole_gain) or whole_gain)
        change = f"from {earlier.mean:.4g} to {now.mean:.4g} over the last third of the run"
        if now.exceeds(earlier, 2) and now.mean - earlier.mean > margin:
            more = "Give it more --minutes" if self._is_timed else f"Try --steps {3 * self._length}"
            yield Finding("still improving", f"The return in training rose {change}. {more}.")
        elif not (earlier.exceeds(now, 4) and earlier.mean - now.mean > 5 * margin):
            yield Finding(
                "plateau",
                f"The return in training shows no clear gain: it went {change}. To see whether "
                "that is good, use `tolman eval --baseline`. If not, try `tolman sweep --minutes`.",
            )
        else:
            yield Finding("fell back", f"The return in training went {change}. {self._try()}")

    def _no_reward(self) -> Finding:
        return Finding(
            "no reward seen",
            f"Every reward in {self._step:,} steps was 0, so there is nothing to learn from. Check "
            f"that one can be earned. Then reward progress, start nearer the goal, or try "
            f"{self._more_exploration}.",
        )

    def _setback(self) -> Iterator[Finding]:
        """Beside a very poor start, even a large fall is no collapse."""
        best, last = self._best_evaluation, self._evaluation
        if best is None or last is None or self._step < self._length or best["cut"] or last["cut"]:
            return
        errors: list[Any] = [line.get("standard_error") for line in (best, last)]
        fall, size = best["mean"] - last["mean"], max(abs(best["mean"]), abs(last["mean"]))
        if None not in errors and fall > max(4 * math.hypot(*errors), 5 * _SMALL_SHARE * size):
            yield Finding(
                "fell back",
                f"An evaluation gave {best['mean']:.4g} at step {best['step']:,}, and the last "
                f"{last['mean']:.4g}. {self._try()} `tolman eval --best` scores the best one.",
            )

    def _impossible_values(self) -> Iterator[Finding]:
        if "q_taken_mean" not in self._lines[-1] or not self._reward_size:
            return
        gamma = self._settings.get("gamma", 1)
        horizon = 1 / (1 - gamma) if gamma < 1 else self._longest or math.inf
        most = self._best_reward * horizon
        values, reach = [line["q_taken_mean"] for line in self._lines], self._reward_size * horizon
        cures = ["target=soft"] * (self._settings.get("target") == "none")
        cures += ["double=true"] * (self._settings.get("double") is False)
        cures += ["normalize_rewards=true"] * (not self._settings.get("normalize_rewards"))
        # Only the mean of negative rewards is logged, so the lower limit is a loose one.
        is_high, is_low = min(values) > most + reach / 2, max(values) < -10 * reach
        if is_high or is_low:
            allowed = f"at most {most:.3g}" if is_high else f"about {-reach:.3g} at the least"
            yield Finding(
                "impossible values",
                f"Q-values average {values[-1]:.3g}, but the rewards allow {allowed}: the network "
                f"is chasing its own errors. {self._try(*cures)}",
            )

    def _dead_units(self) -> Iterator[Finding]:
        """An easy task can be learnt with few."""
        layers = {} if self._has_improved() else self._lines[-1]["dead_units"]
        shares = {n: min(line["dead_units"].get(n, 0) for line in self._lines) for n in layers}
        if shares and shares[worst := max(shares, key=shares.__getitem__)] > _DEAD:
            cures = [f"{n}=true" for n in ("layer_norm", "normalize") if not self._settings.get(n)]
            yield Finding(
                "dead units",
                f"{layers[worst]:.0%} of the units in layer {worst} never fire, so little passes "
                f"through it. {self._try(*cures)}",
            )

    def _vanished_entropy(self) -> Iterator[Finding]:
        """A policy that has solved its task has little entropy too."""
        entropy = max(line.get("entropy_mean", math.inf) for line in self._lines)
        top = self._most_entropy
        floor = min(top - _NATS_LOST, 0) if self._is_continuous else _ENTROPY_LEFT * top
        if entropy < floor and self._has_improved() is False:
            yield Finding(
                "vanished entropy",
                f"The policy's entropy is down to {entropy:.2g}: it stopped exploring before it "
                f"found anything. {self._try(self._more_entropy)}",
            )

    def _collapse(self) -> Iterator[Finding]:
        first, reached = _Returns.of(self._first), self._reached
        windows = [self._window(stop) for stop in range(_WINDOW // 3, reached + 1)]
        windows = [window for window in windows if window.episodes >= _FEWEST_EPISODES]
        if len(windows) < 2:
            return
        peak, now = max(windows, key=lambda window: window.mean), windows[-1]
        level = peak.mean - _COLLAPSE * (peak.mean - first.mean)
        evaluation = self._fresh_evaluation()
        is_low = now.mean < level and (evaluation is None or evaluation.mean < level)
        if is_low and peak.exceeds(first, 4) and peak.exceeds(now, 4):
            best = " `tolman eval --best` scores the best checkpoint." * bool(self._evaluation)
            cures = ["learning_rate_end=0.02"] * (self._settings.get("learning_rate_end", 1) > 0.1)
            yield Finding(
                "collapse",
                f"The return rose to {peak.mean:.4g}, and has fallen back to {now.mean:.4g}. "
                f"{self._try(*cures)}{best}",
            )

    def _no_progress(self) -> Iterator[Finding]:
        is_exploring = bool(self._lines) and self._lines[-1]["epsilon"] > _MOSTLY_RANDOM
        is_late = self._step >= (1 if is_exploring else _LATE) * self._length
        if is_late and self._has_improved() is False:
            first, now = _Returns.of(self._first), self._window(self._reached)
            more = self._more_exploration
            or_lstm = "" if self._settings.get("recurrent") else " (else set recurrent=true)"
            yield Finding(
                "no better than random",
                f"The return, {now.mean:.4g}, is no clear gain on the {first.mean:.4g} of the "
                f"first, near random episodes. Try more --steps, or {more} if rewards are "
                f"rare. Check that one observation holds all that the task needs{or_lstm}, and run "
                "`tolman check`.",
            )

    def _has_improved(self) -> bool | None:
        """None while too little is known. An evaluation shows gains that ε hides."""
        first, now = _Returns.of(self._first), self._window(self._reached)
        counts = first.episodes, now.episodes, self._bins[:, 0].sum() - first.episodes
        if not self._began_fresh or min(counts) < _FEWEST_EPISODES:
            return None
        evaluation = self._fresh_evaluation() if self._has_epsilon else None
        if evaluation is not None and evaluation._replace(variance=now.variance).exceeds(first, 2):
            return True
        return now.exceeds(first, 2)

    def _fresh_evaluation(self) -> _Returns | None:
        line = self._evaluation
        age = 0 if line is None else self._start + self._step - line["step"]
        if line is None or line["cut"] or age > self._length * _WINDOW / _BINS:
            return None
        return _Returns(line["episodes"], line["mean"], 0)

    def _window(self, stop: int) -> _Returns:
        return _Returns.of(self._bins[max(stop - _WINDOW, 0) : stop].sum(0))

    def _try(self, *cures: str) -> str:
        slower = f"learning_rate={self._settings.get('learning_rate', 1e-3) / 4:.2g}"
        return f"Try {', or '.join([*cures, slower])}."
