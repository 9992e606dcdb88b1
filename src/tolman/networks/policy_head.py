"""From an encoder's features to a distribution over the actions of any space."""

import math

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from tolman.experience import ActionSpec, AnyArray
from tolman.maths.distributions import Categorical, Distribution, Gaussian, Hybrid
from tolman.maths.indexing import pick
from tolman.networks.encoder import Features
from tolman.networks.layers import Dense, Init
from tolman.stored_names import stored_as


@stored_as("policy_head", "log_std")
class PolicyHead(eqx.Module):
    """It starts uniform, or for continuous actions centred, with a spread of `initial_std`."""

    linear: Dense
    log_std: AnyArray | None  # [dimensions]; with discrete parts too, one for each of their choices

    def __init__(
        self, width: int, spec: ActionSpec, initial_std: float, rng: np.random.Generator
    ) -> None:
        choices = spec.choices
        amounts = (*choices, spec.dimensions) if spec.is_hybrid else (spec.dimensions,)
        self.linear = Dense(width, math.prod(choices) + math.prod(amounts), Init(0), False, rng)
        log_std = np.full(amounts, math.log(initial_std), np.float32)
        self.log_std = log_std if spec.dimensions else None

    def __call__(self, features: Features, mask: AnyArray) -> Distribution:
        """`mask` is [B, branches, actions]."""
        output, log_std = self.linear(features.x, None).T, self.log_std
        if log_std is None:
            return Categorical(output.reshape(mask.shape), mask)
        if log_std.ndim == 1:
            return Gaussian(output, log_std)
        logits, means = jnp.split(output, [math.prod(mask.shape[1:])], axis=1)

        def amounts(discrete: AnyArray) -> Gaussian:
            mean = pick(means.reshape(*mask.shape, -1), discrete).sum(1)
            return Gaussian(mean, pick(log_std[None], discrete).mean(1))

        return Hybrid(Categorical(logits.reshape(mask.shape), mask), amounts)
