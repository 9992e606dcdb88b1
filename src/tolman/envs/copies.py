"""Finds out whether the copies of an environment keep to themselves."""

import copy
import hashlib
import inspect
import logging
import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from enum import Enum
from itertools import islice
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle
import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from pettingzoo import AECEnv, ParallelEnv

from tolman.errors import Warnings

_MOST_OBJECTS, _MOST_ITEMS = 5000, 64
_DATA_BYTES = 2**20  # a larger array is taken for data, which nothing writes to
_CONSTANTS = (
    *(type, ModuleType, str, bytes, int, float, type(None), Enum, PurePath, np.generic, np.dtype),
    *(gymnasium.Space, EnvSpec, logging.Logger),
)
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


class Sharing:
    """The objects that two copies both hold, by their names in the first."""

    def __init__(self, first: Any, second: Any, warnings: Warnings) -> None:
        theirs, self._warnings = _held_by(second), warnings
        self._shared = {
            name: held
            for key, (name, held) in _held_by(first).items()
            if key in theirs
            and not isinstance(held, tuple | FunctionType | MethodType | BuiltinFunctionType)
        }

    def is_harmless(self, glimpse: Callable[[], object]) -> bool:
        """Whether a seed alone fixes an episode, whatever this copy or any other has played.

        `glimpse` begins an episode from one seed, and gives all that can be known of it.
        """
        shared = list(self._shared.values())
        if any(
            isinstance(held, Iterator | gymnasium.Env | ParallelEnv | AECEnv) for held in shared
        ):
            return False
        stores: list[Any] = [getattr(held, "__dict__", held) for held in shared]
        stores = [store for store in stores if isinstance(store, list | deque | set | dict)]
        before, contents = fingerprint(shared), [copy.copy(store) for store in stores]
        first, second = fingerprint(glimpse()), fingerprint(glimpse())
        if fingerprint(shared) == before:
            return first == second and None not in (first, before)
        for store, earlier in zip(stores, contents, strict=True):  # such as cases that it took
            store.clear()
            (store.update if isinstance(store, set | dict) else store.extend)(earlier)
        return False

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Warns if a step changes something shared in place. A log that grows does no harm."""

        def look(held: Any) -> tuple[int, bytes | None]:
            return len(held) if isinstance(held, list | deque | set | dict) else 0, fingerprint(
                held
            )

        before = {n: look(h) for n, h in self._shared.items() if not isinstance(h, _GENERATORS)}
        yield
        for name, (size, digest) in before.items():
            if (now := look(self._shared[name]))[0] == size and now[1] != digest:
                self._warnings.once(
                    "sharing",
                    f"The copies of the environment share one object, {name}, which changes as "
                    "they step. If it holds the simulation's state, they corrupt each other's "
                    "episodes: make it anew for each copy, or give one instance to train on.",
                )


def fingerprint(value: object) -> bytes | None:
    """Of all the data that would go to another process with it; None if it cannot be sent."""
    digest = hashlib.sha1(usedforsecurity=False)
    try:
        cloudpickle.dump(value, SimpleNamespace(write=digest.update))
    except Exception:  # a user's `__reduce__` may raise anything
        return None
    return digest.digest()


def _held_by(env: Any) -> dict[int, tuple[str, Any]]:
    """By their identities, nearest first."""
    found: dict[int, tuple[str, Any]] = {}
    waiting = deque([("env", env)])
    while waiting and len(found) < _MOST_OBJECTS:
        name, held = waiting.popleft()
        is_data = isinstance(held, np.ndarray) and held.nbytes > _DATA_BYTES
        if not (is_data or isinstance(held, _CONSTANTS) or id(held) in found):
            found[id(held)] = name, held
            waiting += ((name + step, part) for step, part in _parts_of(held))
    return found


def _parts_of(held: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(held, dict | list | tuple | deque):
        items = held.items() if isinstance(held, dict) else enumerate(held)
        yield from ((f"[{key!r}]", item) for key, item in islice(items, _MOST_ITEMS))
    elif isinstance(held, MethodType):
        yield ".__self__", held.__self__
    elif not isinstance(held, FunctionType):
        of_class = {}
        if isinstance(held, gymnasium.Env | ParallelEnv | AECEnv):
            of_class = dict(vars(type(held)))
            for method in (type(held).reset, type(held).step):
                yield from ((f"'s variable {name}", v) for name, v in _outer_variables(method))
        for name, value in {**of_class, **getattr(held, "__dict__", {})}.items():
            if not (
                name.startswith("__") or isinstance(value, property | classmethod | staticmethod)
            ):
                yield f".{name}", value


def _outer_variables(method: Any) -> Iterable[tuple[str, Any]]:
    with suppress(TypeError, ValueError):  # it is no Python function, or has an empty cell
        found = inspect.getclosurevars(method)
        return {**found.globals, **found.nonlocals}.items()
    return ()
