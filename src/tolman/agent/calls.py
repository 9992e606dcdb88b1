"""What guards a user's calls to an agent: one at a time, and flags that are flags."""

import threading
from collections.abc import Mapping
from typing import Any

import numpy as np

from tolman.agent.runtime import Runtime
from tolman.errors import UsageError, Warnings
from tolman.subprocesses import refuse_fork

_ORDER = "Check the order of the arguments: `observe` takes obs, reward, terminated and truncated."


class Turns:
    """In a `with` block, a thread has the agent to itself."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._lock = runtime, threading.RLock()
        self._last_actor, self._handovers = 0, 0

    def __enter__(self) -> None:
        refuse_fork()  # first, since a fork may have copied the lock while it was held
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def note_actor(self, is_learning: bool) -> None:
        """Turns do not keep threads' episodes apart."""
        if (actor := threading.get_ident()) == self._last_actor:
            return
        self._last_actor, self._handovers = actor, self._handovers + 1
        settings, core = self._runtime.settings, self._runtime.core
        remembers = settings.history > 1 or settings.action_repeat > 1 or core.algorithm.carry_size
        if self._handovers > 2 and (is_learning or remembers or core.transform.remembers):
            self._runtime.warnings.once(
                "threads",
                "Several threads call `act` on an agent that learns, or remembers its episode. If "
                "they play different episodes, give each its own agent.frozen_copy().",
            )


def read_end_flags(name: str, given: Any, warnings: Warnings) -> np.ndarray:
    """`terminated` or `truncated`, as booleans of any shape."""
    if isinstance(given, Mapping) and not given:
        warnings.once("info", f"`{name}` is an empty dict, such as `info`, and no flag. {_ORDER}")
        return np.array(False)
    try:
        flags = np.asarray(False if given is None else given)
        if flags.dtype == bool or ((flags == 0) | (flags == 1)).all():
            return flags.astype(bool, copy=False)
        if (
            flags.dtype.kind in "iuf" and (flags == np.abs(np.round(flags))).all()
        ):  # perhaps a sum of flags
            warnings.once("count", f"`{name}` is {given!r:.100}, which counts as true. {_ORDER}")
            return flags.astype(bool)
    except ValueError:  # it is ragged
        pass
    raise UsageError(f"`{name}` must be true or false, not {given!r:.100}. {_ORDER}")


def read_end_flag(name: str, given: Any, warnings: Warnings) -> bool:
    if (flags := read_end_flags(name, given, warnings)).size != 1:
        raise UsageError(f"`{name}` must be one flag, not {given!r:.100}. {_ORDER}")
    return bool(flags.item())


def warn_of_lone_mask(obs: Any, mask: Any, warnings: Warnings) -> None:
    if obs is None and mask is not None:
        warnings.once(
            "lone mask",
            "`observe` ignores a mask without its observation. Give both to the next `act`.",
        )
