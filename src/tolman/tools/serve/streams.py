"""The process's side of the protocol: its standard streams. Imports no JAX."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from tolman.tools.serve.messages import LONGEST_LINE

_CHUNK = 2**16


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
