"""A small network that each cell of a grid, or each entity of a set, passes through alike."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.networks.layers import Dense, Init
from tolman.stored_names import stored_as

_FOR_CELLS, _FOR_ENTITIES = (24, 8), (32, 32)  # the widths of the two layers


@stored_as("first", "second", "modulation")
class Elementwise(eqx.Module):
    """The rest of the observation scales and shifts the first layer (FiLM: Perez et al., 2018).

    So a unit can mean "the door that the mission names", or "near my own place", at any element.
    Cells then keep their places. Entities are pooled, so their order means nothing.
    """

    first: Dense
    second: Dense
    modulation: Dense | None
    pools: bool = eqx.field(static=True)
    width: int = eqx.field(static=True)

    def __init__(
        self, shape: tuple[int, ...], context: int, pools: bool, rng: np.random.Generator
    ) -> None:
        """`shape` is [elements, features], and `context` the width of the rest."""
        inner, outer = _FOR_ENTITIES if pools else _FOR_CELLS
        self.pools, self.width = pools, 2 * outer + 1 if pools else shape[0] * outer
        self.first = Dense(
            shape[1], inner, Init(2 if pools else 8), False, rng
        )  # cells are one-hot
        self.second = Dense(inner, outer, Init(2), False, rng)
        self.modulation = Dense(context, 2 * inner, Init(1), False, rng) if context else None

    def __call__(self, x: Array, context: Array | None) -> Array:
        """[B, elements, features] and [context, B] to [width, B].

        An entity's first feature says whether it is there.
        """
        x, lead = x.T, x.T.shape[1:]
        y = self.first(x.reshape(len(x), -1), None).reshape(-1, *lead)
        if self.modulation is not None and context is not None:
            scale, shift = jnp.split(self.modulation(context, None)[:, None], 2)
            y = y * (1 + scale) + shift
        y = jax.nn.relu(self.second(jax.nn.relu(y).reshape(len(y), -1), None)).reshape(-1, *lead)
        if not self.pools:
            return y.reshape(self.width, -1)
        y, count = y * x[0], x[0].sum(0, keepdims=True)
        return jnp.concatenate([y.max(1), y.sum(1) / jnp.maximum(count, 1), jnp.log1p(count)])
