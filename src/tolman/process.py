"""Process-wide tuning. Importing Tolman does none of this; the command line does all of it."""

import ctypes
import os
import platform

import platformdirs

_MALLOC_OPTIONS = {
    "M_TRIM_THRESHOLD": (-1, 2**30),
    "M_MMAP_THRESHOLD": (-3, 2**28),
    "M_ARENA_MAX": (-8, 1),
}
_CACHE_BYTES = 2**28


def tune_process(*, cache: bool = True) -> None:
    """Makes this process as fast as the command line. Call it before anything uses JAX.

    It makes JAX's CPU calls synchronous, tells glibc to keep large freed blocks, and with `cache`
    keeps compiled code in the user's cache folder, or in `JAX_COMPILATION_CACHE_DIR`.
    """
    if platform.libc_ver()[0] == "glibc":
        # Otherwise each update maps its scratch memory afresh, and pays for every page again.
        for option, value in _MALLOC_OPTIONS.values():
            ctypes.CDLL(None).mallopt(option, value)

    import jax

    jax.config.update("jax_cpu_enable_async_dispatch", False)
    if cache:
        default = platformdirs.user_cache_path("tolman") / "compiled"
        folder = os.environ.get("JAX_COMPILATION_CACHE_DIR", str(default))
        jax.config.update("jax_compilation_cache_dir", folder)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
