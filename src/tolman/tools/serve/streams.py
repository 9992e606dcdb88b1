"""The process's side of the protocol: its standard streams and its signals. Imports no JAX."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from tolman.tools.serve.messages import LONGEST_LINE

_CHUNK = 2**16
_STOPS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]


@contextmanager
def private_stdout() -> Iterator[BinaryIO]:
    """Standard output. From now on whatever else writes there, even from C, reaches stderr."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    try:
        yield replies
    finally:
        with suppress(OSError):  # the client has gone, and its last reply is still in the buffer
            replies.close()


def lines_of(stream: BinaryIO) -> Iterator[bytes]:
    """Of a line that is too long, just enough is kept to show that it is."""
    while line := stream.readline(LONGEST_LINE + 1):
        rest = line if len(line) > LONGEST_LINE else b""
        while rest and not rest.endswith(b"\n"):
            rest = stream.readline(_CHUNK)
        yield line


class Signals:
    """A signal to stop takes effect at once while waiting for the client, and otherwise later."""

    def __init__(self) -> None:
        self.received = 0
        self.is_waiting = False

    @contextmanager
    def caught(self) -> Iterator[None]:
        # One that is ignored, as under nohup, stays so.
        heeded = [number for number in _STOPS if signal.getsignal(number) != signal.SIG_IGN]
        before = {number: signal.signal(number, self._receive) for number in heeded}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def _receive(self, number: int, _: object) -> None:
        self.received = number
        if self.is_waiting:
            self.is_waiting = False
            raise KeyboardInterrupt
