"""ε-greedy choice, optionally temporally extended (Dabney, Ostrovski and Barreto, 2021)."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.experience import Tensor
from tolman.maths import randomness
from tolman.maths.returns import best_action, pick

_LONGEST_HOLD = 100


class Hold(NamedTuple):
    """The random action that each copy is repeating."""

    action: Tensor  # int32 [B, branches]
    remaining: Tensor  # int32 [B]

    @staticmethod
    def none(copies: int, branches: int) -> "Hold":
        return Hold(np.zeros((copies, branches), np.int32), np.zeros(copies, np.int32))


def explore(
    greedy: Array, mask: Array, first: Array, epsilon: Array, hold: Hold | None, key: Array
) -> tuple[Array, Hold | None]:
    """`greedy` [B, branches], or for each copy with chance `epsilon` a random legal action."""
    coin, duration = randomness.uniform(randomness.fold(key, 0), (2, len(greedy)))
    random = best_action(randomness.uniform(randomness.fold(key, 1), mask.shape), mask)
    starts = coin < epsilon
    action = jnp.where(starts[:, None], random, greedy)
    if hold is None:
        return action, None
    still_legal = pick(mask[..., None], hold.action).all((1, 2))
    holding = (hold.remaining > 0) & ~first & still_legal
    action = jnp.where(holding[:, None], hold.action, action)
    # P(length ≥ n) = 1/n: the tail of the paper's zeta distribution with μ = 2.
    length = jnp.minimum(1 / duration, _LONGEST_HOLD).astype(np.int32)
    remaining = jnp.where(holding, hold.remaining, jnp.where(starts, length, 1)) - 1
    return action, Hold(action, remaining)
