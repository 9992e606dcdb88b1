"""What a stochastic policy gives for B observations."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from tolman.maths import randomness
from tolman.maths.returns import best_action, pick

_ILLEGAL = -1e9  # finite, so that 0 × log 0 and its gradient are 0


class Categorical(NamedTuple):
    """Independent choices, one in each branch."""

    logits: Array  # [B, branches, actions]
    mask: Array  # bool, the same shape

    @property
    def log_probabilities(self) -> Array:
        return jax.nn.log_softmax(jnp.where(self.mask, self.logits, _ILLEGAL))

    def mode(self) -> Array:
        return best_action(self.logits, self.mask)

    def sample(self, key: Array) -> Array:
        gumbel = -jnp.log(-jnp.log(randomness.uniform(key, self.logits.shape)))
        return best_action(self.logits + gumbel, self.mask)

    def log_probability(self, action: Array) -> Array:
        return pick(self.log_probabilities[..., None], action).sum((1, 2))

    def entropy(self) -> Array:
        logs = self.log_probabilities
        return -(jnp.exp(logs) * logs).sum((1, 2))


class Gaussian(NamedTuple):
    """Unbounded: an action is clipped only on its way to the environment."""

    mean: Array  # [B, dimensions]
    log_std: Array  # [dimensions]

    def mode(self) -> Array:
        return self.mean

    def sample(self, key: Array) -> Array:
        return self.mean + jnp.exp(self.log_std) * randomness.normal(key, self.mean.shape)

    def log_probability(self, action: Array) -> Array:
        distance = (action - self.mean) * jnp.exp(-self.log_std)
        return -(jnp.square(distance) / 2 + self.log_std + math.log(2 * math.pi) / 2).sum(1)

    def entropy(self) -> Array:
        return jnp.full(len(self.mean), (self.log_std + math.log(2 * math.pi * math.e) / 2).sum())
