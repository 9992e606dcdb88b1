"""Compiled functions that update their arguments in place."""

from collections.abc import Callable
from functools import wraps
from itertools import starmap
from typing import Any

import jax

from tolman.maths.compiling import jit


class InPlaceJit:
    """`jit`, for a function whose donated arguments would be lost with its result."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        @wraps(function)
        def in_builtins(*arguments: Any) -> dict[Any, list[Any]]:
            # JAX would rebuild our own classes by Python code, which a Ctrl-C can cut short.
            leaves, structure = jax.tree.flatten(function(*arguments))
            return {structure: leaves}

        self.compiled = jit(in_builtins, **options)

    def __call__(self, *arguments: Any, keep: Callable[[Any], None] = lambda _: None) -> Any:
        """Gives the result to `keep` too, at least once, even if a Ctrl-C lands meanwhile."""
        held: list[dict[Any, list[Any]]] = []
        try:
            held.extend(starmap(self.compiled, (arguments,)))  # in C, where no signal handler runs
            keep(result := _rebuild(held[0]))
        except BaseException:
            if held:
                keep(_rebuild(held[0]))
            raise
        return result


def _rebuild(in_builtins: dict[Any, list[Any]]) -> Any:
    ((structure, leaves),) = in_builtins.items()
    return structure.unflatten(leaves)
