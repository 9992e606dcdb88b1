"""What XLA has to be told, to compile well for a CPU."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

Tree = TypeVar("Tree")

# Leave sums and element-wise work to XLA's own kernels, which are quicker at our sizes.
_CPU_OPTIONS: dict[str, Any] = {
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
}


def jit(function: Callable[..., Any], **arguments: Any) -> Any:
    return jax.jit(function, compiler_options=_options(), **arguments)


@cache
def _options() -> dict[str, Any] | None:
    try:
        jax.jit(lambda: None).lower().compile(_CPU_OPTIONS)
    except jax.errors.JaxRuntimeError:  # the option is experimental, so a later JAX may drop it
        return None
    return _CPU_OPTIONS


def materialize(x: Tree) -> Tree:
    """Makes XLA compute `x` once, instead of again inside each kernel that reads it.

    On a CPU it fuses across a plain barrier, but not across a conditional.
    """

    def behind_conditional(x: Tree) -> Any:
        zeros = partial(jax.tree.map, jnp.zeros_like)
        return lax.cond(lax.optimization_barrier(True), lambda x: x, zeros, x)

    kept: Tree = lax.platform_dependent(x, cpu=behind_conditional, default=lambda x: x)
    return kept
