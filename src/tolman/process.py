"""Tunes this process, which the command line does and importing does not."""

import ctypes
import gc
import math
import os
import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from tolman.signals import Signals

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # glibc's numbers for `mallopt`
_CACHE_BYTES = 2**28
_OBJECTS_PER_COLLECTION = 20_000
_SMALL_UPDATE = 10**7  # weights × batch size

_STRAIGHT_AFTER = 0.2  # seconds

_may_size_thread_pool = False
_loading = 0.0, -math.inf  # when Tolman last began to load its code, and when it had


@contextmanager
def loading() -> Iterator[None]:
    """To the user, the imports that lead straight to a call are part of that call."""
    global _loading
    began = start_of_call()
    yield
    _loading = began, time.monotonic()


def start_of_call() -> float:
    """As a reading of `time.monotonic`."""
    global _loading
    (began, ended), now, _loading = _loading, time.monotonic(), (0.0, -math.inf)
    return began if now - ended < _STRAIGHT_AFTER else now


def tune_process(*, cache: bool = True) -> None:
    """Makes this process as fast as the command line. Call it before anything uses JAX.

    JAX's CPU calls become synchronous, and use one thread if the first agent is small. glibc keeps
    large freed blocks, and Python collects garbage less often. With `cache`, compiled code is kept
    in the user's cache folder, or in `JAX_COMPILATION_CACHE_DIR`.
    """
    global _may_size_thread_pool
    _may_size_thread_pool = "PJRT_NPROC" not in os.environ
    gc.set_threshold(_OBJECTS_PER_COLLECTION)  # importing and tracing make very many
    if platform.libc_ver()[0] == "glibc":
        # Otherwise each update maps its scratch memory afresh, and pays for every page again.
        for option, value in ((_TRIM_THRESHOLD, 2**30), (_MMAP_THRESHOLD, 2**28), (_ARENA_MAX, 1)):
            ctypes.CDLL(None).mallopt(option, value)

    signals = Signals()
    with signals.deferred(only_ctrl_c=True):  # an interrupt can crash its extensions' start
        import jax
    signals.obey()

    jax.config.update("jax_cpu_enable_async_dispatch", False)
    if not cache:
        return
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if not jax.config.values["jax_compilation_cache_dir"]:
        folder = platformdirs.user_cache_path("tolman") / "compiled"
        _drop_torn_entries(folder)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)


def _drop_torn_entries(folder: Path) -> None:
    """JAX stamps an entry once it is written. One that a kill left unstamped jams the cache."""
    with suppress(OSError):
        for entry in folder.glob("*-cache"):
            if not entry.with_name(entry.name.removesuffix("cache") + "atime").exists():
                entry.unlink()


def size_thread_pool(weights: int, batch_size: int, has_images: bool) -> None:
    """Starts a tuned process's JAX with one thread, if handing work over would cost more.

    Convolutions do gain from more, but only where the environments leave cores to spare.
    """
    global _may_size_thread_pool
    could_use_more = has_images and (os.cpu_count() or 1) > 2
    if _may_size_thread_pool and weights * batch_size < _SMALL_UPDATE and not could_use_more:
        import jax

        os.environ["PJRT_NPROC"] = "1"  # XLA reads it once, when it starts
        try:
            jax.devices()
        finally:
            del os.environ["PJRT_NPROC"]
    _may_size_thread_pool = False
