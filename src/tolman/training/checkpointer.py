"""Keeps a run in its folder, so that a stop at any moment loses only the last stretch."""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from tolman.agent import checkpoints
from tolman.agent.collectors import Collectors
from tolman.agent.spec import AgentSpec
from tolman.errors import StorageError
from tolman.presets.run_config import RunConfig
from tolman.storage.files import write_atomically
from tolman.storage.metrics import MetricsLog
from tolman.storage.run_folder import Progress, RunFolder, read_progress
from tolman.storage.save_schedule import SaveSchedule


def budget_of(spec: AgentSpec, steps: int) -> dict[str, Any]:
    """The fields of a `RunConfig` that follow from its total."""
    scaled_for = None if spec.budget == steps else spec.budget
    settings = spec.settings.model_dump(mode="json")
    return {"steps": steps, "scaled_for": scaled_for, "settings": settings}


class Checkpointer:
    def __init__(self, folder: RunFolder, config: RunConfig, how_to_resume: str) -> None:
        self._folder, self._how_to_resume = folder, how_to_resume
        self._config, self._text = config, config.to_toml().encode()
        self._log: MetricsLog | None = None
        self._saved_step: int | None = None  # that of a sound checkpoint in `last`
        self.best_score: float | None = None  # when it was opened
        self._pace, self._due = SaveSchedule(), 0.0

    def open(self, collectors: Collectors, progress: Progress, *, is_last: bool) -> None:
        """`is_last` if `collectors` and `progress` were read from the last checkpoint.

        The checkpoint comes first: a config says that there is one, and the log is cut to fit it.
        """
        folder, step = self._folder, collectors.runtime.clock.steps
        if not is_last:
            checkpoints.save(collectors, folder.last, replay=True, run=progress)
        write_atomically(folder.config, self._text)
        self._saved_step = step
        self._log = MetricsLog(folder, step, progress.metrics_bytes)
        with suppress(StorageError):
            self.best_score = read_progress(folder.best).score
        self._due = time.monotonic() + self._pace.wait

    def close(self) -> None:
        if self._log is not None:
            self._log.close()

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    @property
    def what_is_kept(self) -> str:
        if self._saved_step is None:
            return ""
        return f"The run is saved at step {self._saved_step:,}. To go on: {self._how_to_resume}"

    def write(self, record: Mapping[str, Any]) -> None:
        assert self._log is not None
        self._log.write(record)

    def revise(self, steps: int, spec: AgentSpec) -> None:
        """Writes down what the run's budget has come to."""
        self._config = self._config.model_copy(update=budget_of(spec, steps))
        if (text := self._config.to_toml().encode()) != self._text:
            write_atomically(self._folder.config, text)
            self._text = text

    def save(self, collectors: Collectors, progress: Progress) -> None:
        def save() -> int:
            assert self._log is not None
            run = progress.model_copy(update={"metrics_bytes": self._log.sync()})
            last, previous = self._folder.last, self._folder.previous
            return checkpoints.save(collectors, last, replay=True, run=run, previous=previous)

        self._pace.measure(save)
        self._saved_step = collectors.runtime.clock.steps
        self._due = time.monotonic() + self._pace.wait

    def save_best(self, collectors: Collectors, score: float) -> None:
        checkpoints.save(collectors, self._folder.best, replay=False, run=Progress(score=score))
