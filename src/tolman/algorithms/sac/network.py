"""SAC's networks: towers of dense layers on one encoder, which the critics train."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.algorithms.sac.settings import SACSettings
from tolman.experience import ActionSpec, AnyArray
from tolman.maths.distributions import Categorical, SquashedGaussian
from tolman.networks.encoder import Activations, Encoder
from tolman.networks.layers import Dense, Init, activate, scatter_bias
from tolman.stored_names import stored_as

_LOG_STD_RANGE = -5, 1


@stored_as("dense", "head")
class Tower(eqx.Module):
    dense: list[Dense]
    head: Dense
    normalized: bool = eqx.field(static=True)

    def __init__(
        self,
        inputs: int,
        hidden: tuple[int, ...],
        outputs: int,
        settings: SACSettings,
        rng: np.random.Generator,
    ) -> None:
        init, self.normalized = Init(settings.dense_init, settings.init), settings.layer_norm
        sizes = zip((inputs, *hidden), hidden, strict=False)
        self.dense = [Dense(before, after, init, False, rng) for before, after in sizes]
        self.head = Dense(hidden[-1], outputs, Init(0), False, rng)
        for layer in self.dense if self.normalized else ():
            scatter_bias(layer.weight, layer.bias, rng)

    def __call__(self, x: Array) -> tuple[Array, Activations]:
        """[B, inputs] to [B, outputs]."""
        x, activations = x.T, {}
        for depth, dense in enumerate(self.dense):
            x = activations[f"dense.{depth}"] = activate(dense(x, None), self.normalized)
        return self.head(x, None).T, activations


@stored_as("")
class Actor(eqx.Module):
    tower: Tower

    def __init__(
        self, inputs: int, spec: ActionSpec, settings: SACSettings, rng: np.random.Generator
    ) -> None:
        outputs = len(spec.branches) * max(spec.branches, default=0) + 2 * spec.dimensions
        self.tower = Tower(inputs, settings.actor_hidden or settings.hidden, outputs, settings, rng)

    def __call__(
        self, features: Array, mask: AnyArray, spec: ActionSpec
    ) -> Categorical | SquashedGaussian:
        output, _ = self.tower(features)
        if spec.branches:
            return Categorical(output.reshape(mask.shape), mask)
        (low, high), (mean, spread) = _LOG_STD_RANGE, jnp.split(output, 2, axis=1)
        start = np.arctanh(-2 * low / (high - low) - 1).astype(np.float32)  # for a spread of 1
        return SquashedGaussian(mean, low + (high - low) / 2 * (1 + jnp.tanh(spread + start)))


@stored_as("encoder", "towers")
class Critics(eqx.Module):
    """A continuous action is an input, and each discrete one has outputs of its own."""

    encoder: Encoder
    towers: list[Tower]
    shape: tuple[int, int, int] = eqx.field(static=True)

    def __init__(
        self, encoder: Encoder, spec: ActionSpec, settings: SACSettings, rng: np.random.Generator
    ) -> None:
        self.encoder = encoder
        self.shape = len(spec.branches) or 1, max(spec.branches, default=1), settings.head_size
        sizes = encoder.width + spec.dimensions, settings.hidden, int(np.prod(self.shape))
        self.towers = [Tower(*sizes, settings, rng) for _ in range(settings.critics)]

    @property
    def value_heads(self) -> list[Dense]:
        return [tower.head for tower in self.towers]

    def __call__(self, features: Array, continuous: AnyArray, count: int | None = None) -> Array:
        """[critics, B, branches, actions, size], of the first `count` if given."""
        x = jnp.concatenate([features.T, continuous.T]).T
        return jnp.stack([tower(x)[0].reshape(-1, *self.shape) for tower in self.towers[:count]])
