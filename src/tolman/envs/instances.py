"""Lends out the instances of an environment, makes more of them, and closes them."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from threading import Thread
from typing import Any

from tolman.envs.unwrapping import innermost
from tolman.envs.vector import VectorEnvs
from tolman.errors import EnvError

_CLOSING_SECONDS = 3.0  # for all the copies of an environment that has hung
_IN_USE: dict[int, VectorEnvs] = {}  # by the identity of each innermost environment


class OneCopyError(EnvError):
    """No second copy of the environment can exist. Its first argument says why."""

    def __str__(self) -> str:
        return f"{self.args[0]} To train on one copy, set num_envs=1, or pass the instance itself."


class Instances:
    """An `ExitStack` that is given to a method owns what the method gives."""

    def __init__(self, first: Any = None, make: Callable[[], Any] | None = None) -> None:
        """Without `make`, the `first` is the only one, and all who ask share it."""
        self.first, self.make = first, make
        self.has_hung = False
        """Then closing may hang too, and is not waited for long."""
        self._is_lent, self._closing_seconds = False, _CLOSING_SECONDS

    def lend(self, owned: ExitStack) -> Any:
        """The first, or while that is out, a copy."""
        if self.make is not None and self._is_lent:
            return self.copy(owned)
        self._is_lent = True
        owned.callback(setattr, self, "_is_lent", False)
        return self.first

    def copy(self, owned: ExitStack) -> Any:
        assert self.make is not None
        try:
            env = self.make()
        except Exception as error:
            raise OneCopyError(
                f"A further copy of the environment cannot be made: {error!r}. It may hold a port, "
                "a file or a device."
            ) from error
        if innermost(env) is innermost(self.first):
            raise OneCopyError(
                "The factory returned the same environment twice, bare or in new wrappers, so the "
                "copies would share it. Make a new one at each call."
            )
        owned.push(partial(self.close, env))
        return env

    def close(self, env: Any, error_type: object = None, *_: object) -> None:
        """What has ended a run may have broken the environment too, and is the better news."""
        if self.has_hung:
            (closing := Thread(target=env.close, daemon=True)).start()
            closing.join(self._closing_seconds)
            self._closing_seconds *= not closing.is_alive()
            return
        try:
            env.close()
        except Exception:
            if error_type is None:
                raise


def claim(copies: list[Any], envs: VectorEnvs, owned: ExitStack) -> None:
    """Whoever is already playing on one of the `copies` learns that its episodes are lost."""
    for key in (id(innermost(env)) for env in copies):
        if (earlier := _IN_USE.setdefault(key, envs)) is envs:
            owned.callback(_IN_USE.pop, key, None)
        else:
            earlier.is_disturbed = True
