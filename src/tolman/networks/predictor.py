"""Foresees an expert's next features, so that play like the expert's can be rewarded."""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.experience import Action, ActionSpec, AnyArray, Context
from tolman.maths.moments import Moments
from tolman.networks.layers import Dense, Init
from tolman.networks.recurrent import LSTM
from tolman.stored_names import stored_as

_POOLING = 1.0  # a feature that the expert never moves must not decide the error alone


@stored_as("core", "head")
class Forecaster(eqx.Module):
    lstm: LSTM
    head: Dense

    def __init__(self, features: int, size: int, rng: np.random.Generator) -> None:
        self.lstm = LSTM(features, size, ActionSpec(), rng)
        self.head = Dense(size, features, Init(0), False, rng)


@stored_as("network", "moments", "threshold")
class Predictor(NamedTuple):
    network: Forecaster
    moments: Moments  # of the expert's features
    threshold: AnyArray  # float32 []: c, which most of the expert's own errors are below

    @staticmethod
    def fresh(features: int, size: int, rng: np.random.Generator) -> "Predictor":
        network = Forecaster(features, size, rng)
        return Predictor(network, Moments.identity((features,)), np.zeros((), np.float32))

    def errors(self, features: AnyArray, cut: AnyArray, carry: AnyArray) -> tuple[Array, Array]:
        """The mean squared error [T, N] in foreseeing each of `features` [T, N, F]; the last carry.

        A new sequence starts at each `cut` [T, N], so the error there has no meaning.
        """
        x = self.moments.standardize(features, _POOLING).reshape(cut.size, -1).T
        lstm = self.network.lstm
        outputs, carries = lstm(
            x, Context(carry, cut, Action.from_discrete(np.zeros((*cut.shape, 0))))
        )
        before = jnp.concatenate([carry[:, : lstm.width].T, outputs], axis=1)[:, : cut.size]
        errors = jnp.square(self.network.head(before, None) - x).mean(0)
        return errors.reshape(cut.shape), carries[-1]


def is_cut(first: AnyArray, reward: AnyArray) -> AnyArray:
    """A sequence starts with each episode, and after each of the game's own rewards."""
    return first | (reward != 0)
