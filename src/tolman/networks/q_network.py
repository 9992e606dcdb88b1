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
    advantage: Dense
    value: Dense | None
    branches: tuple[int, ...] = eqx.field(static=True)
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
        self.branches = branches
        self.streams = settings.dueling and settings.dueling_streams and bool(hidden)
        if self.streams:  # two streams are the halves of one layer: one product instead of two
            hidden = (*hidden[:-1], 2 * hidden[-1])
        self.encoder = Encoder(inputs, hidden, settings, custom, noisy, rng)
        width = self.encoder.width // (2 if self.streams else 1)
        atoms = settings.atoms if settings.distributional else 1
        self.advantage = Dense(width, len(branches) * max(branches) * atoms, 0, noisy, rng)
        self.value = Dense(width, atoms, 0, noisy, rng) if settings.dueling else None

    def __call__(self, fields: list[Array], key: Array | None = None) -> QOutput:
        keys = [None if key is None else randomness.fold(key, part) for part in range(3)]
        x, activations = self.encoder(fields, keys[0])
        for_value, for_advantage = jnp.split(x, 2, axis=1) if self.streams else (x, x)
        q = self.advantage(for_advantage, keys[1])
        q = q.reshape(len(x), len(self.branches), max(self.branches), -1)
        if self.value is None:
            return QOutput(q, None, activations)
        value = self.value(for_value, keys[2])
        sizes = np.array(self.branches)[:, None]
        share = ((np.arange(q.shape[2]) < sizes) / sizes).astype(np.float32)  # skips the padding
        mean = (q * share[..., None]).sum(2, keepdims=True)
        return QOutput(value[:, None, None] + q - mean, value, activations)
