"""What an environment says of itself: how its episodes end, and how to judge their returns."""

import math
from collections.abc import Mapping
from itertools import chain
from numbers import Real
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from tolman.envs.compiled import CompiledEnv
from tolman.envs.unwrapping import bare, innermost, layers_of, members_of
from tolman.errors import Warnings

_LIMIT = "_max_episode_steps"  # TimeLimit's attribute. PettingZoo has no way to declare a limit


class Declarations(NamedTuple):
    env: Any  # an instance; None for an Atari game, which has none
    compiled: CompiledEnv | None  # what runs in its place

    @property
    def episode_limit(self) -> int:
        """The most steps that an episode has; 0 if it does not say."""
        if self.compiled is not None:
            return int(self.compiled.max_episode_steps or 0)
        if isinstance(self.env, VectorEnv):
            if self.can_be_cut and all(
                (env := innermost(self.env)).call("has_wrapper_attr", _LIMIT)
            ):
                return max(int(limit or 0) for limit in env.call(_LIMIT))
            return int(getattr(self.env.spec, "max_episode_steps", 0) or 0)
        if isinstance(self.env, gymnasium.Env) and self.env.has_wrapper_attr(_LIMIT):
            return int(self.env.get_wrapper_attr(_LIMIT) or 0)
        return 0

    @property
    def needs_time_limit(self) -> bool:
        """Whether an episode might never end, and Tolman is able to end it."""
        if self.compiled is not None:
            return not self.episode_limit
        has_limit = any(isinstance(e, gymnasium.wrappers.TimeLimit) for e in layers_of(self.env))
        return self.env is not None and self.can_be_cut and not has_limit

    @property
    def can_be_cut(self) -> bool:
        """Other vector environments may reset all of their copies when asked for one."""
        is_known = isinstance(innermost(self.env), SyncVectorEnv | AsyncVectorEnv)
        return is_known or not isinstance(self.env, VectorEnv)

    def cut_after(self, steps: int) -> int:
        """The limit that ends endless episodes after so many steps; else 0."""
        return max(steps, self.episode_limit) if self.needs_time_limit else 0

    def count_cut(self, lengths: np.ndarray, steps: int) -> int:
        """How many episodes `cut_after(steps)` has ended, and not the environment's own limit."""
        limit = self.cut_after(steps)
        return 0 if limit == self.episode_limit else int(np.count_nonzero(lengths == limit))

    @property
    def baselines(self) -> dict[str, float]:
        """The returns of simple policies, by name."""
        declared = getattr(bare(self.env), "baselines", None)
        pairs = declared.items() if isinstance(declared, Mapping) else ()
        scalars = {k: v.item() if getattr(v, "shape", None) == () else v for k, v in pairs}
        return {
            str(k): float(v) for k, v in scalars.items() if isinstance(v, Real) and math.isfinite(v)
        }

    @property
    def episodes_are_identical(self) -> bool:
        """Whether the same actions always give the same episode."""
        return getattr(bare(self.env), "episodes_are_identical", False) is True

    def warn_of_statistics(self, warnings: Warnings) -> None:
        for layer in chain(*map(layers_of, [self.env, *members_of(self.env)[:1]])):
            for name in vars(layer).keys() & {"obs_rms", "return_rms"}:
                warnings.once(
                    name,
                    f"The wrapper {type(layer).__name__} keeps running statistics, which each copy "
                    "has for itself and no checkpoint holds, so scores will be wrong. Drop it: "
                    "the settings normalize and normalize_rewards do its work, and are saved.",
                )
