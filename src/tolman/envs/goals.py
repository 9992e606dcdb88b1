"""What a goal environment says of goals that it did not set."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from typing import Any

import jax
import numpy as np
from gymnasium.vector import AsyncVectorEnv

from tolman.envs.unwrapping import holder_of, innermost, members_of
from tolman.maths.trees import take

_NAMES = "compute_reward", "compute_terminated"


class GoalFunction:
    """Gymnasium's take one step at a time. One that takes only batches is given batches."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._takes_one = function, True

    def __call__(self, achieved: Any, desired: Any, infos: Sequence[Any]) -> np.ndarray:
        """float64 [N], of goals that lead with N."""
        if self._takes_one:
            try:
                steps = zip(_apart(achieved), _apart(desired), infos, strict=True)
                return np.array([self._function(*step) for step in steps], float).reshape(
                    len(infos)
                )
            except Exception as error:
                self._takes_one = False
                try:
                    return self(achieved, desired, infos)
                except Exception:
                    raise error from None
        found = self._function(achieved, desired, np.array(infos, object))
        return np.array(found, float).reshape(len(infos))


def _apart(goals: Any) -> Any:
    if isinstance(goals, np.ndarray):
        return goals
    return [take(goals, index) for index in range(len(jax.tree.leaves(goals)[0]))]


class Goals:
    def __init__(self, reward: Callable[..., Any], terminated: Callable[..., Any] | None) -> None:
        self.reward = GoalFunction(reward)
        self._terminated = None if terminated is None else GoalFunction(terminated)

    @staticmethod
    def of(env: Any, owned: ExitStack) -> "Goals | None":
        """None unless it has `compute_reward`. `owned` closes any copy that this needs."""
        if isinstance(inner := innermost(env), AsyncVectorEnv):
            if not all(inner.call("has_wrapper_attr", _NAMES[0])):
                return None
            # An error in a worker would end it, and each call would go to them all.
            env = owned.enter_context(closing(inner.env_fns[0]()))
        reward, terminated = (_method((members_of(env) or [env])[0], name) for name in _NAMES)
        return None if reward is None else Goals(reward, terminated)

    def terminated(self, achieved: Any, desired: Any, infos: Sequence[Any]) -> np.ndarray | None:
        """bool [N]; None if the environment does not say."""
        try:
            return (
                None if self._terminated is None else self._terminated(achieved, desired, infos) > 0
            )
        except NotImplementedError:  # a base class's
            self._terminated = None
            return None


def _method(env: Any, name: str) -> Callable[..., Any] | None:
    method = getattr(holder_of(name, env), name, None)
    return method if callable(method) else None
