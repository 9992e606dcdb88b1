"""An encoder with a stochastic policy and a state value."""

import math
from functools import partial
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.experience import Context, Tensor
from tolman.maths.distributions import Categorical, Gaussian
from tolman.networks.encoder import Activations, Encoder, UserNetwork
from tolman.networks.inputs import Inputs
from tolman.networks.layers import Dense, Init
from tolman.settings.families import PolicySettings


class PolicyOutput(NamedTuple):
    policy: Categorical | Gaussian
    value: Array  # [B]; zeros without a critic
    carries: Array | None  # the policy's, then those of a separate critic
    activations: Activations


class PolicyNetwork(eqx.Module):
    encoder: Encoder
    policy_head: Dense
    log_std: Tensor | None  # for continuous actions
    value_encoder: Encoder | None
    value_head: Dense | None

    def __init__(
        self,
        inputs: Inputs,
        settings: PolicySettings,
        custom: UserNetwork | None,
        rng: np.random.Generator,
    ) -> None:
        branches, dimensions = inputs.controls.branches, inputs.controls.dimensions
        encoder = partial(Encoder, inputs, settings, custom, rounds=settings.communication_rounds)
        self.encoder = encoder(rng)
        width, is_separate = self.encoder.width, settings.critic == "separate"
        head = partial(Dense, width, init=Init(0), noisy=False, rng=rng)
        self.policy_head = head(dimensions or len(branches) * max(branches))
        log_std = np.full(dimensions, math.log(settings.initial_std), np.float32)
        self.log_std = log_std if dimensions else None
        self.value_encoder = encoder(rng) if is_separate else None
        self.value_head = None if settings.critic == "none" else head(1)

    @property
    def value_heads(self) -> list[Dense]:
        return [] if self.value_head is None else [self.value_head]

    @property
    def carry_size(self) -> int:
        return self.encoder.carry_size * (1 if self.value_encoder is None else 2)

    def __call__(self, fields: list[Array], mask: Array, context: Context | None) -> PolicyOutput:
        def part(columns: slice) -> Context | None:
            if context is None or context.carry is None:
                return context
            return context._replace(carry=context.carry[:, columns])

        size = self.encoder.carry_size
        x, carries, activations = self.encoder(fields, part(slice(size)))
        output = self.policy_head(x, None).T
        policy: Categorical | Gaussian
        if self.log_std is None:
            policy = Categorical(output.reshape(mask.shape), mask)
        else:
            policy = Gaussian(output, self.log_std)
        if self.value_encoder is not None:
            x, more, seen = self.value_encoder(fields, part(slice(size, None)))
            if carries is not None and more is not None:
                carries = jnp.concatenate([carries, more], axis=2)
            activations |= {f"value_encoder.{name}": values for name, values in seen.items()}
        value = jnp.zeros(len(mask)) if self.value_head is None else self.value_head(x, None)[0]
        return PolicyOutput(policy, value, carries, activations)
