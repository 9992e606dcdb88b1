"""A limit on the weights that may be drawn, so that too large a network is refused unmade."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


class RationError(Exception):
    """The network would have more weights than allowed."""


@dataclass
class _Ration:
    bytes_left: float


_current: ContextVar[_Ration | None] = ContextVar("ration", default=None)


@contextmanager
def rationed(most_bytes: float) -> Iterator[None]:
    token = _current.set(_Ration(most_bytes))
    try:
        yield
    finally:
        _current.reset(token)


def claim(size: int) -> None:
    """Call it before allocating so many bytes of weights."""
    if (ration := _current.get()) is not None:
        ration.bytes_left -= size
        if ration.bytes_left < 0:
            raise RationError("its settings describe more weights than it holds")
