"""A run's progress: a live bar on a terminal, plain lines elsewhere."""

import os
import sys
import time
from collections import deque
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any, Self

from tolman.cli.words import wrapped
from tolman.envs.names import names_code
from tolman.paths import command_line

if TYPE_CHECKING:
    from tolman import Agent, Event
    from tolman.tools.diagnosis import Diagnosis


class Display:
    """A callback, and a context that ends by saying what to run next."""

    only_watches = True  # so the environments may be in other processes

    def __init__(self, folder: Path, env: str | None) -> None:
        self.agent: Agent | None = None
        self._folder, self._anchored = folder, folder.absolute()
        again = ["--env", env] if env and names_code(env) else []
        self._arguments = command_line([str(folder), *again])
        self._returns: deque[float] = deque(maxlen=20)
        self._evaluation: Event | None = None
        self._first: tuple[float, int] | None = None
        self._started = time.monotonic()
        self._tenths = 0
        self._bar: Any = None
        self._diagnosis: Diagnosis | None = None
        self._said: set[str] = set()

    def __enter__(self) -> Self:
        if sys.stdout is not None and sys.stdout.isatty():
            from rich import progress

            self._bar = progress.Progress(
                progress.BarColumn(bar_width=20),
                progress.TextColumn("{task.description}", markup=False),
                progress.TimeRemainingColumn(),
                refresh_per_second=4,
                transient=True,
            )
            self._bar.start()
            self._task = self._bar.add_task("starting", total=None)
        return self

    def __call__(self, event: "Event") -> None:
        if self._first is None:
            _say(wrapped(f"Training {event.agent._spec.summary}."))
        self._first = self._first or (time.monotonic(), event.step)
        if event.kind == "episode":
            self._returns.append(event.metrics["return"])
        elif event.kind == "evaluation":
            self._evaluation = event
            _say(f"step {event.step:,}  evaluation {event.metrics['mean']:.6g}")
        self._diagnose(event)
        if self._bar is not None:
            status = self._status(event, self._first)
            self._bar.update(
                self._task, description=status, completed=event.step, total=event.total_steps
            )
        elif (tenths := 10 * event.step // event.total_steps) > self._tenths:
            self._tenths = tenths
            _say(self._status(event, self._first))

    def __exit__(self, _: object, error: BaseException | None, *rest: object) -> None:
        if self._bar is not None:
            self._bar.stop()
        if isinstance(error, KeyboardInterrupt):  # a second Ctrl-C, which shows no traceback
            for note in getattr(error, "__notes__", ()):
                print(f"Stopped. {note}", file=sys.stderr)
        if self.agent is None:
            return
        if self._first is None:
            _say(f"The run has its {self.agent.steps:,} steps already; --steps sets a new total.")
            return
        seconds = time.monotonic() - self._started
        _say(f"Trained {self.agent.preset} to {self.agent.steps:,} steps in {seconds:.1f} s.")
        wait = self.agent.settings.delay_setting
        if self.agent.steps <= (first := self.agent.settings.delay):
            _say(f"It has learnt nothing yet: that starts after {first:,} steps (--set {wait}=N).")
        if self._evaluation is not None and self._evaluation.step == self.agent.steps:
            metrics = self._evaluation.metrics
            cut = f", {metrics['cut']} of them cut short" if metrics["cut"] else ""
            _say(f"Final policy: {metrics['mean']:.6g} over {metrics['episodes']} episodes{cut}.")
        for name, text in self._diagnosis.findings() if self._diagnosis else ():
            _say(wrapped(f"Diagnosis, {name}: {text}"))
        folder = command_line([str(self._folder)])
        _say(f"Next: tolman eval {self._arguments}")
        _say(f"      tolman report {folder}\n      tolman watch {self._arguments}")
        if self.agent.members is None:
            _say(f"      tolman export {folder}")

    def _diagnose(self, event: "Event") -> None:
        # Its stretches are shares of the total, which `minutes` and `until` revise.
        slack = 0 if event.step >= event.total_steps else event.total_steps / 5
        if self._diagnosis is not None and abs(self._diagnosis.total - event.total_steps) <= slack:
            self._diagnosis.add(event.metrics)
        else:  # the file has this event's line, and those of the run before it was resumed
            from tolman.tools.diagnosis import Diagnosis

            self._diagnosis = Diagnosis.of(self._anchored, event.total_steps)
        if event.kind == "learning" and event.step < event.total_steps:
            for name, text in self._diagnosis.findings():
                if name not in self._said:
                    self._said.add(name)
                    _say(wrapped(f"step {event.step:,}  warning, {name}: {text}"))

    def _status(self, event: "Event", first: tuple[float, int]) -> str:
        parts = [f"step {event.step:,} of {event.total_steps:,}"]
        if self._returns:
            parts.append(f"return {fmean(self._returns):.4g}")
        if event.step > first[1]:
            parts.append(f"{(event.step - first[1]) / (time.monotonic() - first[0]):,.0f} steps/s")
        return "  ".join(parts)


def _say(text: str) -> None:
    """A reader that has gone, as `head` does, must not end the run."""
    try:
        print(text, flush=True)
    except OSError:
        os.dup2(nowhere := os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        os.close(nowhere)
