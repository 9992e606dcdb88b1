"""Another process that holds some environments, and does to them what it is told.

It is a fresh interpreter: forking is unsafe beside JAX's threads, and `multiprocessing` would run
the user's script again.
"""

import os
import pickle
import subprocess
import sys
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import IO, Any, cast

import cloudpickle

from tolman.envs.info import Info
from tolman.envs.vector import Outcome, VectorEnvs
from tolman.experience import Percept
from tolman.subprocesses import OUT_OF_CTRL_C, WRITES_UTF_8, private_stdout

Opener = Callable[[int], AbstractContextManager[VectorEnvs]]
"""Makes so many environments."""
Reply = tuple[Outcome | None, Percept, list[Info], list[Any]]
_CLOSING_SECONDS = 5


class Helper:
    def __init__(self) -> None:
        variables = {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "JAX_PLATFORMS": "cpu"}
        # It outlives a Ctrl-C, so that the run can stop in good order.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            env=os.environ | variables | WRITES_UTF_8,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            **OUT_OF_CTRL_C,
        )
        self._calls = cast(IO[bytes], self._process.stdin)
        self._replies = cast(IO[bytes], self._process.stdout)

    def open(self, opener: Opener, count: int) -> None:
        self.send(cloudpickle.dumps(opener), count)

    def send(self, *call: Any) -> None:
        """The name of a method of `VectorEnvs`, and its arguments."""
        with suppress(OSError):  # `receive` will tell why
            _write(pickle.dumps(call), self._calls)

    def receive(self) -> Reply:
        """The result of the oldest call, and the environments' percept and infos after it."""
        try:
            reply: Reply | Exception = pickle.load(self._replies)
        except (EOFError, pickle.UnpicklingError):
            raise ChildProcessError(
                f"A process that stepped the environment ended with status {self._process.wait()}. "
                "With env_processes=1 it is stepped in the training process."
            ) from None
        if isinstance(reply, Exception):
            raise reply
        return reply

    def close(self) -> None:
        """The end of its input makes it close its environments, also if this process is killed."""
        with suppress(OSError, subprocess.TimeoutExpired):
            self._calls.close()
            self._process.wait(_CLOSING_SECONDS)
        self._process.kill()
        self._process.wait()
        self._replies.close()


def _write(message: bytes, pipe: IO[bytes]) -> None:
    pipe.write(message)
    pipe.flush()


def _serve(calls: IO[bytes], replies: IO[bytes]) -> None:
    opener, count = pickle.load(calls)
    try:
        with pickle.loads(opener)(count) as envs:
            while cast(Any, calls).peek(1):
                name, *arguments = pickle.load(calls)
                result = getattr(envs, name)(*arguments)
                # Only hindsight reads them as they were given.
                given = (
                    [*map(_sendable, envs.given_infos)] if envs.layout.goal_pairs else envs.infos
                )
                _write(pickle.dumps((result, envs.percept, envs.infos, given)), replies)
    except Exception as error:
        _write(_portable(error), replies)


def _sendable(info: Any) -> dict[Any, Any]:
    kept = {}
    for key, value in dict(info or {}).items():
        with suppress(Exception):
            pickle.dumps(value)
            kept[key] = value
    return kept


def _portable(error: Exception) -> bytes:
    """Pickling drops the traceback, and not every exception survives it."""
    account = "".join(traceback.format_exception(error))
    if not type(error).__module__.startswith("tolman."):
        error.add_note(f"In a process that stepped the environment:\n{account}")
    with suppress(Exception):
        pickle.loads(message := cloudpickle.dumps(error))
        return cast(bytes, message)
    return pickle.dumps(ChildProcessError(account))


if __name__ == "__main__":
    with private_stdout() as output, suppress(EOFError, OSError):
        _serve(sys.stdin.buffer, output)
