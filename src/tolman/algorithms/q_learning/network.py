"""An encoder with a head of action values."""

from itertools import chain
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.algorithms.q_learning.settings import QSettings
from tolman.experience import Context
from tolman.maths import randomness
from tolman.networks.convolution import Conv
from tolman.networks.encoder import Activations, Encoder, UserNetwork
from tolman.networks.layers import Dense, Init
from tolman.networks.preprocessing import Preprocessor
from tolman.stored_names import stored_as


class QOutput(NamedTuple):
    q: Array  # [B, branches, actions, size], for a value head of that size
    state_value: Array | None  # [B, size] when dueling
    carries: Array | None
    activations: Activations

    @property
    def output(self) -> Array:
        return self.q


@stored_as("encoder", "head")
class QNetwork(eqx.Module):
    """A MultiDiscrete space has one branch of actions for each entry (Tavakoli et al., 2018)."""

    encoder: Encoder
    head: Dense
    branches: tuple[int, ...] = eqx.field(static=True)
    size: int = eqx.field(static=True)
    dueling: bool = eqx.field(static=True)
    streams: bool = eqx.field(static=True)

    def __init__(
        self,
        preprocessor: Preprocessor,
        settings: QSettings,
        custom: UserNetwork | None,
        size: int,
        rng: np.random.Generator,
    ) -> None:
        branches, noisy = preprocessor.action_spec.branches, settings.exploration == "noisy"
        last = "after_lstm" if settings.recurrent else "hidden"
        sizes = getattr(settings, last)
        self.branches, self.dueling = branches, settings.dueling
        self.size = size
        self.streams = settings.dueling and settings.dueling_streams and bool(sizes)
        if self.streams:  # two streams are the halves of one layer: one product instead of two
            settings = settings.model_copy(update={last: (*sizes[:-1], 2 * sizes[-1])})
        self.encoder = Encoder(preprocessor, settings, custom, rng, noisy=noisy)
        width = self.encoder.width // (2 if self.streams else 1)
        outputs = (self.dueling + len(branches) * max(branches)) * self.size  # V comes first
        self.head = Dense(width, outputs, Init(settings.head_init, settings.init), noisy, rng)

    @property
    def value_heads(self) -> list[Dense]:
        return [self.head]

    @property
    def plain_layers(self) -> list[Conv | Dense]:
        """In order, if they are all that the network is; else none."""
        if self.dueling or self.size > 1:
            return []
        return [*chain(*self.encoder.convs), *self.encoder.dense, self.head]

    def __call__(
        self, fields: list[Array], context: Context | None = None, key: Array | None = None
    ) -> QOutput:
        keys = [None if key is None else randomness.fold(key, part) for part in range(3)]
        x, carries, activations = self.encoder(fields, context, keys[0])
        if self.streams:
            for_value, for_advantage = jnp.split(x, 2)
            value = self.head(for_value, keys[1], slice(self.size))
            q = self.head(for_advantage, keys[2], slice(self.size, None))
        else:
            value, q = jnp.split(self.head(x, keys[1]), [self.dueling * self.size])
        q = q.reshape(len(self.branches), max(self.branches), self.size, -1)
        if self.dueling:
            sizes = np.array(self.branches)[:, None]
            share = ((np.arange(q.shape[1]) < sizes) / sizes).astype(np.float32)  # skips padding
            q = value + q - (q * share[..., None, None]).sum(1, keepdims=True)
        state_value = value.T if self.dueling else None
        return QOutput(jnp.moveaxis(q, -1, 0), state_value, carries, activations)
