"""The networks of implicit Q-learning, for any actions."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.experience import Action, ActionSpec, AnyArray
from tolman.maths.distributions import Distribution
from tolman.networks.encoder import Encoder
from tolman.networks.layers import Dense
from tolman.networks.policy_head import PolicyHead
from tolman.networks.preprocessing import encode_action
from tolman.networks.tower import Tower
from tolman.settings.schema import Settings
from tolman.stored_names import stored_as


@stored_as("encoder", "head")
class Actor(eqx.Module):
    encoder: Encoder
    head: PolicyHead

    def __call__(self, obs: list[Array], mask: AnyArray) -> Distribution:
        return self.head(self.encoder(obs), mask)


@stored_as("encoder", "q", "v", "policy_q")
class Critics(eqx.Module):
    encoder: Encoder
    q: Tower  # of the best actions in the data
    v: Tower
    policy_q: Tower  # of the frozen policy's actions
    spec: ActionSpec = eqx.field(static=True)

    def __init__(
        self, encoder: Encoder, spec: ActionSpec, settings: Settings, rng: np.random.Generator
    ) -> None:
        self.encoder, self.spec, action = encoder, spec, spec.width
        self.q, self.v, self.policy_q = (
            Tower((encoder.width + more, *settings.hidden, 1), settings, rng)
            for more in (action, 0, action)
        )

    @property
    def value_heads(self) -> list[Dense]:
        return [self.q.head, self.v.head, self.policy_q.head]

    def value(self, tower: Tower, features: Array, action: Action | None = None) -> Array:
        """[B], of features [B, width]."""
        if action is not None:
            features = jnp.concatenate([features.T, encode_action(action, self.spec).T]).T
        return tower(features).output[:, 0]
