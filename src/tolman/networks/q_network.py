"""An encoder with a head of action values."""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.experience import Context
from tolman.maths import randomness
from tolman.networks.encoder import Activations, Encoder, UserNetwork
from tolman.networks.inputs import Inputs
from tolman.networks.layers import Dense, Init
from tolman.settings.families import QSettings


class QOutput(NamedTuple):
    q: Array  # [B, branches, actions, atoms]: a value if there is one atom, else logits
    state_value: Array | None  # [B, atoms] when dueling
    carries: Array | None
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
        settings: QSettings,
        custom: UserNetwork | None,
        rng: np.random.Generator,
    ) -> None:
        branches, noisy = inputs.controls.branches, settings.exploration == "noisy"
        last = "after_lstm" if settings.recurrent else "hidden"
        sizes = getattr(settings, last)
        self.branches, self.dueling = branches, settings.dueling
        self.atoms = settings.atoms if settings.distributional else 1
        self.streams = settings.dueling and settings.dueling_streams and bool(sizes)
        if self.streams:  # two streams are the halves of one layer: one product instead of two
            settings = settings.model_copy(update={last: (*sizes[:-1], 2 * sizes[-1])})
        self.encoder = Encoder(inputs, settings, custom, rng, noisy=noisy)
        width = self.encoder.width // (2 if self.streams else 1)
        outputs = (self.dueling + len(branches) * max(branches)) * self.atoms  # V comes first
        self.head = Dense(width, outputs, Init(settings.head_init, settings.init), noisy, rng)

    @property
    def value_heads(self) -> list[Dense]:
        return [self.head]

    def __call__(
        self, fields: list[Array], context: Context | None = None, key: Array | None = None
    ) -> QOutput:
        keys = [None if key is None else randomness.fold(key, part) for part in range(3)]
        x, carries, activations = self.encoder(fields, context, keys[0])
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
        state_value = value.T if self.dueling else None
        return QOutput(jnp.moveaxis(q, -1, 0), state_value, carries, activations)
