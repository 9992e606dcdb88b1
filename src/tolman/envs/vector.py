"""Parallel environments that step together, behind one interface."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from tolman.envs.copies import Sharing
from tolman.envs.info import EpisodeInfo, Info, flatten
from tolman.envs.unwrapping import holder_of
from tolman.errors import EnvError
from tolman.experience import Action, Percept, any_true, copy_percept
from tolman.spaces.layout import Layout
from tolman.spaces.leaves import MASK_KEY
from tolman.spaces.outcomes import read_end, read_reward

Outcome = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The last three fields of a `StepResult`."""
Task = Callable[[], None]
Seeds = Sequence[int | None]

_OLD_INTERFACE = (
    "That is the interface of the old Gym. Gymnasium's is reset(self, *, seed=None, options=None), "
    "which returns (observation, info), and step(self, action), which returns (observation, "
    "reward, terminated, truncated, info)."
)


def seeded_reset(env: Any, seed: int | None) -> Any:
    try:
        return env.reset(seed=seed)
    except TypeError as error:
        if re.search(r"reset\(\) got an unexpected keyword argument '(seed|options)'", str(error)):
            raise EnvError(f"{error}. {_OLD_INTERFACE}") from None
        raise


def idle() -> None:
    pass


class StepResult(NamedTuple):
    """What one step led to, in each of B streams."""

    percept: Percept  # where an episode has ended, its final observation
    reward: np.ndarray  # float64 [B]
    terminated: np.ndarray  # bool [B]: no value lies beyond; after a lost life, play goes on
    ended: np.ndarray  # bool [B]: the episode is over


class VectorEnvs(ABC):
    """After `reset` and after each `step`, `percept` is what to act on next.

    B is the number of streams: one for each environment, or for each member of its team.
    """

    def __init__(self, layout: Layout, num_envs: int, limit: int) -> None:
        """Episodes are truncated after `limit` steps, unless that is 0."""
        self.layout, self.num_envs, self._limit = layout, num_envs, limit
        self.streams = num_envs * layout.team_size
        self.percept, self._final = layout.empty(self.streams), layout.empty(self.streams)
        self.ready = np.ones(self.streams, bool)
        """False where the next step will be spent on resetting."""
        self._ages = np.zeros(self.streams, np.int64)
        self.is_disturbed = False
        """Whether someone else has used the environments since their last `reset`."""
        self.is_learnt_from = False
        self.restarts = True
        """If not, the episodes that end now are the last."""
        self.sharing: Sharing | None = None  # to be watched over the first step
        self.next_seeds: list[int | None] = [None] * num_envs
        """For each environment's next episode, where it can be given one."""
        self.infos: list[Info] = [{} for _ in range(num_envs)]  # of each one's latest step
        self.given_infos: list[Any] = [{} for _ in range(num_envs)]  # the same, unflattened
        self.ended_infos = [EpisodeInfo() for _ in range(num_envs)]  # and its latest whole episode
        self._open_infos = [EpisodeInfo() for _ in range(num_envs)]
        self._observations: list[Any] = [None] * num_envs

    @property
    def observations(self) -> list[Any]:
        """What `percept` was made from, as each environment in this process gave it."""
        return self._observations

    @abstractmethod
    def reset(self, seeds: Sequence[int]) -> None: ...

    def step(self, chosen: Action, active: np.ndarray, meanwhile: Task = idle) -> StepResult:
        """Takes the actions in at least the `active` streams, and calls `meanwhile` early."""
        if self.sharing is None:
            reward, terminated, ended = self._step(chosen, active, meanwhile)
        else:
            with self.sharing.watched():
                self.sharing = None
                reward, terminated, ended = self._step(chosen, active, meanwhile)
        if self._limit:
            self._ages, ended = aged(self._ages + active, ended, self._limit)
        size = self.layout.team_size
        if any(self.infos):
            for env in np.flatnonzero(active[::size]).tolist():
                self._open_infos[env].add(self.infos[env])
        if has_ended := any_true(ended):
            for env in np.flatnonzero(ended[::size]).tolist():
                self.ended_infos[env], self._open_infos[env] = self._open_infos[env], EpisodeInfo()
        if not (has_ended and self.restarts):
            return StepResult(self.percept, reward, terminated, ended)
        copy_percept(self.percept, self._final)
        self._restart(ended[::size], self.next_seeds)
        return StepResult(self._final, reward, terminated, ended & active)

    def step_at_random(self, rng: np.random.Generator) -> StepResult:
        return self.step(self.layout.actions.at_random(self.percept.mask, rng), self.ready)

    def start_over(self, seeds: Sequence[int]) -> None:
        self.reset(seeds)
        self._ages[:], self.is_disturbed = 0, False
        self._open_infos = [EpisodeInfo() for _ in range(self.num_envs)]

    @abstractmethod
    def _step(self, chosen: Action, active: np.ndarray, meanwhile: Task = idle) -> Outcome:
        """Leaves the observations that the step led to in `percept`, and its `infos`."""

    @abstractmethod
    def _restart(self, which: np.ndarray, seeds: Seeds) -> None:
        """Starts new episodes in the environments `which`, bool [num_envs]."""


def aged(ages: Any, ended: Any, limit: int) -> tuple[Any, Any]:
    """Applies a time limit to episodes of these `ages`, in NumPy or JAX. Gives both anew."""
    ended = ended | (ages >= limit)
    return ages * ~ended, ended


class ListedEnvs(VectorEnvs):
    """Environments in this process, which are called one after another."""

    def reset(self, seeds: Sequence[int]) -> None:
        self._restart(np.ones(self.num_envs, bool), seeds)

    def _restart(self, which: np.ndarray, seeds: Seeds) -> None:
        for index in np.flatnonzero(which).tolist():
            self._reset(index, seeds[index])

    @abstractmethod
    def _reset(self, index: int, seed: int | None) -> None: ...


class SerialEnvs(ListedEnvs):
    """Plain environments. A loop is quicker than `SyncVectorEnv`, and can leave some out."""

    def __init__(self, layout: Layout, envs: list[gymnasium.Env[Any, Any]], limit: int) -> None:
        super().__init__(layout, len(envs), limit)
        self._envs = envs
        self._mask_holders = [holder_of("action_masks", env) for env in envs]

    def _step(self, chosen: Action, active: np.ndarray, meanwhile: Task = idle) -> Outcome:
        meanwhile()
        rewards, ends = np.zeros(self.streams), np.zeros((2, self.streams), bool)
        actions, is_active = self.layout.actions.each(chosen), active.tolist()
        for index, action in enumerate(actions):
            if is_active[index]:
                result = self._envs[index].step(action)
                if not isinstance(result, tuple) or len(result) != 5:
                    if isinstance(result, tuple) and len(result) == 4:
                        raise EnvError(f"`step` returned four values. {_OLD_INTERFACE}")
                    raise EnvError(
                        "`step` must return (observation, reward, terminated, truncated, info)."
                    )
                observation, reward, terminated, truncated, info = result
                rewards[index] = read_reward(reward)
                self._write(index, observation, info)
                if info or self.infos[index]:
                    self.infos[index] = flatten(info)
                self.given_infos[index] = info
                if (terminated := read_end(terminated)) | read_end(truncated):
                    ends[:, index] = terminated, True
        return rewards, ends[0], ends[1]

    def _reset(self, index: int, seed: int | None) -> None:
        result = seeded_reset(self._envs[index], seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise EnvError("`reset` must return (observation, info).")
        self._write(index, *result)

    def _write(self, index: int, observation: Any, info: dict[str, Any]) -> None:
        if (holder := self._mask_holders[index]) is not None:
            mask = masks() if callable(masks := holder.action_masks) else masks
        elif isinstance(info, Mapping):
            mask = info.get(MASK_KEY)
        else:
            raise EnvError(f"The last of what `step` returns is `info`, a dict, not {info!r:.100}.")
        self.layout.write(self.percept, index, observation, mask)
        self._observations[index] = observation
