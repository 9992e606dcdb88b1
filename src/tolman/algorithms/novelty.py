"""A bonus for novel observations, by random network distillation (Burda et al., 2019).

It is found when a batch is learnt from, so a replay buffer holds no stale bonus.
"""

import math
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.algorithms.base import Algorithm
from tolman.experience import AnyArray, Batch, Transitions, ends_in_sequences
from tolman.networks.layers import Dense, Init, activate, layer_norm, scatter_bias
from tolman.networks.model import TrainState
from tolman.stored_names import stored_as

MODEL = "novelty"
_WIDTH, _OUTPUTS = 64, 32
_FREQUENCY = 3  # the random function turns quickly, so that it cannot be guessed from afar
_LARGEST_INPUT = _LARGEST_BONUS = 10
_SIZE_BEFORE_REWARDS = 0.03
_SIZE_RATE = 0.01  # of the rewards' running mean square


@stored_as("random", "reward_square")
class _Untrained(NamedTuple):
    random: Dense
    reward_square: AnyArray


@stored_as("layers", "statistics")
class _Distillation(eqx.Module):
    layers: list[Dense]
    statistics: _Untrained

    def __init__(self, inputs: int, rng: np.random.Generator) -> None:
        sizes = (inputs, _OUTPUTS), (inputs, _WIDTH), (_WIDTH, _WIDTH), (_WIDTH, _OUTPUTS)
        random, *self.layers = layers = [Dense(*pair, Init(1), False, rng) for pair in sizes]
        for layer in layers:
            scatter_bias(layer.weight, layer.bias, rng)
        self.statistics = _Untrained(random, np.zeros((), np.float32))

    def __call__(self, x: Array) -> Array:
        """The squared error [B] in predicting the random function of [inputs, B]."""
        wanted = jnp.sin(_FREQUENCY * layer_norm(self.statistics.random(x, None)))
        for layer in self.layers[:-1]:
            x = activate(layer(x, None), normalized=True)
        return jnp.square(self.layers[-1](x, None) - wanted).mean(0)


class Novelty:
    def __init__(self, algorithm: Algorithm) -> None:
        inputs = sum(map(math.prod, algorithm._preprocessor.shapes()))
        self._algorithm = algorithm
        self._model = algorithm.add_model(MODEL, lambda rng: _Distillation(inputs, rng))

    def __call__(
        self, state: TrainState, batch: Batch, learning_rate: Array, weight: Array | float
    ) -> tuple[TrainState, Batch]:
        """Learns from the batch, and adds to its rewards.

        The bonus is 0 on average, so it gives no reason to end an episode, or to avoid its end.
        """
        x, valid = self._inputs(state, batch), batch.weight.ravel() > 0
        count = jnp.maximum(valid.sum(), 1)

        def loss(network: _Distillation) -> tuple[Array, Array]:
            errors = jnp.where(valid, network(x), 0)
            return errors.sum() / count, errors

        state, errors = self._model.step(state, loss, learning_rate)
        surprise = jnp.minimum(errors / jnp.maximum(errors.sum() / count, 1e-12), _LARGEST_BONUS)
        surprise = jnp.where(valid, surprise - surprise.sum() / count, 0)

        kept, steps = self._model.online(state).statistics, batch.reward.size
        square = kept.reward_square
        square += _SIZE_RATE * (jnp.square(batch.reward).sum() / steps - square)
        state = self._model.with_statistics(state, kept._replace(reward_square=square))
        bonus = weight * jnp.where(square > 0, jnp.sqrt(square), _SIZE_BEFORE_REWARDS) * surprise
        if isinstance(batch, Transitions):  # the last observation stands for those before it
            reward = jnp.asarray(batch.reward).at[0].add(bonus * batch.length)
            return state, batch._replace(reward=reward)
        return state, batch._replace(reward=batch.reward + bonus.reshape(batch.reward.shape))

    def _inputs(self, state: TrainState, batch: Batch) -> Array:
        """[inputs, B], where each step ends."""
        fields = self._algorithm.preprocess(state, batch.next_obs)
        x = jnp.hstack([field.reshape(len(field), -1) for field in fields])
        if isinstance(batch, Transitions) and batch.context is not None:
            x = x[ends_in_sequences(batch, self._algorithm.settings.sequence[0])]
        return jnp.where(jnp.abs(x) > _LARGEST_INPUT, jnp.sin(x), x).T  # such are categories
