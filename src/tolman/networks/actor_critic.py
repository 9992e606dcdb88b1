"""DDPG's two networks: a deterministic actor, and critics of a state and an action."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.networks.encoder import Activations, Encoder, UserNetwork
from tolman.networks.inputs import Inputs
from tolman.networks.layers import Dense, Init
from tolman.settings.families import DDPGSettings


class Tower(eqx.Module):
    """An encoder and a linear output: an actor, or given an action, a critic."""

    encoder: Encoder
    head: Dense

    def __init__(
        self,
        inputs: Inputs,
        settings: DDPGSettings,
        custom: UserNetwork | None,
        rng: np.random.Generator,
        *,
        is_critic: bool = False,
    ) -> None:
        dimensions = inputs.controls.dimensions
        self.encoder = Encoder(inputs, settings, custom, rng, joined=dimensions * is_critic)
        self.head = Dense(self.encoder.width, 1 if is_critic else dimensions, Init(0), False, rng)

    @property
    def value_heads(self) -> list[Dense]:
        return []

    def __call__(
        self, fields: list[Array], action: Array | None = None
    ) -> tuple[Array, Activations]:
        """Outputs [B, dimensions], or [B, 1] for a critic."""
        x, _, activations = self.encoder(fields, joined=action)
        return self.head(x, None).T, activations


class Critics(eqx.Module):
    towers: list[Tower]

    def __init__(
        self,
        inputs: Inputs,
        settings: DDPGSettings,
        custom: UserNetwork | None,
        rng: np.random.Generator,
    ) -> None:
        self.towers = [
            Tower(inputs, settings, custom, rng, is_critic=True) for _ in range(settings.critics)
        ]

    @property
    def value_heads(self) -> list[Dense]:
        return [tower.head for tower in self.towers]

    def __call__(self, fields: list[Array], action: Array, count: int | None = None) -> Array:
        """Q [critics, B], of the first `count` if given."""
        return jnp.stack([tower(fields, action)[0][:, 0] for tower in self.towers[:count]])
