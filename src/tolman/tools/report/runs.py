"""Reads runs, and groups those that differ only in their seeds."""

import os
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tolman.errors import SettingError, StorageError
from tolman.presets.run_config import RunConfig
from tolman.storage.baselines import Baseline, read_baselines
from tolman.storage.metrics import RESERVED, read_metrics
from tolman.storage.run_folder import RunFolder
from tolman.tools.diagnosis import Diagnosis, Finding

_COLUMNS = {
    "episode": ("step", "time", "return", "discounted_return", "q_first", "value_first"),
    "learning": ("step", "loss_mean"),
    "evaluation": ("step", "time", "mean"),
}
_LONGEST_LABEL = 60
_BUDGETS = "steps", "minutes"
_IF_GIVEN = {"parent", "data", "offline", "opponent", "eval_env", "eval_env_args"}
_PLANNED = "anneal_revisions", "train_every", "eval_episodes", "shorten_horizons"


class Run:
    def __init__(self, folder: RunFolder) -> None:
        self.name, self.config = str(folder.path), RunConfig.read(folder.config)
        self.step, self.seconds = 0, 0.0
        self._columns: dict[tuple[str, str], array[float]] = defaultdict(lambda: array("d"))
        self.baselines, self.evaluations = read_baselines(folder), list[dict[str, Any]]()
        self.figures: dict[tuple[str, str], None] = {}
        """The user's own, in order: each as the kind of line that has it, and its name."""
        diagnosis = Diagnosis(self.config)
        try:
            for line in read_metrics(folder) if folder.metrics.exists() else ():
                diagnosis.add(line)
                self.step, self.seconds = line["step"], line["time"]
                for name in _COLUMNS.get(line["kind"], ()):
                    self._columns[line["kind"], name].append(line.get(name, np.nan))
                self._add_figures(line)
            self.verdict: list[Finding] = diagnosis.verdict()
            self.first_returns = diagnosis.first_returns
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            raise StorageError(f"The run in {folder.path} is damaged: {error!r}.") from None

    def _add_figures(self, line: dict[str, Any]) -> None:
        kind = line["kind"]
        if kind == "evaluation":
            self.evaluations.append(line)
            declared = line.get("baselines", {})
            self.baselines |= {name: Baseline(mean=mean) for name, mean in declared.items()}
        own = {k: v for k, v in line.items() if k not in RESERVED} if kind == "custom" else {}
        for name, value in (own or line.get("info", {})).items():
            self.figures.setdefault(("episode" if kind == "evaluation" else kind, name))
            self._columns[kind, f"step of {name}"].append(line["step"])
            self._columns[kind, f"value of {name}"].append(np.nan if value is None else value)

    def column(self, kind: str, name: str) -> np.ndarray[Any, Any]:
        return np.asarray(self._columns[kind, name])

    @property
    def task(self) -> str:
        arguments = ", ".join(f"{name}={value}" for name, value in self.config.env_args.items())
        return (self.config.env or "Your environment") + f" ({arguments})" * bool(arguments)

    @property
    def values(self) -> dict[str, str]:
        """All that defines the run but its seed."""
        config = self.config
        preset = f"{config.algorithm} on {config.preset}" if config.algorithm else config.preset
        budget = {"steps": config.steps} if config.minutes is None else {"minutes": config.minutes}
        own = {"environment": self.task, "preset": preset, **budget, "workers": config.workers or 0}
        settings = config.settings
        if config.minutes is not None:  # the rest follow the steps that each seed came to
            with suppress(SettingError):
                settings = config.chosen_settings()
            settings = {k: v for k, v in settings.items() if k not in _PLANNED}
        every = own | settings | config.model_dump(include=_IF_GIVEN, exclude_defaults=True)
        return {name: _text(value) for name, value in every.items()}


@dataclass
class Group:
    values: dict[str, str]
    runs: list[Run] = field(default_factory=list)
    label: str = ""


def read_groups(paths: Sequence[Path]) -> list[Group]:
    """A path may also be a folder of runs, such as a sweep's."""
    folders = {found.path.resolve(): found for path in paths for found in _runs_in(path)}
    groups: dict[str, Group] = {}
    for run in map(Run, folders.values()):
        groups.setdefault(str(sorted(run.values.items())), Group(run.values)).runs.append(run)
    for group in groups.values():
        rivals = [g for g in groups.values() if g.runs[0].task == group.runs[0].task]
        # Other presets and budgets bring many settings with them.
        kind = [group.values.get(name) for name in ("preset", *_BUDGETS)]
        alike = [g for g in rivals if [g.values.get(n) for n in ("preset", *_BUDGETS)] == kind]
        budgets = [n for n in differing(rivals) if n in _BUDGETS and n in group.values]
        names = budgets + differing(alike)
        words = [group.values["preset"], *(f"{name}={group.values.get(name)}" for name in names)]
        is_short = len(label := " ".join(words)) <= _LONGEST_LABEL
        group.label = label if is_short else group.runs[0].name[-_LONGEST_LABEL:]
    return list(groups.values())


def differing(groups: Sequence[Group]) -> list[str]:
    names = dict.fromkeys(name for group in groups for name in group.values)
    return [name for name in names if len({group.values.get(name) for group in groups}) > 1]


def _runs_in(path: Path) -> Iterator[RunFolder]:
    path, found = RunFolder.around(path).path, False
    for folder, below, _ in os.walk(path):
        below[:] = sorted(name for name in below if not name.startswith("."))
        run = RunFolder(folder)
        if run.config.is_file() and (run.metrics.exists() or run.last.exists()):
            below.clear()
            found = True
            yield run
    if not found:
        raise StorageError(f"{path} {'holds no run' if path.exists() else 'does not exist'}.")


def _text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value).replace(", ", ",")
