"""SAC's networks: towers of dense layers on one encoder, which the critics train."""

import math

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tolman.algorithms.sac.settings import SACSettings
from tolman.experience import Action, ActionSpec, AnyArray
from tolman.maths.distributions import Categorical, Hybrid, SquashedGaussian
from tolman.maths.moments import Moments
from tolman.networks.encoder import Encoder
from tolman.networks.layers import (
    Dense,
)
from tolman.networks.preprocessing import one_hot
from tolman.networks.tower import Tower, TowerOutput
from tolman.stored_names import stored_as

Statistics = list[list[Moments]]  # of each layer of each critic
_LOG_STD_RANGE = -5, 1


Policy = Categorical | SquashedGaussian | Hybrid


@stored_as("", "amounts")
class Actor(eqx.Module):
    tower: Tower
    amounts: Tower | None  # of a hybrid action, given the choices that `tower` has made

    def __init__(
        self, inputs: int, spec: ActionSpec, settings: SACSettings, rng: np.random.Generator
    ) -> None:
        outputs = math.prod(spec.choices) or 2 * spec.dimensions
        hidden = settings.actor_hidden or settings.hidden
        self.tower = Tower((inputs, *hidden, outputs), settings, rng)
        widths = inputs + sum(spec.branches), *hidden, 2 * spec.dimensions
        self.amounts = Tower(widths, settings, rng) if spec.is_hybrid else None

    def __call__(self, features: Array, mask: AnyArray, spec: ActionSpec) -> Policy:
        output, second = self.tower(features).output, self.amounts
        if not spec.branches:
            return _squashed(output)
        choice = Categorical(output.reshape(mask.shape), mask)
        if second is None:
            return choice

        def amounts(discrete: AnyArray) -> SquashedGaussian:
            chosen = one_hot(discrete, spec.branches)
            return _squashed(second(jnp.concatenate([features.T, chosen.T]).T).output)

        return Hybrid(choice, amounts)


def _squashed(output: Array) -> SquashedGaussian:
    (low, high), (mean, spread) = _LOG_STD_RANGE, jnp.split(output, 2, axis=1)
    start = np.arctanh(-2 * low / (high - low) - 1).astype(np.float32)  # for a spread of 1
    return SquashedGaussian(mean, low + (high - low) / 2 * (1 + jnp.tanh(spread + start)))


@stored_as("encoder", "towers", "statistics")
class Critics(eqx.Module):
    """A continuous or hybrid action is an input. Discrete ones each have outputs of their own."""

    encoder: Encoder
    towers: list[Tower]
    statistics: Statistics | None  # running ones, with batch normalisation
    shape: tuple[int, int, int] = eqx.field(static=True)
    input_branches: tuple[int, ...] = eqx.field(static=True)

    def __init__(
        self, encoder: Encoder, spec: ActionSpec, settings: SACSettings, rng: np.random.Generator
    ) -> None:
        self.encoder, self.input_branches = encoder, spec.branches * spec.is_hybrid
        choices = (1, 1) if spec.dimensions else spec.choices
        self.shape = *choices, settings.head_size
        inputs = encoder.width + spec.dimensions + sum(self.input_branches)
        widths = inputs, *settings.hidden, math.prod(self.shape)
        self.towers = [
            Tower(widths, settings, rng, settings.batch_norm) for _ in range(settings.critics)
        ]
        statistics = [[Moments.identity((n, 1)) for n in settings.hidden] for _ in self.towers]
        self.statistics = statistics if settings.batch_norm else None

    @property
    def value_heads(self) -> list[Dense]:
        return [tower.head for tower in self.towers]

    def joined(self, features: Array, action: Action) -> Array:
        """The towers' input [B, inputs]."""
        chosen = [one_hot(action.discrete, self.input_branches).T] if self.input_branches else []
        return jnp.concatenate([features.T, action.continuous.T, *chosen]).T

    def __call__(self, inputs: Array, statistics: Statistics | None = None) -> Array:
        """[critics, B, branches, actions, size], of what `joined` gives."""
        return self._stack(self.outputs(inputs, statistics or self.statistics))

    def in_training(self, now: Array, later: Array) -> tuple[Array, Array, Statistics | None]:
        """The same at both ends of some transitions, and the statistics that were used.

        The two ends are normalised as one batch, since the policy's actions are spread otherwise
        than the stored ones (Bhatt et al., 2024).
        """
        if self.statistics is None:
            return self(now), self(later), None
        outputs = self.outputs(jnp.hstack([now.T, later.T]).T, None)
        q, next_q = jnp.split(self._stack(outputs), 2, axis=1)
        return q, next_q, [each.moments for each in outputs]

    def outputs(self, inputs: Array, statistics: Statistics | None) -> list[TowerOutput]:
        return [
            tower(inputs, statistics[index] if statistics else None)
            for index, tower in enumerate(self.towers)
        ]

    def with_unit_weights(self) -> "Critics":
        """Each hidden unit's weights have the length 1, so the learning rate keeps its effect."""
        changed: Critics = eqx.tree_at(
            lambda critics: [dense.weight for tower in critics.towers for dense in tower.dense],
            self,
            replace_fn=lambda w: w * lax.rsqrt(jnp.square(w).sum(1, keepdims=True)),
        )
        return changed

    def _stack(self, outputs: list[TowerOutput]) -> Array:
        return jnp.stack([each.output.reshape(-1, *self.shape) for each in outputs])
