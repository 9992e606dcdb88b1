"""What starting a child process takes, and what being one does."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

from tolman.errors import UsageError

_has_lost_threads = False

OUT_OF_CTRL_C: dict[str, Any] = {
    "start_new_session": True,
    "creationflags": getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # Windows's way
}
"""Arguments of `Popen`, for a child that a terminal's Ctrl-C is not to reach."""
WRITES_UTF_8 = {"PYTHONIOENCODING": "utf-8:backslashreplace"}
"""Variables for a child whose output is redirected, which on Windows could not hold an ε."""


@contextmanager
def private_stdout() -> Iterator[BinaryIO]:
    """Standard output. From now on whatever else writes there, even from C, reaches stderr."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    try:
        yield replies
    finally:
        with suppress(OSError):  # the reader has gone, and its last reply is still in the buffer
            replies.close()


def refuse_fork() -> None:
    """Compiled calls would wait for ever for threads that a fork does not copy."""
    if _has_lost_threads:
        raise UsageError(
            "This process was forked after JAX had started, and JAX does not survive that. Start "
            'it by multiprocessing.get_context("spawn"), or load the agent only after the fork: '
            "in Gunicorn, without --preload."
        )


def _note_fork() -> None:
    global _has_lost_threads
    # JAX has no public way to ask, short of starting it.
    _has_lost_threads = bool(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
