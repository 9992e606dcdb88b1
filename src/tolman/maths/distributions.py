"""Action distributions: what a stochastic policy gives for B observations."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from tolman.experience import Action, AnyArray
from tolman.maths import randomness
from tolman.maths.indexing import best_action, pick

UNIT_ENTROPY = math.log(2 * math.pi * math.e) / 2  # of a standard Gaussian
_ILLEGAL = -1e9  # finite, so that 0 × log 0 and its gradient are 0


class Distribution(Protocol):
    def mode(self) -> Action: ...

    def sample(self, key: AnyArray) -> Action: ...

    def log_probability(self, action: Action) -> Array:
        """[B]."""

    def entropy(self) -> Array:
        """[B]."""

    def probabilities(self) -> Array | None:
        """[B, branches, actions] of the discrete part; None without one."""


class Categorical(NamedTuple):
    """Independent choices, one in each branch."""

    logits: Array  # [B, branches, actions]
    mask: AnyArray  # bool, the same shape

    def mode(self) -> Action:
        return Action.from_discrete(best_action(self.logits, self.mask))

    def sample(self, key: AnyArray) -> Action:
        gumbel = -jnp.log(-jnp.log(randomness.uniform(key, self.logits.shape)))
        return Action.from_discrete(best_action(self.logits + gumbel, self.mask))

    def log_probability(self, action: Action) -> Array:
        return pick(self._logs()[..., None], action.discrete).sum((1, 2))

    def entropy(self) -> Array:
        logs = self._logs()
        return -(jnp.exp(logs) * logs).sum((1, 2))

    def probabilities(self) -> Array:
        return jnp.exp(self._logs())

    def _logs(self) -> Array:
        return jax.nn.log_softmax(jnp.where(self.mask, self.logits, _ILLEGAL))


class Gaussian(NamedTuple):
    """Unbounded: an action is clipped only on its way to the environment."""

    mean: Array  # [B, dimensions]
    log_std: AnyArray  # [dimensions], or as `mean`

    def mode(self) -> Action:
        return Action.from_continuous(self.mean)

    def sample(self, key: AnyArray) -> Action:
        noise = randomness.normal(key, self.mean.shape)
        return Action.from_continuous(self.mean + jnp.exp(self.log_std) * noise)

    def log_probability(self, action: Action) -> Array:
        distance = (action.continuous - self.mean) * jnp.exp(-self.log_std)
        return -(jnp.square(distance) / 2 + self.log_std + math.log(2 * math.pi) / 2).sum(1)

    def entropy(self) -> Array:
        return jnp.full(len(self.mean), (self.log_std + UNIT_ENTROPY).sum(-1))

    def probabilities(self) -> None:
        return None


class Hybrid(NamedTuple):
    """Discrete choices, and then continuous amounts that depend on them."""

    choice: Categorical
    amounts: Callable[[AnyArray], Any]  # a Gaussian, squashed or not, of the choices [B, branches]

    def mode(self) -> Action:
        discrete = self.choice.mode().discrete
        return Action(discrete, self.amounts(discrete).mode().continuous)

    def sample(self, key: AnyArray) -> Action:
        discrete = self.choice.sample(randomness.fold(key, 0)).discrete
        return Action(discrete, self.amounts(discrete).sample(randomness.fold(key, 1)).continuous)

    def log_probability(self, action: Action) -> Array:
        of_amounts: Array = self.amounts(action.discrete).log_probability(action)
        return self.choice.log_probability(action) + of_amounts

    def entropy(self) -> Array:
        """Of the choices alone: a bonus for that of an unbounded Gaussian would have no limit."""
        return self.choice.entropy()

    def probabilities(self) -> Array:
        return self.choice.probabilities()


class SquashedGaussian(NamedTuple):
    """The tanh of a Gaussian, drawn so that gradients pass (Haarnoja et al., 2018, appendix C)."""

    mean: Array  # [B, dimensions]
    log_std: Array

    def mode(self) -> Action:
        return Action.from_continuous(jnp.tanh(self.mean))

    def probabilities(self) -> None:
        return None

    def draw(self, key: AnyArray) -> tuple[Array, Array]:
        """Actions [B, dimensions], and an unbiased estimate of the entropy [B]."""
        raw = self.mean + jnp.exp(self.log_std) * randomness.normal(key, self.mean.shape)
        log_slope = 2 * (math.log(2) - raw - jax.nn.softplus(-2 * raw))  # log(1 - tanh²)
        return jnp.tanh(raw), (self.log_std + UNIT_ENTROPY + log_slope).sum(1)
