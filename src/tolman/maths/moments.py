"""Running statistics, for making learning independent of the units of its data."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.experience import AnyArray
from tolman.stored_names import stored_as

_CLIP = 10.0


@stored_as("mean", "variance")
class Moments(NamedTuple):
    mean: AnyArray
    variance: AnyArray

    @staticmethod
    def identity(shape: tuple[int, ...]) -> "Moments":
        return Moments(np.zeros(shape, np.float32), np.ones(shape, np.float32))

    def update(self, batch: AnyArray, share: Array, counts: AnyArray | None = None) -> "Moments":
        """Mixes in `batch` [N, *shape] with weight `share`; 1/k for the k-th batch is exact.

        `counts` [N] says which entries to take, if not all.
        """
        among: dict[str, Any] = {}
        if counts is not None:
            among["where"] = jnp.expand_dims(counts, range(1, batch.ndim))
        shift = (batch - self.mean).mean(0, **among)
        mean = self.mean + share * shift
        spread = jnp.square(batch - self.mean - shift).mean(0, **among)
        spread += (1 - share) * jnp.square(shift)
        return Moments(mean, (1 - share) * self.variance + share * spread)

    def standardize(self, value: AnyArray, pooling: float = 0.0) -> Array:
        """`pooling` adds that share of the spread of all entries to the spread of each."""
        # The floor keeps the rounding noise of a constant input from being blown up.
        spread = jnp.sqrt(self.variance) + 1e-6 * jnp.abs(self.mean) + 1e-18
        if pooling:
            spread += pooling * jnp.sqrt(self.variance.mean())
        return jnp.clip((value - self.mean) / spread, -_CLIP, _CLIP)
