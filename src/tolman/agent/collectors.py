"""Which collector a call goes to, as an agent freezes, thaws or changes its number of streams."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

import numpy as np

from tolman.agent.calls import Turns
from tolman.agent.collector import Collector, unexpected_outcome
from tolman.agent.runtime import Runtime
from tolman.maths.randomness import Purpose

Owner = TypeVar("Owner")
Result = TypeVar("Result")
Given = ParamSpec("Given")


class Collectors:
    """One that records, and frozen ones that play. With the runtime, they are an agent's state."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.turns = runtime, Turns(runtime)
        self.learning = True
        self.recorder: Collector | None = None
        self.players: dict[int, Collector] = {}  # by their number of streams
        self.has_gap = False  # frozen steps have passed since the recorder's last
        # Of `VectorInterface`: the environments whose episode has just ended, and of those, the
        # ones whose final observation was given.
        self.autoreset = True
        self.resetting, self.has_final = np.zeros((2, runtime.settings.num_envs), bool)

    def new(self, streams: int, *, recording: bool = False) -> Collector:
        runtime, purpose = self.runtime, Purpose.EXPLORATION if recording else Purpose.FROZEN_PLAY
        entropy = runtime.spec.seed, purpose, runtime.clock.steps, *runtime.lineage
        return Collector(runtime, streams, entropy, recording=recording)

    def start_recording(self, streams: int) -> Collector:
        self.end_episodes()
        self.runtime.use_streams(streams)
        self.recorder, self.has_gap = self.new(streams, recording=True), False
        return self.recorder

    def for_act(self, streams: int) -> Collector:
        self.turns.note_actor(self.learning)
        if not self.learning:
            return self._player(streams)
        if (recorder := self.current(streams)) is None:
            return self.start_recording(streams)
        self.players.clear()  # their episodes are missing these steps
        return recorder

    def for_observe(self, streams: int) -> Collector:
        if not self.learning or self.has_gap:
            return self._player(streams)
        if (recorder := self.current(streams)) is None:
            raise unexpected_outcome()
        return recorder

    def current(self, streams: int) -> Collector | None:
        """The one whose episodes an `act` would go on with, if there is one."""
        if not self.learning:
            return self.players.get(streams)
        is_open = self.recorder is not None and self.recorder.streams == streams
        return self.recorder if is_open and not self.has_gap else None

    def reset(self) -> None:
        """Frozen, it leaves the recorder to be closed on thawing: a trainer may be using it."""
        self.has_gap |= not self.learning
        self.end_episodes(recorded=self.learning)

    def end_episodes(self, *, recorded: bool = True) -> None:
        for collector in (self.recorder if recorded else None, *self.players.values()):
            if collector is not None:
                collector.end_episodes(np.ones(collector.streams, bool))
        self.resetting[:] = False

    def _player(self, streams: int) -> Collector:
        self.has_gap = True
        if streams not in self.players:
            self.players[streams] = self.new(streams)
        return self.players[streams]


def in_turn(
    method: Callable[Concatenate[Owner, Given], Result],
) -> Callable[Concatenate[Owner, Given], Result]:
    """For a public method of what has `_collectors`."""

    @wraps(method)
    def waiting(owner: Owner, /, *arguments: Given.args, **keywords: Given.kwargs) -> Result:
        with cast(Any, owner)._collectors.turns:
            return method(owner, *arguments, **keywords)

    return waiting
