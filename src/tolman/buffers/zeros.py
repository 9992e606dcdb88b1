"""Arrays of zeros, which on Linux take memory only as they are written to."""

import ctypes
import mmap
import sys
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.buffer_callback import buffer_callback

_WORTH_IT = 2**26  # bytes


@partial(jax.jit, static_argnums=0)
def zeros(shapes: tuple[jax.ShapeDtypeStruct, ...]) -> tuple[Array, ...]:
    return tuple(map(_zeros, shapes))


def _zeros(shape: jax.ShapeDtypeStruct) -> Array:
    plain = partial(jnp.zeros, shape.shape, shape.dtype)
    if sys.platform != "linux" or shape.size * shape.dtype.itemsize < _WORTH_IT:
        return plain()
    # XLA would write every zero, and cannot update in place an array that NumPy has made.
    untouched: Array = lax.platform_dependent(cpu=buffer_callback(_discard, shape), default=plain)
    return untouched


def _discard(_: object, out: Any) -> None:
    """Hands its whole pages back to the kernel, which gives zeros for them at their next use."""
    data = np.asarray(out).reshape(-1).view(np.uint8)
    data[: mmap.PAGESIZE] = data[-mmap.PAGESIZE :] = 0
    start = -data.ctypes.data % mmap.PAGESIZE
    size = (len(data) - start) // mmap.PAGESIZE * mmap.PAGESIZE
    pages = ctypes.c_void_p(data.ctypes.data + start), ctypes.c_size_t(size)
    if sys.platform != "linux" or ctypes.CDLL(None).madvise(*pages, mmap.MADV_DONTNEED):
        data[:] = 0
