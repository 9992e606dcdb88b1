"""What XLA has to be told, to compile well for a CPU."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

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


def materialize(x: Any, then: Callable[[Any], Any] = lambda x: x) -> Any:
    """`then(x)`, with `x` and the result each computed once, not inside each kernel that reads it.

    On a CPU, XLA fuses across a plain barrier, but not across a conditional.
    """

    def behind_conditional(x: Any) -> Any:
        def zeros(x: Any) -> Any:
            return jax.tree.map(jnp.zeros_like, jax.eval_shape(then, x))

        return lax.cond(lax.optimization_barrier(True), then, zeros, x)

    return lax.platform_dependent(x, cpu=behind_conditional, default=then)
