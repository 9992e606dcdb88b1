"""DDPG's two networks: a deterministic actor, and critics of a state and an action."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.experience import AnyArray
from tolman.networks.encoder import Activations, Encoder
from tolman.networks.layers import Dense, Init
from tolman.stored_names import stored_as


@stored_as("encoder", "head")
class LinearOutput(eqx.Module):
    """An encoder with a linear layer on it: the actor or, given an action, one critic."""

    encoder: Encoder
    head: Dense

    def __init__(self, encoder: Encoder, outputs: int, rng: np.random.Generator) -> None:
        self.encoder, self.head = encoder, Dense(encoder.width, outputs, Init(0), False, rng)

    def __call__(
        self, obs: list[Array], action: AnyArray | None = None
    ) -> tuple[Array, Activations]:
        """[B, outputs]."""
        x, _, activations = self.encoder(obs, joined=action)
        return self.head(x, None).T, activations


@stored_as("towers")
class Critics(eqx.Module):
    each: list[LinearOutput]

    @property
    def value_heads(self) -> list[Dense]:
        return [critic.head for critic in self.each]

    def __call__(self, obs: list[Array], action: AnyArray, count: int | None = None) -> Array:
        """Q [critics, B], of the first `count` if given."""
        return jnp.stack([critic(obs, action)[0][:, 0] for critic in self.each[:count]])
