"""What callbacks are told, and what they can do."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from tolman.agent.agent import Agent
from tolman.errors import SettingError, UsageError
from tolman.storage.metrics import RESERVED, scalars_of
from tolman.training.checkpointer import Checkpointer

Record = dict[str, Any]


@dataclass(frozen=True)
class Event:
    """What a callback is given: each line of `metrics.jsonl`, the start, a new best and the end."""

    kind: str
    """`episode`, `learning`, `evaluation` or `custom`; `start`, `best` or `end`; of `fit`,
    `estimate`. Later versions may add kinds."""
    step: int
    total_steps: int
    """The step at which the run ends; with `minutes`, the latest estimate of it."""
    metrics: Mapping[str, Any]
    agent: Agent
    """The agent in training. For the callback it is frozen: acting with it disturbs nothing."""
    stop: Callable[[], None] = field(repr=False)
    """Ends the run early, and cleanly."""
    _keep: Callable[[Record], None] = field(default=lambda _: None, repr=False)

    @property
    def scalars(self) -> dict[str, float]:
        """The numbers in `metrics`, flat and named as in TensorBoard, as trackers take them."""
        return scalars_of(self.metrics)

    def log(self, values: Mapping[str, float] | None = None, /, **named: float) -> None:
        """Adds a `custom` line of your own numbers, which the other callbacks are given too."""
        if not isinstance(values, Mapping | None):
            raise UsageError(f"log takes a dict or keywords, as in log(x=1), not {values!r:.100}.")
        record: Record = {"kind": "custom", "step": self.step}
        for name, value in {**(values or {}), **named}.items():
            number = np.asarray(value)
            if name in RESERVED or number.size != 1 or number.dtype.kind not in "biuf":
                raise UsageError(
                    f"log takes numbers, under names other than {', '.join(RESERVED)}; not "
                    f"{name}={value!r:.100}."
                )
            record[str(name)] = float(number.item()) if math.isfinite(number.item()) else None
        self._keep(record)


Callback = Callable[[Event], object]
Callbacks = Callback | Sequence[Callback] | None


def listed(given: Callbacks) -> list[Callback]:
    callbacks: list[Any] = [*given] if isinstance(given, list | tuple) else [given]
    for callback in callbacks if given is not None else ():
        lacks_instance = isinstance(callback, type) and "__call__" in dir(callback)
        if not callable(callback) or lacks_instance:
            raise SettingError(
                f"callback must be a function of one Event, or a list of them, not {callback!r}."
            )
    return [] if given is None else callbacks


class Events:
    """Passes what happens in a run to its log and to its callbacks."""

    def __init__(
        self, agent: Agent, callbacks: list[Callback], log: Checkpointer | None, seconds: float
    ) -> None:
        """The run has had so many `seconds` already."""
        self._agent, self._callbacks, self._log = agent, callbacks, log
        self._started = time.monotonic() - seconds
        self.is_stopping = self.is_calling_back = False

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def emit(self, record: Record, total: int, causes: tuple[int, ...] = ()) -> None:
        """The callbacks at the places `causes` have led to this line, and do not hear of it."""
        record["time"] = round(self.seconds, 3)
        kind, logged = record["kind"], list[tuple[int, Record]]()
        if self._log is not None and kind not in ("start", "best", "end"):
            self._log.write(record)
        for place, callback in enumerate(self._callbacks):
            if place not in causes:
                keep = partial(lambda place, line: logged.append((place, line)), place)
                self.is_calling_back = True
                callback(Event(kind, record["step"], total, record, self._agent, self._stop, keep))
                self.is_calling_back = self._agent.learning = False
        for place, line in logged:
            self.emit(line, total, (*causes, place))

    def _stop(self) -> None:
        self.is_stopping = True
