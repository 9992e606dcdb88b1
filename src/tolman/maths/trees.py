"""Small operations on pytrees of arrays."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.experience import AnyArray

Tree = TypeVar("Tree")
NARROWER = {"float64": "float32", "int64": "int32", "uint64": "uint32"}


def select(condition: AnyArray, chosen: Tree, otherwise: Tree) -> Tree:
    """For each of B streams, one tree's arrays [B, ...] or the other's."""

    def where(a: Array, b: Array) -> Array:
        return jnp.where(jnp.expand_dims(condition, range(1, b.ndim)), a, b)

    selected: Tree = jax.tree.map(where, chosen, otherwise)
    return selected


def take(tree: Tree, index: Any) -> Tree:
    """Each array at `index`. NumPy's slices are views."""
    taken: Tree = jax.tree.map(lambda array: array[index], tree)
    return taken


def merge_axes(tree: Tree, count: int, after: int = 0) -> Tree:
    """Makes one axis of `count` axes of each array, leaving the first `after` alone."""
    merged: Tree = jax.tree.map(lambda a: jax.lax.collapse(a, after, after + count), tree)
    return merged


def in_32_bits(tree: Tree) -> Tree:
    """Its arrays as JAX would take them outside 64-bit mode. Those that change become NumPy's."""

    def narrowed(leaf: Any) -> Any:
        is_wide = isinstance(leaf, np.ndarray | jax.Array) and leaf.dtype.name in NARROWER
        return np.asarray(leaf, NARROWER[leaf.dtype.name]) if is_wide else leaf

    narrow: Tree = jax.tree.map(narrowed, tree)
    return narrow


def bytes_of(tree: Any) -> int:
    return sum(getattr(leaf, "nbytes", 0) for leaf in jax.tree.leaves(tree))
