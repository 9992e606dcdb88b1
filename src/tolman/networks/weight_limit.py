"""A limit on the weights that may be drawn, so that too large a network is refused unmade."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from tolman.errors import SettingError
from tolman.machine import free_memory

_COPIES_OF_WEIGHTS = 10  # with targets, gradients and moments, on the host and in JAX


class WeightLimitError(Exception):
    """The network would have more weights than allowed."""


@dataclass
class _Allowance:
    bytes_left: float


_current: ContextVar[_Allowance | None] = ContextVar("allowance", default=None)


@contextmanager
def weight_limit(most_bytes: float) -> Iterator[None]:
    token = _current.set(_Allowance(most_bytes))
    try:
        yield
    finally:
        _current.reset(token)


@contextmanager
def fitting_memory(stored_bytes: float) -> Iterator[None]:
    """Limits the weights to what can be trained here, and to a file of `stored_bytes`."""
    free = free_memory()
    most = free // _COPIES_OF_WEIGHTS
    try:
        with weight_limit(min(most, stored_bytes)):
            yield
    except WeightLimitError:
        if stored_bytes < most:
            raise
        raise SettingError(
            f"The network needs more than the {free / 1e9:.1f} GB of memory that are free, which "
            f"hold about {most // 4:,} weights in training. Make `hidden` narrower, or the "
            "observations smaller."
        ) from None


def claim(size: int) -> None:
    """Call it before allocating so many bytes of weights."""
    if (allowance := _current.get()) is not None:
        allowance.bytes_left -= size
        if allowance.bytes_left < 0:
            raise WeightLimitError("its settings describe more weights than it holds")
