"""An encoder with a stochastic policy and a state value."""

from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.algorithms.policy_gradient.settings import PolicySettings
from tolman.experience import ActionSpec, AnyArray, Context
from tolman.maths.distributions import Distribution
from tolman.networks.encoder import Activations, Encoder
from tolman.networks.layers import Dense, Init
from tolman.networks.policy_head import PolicyHead
from tolman.stored_names import stored_as


class ActorCriticOutput(NamedTuple):
    policy: Distribution
    value: Array  # [B]; zeros without a critic
    carries: Array | None  # the policy's, then those of a separate critic
    activations: Activations


@stored_as("encoder", "", "value_encoder", "value_head")
class ActorCritic(eqx.Module):
    encoder: Encoder
    policy_head: PolicyHead
    value_encoder: Encoder | None
    value_head: Dense | None

    def __init__(
        self,
        make_encoder: Callable[..., Encoder],
        spec: ActionSpec,
        settings: PolicySettings,
        rng: np.random.Generator,
    ) -> None:
        self.encoder = make_encoder(rng)
        width = self.encoder.width
        self.policy_head = PolicyHead(width, spec, settings.initial_std, rng)
        self.value_encoder = make_encoder(rng) if settings.critic == "separate" else None
        if settings.critic == "central":
            rounds = max(settings.communication_rounds, 1)
            self.value_encoder = make_encoder(rng, joined=settings.state_size, rounds=rounds)
            width = self.value_encoder.width
        has_critic = settings.critic != "none"
        self.value_head = Dense(width, 1, Init(0), False, rng) if has_critic else None

    @property
    def value_heads(self) -> list[Dense]:
        return [] if self.value_head is None else [self.value_head]

    @property
    def carry_size(self) -> int:
        return self.encoder.carry_size + (
            self.value_encoder.carry_size if self.value_encoder else 0
        )

    def __call__(
        self,
        obs: list[Array],
        mask: AnyArray,
        context: Context | None,
        env_state: Array | None = None,
    ) -> ActorCriticOutput:
        def part(columns: slice) -> Context | None:
            if context is None or context.carry is None:
                return context
            return context._replace(carry=context.carry[:, columns])

        size = self.encoder.carry_size
        x, carries, activations = features = self.encoder(obs, part(slice(size)))
        if self.value_encoder is not None:
            x, more, seen = self.value_encoder(obs, part(slice(size, None)), joined=env_state)
            if carries is not None and more is not None:
                carries = jnp.concatenate([carries, more], axis=2)
            activations |= {f"value_encoder.{name}": values for name, values in seen.items()}
        value = jnp.zeros(len(mask)) if self.value_head is None else self.value_head(x, None)[0]
        return ActorCriticOutput(self.policy_head(features, mask), value, carries, activations)
