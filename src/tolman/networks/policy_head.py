"""From an encoder's features to a distribution over the actions of any space."""

import math

import equinox as eqx
import numpy as np

from tolman.experience import ActionSpec, AnyArray
from tolman.maths.distributions import Categorical, Distribution, Gaussian
from tolman.networks.encoder import Features
from tolman.networks.layers import Dense, Init
from tolman.stored_names import stored_as


@stored_as("policy_head", "log_std")
class PolicyHead(eqx.Module):
    """It starts uniform, or for continuous actions centred, with a spread of `initial_std`."""

    linear: Dense
    log_std: AnyArray | None

    def __init__(
        self, width: int, spec: ActionSpec, initial_std: float, rng: np.random.Generator
    ) -> None:
        outputs = spec.dimensions or len(spec.branches) * max(spec.branches)
        self.linear = Dense(width, outputs, Init(0), False, rng)
        log_std = np.full(spec.dimensions, math.log(initial_std), np.float32)
        self.log_std = log_std if spec.dimensions else None

    def __call__(self, features: Features, mask: AnyArray) -> Distribution:
        """`mask` is [B, branches, actions]."""
        output = self.linear(features.x, None).T
        if self.log_std is None:
            return Categorical(output.reshape(mask.shape), mask)
        return Gaussian(output, self.log_std)
