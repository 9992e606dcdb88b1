"""Writes a run's statistics to `metrics.jsonl` and to TensorBoard."""

import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from tensorboardX.proto import event_pb2, summary_pb2
from tensorboardX.record_writer import RecordWriter

from tolman.errors import StorageError
from tolman.storage.files import explaining, sync_folder
from tolman.storage.run_folder import RunFolder

RESERVED = "kind", "step", "time", "histograms"
"""The fields of a line that are no figure."""
_BINS = 20
_CHUNK, _LONGEST_LINE = 2**16, 2**27  # bytes


def histogram(values: np.ndarray) -> dict[str, Any]:
    """Counts in equal bins from `min` to `max`."""
    low, high = float(values.min()), float(values.max())
    bins = (values.ravel().astype(np.float64) - low) * (_BINS / (high - low or 1))
    counts = np.bincount(np.minimum(bins.astype(int), _BINS - 1), minlength=_BINS)
    moments = {"mean": float(values.mean()), "std": float(values.std())}
    return {"min": low, "max": high, **moments, "counts": counts.tolist()}


def scalars_of(record: Mapping[str, Any]) -> dict[str, float]:
    """A line's numbers, by their tags in TensorBoard."""
    kind, scalars = record["kind"], dict[str, float]()
    for name, value in record.items():
        if name in RESERVED or value is None:
            continue
        if isinstance(value, list | dict):
            group = name if kind == "learning" else f"{kind}/{name}"
            items = value.items() if isinstance(value, dict) else enumerate(value)
            scalars |= {f"{group}/{key}": item for key, item in items}
        else:
            scalars[f"{kind}/{name}"] = value
    return scalars


class MetricsLog:
    def __init__(self, folder: RunFolder, step: int, size: int) -> None:
        """Goes on from `step`, when the log had `size` bytes; what came later is dropped."""
        self._path = folder.metrics
        self._episodes: list[tuple[int, Any]] = []  # of one step, and not yet in TensorBoard
        with explaining("write", self._path):
            self._lines = self._path.open("a+b", buffering=0)
            self._size = self._end_of_line_before(size)
            self._lines.truncate(self._size)
            sync_folder(folder.path)
            folder.tensorboard.mkdir(exist_ok=True)
            # One event a line, from this thread: SummaryWriter takes many times as long.
            name = f"events.out.tfevents.{time.time():.6f}"
            self._events = RecordWriter(str(folder.tensorboard.resolve() / name))
            self._emit(file_version="brain.Event:2")
            restart = event_pb2.SessionLog(status=event_pb2.SessionLog.START)
            self._emit(step=step + 1, session_log=restart)

    def write(self, record: Mapping[str, Any]) -> None:
        summary = summary_pb2.Summary()
        kind = record["kind"]
        for tag, value in scalars_of(record).items():
            summary.value.add(tag=tag.encode(errors="replace").decode(), simple_value=value)
        for tag, bins in record.get("histograms", {}).items():
            summary.value.add(tag=tag, histo=_histogram_proto(bins))
        with explaining("write", self._path):
            self._append(json.dumps(record, allow_nan=False).encode() + b"\n")
            if self._episodes and (kind, record["step"]) != ("episode", self._episodes[0][0]):
                self._emit_episodes()
            if kind == "episode":
                self._episodes.append((record["step"], summary))
            else:
                self._emit(step=record["step"], summary=summary)
                self._events.flush()

    def sync(self) -> int:
        """Makes all lines durable, and gives the log's size."""
        with explaining("write", self._path):
            self._emit_episodes()
            os.fsync(self._lines.fileno())
        return self._size

    def close(self) -> None:
        self._lines.close()
        with suppress(OSError):  # a full disk has been reported, and the events are only a copy
            self._emit_episodes()
            self._events.close()

    def _append(self, line: bytes) -> None:
        """All of it or, on a full disk, none."""
        written = 0
        try:
            while written < len(line):
                written += self._lines.write(line[written:])
        except OSError:
            self._lines.truncate(self._size)
            raise
        self._size += written

    def _end_of_line_before(self, size: int) -> int:
        """That is `size` itself, unless something else has written to the file."""
        end = min(size, self._lines.seek(0, os.SEEK_END))
        while end:
            start = self._lines.seek(max(end - _CHUNK, 0))
            if (found := self._lines.read(end - start).rfind(b"\n")) >= 0:
                return start + found + 1
            end = start
        return 0

    def _emit_episodes(self) -> None:
        """TensorBoard keeps one point a step. Those that end together took a step each to do so."""
        episodes, self._episodes = self._episodes, []
        for back, (step, summary) in enumerate(episodes, 1 - len(episodes)):
            self._emit(step=step + back, summary=summary)

    def _emit(self, **fields: Any) -> None:
        self._events.write(event_pb2.Event(wall_time=time.time(), **fields).SerializeToString())


def _histogram_proto(bins: Mapping[str, Any]) -> Any:
    count = sum(bins["counts"])
    return summary_pb2.HistogramProto(
        min=bins["min"],
        max=bins["max"],
        num=count,
        sum=count * bins["mean"],
        sum_squares=count * (bins["std"] ** 2 + bins["mean"] ** 2),
        bucket_limit=np.linspace(bins["min"], bins["max"], _BINS + 1)[1:].tolist(),
        bucket=bins["counts"],
    )


def read_metrics(folder: RunFolder) -> Iterator[dict[str, Any]]:
    """The lines so far. A run in progress may be in the middle of its last."""
    with explaining("read", folder.metrics), folder.metrics.open("rb") as file:
        for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), b""), 1):
            if len(line) == _LONGEST_LINE:
                raise StorageError(f"Line {number} of {folder.metrics} is too long to be one.")
            if line.endswith(b"\n") and line.strip():
                try:
                    record = json.loads(line)
                    record["kind"], record["step"], record["time"]
                except (ValueError, LookupError, TypeError):
                    raise StorageError(f"Line {number} of {folder.metrics} is damaged.") from None
                yield record
