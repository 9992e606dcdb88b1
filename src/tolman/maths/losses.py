"""Losses and their gradients, element by element."""

from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from tolman.experience import AnyArray

_LARGEST_LOG_RATIO = 20.0  # keeps the exponential finite


def td_loss(
    value: Array, target: Array, kind: Literal["huber", "squared", "clamped"], threshold: float
) -> Array:
    """`clamped` moves the target to within `threshold` of the value, then squares the error."""
    if kind == "huber":
        return jnp.asarray(optax.huber_loss(value, target, delta=threshold))
    if kind == "clamped":
        target = jax.lax.stop_gradient(jnp.clip(target, value - threshold, value + threshold))
    return jnp.square(value - target)


def quantile_loss(quantiles: Array, samples: Array, threshold: float) -> Array:
    """Of K `quantiles` [..., K], at the midpoints of K equal shares, on `samples` [..., M]; [...].

    Within `threshold` it is quadratic, like Huber's. Dabney et al. (2018), equations 8 to 10.
    """
    count = quantiles.shape[-1]
    levels = (np.arange(count, dtype=np.float32)[:, None] + 0.5) / count
    errors = samples[..., None, :] - quantiles[..., None]
    size = optax.huber_loss(errors, delta=threshold) / threshold if threshold else jnp.abs(errors)
    return (jnp.where(errors < 0, 1 - levels, levels) * size).mean(-1).sum(-1)


def policy_loss(log_ratio: Array, advantage: Array, clip: float) -> Array:
    """`log_ratio` is of an action's probability now to when it was taken.

    At 0 the gradient is that of REINFORCE. A `clip` makes it PPO's (Schulman et al., 2017).
    """
    ratio = jnp.exp(jnp.minimum(log_ratio, _LARGEST_LOG_RATIO))
    limited = jnp.clip(ratio, 1 - clip, 1 + clip) if clip else ratio
    return -jnp.where(ratio * advantage <= limited * advantage, ratio, limited) * advantage


def invert_gradient(slope: Array, action: Array) -> Array:
    """Scales ∂Q/∂a by the share of [-1, 1] that is left in its direction.

    Beyond a bound that share is negative, which turns the action back. Hausknecht and Stone (2016).
    """
    return slope * jnp.where(slope > 0, 1 - action, action + 1) / 2


def per_step(weight: AnyArray) -> Array:
    """Weights [N] whose sum over losses is a mean, in which padding does not count."""
    return jnp.asarray(weight) / jnp.maximum((weight > 0).sum(), 1)
