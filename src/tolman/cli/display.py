"""A run's progress: a live bar on a terminal, plain lines elsewhere."""

import os
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from tolman.cli.words import wrapped
from tolman.code_names import ACTING_PARTS, is_code_name, names_code
from tolman.estimates import stated
from tolman.shell import as_options, command_line
from tolman.training.progress_bar import ProgressBar, Status, is_interactive

if TYPE_CHECKING:
    from tolman import Agent, Event
    from tolman.tools.diagnosis import Diagnosis


class Display:
    """A callback, and a context that ends by saying what to run next."""

    only_watches = True  # so the environments may be in other processes

    def __init__(
        self, folder: Path, env: str | None, given: Mapping[str, Any], *, is_offline: bool = False
    ) -> None:
        """Later commands name the user's own code again, and an `env` if the run has none."""
        self.agent: Agent | None = None
        self._folder, self._anchored = folder, folder.absolute()
        parts = {name: given.get(name) for name in ACTING_PARTS}
        self._parts = as_options({k: v for k, v in parts.items() if is_code_name(v)})
        self._env = ["--env", env or "ENV"] * (env is None or names_code(env))
        self._bar = ProgressBar(sys.stdout) if is_interactive(sys.stdout) else None
        self._status = self._bar or Status()
        self._evaluation: Event | None = None
        self._first_step: int | None = None
        self._started = time.monotonic()
        self._tenths, self._is_offline = 0, is_offline
        self._diagnosis: Diagnosis | None = None
        self._said: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __call__(self, event: "Event") -> None:
        if self._first_step is None:
            self._first_step = event.step
            spec = event.agent._spec
            fitting = f"Fitting {spec.preset}. Each step below is an update."
            self._say(fitting if self._is_offline else wrapped(f"Training {spec.summary}."))
            if event.agent._spec.seats is not None:
                self._say("Evaluations are against the opponent, or else against random play.")
        if event.kind == "evaluation":
            self._evaluation = event
            self._say(f"step {event.step:,}  evaluation {_score_in(event.metrics)}")
        if event.kind in ("episode", "learning", "evaluation") and not self._is_offline:
            self._diagnose(event)
        self._status(event)
        done, whole = (steps - self._first_step for steps in (event.step, event.total_steps))
        if self._bar is None and (tenths := 10 * done // max(whole, 1)) > self._tenths:
            self._tenths = tenths
            _say(self._status.text(event))

    def _say(self, text: str) -> None:
        if self._bar is not None:
            self._bar.clear()
        _say(text)

    def __exit__(self, _: object, error: BaseException | None, *rest: object) -> None:
        if self._bar is not None:
            self._bar.close(leave=False)
        if isinstance(error, KeyboardInterrupt):  # a second Ctrl-C, which shows no traceback
            for note in getattr(error, "__notes__", ()):
                print(f"Stopped. {note}", file=sys.stderr)
        if self.agent is None:
            return
        if self._first_step is None:
            _say(f"The run has its {self.agent.steps:,} steps already; --steps sets a new total.")
            return
        seconds = time.monotonic() - self._started
        _say(f"Trained {self.agent.preset} to {self.agent.steps:,} steps in {seconds:.1f} s.")
        wait = self.agent.settings.delay_setting
        if self.agent.steps <= (first := self.agent.settings.delay) and not self._is_offline:
            _say(f"It has learnt nothing yet: that starts after {first:,} steps (--set {wait}=N).")
        if self._evaluation is not None and self._evaluation.step == self.agent.steps:
            metrics = self._evaluation.metrics
            cut = f", {metrics['cut']} of them cut short" if metrics["cut"] else ""
            _say(f"Final policy: {_score_in(metrics)}{cut}.")
        for name, text in self._diagnosis.verdict() if self._diagnosis else ():
            _say(wrapped(f"Diagnosis, {name}: {text}"))
        folder = str(self._folder)
        playing = command_line([folder, *self._env, *self._parts])
        _say(f"Next: tolman eval {playing}")
        _say(f"      tolman report {command_line([folder])}\n      tolman watch {playing}")
        if self.agent._spec.seats is not None:
            _say(f"      tolman play {playing}")
        mask = ["--mask"] * self.agent._runtime.needs_mask
        _say(f"      tolman export {command_line([folder, *mask, *self._parts])}")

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
                    self._say(wrapped(f"step {event.step:,}  warning, {name}: {text}"))


def _score_in(line: Mapping[str, Any]) -> str:
    success = f"success rate {line['success_rate']:.0%}, return " if "success_rate" in line else ""
    return success + stated(line["mean"], line["standard_error"], line["episodes"])


def _say(text: str) -> None:
    """A reader that has gone, as `head` does, must not end the run."""
    try:
        print(text, flush=True)
    except OSError:
        os.dup2(nowhere := os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        os.close(nowhere)
