"""Exploration from outside the policy: random actions, and noise on continuous ones."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.errors import SettingError
from tolman.experience import Tensor
from tolman.maths import randomness
from tolman.maths.returns import best_action, pick

_LONGEST_HOLD = 100
_PRIOR_TOLERANCE = 2e-3  # so that 0.333 will do for a third


class Hold(NamedTuple):
    """The random action that each copy is repeating."""

    action: Tensor  # [B, ...]
    remaining: Tensor  # int32 [B]


def read_prior(prior: tuple[float, ...], branches: tuple[int, ...]) -> Tensor:
    """The setting `action_prior` as [branches, actions]; None if it is empty."""
    if not prior:
        return None
    if len(prior) != sum(branches):
        raise SettingError(
            f"action_prior has {len(prior)} numbers, but the agent has {sum(branches)} actions."
        )
    table = np.zeros((len(branches), max(branches)), np.float32)
    table[np.arange(max(branches)) < np.array(branches)[:, None]] = prior
    for total in (total for total in table.sum(1) if abs(total - 1) > _PRIOR_TOLERANCE):
        each = " for each entry of the action" * (len(branches) > 1)
        raise SettingError(f"action_prior must sum to 1{each}, not to {total:.6g}.")
    return table


def explore(
    greedy: Array,
    mask: Array,
    first: Array,
    epsilon: Array,
    hold: Hold | None,
    key: Array,
    prior: Tensor = None,
) -> tuple[Array, Hold | None]:
    """`greedy` [B, ...], or for each copy with chance `epsilon` a random legal action.

    That is uniform, or follows a `prior`. With a `hold` it is temporally extended (Dabney,
    Ostrovski and Barreto, 2021).
    """
    coin, duration = randomness.uniform(randomness.fold(key, 0), (2, len(greedy)))
    is_continuous = greedy.dtype.kind == "f"
    draw = randomness.uniform(randomness.fold(key, 1), (greedy if is_continuous else mask).shape)
    if prior is not None:  # a race of exponential times; the floor lets a mask overrule a zero
        draw = jnp.log(draw) / jnp.maximum(prior, 1e-30)
    random = 2 * draw - 1 if is_continuous else best_action(draw, mask)
    starts = coin < epsilon
    action = jnp.where(starts[:, None], random, greedy)
    if hold is None:
        return action, None
    still_legal = is_continuous or pick(mask[..., None], hold.action).all((1, 2))
    holding = (hold.remaining > 0) & ~first & still_legal
    action = jnp.where(holding[:, None], hold.action, action)
    # P(length ≥ n) = 1/n: the tail of the paper's zeta distribution with μ = 2.
    length = jnp.minimum(1 / duration, _LONGEST_HOLD).astype(np.int32)
    remaining = jnp.where(holding, hold.remaining, jnp.where(starts, length, 1)) - 1
    return action, Hold(action, remaining)


def drift(noise: Array, first: Array, reversion: float, key: Array) -> Array:
    """The next Ornstein-Uhlenbeck noise [B, dimensions], of variance 1, new with each episode.

    With a `reversion` of 1 it is independent Gaussian noise.
    """
    fresh, kept = randomness.normal(key, noise.shape), 1 - reversion
    return jnp.where(first[:, None], fresh, kept * noise + math.sqrt(1 - kept**2) * fresh)
