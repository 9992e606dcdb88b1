"""An encoder with a head of action values."""

from itertools import chain
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.algorithms.q_learning.mixer import Mixer
from tolman.algorithms.q_learning.settings import QSettings
from tolman.experience import ActionSpec, AnyArray, Context
from tolman.maths import randomness
from tolman.maths.indexing import FEW_ACTIONS, pick
from tolman.networks.convolution import Conv
from tolman.networks.encoder import Activations, Encoder, Features, UserNetwork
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


@stored_as("encoder", "head", "mixer")
class QNetwork(eqx.Module):
    """A MultiDiscrete space has one branch of actions for each entry (Tavakoli et al., 2018)."""

    encoder: Encoder
    head: Dense
    mixer: Mixer | None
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
        self.encoder = Encoder(
            preprocessor, settings, custom, rng, noisy=noisy, rounds=settings.communication_rounds
        )
        width = self.encoder.width // (2 if self.streams else 1)
        outputs = (self.dueling + len(branches) * max(branches)) * self.size  # V comes first
        self.head = Dense(width, outputs, Init(settings.head_init, settings.init), noisy, rng)
        seen = self.encoder.width + settings.state_size
        self.mixer = Mixer(seen, rng) if settings.mixer == "monotonic" else None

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
        x, carries, activations = self.features(fields, context, key)
        return QOutput(*self._all_actions(x, key), carries, activations)

    def features(
        self, fields: list[Array], context: Context | None = None, key: Array | None = None
    ) -> Features:
        return self.encoder(fields, context, _fold(key, 0))

    def taken(self, x: Array, action: AnyArray, key: Array) -> Array:
        """[B, branches, size], of features [width, B] and actions [B, branches]."""
        if max(self.branches) <= FEW_ACTIONS or self.head.weight_noise is not None:
            return pick(self._all_actions(x, key)[0], action)
        # Only these actions' rows of the head are multiplied. A mean Q is that of the mean row.
        for_value, x = jnp.split(x, 2) if self.streams else (x, x)
        first, branch = self.dueling * self.size, np.arange(len(self.branches))

        def rows(array: AnyArray) -> Array:
            table = jnp.reshape(array[first:], (len(self.branches), max(self.branches), -1))
            mean = jnp.einsum("ba,baw->bw", self._shares, table) if self.dueling else 0
            return (table[branch, action] - mean).reshape(*action.shape, self.size, -1)

        q = (rows(self.head.weight) * x.T[:, None, None]).sum(3) + rows(self.head.bias)[..., 0]
        return q + self.head(for_value, None, slice(first)).T[:, None] if self.dueling else q

    @property
    def _shares(self) -> np.ndarray:
        """[branches, actions]: the weights of a mean over each branch, which skips the padding."""
        real = ActionSpec(self.branches).is_real
        return np.asarray(real / real.sum(1, keepdims=True), np.float32)

    def _all_actions(self, x: Array, key: Array | None) -> tuple[Array, Array | None]:
        """The first two fields of a `QOutput`."""
        if self.streams:
            for_value, for_advantage = jnp.split(x, 2)
            value = self.head(for_value, _fold(key, 1), slice(self.size))
            q = self.head(for_advantage, _fold(key, 2), slice(self.size, None))
        else:
            value, q = jnp.split(self.head(x, _fold(key, 1)), [self.dueling * self.size])
        q = q.reshape(len(self.branches), max(self.branches), self.size, -1)
        if self.dueling:
            q = value + q - (q * self._shares[..., None, None]).sum(1, keepdims=True)
        return jnp.moveaxis(q, -1, 0), value.T if self.dueling else None


def _fold(key: Array | None, purpose: int) -> Array | None:
    return None if key is None else randomness.fold(key, purpose)
