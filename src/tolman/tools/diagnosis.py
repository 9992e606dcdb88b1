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

_BINS = 100  # over the budget
_LINES = 3  # of statistics in a row, before they count
_FIRST_EPISODES, _FEWEST_EPISODES = 20, 5
_WINDOW = 15  # bins, over which a peak and a collapse must last
_COLLAPSE = 0.75  # the share of the gain that is lost again
_EARLY, _LATE = 0.3, 0.8  # shares of the budget, after which a lack of progress may and does count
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
        self._has_epsilon = "epsilon_steps" in self._settings
        weight = max(5 * self._settings.get("entropy_weight", 0), 0.02)
        self._more_entropy = f"entropy_weight={weight:.2g}"
        self._is_continuous = "continuous" in (config.situation or "")
        self._bins, self._first = np.zeros((_BINS, 3)), np.zeros(3)
        self._lines: deque[Mapping[str, Any]] = deque(maxlen=_LINES)
        self._evaluation: Mapping[str, Any] | None = None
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

    def add(self, line: Mapping[str, Any]) -> None:
        self._step = step = line["step"]
        if line["kind"] == "episode":
            sums = 1, line["return"], line["return"] * line["return"]
            self._bins[min((step - 1) * _BINS // self.total, _BINS - 1)] += sums
            self._longest = max(self._longest, line["length"])
            # By its start, since in parallel environments the first to end are the shortest.
            began = step - line["length"] * self._settings.get("num_envs", 1)
            enough = _FEWEST_EPISODES if step > self.total / 5 else _FIRST_EPISODES
            if self._first[0] < enough:
                self._random_until = max(self._random_until, began + 1)
            if began < self._random_until:
                self._first += sums
        elif line["kind"] == "evaluation":
            self._evaluation = line
        elif line["kind"] == "learning":
            if self._began_fresh is None:
                self._began_fresh = step < 1.5 * self._settings.get("log_every", math.inf)
            if "loss_mean" in line:
                self._lines.append(line)
                self._best_reward = max(self._best_reward, line["reward_max"])
                self._reward_size = max(self._reward_size, self._best_reward, -line["reward_mean"])
                self._most_entropy = max(self._most_entropy, line.get("entropy_max", -math.inf))

    def findings(self) -> list[Finding]:
        """What holds now. A trouble that has passed is not listed."""
        found = [*self._collapse()]
        if len(self._lines) == _LINES:
            found += self._impossible_values()
            if self._step >= _EARLY * self.total:
                found += [*self._dead_units(), *self._vanished_entropy()]
        return [*found, *self._no_progress()]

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
        first, reached = _Returns.of(self._first), self._step * _BINS // self.total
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
        is_late = self._step >= (1 if is_exploring else _LATE) * self.total
        if is_late and self._has_improved() is False:
            first, now = _Returns.of(self._first), self._window(self._step * _BINS // self.total)
            more = f"epsilon_steps={self.total // 2}"
            more = more if self._has_epsilon else self._more_entropy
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
        first, now = _Returns.of(self._first), self._window(self._step * _BINS // self.total)
        counts = first.episodes, now.episodes, self._bins[:, 0].sum() - first.episodes
        if not self._began_fresh or min(counts) < _FEWEST_EPISODES:
            return None
        evaluation = self._fresh_evaluation() if self._has_epsilon else None
        if evaluation is not None and evaluation._replace(variance=now.variance).exceeds(first, 2):
            return True
        return now.exceeds(first, 2)

    def _fresh_evaluation(self) -> _Returns | None:
        line = self._evaluation
        if line is None or line["cut"] or self._step - line["step"] > self.total * _WINDOW / _BINS:
            return None
        return _Returns(line["episodes"], line["mean"], 0)

    def _window(self, stop: int) -> _Returns:
        return _Returns.of(self._bins[max(stop - _WINDOW, 0) : stop].sum(0))

    def _try(self, *cures: str) -> str:
        slower = f"learning_rate={self._settings.get('learning_rate', 1e-3) / 4:.2g}"
        return f"Try {', or '.join([*cures, slower])}."
