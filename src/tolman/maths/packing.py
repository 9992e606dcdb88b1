"""Joins the small arrays of a pytree into one array for each dtype.

On a CPU every array costs microseconds at each compiled call, and a kernel of its own to compile
and to launch. For a small network that is most of the work.
"""

import math
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from tolman.experience import AnyArray

Tree = TypeVar("Tree")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Packed:
    arrays: tuple[AnyArray, ...]


class Packing(Generic[Tree]):
    """Packs trees shaped like `template`, with any leading axes, on the host or under `jit`."""

    def __init__(self, template: Tree, *, largest: int = 16_384) -> None:
        """Leaves of more than `largest` elements stay apart, since joining would copy them.

        Empty ones are left out.
        """
        leaves, self._structure = jax.tree.flatten(template)
        self._shapes = [tuple(leaf.shape) for leaf in leaves]
        self._dtypes = [np.dtype(leaf.dtype) for leaf in leaves]
        self._sizes = [math.prod(shape) for shape in self._shapes]
        groups: dict[object, list[int]] = {}
        for index, (size, dtype) in enumerate(zip(self._sizes, self._dtypes, strict=True)):
            if size:
                groups.setdefault(index if size > largest else dtype.name, []).append(index)
        self._groups = list(groups.values())

    @property
    def nbytes(self) -> int:
        return sum(n * dtype.itemsize for n, dtype in zip(self._sizes, self._dtypes, strict=True))

    def pack(self, tree: Tree) -> Packed:
        leaves = jax.tree.leaves(tree)
        xp: Any = jnp if any(isinstance(leaf, jax.Array) for leaf in leaves) else np
        lead = leaves[0].shape[: leaves[0].ndim - len(self._shapes[0])]
        return Packed(
            tuple(
                xp.concatenate([leaves[i].reshape(*lead, self._sizes[i]) for i in group], axis=-1)
                if len(group) > 1
                else leaves[group[0]]
                for group in self._groups
            )
        )

    def unpack(self, packed: Packed) -> Tree:
        """The tree again. NumPy leaves are views: writing to them writes to `packed`."""
        first, group = packed.arrays[0], self._groups[0]
        lead = first.shape[: first.ndim - (len(self._shapes[group[0]]) if len(group) == 1 else 1)]
        leaves: list[AnyArray | None] = [
            None if size else np.zeros((*lead, *shape), dtype)
            for size, shape, dtype in zip(self._sizes, self._shapes, self._dtypes, strict=True)
        ]
        for group, array in zip(self._groups, packed.arrays, strict=True):
            if len(group) == 1:
                leaves[group[0]] = array
                continue
            start = 0
            for index in group:
                piece = array[..., start : start + self._sizes[index]]
                leaves[index] = piece.reshape((*lead, *self._shapes[index]))
                start += self._sizes[index]
        tree: Tree = jax.tree.unflatten(self._structure, leaves)
        return tree

    def to_device(self, tree: Tree) -> Packed:
        """A copy, since on a CPU the device would otherwise share the caller's memory."""
        return Packed(tuple(jax.device_put(array.copy()) for array in self.pack(tree).arrays))

    def to_host(self, packed: Packed) -> Tree:
        """A copy, which may be written to."""
        return self.unpack(Packed(tuple(np.array(array) for array in packed.arrays)))

    def zeros(self, *lead: int) -> Packed:
        return Packed(tuple(np.zeros(each.shape, each.dtype) for each in self.shapes(*lead)))

    def shapes(self, *lead: int) -> tuple[jax.ShapeDtypeStruct, ...]:
        def shape(group: list[int]) -> tuple[int, ...]:
            joined = (sum(self._sizes[index] for index in group),)
            return joined if len(group) > 1 else self._shapes[group[0]]

        return tuple(
            jax.ShapeDtypeStruct((*lead, *shape(g)), self._dtypes[g[0]]) for g in self._groups
        )
