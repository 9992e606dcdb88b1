"""Targets for value learning."""

from typing import Literal, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.experience import AnyArray

WIDEST_REWARD_GAP, _MOST_UNITS, _OTHERS_TO_AN_OUTLIER = 1000, 30, 4
Rewards = TypeVar("Rewards", Array, np.ndarray)


def advantages(
    reward: AnyArray,
    value: Array,
    next_value: Array,
    terminated: AnyArray,
    first: AnyArray,
    gamma: float,
    lambda_: float,
) -> Array:
    """Generalised advantage estimates of successive steps; all arrays are [T, N].

    A step that is `first` in its episode passes nothing back, so a truncated episode ends on its
    own `next_value`. With λ = 1 these are n-step returns less `value`. Schulman et al. (2016).
    """
    errors = reward + gamma * jnp.where(terminated, 0, next_value) - value

    def step(later: Array, now: tuple[AnyArray, AnyArray, AnyArray]) -> tuple[Array, Array]:
        error, terminated, first = now
        estimate = gamma * lambda_ * jnp.where(terminated, 0, later) + error
        return jnp.where(first, 0, estimate), estimate

    steps = errors, terminated, first
    return jax.lax.scan(step, jnp.zeros_like(errors[0]), steps, reverse=True)[1]


def share_advantages(advantage: Array, reward: AnyArray, acted: AnyArray, most: float) -> Array:
    """Moves each member's advantage towards its team's mean; all arrays are [..., members].

    It moves by `most` times the correlation of teammates' rewards: all the way if they are shared,
    and not at all if they are independent or opposed.
    """
    count = acted.sum(-1, keepdims=True)
    centred = jnp.where(acted & (count > 1), reward - reward.mean(where=acted), 0)
    of_others = (centred.sum(-1, keepdims=True) - centred) / jnp.maximum(count - 1, 1)
    variance = jnp.square(centred).sum()
    agreement = jnp.where(variance > 0, (centred * of_others).sum() / variance, 0).clip(0, 1)
    mean = jnp.where(acted, advantage, 0).sum(-1, keepdims=True) / jnp.maximum(count, 1)
    return advantage + most * agreement * (mean - advantage)


def clip_rewards(rewards: Rewards, kind: Literal["none", "sign", "clamp"]) -> Rewards:
    if kind == "sign":
        return (np if isinstance(rewards, np.ndarray) else jnp).sign(rewards)  # type: ignore[no-any-return]
    return rewards.clip(-1, 1) if kind == "clamp" else rewards


def without_outliers(rewards: Array, unit: Array | float) -> Array:
    """Clips a few rewards that dwarf the many others of a batch, and the `unit` of those so far.

    A goal may pay very much more than a step costs, so the gap that is allowed is wide. If more
    than one step in 30² pays beyond it, the unit grows until nothing is clipped.
    """
    size = jnp.abs(rewards)
    is_top = _MOST_UNITS * size >= size.max()
    others = jnp.where(is_top, 0, size)
    limit = jnp.maximum(WIDEST_REWARD_GAP * others.max(), _MOST_UNITS * unit)
    are_few = _OTHERS_TO_AN_OUTLIER * is_top.sum() <= (others > 0).sum()
    return jnp.where(are_few, rewards.clip(-limit, limit), rewards)


def project(points: Array, mass: Array, support: np.ndarray) -> Array:
    """Moves `mass` [..., M] at `points` [..., M] on to an increasing `support` [K], as [..., K].

    Each point is shared between its two neighbours, which keeps the mean of all that lies inside
    the support. Bellemare, Dabney and Munos (2017), equation 7, for any spacing.
    """
    gaps = np.diff(support)
    below, above = np.append(gaps[0], gaps), np.append(gaps, gaps[-1])
    offset = jnp.clip(points, support[0], support[-1])[..., None] - support
    share = jnp.maximum(0, 1 - jnp.maximum(offset / above, -offset / below))
    return (mass[..., None] * share).sum(-2)
