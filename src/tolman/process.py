"""Tunes this process, which the command line does, training in part, and importing not at all."""

import ctypes
import gc
import math
import os
import platform
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tolman.machine import usable_cores
from tolman.signals import Signals
from tolman.subprocesses import refuse_fork

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's numbers for `mallopt`
_CACHE_BYTES = 2**28
_OBJECTS_PER_COLLECTION = 20_000
_WORTH_A_THREAD, _SMALL_UPDATE = 2 * 10**6, 10**7  # weights × batch size

_STRAIGHT_AFTER = 0.2  # seconds


_may_size_thread_pool = False
_loading = 0.0, -math.inf  # when Tolman last began to load its code, and when it had


@contextmanager
def loading() -> Iterator[None]:
    """To the user, the imports that lead straight to a call are part of that call."""
    global _loading
    began, was_collecting = start_of_call(), gc.isenabled()
    is_first = "tolman.agent.agent" not in sys.modules
    gc.disable()  # an import makes very many objects, and hardly any garbage
    try:
        yield
    finally:
        if is_first and gc.get_threshold()[0] == _OBJECTS_PER_COLLECTION:  # it is tuned
            gc.freeze()  # which spares every later collection, and the exit
        if was_collecting:
            gc.enable()
    _loading = began, time.monotonic()


def start_of_call() -> float:
    """As a reading of `time.monotonic`."""
    global _loading
    (began, ended), now, _loading = _loading, time.monotonic(), (0.0, -math.inf)
    return began if now - ended < _STRAIGHT_AFTER else now


def tune_for_training() -> None:
    """The part of `tune_process` that takes nothing from the rest of a program."""
    refuse_fork()
    if platform.libc_ver()[0] == "glibc":
        # Otherwise each update maps its scratch memory afresh, and pays for every page again.
        for option, value in ((_TRIM_THRESHOLD, 2**30), (_MMAP_THRESHOLD, 2**28)):
            ctypes.CDLL(None).mallopt(option, value)
    signals = Signals()
    with signals.deferred(only_ctrl_c=True):  # an interrupt can crash its extensions' start
        import jax
    signals.obey()
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # JAX reads it when it starts


def tune_process(*, cache: bool = True) -> None:
    """Makes this process as fast as the command line. Call it before anything uses JAX.

    JAX's CPU calls become synchronous, and if the first agent is small they use one thread. glibc
    keeps large freed blocks, and Python collects garbage less often. With `cache`, compiled code is
    kept in `~/.cache/tolman`, or in `JAX_COMPILATION_CACHE_DIR`.
    """
    global _may_size_thread_pool
    _may_size_thread_pool = "PJRT_NPROC" not in os.environ
    gc.set_threshold(_OBJECTS_PER_COLLECTION)  # importing and tracing make very many
    tune_for_training()
    import jax

    if not cache:
        return
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if not jax.config.values["jax_compilation_cache_dir"]:
        home = os.getenv("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
        folder = Path(home, "tolman", "compiled")
        _drop_torn_entries(folder)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)


def _drop_torn_entries(folder: Path) -> None:
    """JAX stamps an entry once it is written. One that a kill left unstamped jams the cache."""
    with suppress(OSError):
        for entry in folder.glob("*-cache"):
            if not entry.with_name(entry.name.removesuffix("cache") + "atime").exists():
                entry.unlink()


def own_cores() -> int:
    """Those that this process should keep busy. A sweep's trials get theirs as `PJRT_NPROC`."""
    share = os.environ.get("PJRT_NPROC", "")
    return min(int(share), usable_cores()) if share.isdigit() else usable_cores()


def size_thread_pool(work: int, has_images: bool, may_overlap: bool) -> None:
    """Starts a tuned process's JAX with the threads that suit its first agent.

    `work` is weights × batch size. A small update has one thread, since handing parts of it over
    would cost more. Convolutions do gain from more, where the environments leave cores to spare.
    Updates that `may_overlap` the environments' steps run beside them, if they are long enough.
    """
    global _may_size_thread_pool
    if _may_size_thread_pool:
        import jax

        cores = usable_cores()
        if may_overlap and work >= _WORTH_A_THREAD and cores > 1 and not has_images:
            jax.config.update("jax_cpu_enable_async_dispatch", True)
        is_small = work < _SMALL_UPDATE and not (has_images and cores > 2)
        os.environ["PJRT_NPROC"] = str(1 if is_small else cores)  # XLA reads it when it starts
        try:
            jax.devices()
        finally:
            del os.environ["PJRT_NPROC"]
    _may_size_thread_pool = False
