"""Losses on a temporal-difference error, element by element."""

from typing import Literal

import jax
import jax.numpy as jnp
import optax
from jax import Array


def td_loss(
    value: Array, target: Array, kind: Literal["huber", "squared", "clamped"], threshold: float
) -> Array:
    """`clamped` moves the target to within `threshold` of the value, then squares the error."""
    if kind == "huber":
        return jnp.asarray(optax.huber_loss(value, target, delta=threshold))
    if kind == "clamped":
        target = jax.lax.stop_gradient(jnp.clip(target, value - threshold, value + threshold))
    return jnp.square(value - target)
