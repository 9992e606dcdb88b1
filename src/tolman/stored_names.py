"""The names under which arrays are stored, which outlive the names in the code.

An array's name is its path through a tree. Each of Tolman's classes on such a path declares its
part of it by `stored_as`, so renaming an attribute changes no file. A user's class goes by its
attributes.
"""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import jax
import numpy as np

Class = TypeVar("Class", bound=type)
Tree = TypeVar("Tree")

DECLARED: dict[type, dict[str, str]] = {}
"""For each class, the stored name of each attribute."""


class MisfitError(Exception):
    """Named arrays that are not those of a tree."""


def stored_as(*names: str) -> Callable[[Class], Class]:
    """Names the fields of a NamedTuple or a module, in their order. "" adds nothing to a path."""

    def declare(kind: Class) -> Class:
        fields = getattr(kind, "_fields", None) or [
            field.name for field in dataclasses.fields(kind) if not field.metadata.get("static")
        ]
        DECLARED[kind] = dict(zip(fields, names, strict=True))
        return kind

    return declare


def part_of(name: str) -> tuple[str, str]:
    """Of an array in a train state: its model, and `weights`, `target` and so on. Else blanks."""
    kind, *path = name.removeprefix("learner.").split(".")
    return (path[0], path[1]) if kind == "models" else ("", "")


def by_name(tree: Any) -> dict[str, Any]:
    """The leaves, in JAX's order."""
    return {".".join(path): leaf for path, leaf in _walk(tree, ())}


def from_names(template: Tree, arrays: Mapping[str, np.ndarray]) -> Tree:
    """A tree like `template`, with `arrays` for its leaves. Empty ones may be absent."""
    wanted = by_name(template)
    for name in sorted(wanted.keys() | arrays.keys()):
        given, needed = (
            f"{each[name].dtype}{list(each[name].shape)}"
            if name in each and each[name].size
            else "absent"
            for each in (arrays, wanted)
        )
        if given != needed:
            raise MisfitError(f"{name} is {given} there, and {needed} here")
    leaves = [arrays[name] if leaf.size else leaf for name, leaf in wanted.items()]
    tree: Tree = jax.tree.unflatten(jax.tree.structure(template), leaves)
    return tree


def _walk(node: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    declared = DECLARED.get(type(node), {})
    for keys, child in jax.tree.leaves_with_path(node, is_leaf=lambda other: other is not node):
        if not keys:
            yield path, node
            continue
        attribute = jax.tree_util.keystr(keys, simple=True)
        name = declared.get(attribute, attribute)
        yield from _walk(child, (*path, name) if name or not declared else path)
