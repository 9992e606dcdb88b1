"""Searches for better settings with Optuna, within a time that also has to confirm the winner."""

import json
import math
import threading
import time
from collections.abc import Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from pydantic import BaseModel

from tolman.agent.spec import AgentSpec
from tolman.errors import SettingError, StorageError
from tolman.machine import usable_cores
from tolman.signals import Signals
from tolman.storage.files import read_json, write_atomically
from tolman.storage.metrics import read_metrics
from tolman.storage.run_folder import RunFolder
from tolman.tools.sweep.plan import Plan, Trial, Variant, fixed_in
from tolman.tools.sweep.running import Report, check_variants, local_runner

Space = dict[str, list[Any] | tuple[float, float]]
"""For each name, the values to choose from, or the ends of a range."""

_FIRST_SEED = 1000  # those from 0 are kept for the confirmation
_POLLING_SECONDS = 1.0
_MOST_FAILURES = 4  # before any run has finished


class Attempt(BaseModel):
    """What `search.json` keeps of one run."""

    variant: Variant
    seconds: float = 0.0
    evaluations: list[float] = []
    score: float | None = None
    is_pruned: bool = False


@dataclass
class _Running:
    asked: Any  # Optuna's trial
    trial: Trial
    attempt: Attempt
    started: float
    stop: threading.Event = field(default_factory=threading.Event)


def read_space(grid: Mapping[str, list[Any]]) -> Space:
    """A grid's values are choices, but a lone `low:high` is a range."""
    space: Space = dict(grid)
    for name, (text, *others) in grid.items():
        if others or not (isinstance(text, str) and text.count(":") == 1):
            continue
        try:
            low, high = (int(end) if end.isdecimal() else float(end) for end in text.split(":"))
        except ValueError:
            continue
        if not (low < high and math.isfinite(high - low)):
            raise SettingError(f"A range is low:high, such as 1e-4:1e-2, not {name}={text}.")
        space[name] = low, high
    return space


def usual_space(spec: AgentSpec) -> Space:
    """The settings that most often matter, around the preset's values."""
    settings, rate = spec.settings, spec.settings.learning_rate
    space: Space = {"learning_rate": (rate / 8, rate * 3), "gamma": [0.9, 0.95, 0.98, 0.99, 0.997]}
    space["gamma"] = sorted({*space["gamma"], settings.gamma})
    choices: dict[str, list[Any]] = {
        "n_step": [1, 3, 5, 10] * (settings.buffer == "replay"),
        "exploration": ["epsilon", "extended"],
        "gae_lambda": [0.7, 0.8, 0.9, 0.95],
        "entropy_weight": [0.0, 0.003, 0.01, 0.03],
    }
    for name, values in choices.items():
        if values and hasattr(settings, name):
            space[name] = [*dict.fromkeys([*values, getattr(settings, name)])]
    idle = dict(settings.without_effect(space, spec.situation))
    return {name: values for name, values in space.items() if name not in idle}


class Search:
    def __init__(self, plan: Plan, space: Space, jobs: int | None, report: Report) -> None:
        """`plan` has the defaults as its one variant. `report` is told how each run ends."""
        try:
            import optuna
        except ImportError:
            raise SettingError("A search needs Optuna: pip install 'tolman[tune]'.") from None
        self._optuna, self._plan, self._report = optuna, plan, report
        self._jobs, self._file = jobs or usable_cores(), plan.folder / "search.json"
        extremes = [{name: value} for name, values in space.items() for value in values]
        spec, *_ = check_variants(Plan(plan.base, [{}, *extremes], 1, 1, plan.folder))
        usual = {k: v for k, v in usual_space(spec).items() if k not in fixed_in(plan.base)}
        self.space = space or usual
        self._attempts: list[Attempt] = []
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._study = optuna.create_study(
            direction="maximize",
            sampler=optuna.samplers.TPESampler(seed=0, n_startup_trials=6),
            # A first evaluation says little: a slow starter may end well.
            pruner=optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=1),
        )

    def run(self, end: float, signals: Signals) -> Variant:
        """Gives the best, in time to confirm it by `end`, a reading of `time.monotonic`."""
        pool, running = ThreadPoolExecutor(self._jobs), dict[Future[str | None], _Running]()
        with signals.at_once(), RunFolder(self._plan.folder).locked():
            self._plan.claim_folder()
            self._recall()
            runner = local_runner(self._jobs)
            try:
                while True:
                    while len(running) < self._jobs and self._has_time_for_more(end):
                        new = self._begin()
                        running[pool.submit(runner, new.trial, new.stop)] = new
                    if not running or time.monotonic() > end:
                        break
                    for done in wait(running, _POLLING_SECONDS, FIRST_COMPLETED).done:
                        self._end(running.pop(done), done.result())
                    for each in running.values():
                        self._follow(each)
            finally:
                for each in running.values():
                    each.stop.set()
                pool.shutdown()
        if not (scored := [each for each in self._attempts if each.score is not None]):
            raise SettingError(
                "No run finished in that time. Give more --minutes, or fewer --steps."
            )
        return max(scored, key=lambda attempt: attempt.score or 0).variant

    def _has_time_for_more(self, end: float) -> bool:
        """For one more, and then the winner and the defaults on each fresh seed."""
        seconds = [each.seconds for each in self._attempts if each.score is not None]
        rounds = 1 + math.ceil(2 * self._plan.seeds / self._jobs)
        return time.monotonic() + rounds * median(seconds or [0]) < end

    def _begin(self) -> _Running:
        asked = self._study.ask(self._distributions)
        variant = {name: self._value(name, drawn) for name, drawn in asked.params.items()}
        self._attempts.append(attempt := Attempt(variant=variant))
        self._save()  # so that its folder is never given to other settings
        folder = self._plan.folder / ".search" / f"trial-{(number := len(self._attempts) - 1)}"
        trial = self._plan.trial(variant, _FIRST_SEED + number, folder)
        return _Running(asked, trial, attempt, time.monotonic())

    def _follow(self, run: _Running) -> None:
        """Prunes a run whose evaluations fall below the finished ones' median at that point."""
        attempt = run.attempt
        with suppress(StorageError):  # it has no log yet
            lines = read_metrics(RunFolder(run.trial.folder))
            means = [line["mean"] for line in lines if line["kind"] == "evaluation"]
            for step in range(len(attempt.evaluations), len(means)):
                run.asked.report(means[step], step)
            attempt.evaluations = means
        if not attempt.is_pruned and run.asked.should_prune():
            attempt.is_pruned = True
            run.stop.set()

    def _end(self, run: _Running, failure: str | None) -> None:
        self._follow(run)
        attempt, states = run.attempt, self._optuna.trial.TrialState
        attempt.seconds, attempt.score = time.monotonic() - run.started, run.trial.score
        attempt.is_pruned &= attempt.score is None
        if attempt.score is not None:
            self._study.tell(run.asked, attempt.score)
        else:
            self._study.tell(run.asked, state=states.PRUNED if attempt.is_pruned else states.FAIL)
        self._save()
        self._report(run.trial, "pruned" if attempt.is_pruned else failure and f"failed. {failure}")
        ended = [each.score for each in self._attempts if each.seconds]
        if len(ended) >= _MOST_FAILURES and ended.count(None) == len(ended):
            raise SettingError(f"Every run has failed. See {run.trial.log_file}.")

    @property
    def _distributions(self) -> dict[str, Any]:
        """A choice is drawn as its text, since Optuna takes no lists."""
        kinds, found = self._optuna.distributions, {}
        for name, values in self.space.items():
            if isinstance(values, list):
                found[name] = kinds.CategoricalDistribution([_key(value) for value in values])
            else:
                is_whole, (low, high) = all(isinstance(end, int) for end in values), values
                kind = kinds.IntDistribution if is_whole else kinds.FloatDistribution
                found[name] = kind(low, high, log=0 < 10 * low <= high)
        return found

    def _value(self, name: str, drawn: Any) -> Any:
        values = self.space[name]
        if isinstance(values, list):
            return next(value for value in values if _key(value) == drawn)
        rounded = drawn if isinstance(drawn, int) else float(f"{drawn:.4g}")
        return min(max(rounded, values[0]), values[1])

    def _recall(self) -> None:
        """An earlier search in this folder counts, as far as it lay in this space."""
        if self._file.exists():
            self._attempts = read_json(self._file, list[Attempt])
        choices = {name for name, values in self.space.items() if isinstance(values, list)}
        for attempt in (each for each in self._attempts if each.score is not None):
            with suppress(ValueError):
                trial = self._optuna.trial.create_trial(
                    params={k: _key(v) if k in choices else v for k, v in attempt.variant.items()},
                    distributions=self._distributions,
                    value=attempt.score,
                    intermediate_values=dict(enumerate(attempt.evaluations)),
                )
                self._study.add_trial(trial)

    def _save(self) -> None:
        attempts = [attempt.model_dump() for attempt in self._attempts]
        write_atomically(self._file, json.dumps(attempts, default=str).encode())


def _key(value: Any) -> str:
    return json.dumps(value, default=str)
