"""Learnt vectors for categories that have too many values to encode one-hot."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.experience import AnyArray
from tolman.networks.layers import Init
from tolman.stored_names import stored_as

WIDTH = 32
_PERIOD = 4093  # a prime, so that ids in round steps do not share a row
_INIT = Init(0.3)


@stored_as("table")
class Embedding(eqx.Module):
    """A value's vector is the sum of two rows: its remainder's and its quotient's.

    Each value has a vector of its own, and a million need some 4,000 rows (Shi et al., 2020). So
    the table is small enough for an ordinary optimiser, target network and checkpoint.
    """

    table: AnyArray  # [rows, WIDTH]
    starts: tuple[tuple[int, ...], ...] = eqx.field(static=True)  # [2, inputs]

    def __init__(self, categories: tuple[int, ...], history: int, rng: np.random.Generator) -> None:
        sizes = np.array([np.minimum(categories, _PERIOD), -(-np.array(categories) // _PERIOD)])
        starts = np.tile(sizes.cumsum().reshape(sizes.shape) - sizes, history)
        self.starts = tuple(map(tuple, starts.tolist()))
        self.table = _INIT.draw((int(sizes.sum()), WIDTH), rng)

    def __call__(self, values: Array) -> Array:
        """Whole numbers [inputs, B], as floats, to [inputs × WIDTH, B]."""
        quotient = jnp.floor((values + 0.5) / _PERIOD)
        parts = jnp.stack([values - quotient * _PERIOD, quotient])
        rows = (parts + np.array(self.starts, np.float32)[..., None]).astype(np.int32)
        vectors = jnp.asarray(self.table).at[rows].get(mode="clip", wrap_negative_indices=False)
        return vectors.sum(0).swapaxes(1, 2).reshape(-1, values.shape[1])
