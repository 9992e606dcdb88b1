"""`act` and `observe` over several copies of an environment."""

import zlib
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import jax
import numpy as np

from tolman.agent.loops import Loops
from tolman.agent.team_calls import TeamCalls
from tolman.errors import EnvError, UsageError
from tolman.experience import Percept, Tensor

_UNKNOWN = -1


class Batch:
    """Takes and gives arrays over `num_envs` copies, as a Gymnasium vector environment does.

    Where an episode has ended, `observe` must be given its final observation. A team takes and
    gives lists, with a dict for each copy, and its copies never reset by themselves.
    """

    def __init__(self, loops: Loops, team: TeamCalls | None) -> None:
        self._loops, self._team = loops, team
        self._layout = loops.engine.blueprint.layout
        self._count = loops.engine.settings.num_envs

    @cached_property
    def _percept(self) -> Percept:
        return self._layout.empty(self._count)

    @property
    def autoreset(self) -> bool:
        """Whether a copy spends the step after its episode on resetting, as Gymnasium's do.

        That step is then neither stored nor counted. Set it to False if you reset copies yourself
        before the next `act`.
        """
        return self._loops.autoreset

    @autoreset.setter
    def autoreset(self, autoreset: bool) -> None:
        self._loops.autoreset = bool(autoreset)

    def act(self, obs: Any, *, mask: Any = None) -> Any:
        """One action for each copy."""
        if self._team is not None:
            return self._team.act(*self._listed(obs=obs, mask=mask))
        loops, percept = self._loops, self._percept
        self._write(obs, mask)
        for copy in np.flatnonzero(loops.resetting).tolist():
            if loops.autoreset and loops.finals[copy] in (_UNKNOWN, self._fingerprint(copy)):
                percept.mask[copy] = self._layout.actions.all_legal
            else:  # not the final observation again, so the copy has been reset already
                loops.resetting[copy] = False
        chosen = loops.act(percept, np.ones(self._count, bool), has_mask=mask is not None)
        return self._layout.actions.to_env(chosen)

    def observe(
        self,
        obs: Any,
        reward: Any,
        terminated: Any = False,
        truncated: Any = False,
        *,
        mask: Any = None,
        action: Any = None,
    ) -> None:
        """As `Agent.observe`, with one entry for each copy."""
        if self._team is not None:
            ends = {"terminated": terminated, "truncated": truncated}
            given = self._listed(obs=obs, reward=reward, **ends, mask=mask, action=action)
            self._team.observe(*given)
            return
        loops = self._loops
        reward = self._each("reward", reward, float)
        terminated = self._each("terminated", terminated, bool)
        truncated = self._each("truncated", truncated, bool)
        if obs is not None:
            self._write(obs, mask)
        ended = terminated | truncated
        skipped = loops.resetting & ~ended
        percept = None if obs is None else self._percept
        taken = None if action is None else self._layout.actions.from_env(action, self._count)
        loops.observe(percept, reward, terminated, ended, ~skipped, taken)
        if skipped.any():
            loops.driver(self._count).end_episodes(skipped)
        loops.resetting[:] = ended & loops.autoreset
        for copy in np.flatnonzero(loops.resetting).tolist():
            loops.finals[copy] = _UNKNOWN if obs is None else self._fingerprint(copy)

    def _listed(self, **given: Any) -> list[Sequence[Any]]:
        lists = [[v] * self._count if v is None or np.isscalar(v) else v for v in given.values()]
        for name, each in zip(given, lists, strict=True):
            if isinstance(each, Mapping) or len(each) != self._count:
                raise UsageError(f"{name} must list an entry for each of num_envs={self._count}.")
        return lists

    def _write(self, obs: Any, mask: Any) -> None:
        try:
            self._layout.write(self._percept, None, obs, mask)
        except EnvError as error:
            raise EnvError(f"{error} This agent's batch is num_envs={self._count}.") from None

    def _fingerprint(self, copy: int) -> int:
        parts = jax.tree.leaves(self._percept.observation)
        return zlib.crc32(b"".join(part[copy].tobytes() for part in parts))

    def _each(self, name: str, value: Any, dtype: type) -> Tensor:
        try:
            return np.broadcast_to(np.asarray(value, dtype), (self._count,))
        except (TypeError, ValueError):
            raise UsageError(
                f"{name} needs one entry for each of num_envs={self._count} copies, not {value!r}."
            ) from None
