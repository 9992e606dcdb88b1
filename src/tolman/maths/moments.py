"""Running statistics, for making learning independent of the units of its data."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.experience import AnyArray
from tolman.stored_names import stored_as

_CLIP = 10.0
_FARTHEST = 30  # spreads; what is farther raises the variance only if it is over 1 in 30² of all
_SAMPLED = 16


@stored_as("mean", "variance")
class Moments(NamedTuple):
    mean: AnyArray
    variance: AnyArray

    @staticmethod
    def identity(shape: tuple[int, ...]) -> "Moments":
        return Moments(np.zeros(shape, np.float32), np.ones(shape, np.float32))

    def update(
        self, batch: AnyArray, share: Array, counts: AnyArray | None = None, pooling: float = 0.0
    ) -> "Moments":
        """Mixes in `batch` [N, *shape] with weight `share`; 1/k for the k-th batch is exact.

        `counts` [N] says which entries to take, if not all.
        """
        batch = self._winsorized(batch, share, pooling)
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
        spread = self._spread(pooling) + self._rounding
        return jnp.clip((value - self.mean) / spread, -_CLIP, _CLIP)

    @property
    def _rounding(self) -> Array:
        """More than the spread that rounding gives a constant input."""
        return 1e-6 * jnp.abs(self.mean) + 1e-18

    def _spread(self, pooling: float) -> Array:
        spread = jnp.sqrt(self.variance)
        return spread + pooling * jnp.sqrt(self.variance.mean()) if pooling else spread

    def _winsorized(self, batch: AnyArray, share: Array, pooling: float) -> Array:
        """With outliers drawn in. Until an entry has varied, the batch itself says what is far."""
        spread, few = self._spread(pooling), batch[:: max(len(batch) // _SAMPLED, 1)]
        is_known = (share < 1) & (spread > self._rounding)
        # A median of three and a geometric mean hardly notice an outlier, and need no sorting.
        a, b, c = few[0], few[len(few) // 2], few[-1]
        middle = jnp.clip(c, jnp.minimum(a, b), jnp.maximum(a, b))
        distance = jnp.abs(few - middle)
        count = (distance > 0).sum(0, np.float32)
        typical = jnp.exp(jnp.log(jnp.where(distance > 0, distance, 1)).sum(0) / count)
        reach = _FARTHEST * jnp.where(is_known, spread, jnp.where(count > 0, typical, np.inf))
        centre = jnp.where(is_known, self.mean, middle)
        return jnp.clip(batch, centre - reach, centre + reach)
