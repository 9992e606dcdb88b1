"""What tells one environment from another, so that fine-tuning knows of a change."""

import inspect
import weakref
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from tolman.envs.info import flatten

_NO_PART_OF_A_TASK = "class", "render_mode", "seed", "port", "num_threads"
_FIRST_SEEN: dict[int, dict[str, str]] = {}  # by the identity of each living environment


def of(env: Any) -> dict[str, str]:
    """Its class, and the attributes that are named after its constructor's parameters.

    They are as they were when first seen, since one such as `stock` may be its state too.
    """
    if id(env) not in _FIRST_SEEN:
        values = dict(getattr(getattr(env, "spec", None), "kwargs", {}))
        with suppress(TypeError, ValueError):
            names = inspect.signature(type(env)).parameters
            values |= {name: vars(env)[name] for name in names if name in vars(env)}
        weakref.finalize(env, _FIRST_SEEN.pop, id(env), None)
        _FIRST_SEEN[id(env)] = {"class": type(env).__name__} | in_words(values)
    return _FIRST_SEEN[id(env)]


def in_words(arguments: Mapping[str, Any]) -> dict[str, str]:
    """Those that are numbers or text, or a few of them. 5 and 5.0 read the same."""
    words = {}
    for name, value in arguments.items():
        if name not in _NO_PART_OF_A_TASK and (flat := flatten(value, longest=64)):
            parts = (str(v) if isinstance(v, str | bool) else f"{v:.10g}" for v in flat.values())
            words[name] = ", ".join(parts)[:200]
    return words
