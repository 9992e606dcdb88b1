"""Means and maxima of K metrics, as one array [2, K]."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.experience import AnyArray


class Summary(NamedTuple):
    """A metric that an update has already summarised."""

    mean: Array
    maximum: Array


def nothing(count: int) -> np.ndarray:
    """What `accumulate` starts from."""
    return np.array([[0], [-np.inf]], np.float32).repeat(count, 1)


def summarize(metrics: Sequence[AnyArray | float | Summary], valid: AnyArray) -> Array:
    """Each metric is one number, or is shaped like `valid` and counts where that is true."""
    plain = [each for each in metrics if not isinstance(each, Summary)]
    table, valid = (
        jnp.stack([jnp.broadcast_to(a, valid.shape).ravel() for a in plain]),
        valid.ravel(),
    )
    means = jnp.where(valid, table, 0).sum(1) / jnp.maximum(valid.sum(), 1)
    found = jnp.stack([means, jnp.where(valid, table, -jnp.inf).max(1)]).astype(np.float32)
    if len(plain) == len(metrics):
        return found
    columns = iter(found.T)
    return jnp.stack(
        [jnp.stack(m) if isinstance(m, Summary) else next(columns) for m in metrics], 1
    )


def accumulate(totals: AnyArray, new: AnyArray, xp: Any = jnp) -> AnyArray:
    """Sums the means, and keeps the larger maxima."""
    both: AnyArray = xp.where(np.array([[True], [False]]), totals + new, xp.maximum(totals, new))
    return both
