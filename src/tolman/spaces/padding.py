"""Lets members whose spaces differ only in size share one network."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from tolman.errors import SpaceError
from tolman.experience import Action, AnyArray, Field, Observation, Percept
from tolman.maths.trees import take
from tolman.spaces.actions import Actions
from tolman.spaces.layout import Layout


def widest(each: Sequence[spaces.Space[Any]]) -> spaces.Space[Any]:
    """The smallest space of their kind to which all can be padded."""
    first: Any = each[0]
    if all(space == first for space in each):
        return each[0]
    every: Sequence[Any] = each
    for other in (space for space in every if _kind(space) != _kind(first)):
        raise SpaceError(f"{first} and {other} differ in more than their size")
    match first:
        case spaces.Box():
            shape = tuple(np.max([space.shape for space in every], axis=0).astype(int).tolist())
            low = min(space.low.min(initial=0) for space in every)
            high = max(space.high.max(initial=0) for space in every)
            return spaces.Box(low, high, shape, first.dtype.type)
        case spaces.Discrete():
            return spaces.Discrete(max(space.n for space in every), start=first.start)
        case spaces.MultiBinary():
            return spaces.MultiBinary(np.max([space.shape for space in every], axis=0).tolist())
        case spaces.MultiDiscrete():
            sizes = np.ones(np.max([space.shape for space in every], axis=0), np.int64)
            for space in every:
                corner = sizes[_corner(space.shape)]
                np.maximum(corner, space.nvec, out=corner)
            return spaces.MultiDiscrete(sizes)
        case spaces.Dict():
            return spaces.Dict({key: widest([space[key] for space in every]) for key in first})
        case spaces.Tuple():
            return spaces.Tuple(widest(parts) for parts in zip(*every, strict=True))
    raise SpaceError(f"{type(first).__name__} spaces cannot be padded")


def _kind(space: spaces.Space[Any]) -> tuple[Any, ...]:
    if isinstance(space, spaces.Dict):
        return spaces.Dict, set(space.keys())
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple, len(space)
    return type(space), len(space.shape or ()), space.dtype if type(space) is spaces.Box else None


def _corner(shape: tuple[int, ...]) -> tuple[slice, ...]:
    return tuple(map(slice, shape))


class Padding:
    """Reads observations by one member's own layout, and writes them in the team's."""

    def __init__(
        self,
        space: spaces.Space[Any],
        actions: Actions,
        padded: Layout,
        shared: Layout,
        group: int | None = None,
        start: Sequence[int] = (0, 0),
    ) -> None:
        """`padded` is `shared`, or that of a `group`, whose actions `start` at a branch and a
        dimension of the shared ones."""
        self.own = own = Layout(space, actions, like=padded, max_entities=shared.max_entities)
        mine, wide = (jax.tree.leaves(layout.fields) for layout in (own, padded))
        if _names(mine) != _names(wide) or any(map(_is_larger, mine, wide)):
            raise SpaceError(f"A member's {space} cannot be padded to {padded.space}.")
        if not fits_within(actions, padded.actions):
            raise SpaceError(f"A member's {actions.space} cannot be padded to the others' actions.")
        theirs = wide if group is None else jax.tree.leaves(shared.fields[1 + group])
        pairs = list(zip(mine, theirs, strict=True))
        places = [
            np.arange(into.place.start, into.place.stop).reshape(into.shape)[_corner(field.shape)]
            for field, into in pairs
            if field.kind != "image"
        ]
        self._places = np.concatenate([np.zeros(0, int), *map(np.ravel, places)])
        self._images = [into.place for field, into in pairs if field.kind == "image"]
        self._branches = slice(start[0], start[0] + len(actions.spec.branches))
        self._dimensions = slice(start[1], start[1] + actions.spec.dimensions)
        self._scratch, self._blank = own.empty(1), take(shared.empty(1), 0)
        self._blank.mask[:, 1:] = False  # a branch that it lacks has one choice
        if group is not None:
            self._blank.observation.vector[0] = group

    def write(self, percept: Percept, stream: int, observation: Any, mask: Any) -> None:
        self.own.write(self._scratch, 0, observation, mask)
        (vector, images), legal = self._scratch.observation, self._scratch.mask[0]
        percept.observation.vector[stream] = self._blank.observation.vector
        percept.observation.vector[stream, self._places] = vector[0]
        for image, place in zip(images, self._images, strict=True):
            percept.observation.images[place][stream][_corner(image.shape[1:])] = image[0]
        percept.mask[stream] = self._blank.mask
        percept.mask[stream, self._branches, : legal.shape[1]] = legal

    def join(self, values: list[Any], mask: Any) -> Percept:
        """As `Layout.join`: the same as `write`, under `jit`."""
        (vector, images), legal, _ = self.own.join(values, mask)
        (blank, pictures), all_masks, _ = self._blank
        order = len(self._places) + np.arange(len(blank))
        order[self._places] = np.arange(len(self._places))
        padded = list(pictures)
        for image, place in zip(images, self._images, strict=True):
            margins = np.subtract(pictures[place].shape, image.shape)
            padded[place] = jnp.pad(image, [(0, int(margin)) for margin in margins])
        if self.own.actions.spec.branches:
            legal = jnp.pad(legal, [(0, 0), (0, all_masks.shape[1] - legal.shape[1])])
            before, after = all_masks[: self._branches.start], all_masks[self._branches.stop :]
            all_masks = jnp.concatenate([before, legal, after])
        joined = Observation(jnp.concatenate([vector, blank])[order], tuple(padded))
        return Percept(joined, all_masks)

    def own_part(self, chosen: Action) -> Action:
        """Views of the network's actions [B, ...], without what is not this member's."""
        return Action(chosen.discrete[:, self._branches], chosen.continuous[:, self._dimensions])

    def own_scores(self, scores: AnyArray) -> AnyArray:
        """Likewise, of [..., branches, actions]."""
        return scores[..., self._branches, : self.own.actions.all_legal.shape[1]]


def _names(fields: Sequence[Field]) -> list[tuple[str, str, int]]:
    return [(field.name, field.kind, len(field.shape)) for field in fields]


def _is_larger(own: Field, wide: Field) -> bool:
    mine, theirs = ((*field.shape, max(field.categories, default=0)) for field in (own, wide))
    return bool(np.greater(mine, theirs).any())


def fits_within(own: Actions, wide: Actions) -> bool:
    """Not always: a few nested choices are one branch, and many are several."""
    mine, theirs = ((*each.spec.choices, each.spec.dimensions) for each in (own, wide))
    return not np.greater(mine, theirs).any()
