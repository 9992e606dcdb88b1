"""Copies of an environment that step together, behind one interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from tolman.envs.layout import MASK_KEY, Layout
from tolman.errors import EnvError, SettingError
from tolman.experience import Percept, Tensor


class Outcome(NamedTuple):
    """What one step led to, for each of B copies."""

    percept: Percept  # where an episode has ended, its final observation
    reward: Tensor  # float64 [B]
    terminated: Tensor  # bool [B]
    truncated: Tensor  # bool [B]
    life_lost: Tensor | None = None  # bool [B]: the return ends here, but the episode goes on


class Copies(ABC):
    """After `reset` and after each `step`, `percept` is what to act on next.

    B is the number of lanes: one for each copy, or for each of a team's seats in each.
    """

    percept: Percept
    ready: Tensor  # bool [B]: false for a copy that will spend the next step on resetting

    def __init__(self, layout: Layout, count: int) -> None:
        self.layout, self.count = layout, count
        self.percept = layout.empty(count)
        self.ready = np.ones(count, bool)

    @abstractmethod
    def reset(self, seeds: Sequence[int]) -> None: ...

    @abstractmethod
    def step(self, chosen: Tensor, active: Tensor, meanwhile: Callable[[], None]) -> Outcome:
        """Takes the network's actions in at least the `active` lanes; calls `meanwhile` early."""


class ListCopies(Copies):
    """Plain environments. A loop is quicker than `SyncVectorEnv`, and can leave copies out."""

    def __init__(self, layout: Layout, envs: list[gymnasium.Env[Any, Any]], limit: int) -> None:
        """Episodes are truncated after `limit` steps, unless that is 0."""
        super().__init__(layout, len(envs))
        self._envs = [gymnasium.wrappers.TimeLimit(env, limit) if limit else env for env in envs]
        self._mask_methods = [
            env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None
            for env in envs
        ]
        self._after = layout.empty(self.count)

    def reset(self, seeds: Sequence[int]) -> None:
        for copy, seed in enumerate(seeds):
            self._reset(copy, seed)

    def step(self, chosen: Tensor, active: Tensor, meanwhile: Callable[[], None]) -> Outcome:
        meanwhile()
        actions = self.layout.actions.to_env(chosen)
        rewards, ended = np.zeros(self.count), np.zeros((2, self.count), bool)
        finished = []
        for copy, action in enumerate(self.layout.actions.each(actions)):
            if active[copy]:
                result = self._envs[copy].step(action)
                if not isinstance(result, tuple) or len(result) != 5:
                    raise EnvError(
                        "`step` must return (observation, reward, terminated, truncated, info)."
                    )
                observation, reward, terminated, truncated, info = result
                rewards[copy] = read_reward(reward)
                self._write(copy, observation, info)
                if terminated or truncated:
                    ended[:, copy] = bool(terminated), bool(truncated)
                    finished.append(copy)
        if not finished:
            return Outcome(self.percept, rewards, ended[0], ended[1])
        copy_percept(self.percept, self._after)
        for copy in finished:
            self._reset(copy, None)
        return Outcome(self._after, rewards, ended[0], ended[1])

    def _reset(self, copy: int, seed: int | None) -> None:
        result = self._envs[copy].reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise EnvError("`reset` must return (observation, info).")
        self._write(copy, *result)

    def _write(self, copy: int, observation: Any, info: dict[str, Any]) -> None:
        method = self._mask_methods[copy]
        mask = info.get(MASK_KEY) if method is None else method()
        self.layout.write(self.percept, copy, observation, mask)


class VectorCopies(Copies):
    """A Gymnasium vector environment, under any autoreset mode."""

    def __init__(self, layout: Layout, env: VectorEnv[Any, Any, Any], limit: int = 0) -> None:
        super().__init__(layout, env.num_envs)
        if limit:
            raise SettingError(
                "Tolman cannot cap the episodes of a vector environment. Set max_episode_steps=0, "
                "and wrap its copies in TimeLimit."
            )
        self._env = env
        # Some vector environments share `metadata` between instances, so the attribute comes first.
        mode = getattr(env.unwrapped, "autoreset_mode", env.metadata.get("autoreset_mode"))
        self._mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        self._after = layout.empty(self.count)
        self._asks_for_masks = False

    def reset(self, seeds: Sequence[int]) -> None:
        self.ready[:] = True
        result = self._env.reset(seed=seeds[0])
        if hasattr(self._env.unwrapped, "call"):
            self._asks_for_masks = all(self._env.unwrapped.call("has_wrapper_attr", "action_masks"))
        self._write(self.percept, *result)

    def step(self, chosen: Tensor, active: Tensor, meanwhile: Callable[[], None]) -> Outcome:
        meanwhile()
        actions = self.layout.actions.to_env(chosen)
        if self.layout.actions.controls.branches and not active.all():
            # They cannot sit the step out, so they need legal actions too.
            actions[~active] = self.layout.actions.to_env(self.percept.mask.argmax(-1))[~active]
        return self._receive(*self._env.step(actions))

    def _receive(
        self, observation: Any, reward: Tensor, terminated: Tensor, truncated: Tensor, info: Any
    ) -> Outcome:
        terminated, truncated = np.array(terminated, bool), np.array(truncated, bool)
        ended = terminated | truncated
        self._write(self.percept, observation, info)
        outcome = Outcome(self.percept, np.array(reward, np.float64), terminated, truncated)
        if self._mode == AutoresetMode.NEXT_STEP:
            self.ready = ~ended
        elif ended.any():
            copy_percept(self.percept, self._after)
            outcome = outcome._replace(percept=self._after)
            if self._mode == AutoresetMode.DISABLED:
                observation, fresh = self._env.reset(options={"reset_mask": ended})
                self._write(self.percept, observation, fresh)
                self.percept.mask[~ended] = self._after.mask[~ended]
            else:
                masks = info.get("final_info", {}).get(MASK_KEY, [None] * self.count)
                for copy in np.flatnonzero(ended).tolist():
                    self.layout.write(self._after, copy, info["final_obs"][copy], masks[copy])
        return outcome

    def _write(self, percept: Percept, observation: Any, info: dict[str, Any]) -> None:
        env: Any = self._env.unwrapped
        mask = np.stack(env.call("action_masks")) if self._asks_for_masks else info.get(MASK_KEY)
        self.layout.write(percept, None, observation, mask)


def copy_percept(source: Percept, target: Percept, copies: Tensor = slice(None)) -> None:
    target.observation.vector[copies] = source.observation.vector[copies]
    target.mask[copies] = source.mask[copies]
    if source.alive is not None:
        target.alive[copies] = source.alive[copies]
    for image, into in zip(source.observation.images, target.observation.images, strict=True):
        into[copies] = image[copies]


def read_reward(reward: Any) -> float:
    try:
        return float(reward if isinstance(reward, float | int) else np.asarray(reward).item())
    except (TypeError, ValueError):
        raise EnvError(f"A reward must be one number, not {reward!r}.") from None
