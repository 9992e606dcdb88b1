"""Chooses and reads entries along the axis of actions."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.experience import AnyArray

FEW_ACTIONS = 256


def best_action(values: Array, mask: AnyArray) -> Array:
    """The index of the largest legal entry on the last axis."""
    return jnp.where(mask, values, -jnp.inf).argmax(-1)


def pick(values: AnyArray, action: AnyArray) -> Array:
    """`values` [..., actions, K] at `action` [...], as [..., K].

    Among few it is a masked sum, because the gradient of a gather is a scatter, slow on a CPU.
    """
    if values.shape[-2] > FEW_ACTIONS:
        index = jnp.expand_dims(action, range(values.ndim - 2 - action.ndim))[..., None, None]
        return jnp.take_along_axis(jnp.asarray(values), index, -2, mode="clip")[..., 0, :]
    chosen = action[..., None] == np.arange(values.shape[-2], dtype=np.int32)
    return jnp.where(chosen[..., None], values, 0).sum(-2)
