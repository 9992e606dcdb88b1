"""Sampling in proportion to priority: a sum tree with wide nodes, so that it has few levels.

A parent is always summed afresh from its children. Rounding errors cannot pile up, and an empty
subtree sums to exactly zero.
"""

import math
from typing import TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.experience import AnyArray
from tolman.maths import randomness
from tolman.maths.compiling import materialize
from tolman.maths.indexing import pick

_WIDTH = 32

SumTree: TypeAlias = tuple[AnyArray, ...]
"""Levels [nodes, _WIDTH], from the leaves up to a single node."""


def build(leaves: np.ndarray) -> SumTree:
    """A tree over a NumPy vector of priorities."""
    levels: list[np.ndarray] = []
    while not levels or len(leaves) > 1:
        nodes = math.ceil(len(leaves) / _WIDTH)
        levels.append(np.pad(leaves, (0, nodes * _WIDTH - len(leaves))).reshape(nodes, _WIDTH))
        leaves = levels[-1].sum(1)
    return tuple(levels)


def assign(tree: SumTree, index: Array, priority: Array, where: AnyArray) -> SumTree:
    """Sets the leaves `index` [N] to `priority` [N], skipping those for which `where` is false."""
    # Always true, but it orders these writes after the last call's reads, which spares a copy.
    where = where & (tree[-1][0, 0] >= 0)
    levels = []
    for level in tree:
        node, child = index // _WIDTH, index % _WIDTH
        target = jnp.where(where, node, len(level))
        levels.append(jnp.asarray(level).at[target, child].set(priority, mode="drop"))
        index, priority = node, levels[-1][node].sum(1)
    return tuple(levels)


def sample(tree: SumTree, key: AnyArray, count: int) -> tuple[Array, Array]:
    """Leaves [count] and their priorities. An empty leaf comes up only if all are empty."""
    index = jnp.zeros(count, np.int32)
    position = np.arange(_WIDTH, dtype=np.int32)
    draws = randomness.uniform(key, (len(tree), count, 1))
    for level, draw in zip(reversed(tree), draws, strict=True):
        children = jnp.asarray(level)[index]
        before = children @ np.triu(np.ones((_WIDTH, _WIDTH), np.float32), 1)
        reached = (before <= draw * children.sum(1, keepdims=True)) & (children > 0)
        child = jnp.where(reached, position, 0).max(1)
        index = index * _WIDTH + child
    # Read now: a read fused into a later kernel would make `assign` copy the tree.
    drawn: tuple[Array, Array] = materialize((index, pick(children[..., None], child)[:, 0]))
    return drawn
