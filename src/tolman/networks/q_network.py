"""An encoder with a head of action values."""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.maths import randomness
from tolman.networks.encoder import Activations, Encoder, UserNetwork
from tolman.networks.inputs import Inputs
from tolman.networks.layers import Dense
from tolman.settings.schema import QSettings


class QOutput(NamedTuple):
    q: Array  # [B, branches, actions, atoms]: a value if there is one atom, else logits
    state_value: Array | None  # [B, atoms] when dueling
    activations: Activations


class QNetwork(eqx.Module):
    """A MultiDiscrete space has one branch of actions for each entry (Tavakoli et al., 2018)."""

    encoder: Encoder
    head: Dense
    branches: tuple[int, ...] = eqx.field(static=True)
    atoms: int = eqx.field(static=True)
    dueling: bool = eqx.field(static=True)
    streams: bool = eqx.field(static=True)

    def __init__(
        self,
        inputs: Inputs,
        branches: tuple[int, ...],
        settings: QSettings,
        custom: UserNetwork | None,
        rng: np.random.Generator,
    ) -> None:
        hidden, noisy = settings.hidden, settings.exploration == "noisy"
        self.branches, self.dueling = branches, settings.dueling
        self.atoms = settings.atoms if settings.distributional else 1
        self.streams = settings.dueling and settings.dueling_streams and bool(hidden)
        if self.streams:  # two streams are the halves of one layer: one product instead of two
            hidden = (*hidden[:-1], 2 * hidden[-1])
        self.encoder = Encoder(inputs, hidden, settings, custom, noisy, rng)
        width = self.encoder.width // (2 if self.streams else 1)
        outputs = (self.dueling + len(branches) * max(branches)) * self.atoms  # V comes first
        self.head = Dense(width, outputs, 0, noisy, rng)

    def __call__(self, fields: list[Array], key: Array | None = None) -> QOutput:
        keys = [None if key is None else randomness.fold(key, part) for part in range(3)]
        x, activations = self.encoder(fields, keys[0])
        if self.streams:
            for_value, for_advantage = jnp.split(x, 2)
            value = self.head(for_value, keys[1], slice(self.atoms))
            q = self.head(for_advantage, keys[2], slice(self.atoms, None))
        else:
            value, q = jnp.split(self.head(x, keys[1]), [self.dueling * self.atoms])
        q = q.reshape(len(self.branches), max(self.branches), self.atoms, -1)
        if self.dueling:
            sizes = np.array(self.branches)[:, None]
            share = ((np.arange(q.shape[1]) < sizes) / sizes).astype(np.float32)  # skips padding
            q = value + q - (q * share[..., None, None]).sum(1, keepdims=True)
        return QOutput(jnp.moveaxis(q, -1, 0), value.T if self.dueling else None, activations)
