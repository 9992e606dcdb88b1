"""Translates between an action space and the actions that a network chooses."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tolman.errors import EnvError, SettingError, SpaceError, UsageError
from tolman.experience import Action, ActionSpec, AnyArray


class Actions(ABC):
    space: spaces.Space[Any]
    spec: ActionSpec
    all_legal: np.ndarray  # bool [branches, actions]: the mask that forbids nothing
    subset: Sequence[int] = ()
    sizes = np.zeros(0, int)  # of a discrete space's entries
    mask_size = 0  # the entries of a mask over the space

    @staticmethod
    def of(space: spaces.Space[Any], subset: Sequence[int] = (), name: str = "action") -> "Actions":
        if subset and not isinstance(space, spaces.Discrete):
            raise SettingError(f"The setting `actions` needs a Discrete space, not {_name(space)}.")
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
            return DiscreteActions(space, subset)
        if isinstance(space, spaces.Box):
            return ContinuousActions(space, name)
        if isinstance(space, spaces.Dict | spaces.Tuple) and len(space):
            from tolman.spaces.nested_actions import NestedActions  # which extends this class

            return NestedActions(space, name)
        raise SpaceError(
            f"The {name} is {_name(space)}, but actions must be Discrete, MultiDiscrete, "
            "MultiBinary or a Box, nested in Dict and Tuple. Offer the agent such a space, and "
            "convert its choice: gymnasium.wrappers.TransformAction(env, convert, space)."
        )

    @property
    def parts(self) -> dict[str, "Actions"]:
        """The leaves of the space, by names such as `action['order']`."""
        return {"action": self}

    def leaves(self, value: Any) -> list[Any]:
        """What a `value` that is nested like the space holds for each of the `parts`."""
        return [value]

    def nest(self, leaves: Iterable[Any]) -> Any:
        """The reverse."""
        return next(iter(leaves))

    def split(self, chosen: Action, xp: Any = np) -> list[Action]:
        """[B, ...], as each of the `parts` has it."""
        return [chosen]

    def over_space(self, shares: np.ndarray) -> Any:
        """Probabilities [..., branches, actions] as [..., n] of a Discrete, or a list of those."""
        return None

    def by_branch(self, values: np.ndarray) -> Any:
        """[branches, actions], without the padding."""
        rows = [row[:size] for row, size in zip(values, self.spec.branches, strict=True)]
        return rows[0] if isinstance(self.space, spaces.Discrete) else rows

    def each(self, chosen: Action) -> list[Any]:
        """[B, ...] to B actions of the space, apart, as an environment's `step` takes them."""
        actions = self.to_env(chosen)
        return [actions[index, ...] for index in range(len(actions))]

    def at_random(self, mask: AnyArray, rng: np.random.Generator) -> Action:
        """[B, ...], uniform among those that `mask` [B, ...] allows."""
        legal = mask[:, : len(self.spec.branches)]
        discrete = (rng.random(legal.shape) + legal).argmax(-1)
        return Action(discrete, rng.uniform(-1, 1, (len(mask), self.spec.dimensions)))

    def as_given(self, chosen: Action) -> Action:
        """[B, ...], clipped and rounded as on their way to the environment."""
        return self.from_env(self.to_env(chosen), len(chosen.discrete))

    def blank(self, *lead: int) -> Action:
        discrete = np.zeros((*lead, len(self.spec.branches)), np.int32)
        return Action(discrete, np.zeros((*lead, self.spec.dimensions), np.float32))

    @abstractmethod
    def to_env(self, chosen: Action, xp: Any = np) -> Any:
        """[B, ...] to B actions of the space; with `xp=jax.numpy`, in 32 bits under `jit`."""

    @abstractmethod
    def from_env(self, actions: Any, count: int) -> Action:
        """`count` actions of the space, as a network has them."""

    @abstractmethod
    def read_mask(self, mask: Any, lead: tuple[int, ...], xp: Any = np) -> AnyArray:
        """A mask over the space's actions, as bool [*lead, branches, actions]."""


class ContinuousActions(Actions):
    """A Box, as float32 [dimensions] between -1 and 1."""

    space: spaces.Box

    def __init__(self, space: spaces.Box, name: str) -> None:
        if not (space.is_bounded() and space.low.size):
            raise SpaceError(
                f"Continuous actions need finite bounds, but the {name} space is {space}. Give the "
                "Box the range that the environment really uses, in its own code or by "
                "gymnasium.wrappers.TransformAction(env, lambda action: action, bounded_space)."
            )
        self.space, self.spec = space, ActionSpec(dimensions=space.low.size)
        self.all_legal = np.ones((1, 1), bool)
        self._is_whole = np.dtype(space.dtype).kind != "f"
        self._low, self._high = (b.ravel().astype(np.float64) for b in (space.low, space.high))
        if self._is_whole:  # 64-bit bounds may have been rounded outwards
            self._low, self._high = (
                np.where(np.abs(b) > 2**53, np.nextafter(b, 0), b) for b in (self._low, self._high)
            )
        # Whole numbers get half a unit more at each end, so that the bounds are as likely as any.
        self._halves = (self._low - self._is_whole / 2) / 2, (self._high + self._is_whole / 2) / 2

    def to_env(self, chosen: Action, xp: Any = np) -> AnyArray:
        place: AnyArray = chosen.continuous.clip(-1, 1).astype(
            np.float64 if xp is np else np.float32
        )
        actions = self._halves[0] * (1 - place) + self._halves[1] * (1 + place)
        bounds = (self._low, self._high) if xp is np else self._bounds_in_float32
        actions = (actions.round() if self._is_whole else actions).clip(*bounds)
        dtype = self.space.dtype if xp is np else np.int32 if self._is_whole else np.float32
        return actions.astype(dtype).reshape(len(place), *self.space.shape)

    @property
    def _bounds_in_float32(self) -> tuple[np.ndarray, np.ndarray]:
        """Rounded inwards."""
        low, high = self._low.astype(np.float32), self._high.astype(np.float32)
        return (
            np.where(low < self._low, np.nextafter(low, high), low),
            np.where(high > self._high, np.nextafter(high, low), high),
        )

    def from_env(self, actions: Any, count: int) -> Action:
        given = np.asarray(actions)
        if given.size == count * len(self._low) and given.dtype.kind in "biuf":
            middle, reach = self._halves[1] + self._halves[0], self._halves[1] - self._halves[0]
            offsets = given.reshape(count, -1) - middle
            if (np.abs(offsets) <= reach * (1 + 1e-6) + np.abs(middle) * 1e-7).all():
                place = offsets / np.where(reach > 0, reach, 1)
                return Action.from_continuous(place.clip(-1, 1).astype(np.float32))
        raise UsageError(f"action={actions!r} is not one of the agent's actions, {self.space}.")

    def read_mask(self, mask: Any, lead: tuple[int, ...], xp: Any = np) -> AnyArray:
        raise EnvError(f"An action mask cannot apply to continuous actions, {self.space}.")


class DiscreteActions(Actions):
    """Indices int32 [branches]: one branch, or one for each entry of the space."""

    def __init__(self, space: spaces.Space[Any], subset: Sequence[int]) -> None:
        self.space, self.subset = space, subset
        sizes = space.n if isinstance(space, spaces.Discrete) else getattr(space, "nvec", 2)
        self.sizes = np.full(space.shape or (), sizes).ravel()
        self._starts = np.full(space.shape or (), getattr(space, "start", 0), np.int64).ravel()
        for action in subset:
            if not space.contains(action):
                raise SettingError(f"actions={list(subset)} has {action}, which is not in {space}.")
        self._subset = np.array(subset, np.int64) - self._starts if subset else None
        self.branches = (len(subset),) if subset else tuple(self.sizes.tolist())
        self.spec, self.mask_size = ActionSpec(self.branches), int(self.sizes.sum())
        self.all_legal = self.spec.is_real
        self._mask_entry = np.zeros(self.all_legal.shape, np.int32)  # in the space's flat mask
        entries = np.arange(self.sizes.sum()) if self._subset is None else self._subset
        self._mask_entry[self.all_legal] = entries
        self._plain_mask = None if subset else self.all_legal.shape

    def each(self, chosen: Action) -> list[Any]:
        if not isinstance(self.space, spaces.Discrete):
            return super().each(chosen)
        subset, start = self.subset, int(self.space.start)
        return [subset[index] if subset else start + index for (index,) in chosen.discrete.tolist()]

    def to_env(self, chosen: Action, xp: Any = np) -> AnyArray:
        indices = chosen.discrete
        offsets = indices if self._subset is None else xp.asarray(self._subset)[indices]
        actions: AnyArray = (offsets + self._starts).astype(
            self.space.dtype if xp is np else np.int32
        )
        return actions.reshape(len(indices), *(self.space.shape or ()))

    def from_env(self, actions: Any, count: int) -> Action:
        given, kinds = np.asarray(actions), "iuf" + "b" * isinstance(self.space, spaces.MultiBinary)
        if given.size == count * len(self.sizes) and given.dtype.kind in kinds:
            offsets = given.reshape(count, -1, 1) - self._starts[:, None]
            known = np.arange(max(self.branches)) if self._subset is None else self._subset
            matches = (offsets == known) & self.all_legal
            if matches.any(-1).all():
                return Action.from_discrete(matches.argmax(-1).astype(np.int32))
        within = self.space if self._subset is None else (self._subset + self._starts).tolist()
        raise UsageError(f"action={actions!r} is not one of the agent's actions, {within}.")

    def over_space(self, shares: np.ndarray) -> np.ndarray | list[np.ndarray]:
        """0 for those that a subset leaves out."""
        flat = np.zeros((*shares.shape[:-2], self.mask_size))
        flat[..., self._mask_entry[self.all_legal]] = shares[..., self.all_legal]
        is_one = isinstance(self.space, spaces.Discrete)
        return flat if is_one else np.split(flat, self.sizes.cumsum()[:-1], axis=-1)

    def read_mask(self, mask: Any, lead: tuple[int, ...], xp: Any = np) -> AnyArray:
        """That of a MultiDiscrete is one array for each branch, or those arrays joined."""
        is_row = type(mask) is np.ndarray and (1, *mask.shape) == self._plain_mask and not lead
        if is_row and mask.itemsize == 1 and not mask.tobytes().translate(None, b"\0\1"):
            return np.array(mask, bool, ndmin=2)  # the commonest case, at a tenth of the cost
        apart = [(*lead, size) for size in self.sizes.tolist()]
        try:
            if isinstance(mask, tuple | list) and [np.shape(part) for part in mask] == apart:
                mask = xp.concatenate([xp.asarray(part) for part in mask], axis=-1)
            flat = xp.asarray(mask)
        except ValueError:
            raise EnvError(f"The action mask {mask!r:.100} does not fit {self.space}.") from None
        total = self.mask_size
        if flat.shape[: len(lead)] != lead or flat.size != total * math.prod(lead):
            pairs = ": for each bit, whether it may be 0, and whether 1"
            raise EnvError(
                f"The action mask has shape {flat.shape}, but {self.space} needs {(*lead, total)}"
                f"{pairs * isinstance(self.space, spaces.MultiBinary)}."
            )
        if xp is np and flat.dtype != bool:
            flat = np.array(flat.tolist()) if flat.dtype == object else flat
            _check_convention(flat.reshape(-1, total))
        legal: AnyArray = flat.reshape(*lead, total)[..., self._mask_entry] > 0
        return legal & self.all_legal


def _check_convention(masks: np.ndarray) -> None:
    """Of [N, actions]. Elsewhere masks are added to logits, or list the legal actions."""
    are_counts = masks.dtype.kind in "biuf" and masks.min() >= 0
    if are_counts and (masks.max() <= 1 or (masks != np.arange(masks.shape[1])).any()):
        return
    raise EnvError(
        "An action mask has 1 or true for each action that is allowed, and 0 or false for the "
        f"others, but this is {masks[0].tolist()!s:.100}. For one that is added to logits, give "
        "mask == 0."
    )


def _name(space: spaces.Space[Any]) -> str:
    text = str(space)
    return text if text.startswith(type(space).__name__) else type(space).__name__
