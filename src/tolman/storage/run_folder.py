"""The layout of a run's folder."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from tolman.errors import StorageError
from tolman.storage.checkpoint import MANIFEST, explaining, read_manifest


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.toml"
        self.metrics = self.path / "metrics.jsonl"
        self.tensorboard = self.path / "tensorboard"
        self.last = self.path / "last"
        self.best = self.path / "best"

    def check_unused(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise StorageError(f"{self.path} is a file. Choose a new folder for the run.")
        for taken in (self.metrics, self.last, self.best, self.config, self.path / MANIFEST):
            if taken.exists():
                raise StorageError(
                    f"{self.path} already holds a run ({taken.name}). Choose another folder, or "
                    "go on with that run by `tolman resume`."
                )

    def clear_unstarted(self) -> None:
        """Removes what a run wrote if it died before its first checkpoint, which is of step 0."""
        with self.locked(), explaining("write to", self.path):
            if not (self.last / MANIFEST).is_file():
                self.config.unlink(missing_ok=True)
                self.metrics.unlink(missing_ok=True)
                shutil.rmtree(self.last, ignore_errors=True)

    def check_holds_no_run(self) -> None:
        if (self.path / MANIFEST).is_file():
            read_manifest(self.path)  # an agent may replace an agent, but nothing else
        if (self.last / MANIFEST).is_file() and self.config.is_file():
            raise StorageError(f"{self.path} is a run's folder. Save to a folder of its own.")

    def check_is_run(self) -> None:
        if not (self.config.is_file() and (self.last / MANIFEST).is_file()):
            lack = (
                "has no config.toml with a checkpoint" if self.path.exists() else "does not exist"
            )
            raise StorageError(f"{self.path} is not a run folder: it {lack}.")

    def checkpoint(self, *, best: bool) -> Path:
        """The checkpoint that this path stands for: itself, or one of the run's."""
        if (self.path / MANIFEST).is_file():
            if best:
                raise StorageError(f"{self.path} is one saved agent; only a run folder has a best.")
            return self.path
        if not (self.last / MANIFEST).is_file():
            reason = "it holds no checkpoint" if self.path.exists() else "it does not exist"
            raise StorageError(f"{self.path} is not a saved agent or a run folder: {reason}.")
        if best and not (self.best / MANIFEST).is_file():
            raise StorageError(f"{self.path} has no best checkpoint, as the run had no evaluation.")
        return self.best if best else self.last

    @contextmanager
    def locked(self) -> Iterator[None]:
        lock = filelock.FileLock(self.path / ".lock", blocking=False)
        with explaining("write to", self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except filelock.Timeout:
                raise StorageError(f"Another process is training in {self.path}.") from None
        try:
            yield
        finally:
            lock.release()
