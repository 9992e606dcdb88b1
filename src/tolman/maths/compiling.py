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
# These halve the time to compile, and make the code up to twice as slow.
_HASTY_OPTIONS: dict[str, Any] = {
    "xla_cpu_use_fusion_emitters": False,
    "xla_backend_optimization_level": 1,
}


def jit(function: Callable[..., Any], *, is_rare: bool = False, **arguments: Any) -> Any:
    """A function that `is_rare` runs so seldom that compiling it is most of its cost."""
    compiled = jax.jit(function, compiler_options=_options(is_rare), **arguments)
    return _In32Bits(compiled) if jax.enable_x64.value else compiled


class _In32Bits:
    """A program's 64-bit mode would change the dtypes of an agent's state, and so its files."""

    def __init__(self, compiled: Any) -> None:
        self._compiled = compiled

    def __call__(self, *arguments: Any) -> Any:
        return self.__getattr__("__call__")(*arguments)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def method(*arguments: Any) -> Any:
            with jax.enable_x64(False):
                return getattr(self._compiled, name)(*arguments)

        return method


@cache
def _options(is_hasty: bool) -> dict[str, Any] | None:
    options = _CPU_OPTIONS | (_HASTY_OPTIONS if is_hasty else {})
    try:
        jax.jit(lambda: None).lower().compile(options)
    except jax.errors.JaxRuntimeError:  # they are experimental, so a later JAX may drop one
        return _options(False) if is_hasty else None
    return options


def materialize(x: Any, then: Callable[[Any], Any] = lambda x: x) -> Any:
    """`then(x)`, with `x` and the result each computed once, not inside each kernel that reads it.

    On a CPU, XLA fuses across a plain barrier, but not across a conditional.
    """

    def behind_conditional(x: Any) -> Any:
        def zeros(x: Any) -> Any:
            return jax.tree.map(jnp.zeros_like, jax.eval_shape(then, x))

        return lax.cond(lax.optimization_barrier(True), then, zeros, x)

    return lax.platform_dependent(x, cpu=behind_conditional, default=then)
