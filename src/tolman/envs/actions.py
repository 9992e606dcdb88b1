"""Translates between an action space and the indices that a network chooses."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tolman.errors import EnvError, SettingError, SpaceError, UsageError
from tolman.experience import Tensor


class Actions:
    """Actions as indices int32 [branches]: one branch, or one for each entry of a MultiDiscrete."""

    def __init__(self, space: spaces.Space[Any], subset: Sequence[int] = ()) -> None:
        if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            raise SpaceError(
                f"Q-learning needs Discrete or MultiDiscrete actions, not {_name(space)}. "
                "Gymnasium's DiscretizeAction wrapper makes a Box discrete."
            )
        self.space = space
        self._sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        self._starts = np.ravel(space.start).astype(np.int64)
        self._is_scalar = isinstance(space, spaces.Discrete)
        if subset and not self._is_scalar:
            raise SettingError("The setting `actions` needs a Discrete space, not MultiDiscrete.")
        for action in subset:
            if not space.contains(action):
                raise SettingError(f"actions={list(subset)} has {action}, which is not in {space}.")
        self._subset = np.array(subset, np.int64) - self._starts if subset else None
        self.branches = (len(subset),) if subset else tuple(self._sizes.tolist())
        self.all_legal = np.arange(max(self.branches)) < np.array(self.branches)[:, None]
        self._mask_entry = np.zeros(self.all_legal.shape, np.int32)  # in the space's flat mask
        entries = np.arange(self._sizes.sum()) if self._subset is None else self._subset
        self._mask_entry[self.all_legal] = entries

    def to_env(self, indices: Tensor, xp: Any = np) -> Tensor:
        """[B, branches] to B actions of the space; with `xp=jax.numpy`, in int32 under `jit`."""
        chosen = indices if self._subset is None else xp.asarray(self._subset)[indices]
        actions = (chosen + self._starts).astype(self.space.dtype if xp is np else np.int32)
        return actions.reshape(len(indices), *(self.space.shape or ()))

    def from_env(self, actions: Any, count: int) -> Tensor:
        """`count` actions of the space, as [count, branches]."""
        given = np.asarray(actions)
        if given.size == count * len(self._sizes) and given.dtype.kind in "iuf":
            offsets = given.reshape(count, -1, 1) - self._starts[:, None]
            known = np.arange(max(self.branches)) if self._subset is None else self._subset
            matches = (offsets == known) & self.all_legal
            if matches.any(-1).all():
                return matches.argmax(-1)
        within = self.space if self._subset is None else (self._subset + self._starts).tolist()
        raise UsageError(f"action={actions!r} is not one of the agent's actions, {within}.")

    def read_mask(self, mask: Any, lead: tuple[int, ...], xp: Any = np) -> Tensor:
        """A mask over the space's actions, as bool [*lead, branches, actions].

        That of a MultiDiscrete is one array for each branch, or those arrays joined.
        """
        apart = [(*lead, size) for size in self._sizes.tolist()]
        if isinstance(mask, tuple | list) and [np.shape(part) for part in mask] == apart:
            mask = xp.concatenate([xp.asarray(part) for part in mask], axis=-1)
        flat = xp.asarray(mask)
        total = int(self._sizes.sum())
        if flat.shape[: len(lead)] != lead or flat.size != total * math.prod(lead):
            raise EnvError(
                f"The action mask has shape {flat.shape}, but {self.space} needs {(*lead, total)}."
            )
        return (flat.reshape(*lead, total)[..., self._mask_entry] != 0) & self.all_legal


def _name(space: spaces.Space[Any]) -> str:
    text = str(space)
    return text if text.startswith(type(space).__name__) else type(space).__name__
