"""A live bar, for a terminal or a notebook, and the status that it shows."""

import sys
import time
from collections import deque
from statistics import fmean
from typing import TYPE_CHECKING, Any, TextIO

from tolman.envs.info import SUCCESS_KEYS, mean_of, success_rate

if TYPE_CHECKING:
    from tolman.training.events import Event

_RECENT_EPISODES, _MOST_FIGURES = 20, 4
_SECONDS_BETWEEN_DRAWINGS = 0.25


def is_interactive(stream: TextIO | None) -> bool:
    return stream is not None and (stream.isatty() or "ipykernel" in type(stream).__module__)


class Status:
    """A callback that follows the recent episodes."""

    def __init__(self) -> None:
        self._episodes: deque[Any] = deque(maxlen=_RECENT_EPISODES)
        self._custom: dict[str, float] = {}
        self._rating: float | None = None
        self._first: tuple[float, int] | None = None

    def __call__(self, event: "Event") -> None:
        if event.kind == "episode":
            self._episodes.append(event.metrics)
        elif event.kind == "custom":
            self._custom |= {tag.partition("/")[2]: value for tag, value in event.scalars.items()}
        self._rating = event.metrics.get("rating", self._rating)
        if event.kind != "start":  # compiling comes after that
            self._first = self._first or (time.perf_counter(), event.step)

    def text(self, event: "Event") -> str:
        parts = [f"step {event.step:,} of {event.total_steps:,}"]
        infos = [each.get("info", {}) for each in self._episodes]
        if (rate := success_rate(infos)) is not None:
            parts.append(f"success rate {rate:.0%}")
        if self._rating is not None:
            parts.append(f"rating {self._rating:,.0f}")
        if self._episodes:
            parts.append(f"return {fmean(each['return'] for each in self._episodes):.4g}")
        if self._first and event.step > self._first[1]:
            rate = (event.step - self._first[1]) / (time.perf_counter() - self._first[0])
            parts.append(f"{rate:,.0f} steps/s")
        info = {name: mean for name, mean in mean_of(infos).items() if name not in SUCCESS_KEYS}
        figures = [*info.items()][:_MOST_FIGURES] + [*self._custom.items()][:_MOST_FIGURES]
        return "  ".join([*parts, *(f"{printable(name)} {value:.4g}" for name, value in figures)])


class ProgressBar(Status):
    """It only draws, so a run with it is the run without it."""

    only_watches = True

    def __init__(self, stream: TextIO | None = None) -> None:
        super().__init__()
        self._stream, self._due = stream or sys.stderr, 0.0
        self._bar: Any = None

    def __call__(self, event: "Event") -> None:
        super().__call__(event)
        if self._bar is None:
            from tqdm import tqdm

            look: Any = {"bar_format": "{bar:12} {remaining}  {desc}", "dynamic_ncols": True}
            self._bar = tqdm(initial=event.step, total=event.total_steps, file=self._stream, **look)
        if (now := time.perf_counter()) >= self._due or event.kind == "end":
            self._due = now + _SECONDS_BETWEEN_DRAWINGS
            self._bar.n, self._bar.total = event.step, event.total_steps
            self._bar.set_description_str(self.text(event))

    def clear(self) -> None:
        """Before a line is printed. The next event draws the bar again."""
        if self._bar is not None:
            self._bar.clear()
            self._due = 0

    def close(self, *, leave: bool = True) -> None:
        if self._bar is not None:
            self._bar.leave = leave
            self._bar.close()


def printable(name: str) -> str:
    """A user's name for a figure, without what would steer a terminal."""
    return name if name.isprintable() else repr(name)
