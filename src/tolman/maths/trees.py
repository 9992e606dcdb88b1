"""Small operations on pytrees of arrays."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from tolman.experience import Tensor


def select(condition: Array, chosen: Any, otherwise: Any) -> Any:
    """For each copy, one tree's arrays [B, ...] or the other's."""

    def where(a: Array, b: Array) -> Array:
        return jnp.where(jnp.expand_dims(condition, range(1, b.ndim)), a, b)

    return jax.tree.map(where, chosen, otherwise)


def by_name(tree: Any) -> dict[str, Tensor]:
    named = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in named}


class MisfitError(Exception):
    """Named arrays that are not those of a tree."""


def from_names(template: Any, tensors: Mapping[str, Tensor]) -> Any:
    """A tree like `template`, with `tensors` for its leaves."""
    wanted = by_name(template)
    for name in sorted(wanted.keys() | tensors.keys()):
        given, needed = (
            f"{arrays[name].dtype}{list(arrays[name].shape)}" if name in arrays else "absent"
            for arrays in (tensors, wanted)
        )
        if given != needed:
            raise MisfitError(f"{name} is {given} there, and {needed} here")
    return jax.tree.unflatten(jax.tree.structure(template), [tensors[name] for name in wanted])
