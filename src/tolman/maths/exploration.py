"""ε-greedy actions, and noise for continuous ones."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.experience import Action, AnyArray
from tolman.maths import randomness
from tolman.maths.indexing import best_action, pick
from tolman.maths.trees import select
from tolman.stored_names import stored_as

LEAST_PRIOR = 1e-30  # above 0, so that a mask can overrule a prior

_LONGEST_HOLD = 100


@stored_as("action", "remaining")
class HeldAction(NamedTuple):
    """The random action that each of B streams is repeating."""

    action: Action
    remaining: AnyArray  # int32 [B]


def epsilon_greedy(
    greedy: Action,
    mask: AnyArray,
    first: AnyArray,
    epsilon: AnyArray,
    held: HeldAction | None,
    key: Array,
    prior: np.ndarray | None = None,
) -> tuple[Action, HeldAction | None]:
    """`greedy` [B, ...], or for each stream with chance `epsilon` a random legal action.

    That is uniform, or follows a `prior`. With `held` it is temporally extended (Dabney,
    Ostrovski and Barreto, 2021).
    """
    (count, branches), dimensions = greedy.discrete.shape, greedy.continuous.shape[1]
    mask = mask[:, :branches]
    coin, duration = randomness.uniform(randomness.fold(key, 0), (2, count))
    draws = randomness.uniform(randomness.fold(key, 1), (count, dimensions + mask.size // count))
    race = draws[:, dimensions:].reshape(mask.shape)
    if prior is not None:  # of exponential times
        race = jnp.log(race) / jnp.maximum(prior, LEAST_PRIOR)
    starts = coin < epsilon
    action = select(starts, Action(best_action(race, mask), 2 * draws[:, :dimensions] - 1), greedy)
    if held is None:
        return action, None
    holding = (
        (held.remaining > 0) & ~first & pick(mask[..., None], held.action.discrete).all((1, 2))
    )
    action = select(holding, held.action, action)
    # P(length ≥ n) = 1/n: the tail of the paper's zeta distribution with μ = 2.
    length = jnp.minimum(1 / duration, _LONGEST_HOLD).astype(np.int32)
    remaining = jnp.where(holding, held.remaining, jnp.where(starts, length, 1)) - 1
    return action, HeldAction(action, remaining)


def drift(noise: AnyArray, first: AnyArray, reversion: float, key: Array) -> Array:
    """The next Ornstein-Uhlenbeck noise [B, dimensions], of variance 1, new with each episode.

    With a `reversion` of 1 it is independent Gaussian noise.
    """
    fresh, kept = randomness.normal(key, noise.shape), 1 - reversion
    return jnp.where(first[:, None], fresh, kept * noise + math.sqrt(1 - kept**2) * fresh)
