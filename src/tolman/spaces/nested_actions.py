"""Actions that are a Dict or a Tuple of discrete and continuous parts."""

import math
from collections.abc import Iterable, Iterator, Mapping
from functools import reduce
from operator import and_
from typing import Any

import numpy as np
from gymnasium import spaces

from tolman.errors import EnvError, UsageError
from tolman.experience import Action, ActionSpec, AnyArray
from tolman.spaces.actions import Actions, DiscreteActions

_MOST_COMBINATIONS = 256


class NestedActions(Actions):
    """The continuous parts lie side by side, and so do the discrete parts' entries.

    Entries with few combinations become one branch, so that each choice can depend on the others.
    """

    def __init__(self, space: spaces.Dict | spaces.Tuple[Any], name: str) -> None:
        self.space = space
        keyed: Any = space.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        self._children = {key: Actions.of(part, (), f"{name}[{key!r}]") for key, part in keyed}
        self._parts = {
            f"action[{key!r}]{inner.removeprefix('action')}": part
            for key, child in self._children.items()
            for inner, part in child.parts.items()
        }
        specs = [part.spec for part in self._parts.values()]
        sizes = tuple(size for spec in specs for size in spec.branches)
        self._ends = np.cumsum([(len(spec.branches), spec.dimensions) for spec in specs], 0)
        self._entries = DiscreteActions(spaces.MultiDiscrete([*sizes] or [1]), ())
        self._combinations: np.ndarray | None = None  # int32 [combinations, entries]
        if len(sizes) > 1 and math.prod(sizes) <= _MOST_COMBINATIONS:
            self._combinations = np.array([*np.ndindex(sizes)], np.int32)
        branches = sizes if self._combinations is None else (len(self._combinations),)
        self.spec, self.mask_size = ActionSpec(branches, int(self._ends[-1, 1])), sum(sizes)
        self.all_legal = np.asarray(self._joined_mask(self._entries.all_legal))

    @property
    def parts(self) -> dict[str, Actions]:
        return self._parts

    def leaves(self, value: Any) -> list[Any]:
        if not (self._is_nested(value) and len(value) == len(self._children)):
            raise self._refusal(value)
        try:
            return [x for key, child in self._children.items() for x in child.leaves(value[key])]
        except KeyError:
            raise self._refusal(value) from None

    def nest(self, leaves: Iterable[Any]) -> Any:
        rest = iter(leaves)
        nested = {key: child.nest(rest) for key, child in self._children.items()}
        return nested if isinstance(self.space, spaces.Dict) else tuple(nested.values())

    def split(self, chosen: Action, xp: Any = np) -> list[Action]:
        discrete, continuous = chosen
        if self._combinations is not None:
            discrete = xp.asarray(self._combinations)[discrete[:, 0]]
        spans = zip([(0, 0), *self._ends[:-1]], self._ends, strict=True)
        return [Action(discrete[:, a[0] : b[0]], continuous[:, a[1] : b[1]]) for a, b in spans]

    def each(self, chosen: Action) -> list[Any]:
        columns = map(lambda part, own: part.each(own), self._parts.values(), self.split(chosen))
        return [self.nest(leaves) for leaves in zip(*columns, strict=True)]

    def to_env(self, chosen: Action, xp: Any = np) -> Any:
        pairs = zip(self._parts.values(), self.split(chosen, xp), strict=True)
        return self.nest(part.to_env(own, xp) for part, own in pairs)

    def from_env(self, actions: Any, count: int) -> Action:
        pairs = zip(self._parts.values(), self.leaves(actions), strict=True)
        columns = zip(*(part.from_env(own, count) for part, own in pairs), strict=True)
        discrete, continuous = (np.hstack(column) for column in columns)
        if self._combinations is not None:
            joined = np.ravel_multi_index(tuple(discrete.T), self._entries.branches)
            discrete = np.asarray(joined, np.int32)[:, None]
        return Action(discrete, continuous)

    def over_space(self, shares: np.ndarray) -> Any:
        """Nested like the space, with None for a continuous part."""
        if self._combinations is not None:
            is_in = self._combinations[..., None] == np.arange(max(self._entries.branches))
            shares = np.tensordot(shares[..., 0, :], is_in, 1)
        pairs = zip(self._parts.values(), np.split(shares, self._ends[:-1, 0], -2), strict=True)
        return self.nest(
            part.over_space(own[..., : part.all_legal.shape[1]]) for part, own in pairs
        )

    def by_branch(self, values: np.ndarray) -> Any:
        """Where the entries are one branch, an array with an axis for each."""
        if self._combinations is None:
            return super().by_branch(values)
        return values.reshape(self._entries.branches)

    def read_mask(self, mask: Any, lead: tuple[int, ...], xp: Any = np) -> AnyArray:
        """It is nested like the space, or is the masks of all the discrete parts, joined."""
        if not self.spec.branches:
            raise EnvError(f"An action mask cannot apply to continuous actions, {self.space}.")
        if lead and self._has_one_for_each(mask):
            if len(mask) != lead[0]:
                raise EnvError(f"There are {len(mask)} action masks, for a batch of {lead[0]}.")
            return np.stack([self.read_mask(own, ()) for own in mask])
        if self.is_nested_mask(mask):
            flat = [
                np.ones((*lead, part.mask_size), bool)
                if own is None
                else part.read_mask(own, lead, xp)[..., part.all_legal]
                for part, own in self.masks_by_part(mask)
            ]
            mask = xp.concatenate(flat, axis=-1)
        return self._joined_mask(self._entries.read_mask(mask, lead, xp))

    def is_nested_mask(self, mask: Any) -> bool:
        if not self._is_nested(mask) or isinstance(mask, Mapping):
            return self._is_nested(mask)
        return len(mask) == len(self._children) and not all(map(np.isscalar, mask))

    def _has_one_for_each(self, masks: Any) -> bool:
        """Whether a batch of masks goes by environment, where a nested one goes by part."""
        if isinstance(masks, list) or getattr(masks, "dtype", None) == np.dtype(object):
            return True
        is_by_tuples = all(
            isinstance(child.space, spaces.Tuple) for child in self._children.values()
        )
        whole = Mapping if isinstance(self.space, spaces.Dict) else () if is_by_tuples else tuple
        return isinstance(masks, tuple) and all(
            isinstance(own, whole) or getattr(own, "shape", None) == (self.mask_size,)
            for own in masks
        )

    def masks_by_part(self, mask: Any) -> Iterator[tuple[Actions, Any]]:
        """Each discrete part, with what a nested mask holds for it; None if nothing."""
        if not (mask is None or self._is_nested(mask)):
            raise EnvError(f"The action mask has {mask!r:.100} for the part {self.space}.")
        given = {} if mask is None else mask if isinstance(mask, Mapping) else dict(enumerate(mask))
        # A vector environment's `info` says under "_key" which environments gave "key".
        for key in given.keys() - {*self._children, *(f"_{key}" for key in self._children)}:
            raise EnvError(f"The action mask has the part {key!r:.100}, which {self.space} lacks.")
        for key, child in self._children.items():
            if isinstance(child, NestedActions):
                yield from child.masks_by_part(given.get(key))
            elif child.spec.branches:
                yield child, given.get(key)
            elif given.get(key) is not None and np.asarray(given[key]).dtype != object:
                raise EnvError(
                    f"The action mask has the part {key!r}, but that is {child.space}, to which no "
                    "mask can apply. Make it Discrete or MultiDiscrete, or give None."
                )

    def _joined_mask(self, legal: AnyArray) -> AnyArray:
        """[..., entries, actions] as [..., branches, actions]."""
        if self._combinations is None:
            return legal
        each = (legal[..., entry, column] for entry, column in enumerate(self._combinations.T))
        joined: AnyArray = reduce(and_, each)[..., None, :]
        return joined

    def _is_nested(self, value: Any) -> bool:
        return isinstance(value, Mapping if isinstance(self.space, spaces.Dict) else (tuple, list))

    def _refusal(self, value: Any) -> UsageError:
        return UsageError(f"action={value!r:.200} is not nested like the actions, {self.space}.")
