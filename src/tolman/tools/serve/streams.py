"""Reads the lines of the protocol."""

from collections.abc import Iterator
from typing import BinaryIO

from tolman.tools.serve.messages import LONGEST_LINE

_CHUNK = 2**16


def lines_of(stream: BinaryIO) -> Iterator[bytes]:
    """Of a line that is too long, just enough is kept to show that it is."""
    while line := stream.readline(LONGEST_LINE + 1):
        rest = line if len(line) > LONGEST_LINE else b""
        while rest and not rest.endswith(b"\n"):
            rest = stream.readline(_CHUNK)
        yield line
