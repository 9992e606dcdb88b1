"""Running statistics, for making learning independent of the units of its data."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.experience import Tensor

_CLIP = 10.0


class Moments(NamedTuple):
    mean: Tensor
    variance: Tensor

    @staticmethod
    def identity(shape: tuple[int, ...], *, shared_variance: bool = False) -> "Moments":
        variance = np.ones(() if shared_variance else shape, np.float32)
        return Moments(np.zeros(shape, np.float32), variance)

    def update(self, batch: Array, share: Array) -> "Moments":
        """Mixes in `batch` [N, *shape] with weight `share`; 1/k for the k-th batch is exact."""
        shift = (batch - self.mean).mean(0)
        mean = self.mean + share * shift
        spread = jnp.square(batch - self.mean - shift).mean(0) + (1 - share) * jnp.square(shift)
        spread = spread if self.variance.ndim else spread.mean()
        return Moments(mean, (1 - share) * self.variance + share * spread)

    def standardize(self, value: Array) -> Array:
        # The floor keeps the rounding noise of a constant input from being blown up.
        floor = 1e-6 * jnp.abs(self.mean) + 1e-18 if self.variance.ndim else 1e-6
        return jnp.clip((value - self.mean) / (jnp.sqrt(self.variance) + floor), -_CLIP, _CLIP)
