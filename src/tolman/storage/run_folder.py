"""The layout of a run's folder."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from os import PathLike
from pathlib import Path

import filelock

from tolman.errors import StorageError
from tolman.paths import user_path
from tolman.settings.values import Count, Strict
from tolman.storage.checkpoint import (
    MANIFEST,
    DamageError,
    read_manifest,
    read_tensors,
    restoring,
)
from tolman.storage.files import explaining, make_folder

_LOCK = ".lock"
_HELD: set[Path] = set()  # the folders that this process has locked


class Progress(Strict):
    """The trainer's part of a checkpoint, which is replaced together with the agent."""

    episodes: Count = 0
    seconds: float = 0.0
    metrics_bytes: Count = 0
    owes_evaluation: bool = False  # one was due at this step, and a stop cut it short
    seconds_left: float | None = None  # of `minutes`, while the run has not used them up
    until: float | None = None  # while it has not been reached
    score: float | None = None  # of the best checkpoint


def read_progress(checkpoint: Path) -> Progress:
    if (record := read_manifest(checkpoint).get("run")) is None:
        raise StorageError(f"{checkpoint} was written by `save`. Use train(env, agent=...).")
    with restoring(checkpoint):
        return Progress.model_validate(record)


class RunFolder:
    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = user_path(path)
        self.config = self.path / "config.toml"
        self.metrics = self.path / "metrics.jsonl"
        self.tensorboard = self.path / "tensorboard"
        self.baselines = self.path / "baselines.json"
        self.last = self.path / "last"
        self.previous = self.path / "previous"
        self.best = self.path / "best"

    @staticmethod
    def around(path: str | PathLike[str]) -> "RunFolder":
        """The run that `path` is, or is a checkpoint of."""
        own = RunFolder(path)
        for place in () if own.config.is_file() else (own.path, own.path.resolve()):
            outer = RunFolder(place.parent)
            if place in (outer.last, outer.previous, outer.best) and outer.config.is_file():
                return outer
        return own

    def anchored(self) -> "RunFolder":
        """The same folder, even after an environment has changed the working directory."""
        return RunFolder(self.path.absolute())

    def check_unused(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise StorageError(f"{self.path} is a file. Choose a new folder for the run.")
        for taken in (self.metrics, self.config, self.path / MANIFEST, self.best, self.previous):
            if taken.exists():
                raise self._taken(taken)
        if (self.last / MANIFEST).exists() and not self._holds_false_start():
            raise self._taken(self.last)

    def check_holds_no_run(self) -> None:
        if (self.path / MANIFEST).is_file():
            read_manifest(self.path)  # an agent may replace an agent, but nothing else
        if (run := RunFolder.around(self.path)).is_run():
            raise StorageError(f"{run.path} is a run's folder. Save to a folder of its own.")

    def check_is_run(self) -> None:
        if self._has_lost_config():
            raise StorageError(
                f"{self.path} has lost its config.toml, so it cannot be resumed. Its agent still "
                "opens, and trains on by tolman.train(env, agent=tolman.load(path))."
            )
        if not self.is_run():
            lack = (
                "has no config.toml with a checkpoint" if self.path.exists() else "does not exist"
            )
            raise StorageError(
                f"{self.path} is not a run folder: it {lack}. `tolman train` starts a run."
            )

    def checkpoint(self, *, best: bool) -> Path:
        """The checkpoint that this path stands for: itself, or one of the run's."""
        if (self.path / MANIFEST).is_file():
            if best:
                raise StorageError(f"{self.path} is one saved agent; only a run folder has a best.")
            return self.path
        if not self._holds_checkpoint():
            reason = "it holds no checkpoint" if self.path.exists() else "it does not exist"
            raise StorageError(f"{self.path} is not a saved agent or a run folder: {reason}.")
        if best and not (self.best / MANIFEST).is_file():
            raise StorageError(f"{self.path} has no best checkpoint, as the run had no evaluation.")
        return self.best if best else self.last

    @contextmanager
    def offering_previous(self, checkpoint: Path, how: str) -> Iterator[None]:
        """Adds to news of a damaged last checkpoint `how` to use the one before, if it is sound."""
        try:
            yield
        except DamageError as error:
            if checkpoint.resolve() not in (self.path.resolve(), self.last.resolve()):
                raise
            step = None
            with suppress(StorageError), restoring(self.previous):
                manifest = read_manifest(self.previous)
                for name in (name for name in manifest["files"] if not name.startswith("replay")):
                    read_tensors(self.previous, name)
                step = int(manifest["steps"])
            if step is None:
                raise
            offer = f"The previous checkpoint, of step {step:,}, has a sound agent. {how}"
            raise StorageError(f"{error} {offer}") from None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """For whoever writes to the folder."""
        for part in (self.metrics, self.last, self.previous, self.best):
            if part.is_symlink():  # in a stranger's run it could lead anywhere
                raise StorageError(f"{part} is a link. Put a copy in its place.")
        lock = filelock.FileLock(self.path.absolute() / _LOCK, blocking=False)
        make_folder(self.path)
        with explaining("write to", self.path):
            try:
                lock.acquire()
            except filelock.Timeout:
                raise StorageError(f"Another process is training in {self.path}.") from None
        _HELD.add(held := self.path.resolve())
        try:
            yield
        finally:
            _HELD.discard(held)
            lock.release()

    def unless_in_use(self) -> AbstractContextManager[None]:
        """For one write. It leaves no lock's file in a folder that has none."""
        is_anothers = (self.path / _LOCK).exists() and self.path.resolve() not in _HELD
        return self.locked() if is_anothers else nullcontext()

    def _holds_checkpoint(self) -> bool:
        return any((folder / MANIFEST).is_file() for folder in (self.last, self.previous))

    def is_run(self) -> bool:
        return self.config.is_file() and self._holds_checkpoint()

    def _has_lost_config(self) -> bool:
        return self.metrics.exists() and self._holds_checkpoint() and not self.config.is_file()

    def _holds_false_start(self) -> bool:
        """A run starts with a checkpoint and then its config, and may be killed between them."""
        with suppress(StorageError):
            return read_progress(self.last) == Progress()
        return False

    def _taken(self, sign: Path) -> StorageError:
        other_way = ", or go on with that run by `tolman resume`" * (not self._has_lost_config())
        return StorageError(
            f"{self.path} already holds a run ({sign.name}). Choose another folder{other_way}."
        )
