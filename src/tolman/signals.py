"""Ctrl-C, SIGTERM and SIGHUP, put off until what is in hand can be saved."""

import os
import signal
import sys
import threading
from _thread import interrupt_main
from collections.abc import Iterator
from contextlib import contextmanager
from traceback import walk_stack
from types import FrameType
from typing import Any

_STOPS = [
    getattr(signal, name)
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
    if hasattr(signal, name)
]
_RETRY_SECONDS = 0.05
_HUNG_SECONDS = 5.0  # well within a scheduler's grace period


class Interrupted(KeyboardInterrupt):
    """A signal has ended a block that `Signals.at_once` marked as safe to end."""


class Insisted(KeyboardInterrupt):
    """A second Ctrl-C, which waits for nothing."""


class Signals:
    def __init__(self) -> None:
        self.received = 0
        """The number of the first signal; 0 if none has come."""
        self._is_prompt = self._is_reminded = False
        self._may_hang, self._reminder = "", threading.Timer(0, int)

    @contextmanager
    def deferred(self, *, only_ctrl_c: bool = False, may_hang: str = "") -> Iterator[None]:
        """Notes the signals that the program neither handles nor ignores. A second Ctrl-C acts.

        What the package `may_hang` has called is `Interrupted` if it keeps a signal waiting.
        """
        self._may_hang = may_hang
        is_main = threading.current_thread() is threading.main_thread()
        defaults = signal.SIG_DFL, signal.default_int_handler
        stops = [signal.SIGINT] if only_ctrl_c else _STOPS
        heeded = [number for number in stops if is_main and signal.getsignal(number) in defaults]
        before = {number: signal.signal(number, self._receive) for number in heeded}
        try:
            yield
        finally:
            self._may_hang = ""
            self._reminder.cancel()
            if self._reminder.is_alive():
                self._reminder.join()
            for number, handler in before.items():
                signal.signal(number, handler)

    @contextmanager
    def at_once(self, *, even_if_earlier: bool = True) -> Iterator[None]:
        """Raises `Interrupted` when a signal comes, or has come earlier."""
        try:
            self._is_prompt = True
            if even_if_earlier:
                self.check()
            yield
        finally:
            self._is_prompt = False

    def check(self) -> None:
        """Raises `Interrupted` if a signal has come. A fork's hooks can swallow the first raise."""
        if self.received:
            raise Interrupted

    def obey(self) -> None:
        """Ends the program as the signal that came would have, but lets it clean up."""
        if self.received == signal.SIGINT:
            raise KeyboardInterrupt
        if self.received:
            raise SystemExit(128 + self.received)

    def _receive(self, number: int, frame: FrameType | None) -> None:
        is_reminder, self._is_reminded = self._is_reminded, False
        if number == self.received == signal.SIGINT and not is_reminder:
            raise Insisted
        if self._may_hang and (is_reminder or not self.received):
            self._reminder = threading.Timer(_HUNG_SECONDS, self._remind)
            self._reminder.start()
        self.received = self.received or number
        if is_reminder and self._may_hang and _our_innermost(frame).startswith(self._may_hang):
            raise Interrupted
        if self._is_prompt:
            self._is_prompt = False
            raise Interrupted

    def _remind(self) -> None:
        """Only a real signal ends a blocking call, and Windows cannot send one to a thread."""
        self._is_reminded = True
        if sys.platform == "win32":
            interrupt_main(signal.Signals(self.received))
        else:
            signal.pthread_kill(threading.main_thread().ident or 0, self.received)


def _our_innermost(frame: FrameType | None) -> str:
    """The module of Tolman's that is running there, or is waiting for other code."""
    modules = (each.f_globals.get("__name__", "") for each, _ in walk_stack(frame))
    return next((name for name in modules if name.startswith("tolman.")), "")


@contextmanager
def repeating_swallowed_ctrl_c() -> Iterator[None]:
    """Python drops an interrupt that lands in a hook, such as JAX's for the garbage collector."""
    before = sys.unraisablehook

    def hook(unraisable: Any) -> None:
        if unraisable.exc_type is KeyboardInterrupt:
            threading.Timer(_RETRY_SECONDS, interrupt_main).start()
        else:
            before(unraisable)

    sys.unraisablehook = hook
    try:
        yield
    finally:
        sys.unraisablehook = before


def _restore_defaults() -> None:
    """A simulator that an environment forks must still end when it is told to."""
    for number in _STOPS:
        if isinstance(getattr(signal.getsignal(number), "__self__", None), Signals):
            is_ctrl_c = number == signal.SIGINT
            signal.signal(number, signal.default_int_handler if is_ctrl_c else signal.SIG_DFL)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restore_defaults)
