"""`act` and `observe` over parallel environments."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import jax
import numpy as np

from tolman.agent.calls import read_end_flags, warn_of_lone_mask
from tolman.agent.collectors import Collectors, in_turn
from tolman.agent.team import TeamInterface
from tolman.errors import EnvError, UsageError
from tolman.experience import Percept


class VectorInterface:
    """Takes and gives arrays over `num_envs` environments, as a Gymnasium vector environment does.

    Where an episode has ended, `observe` must be given its final observation. A team takes and
    gives lists, with a dict for each environment, and those never reset by themselves.
    """

    def __init__(
        self, collectors: Collectors, team_for: Callable[[Any], TeamInterface | None]
    ) -> None:
        self._collectors, self._team_for = collectors, team_for
        self._layout = collectors.runtime.spec.layout
        self._count = collectors.runtime.settings.num_envs

    @cached_property
    def _percept(self) -> Percept:
        return self._layout.empty(self._count)

    @property
    def autoreset(self) -> bool:
        """Whether an environment spends the step after its episode on resetting, as Gymnasium's do.

        That step is then neither stored nor counted. Set it to False if you reset them yourself
        before the next `act`.
        """
        return self._collectors.autoreset

    @autoreset.setter
    def autoreset(self, autoreset: bool) -> None:
        self._collectors.autoreset = bool(autoreset)

    @in_turn
    def act(self, obs: Any, *, mask: Any = None, sample: bool = False) -> Any:
        """One action for each environment."""
        if team := self._team_for(_first(obs)):
            return team.act(*self._listed(obs=obs, mask=mask), sample=sample)
        collectors, percept = self._collectors, self._percept
        self._write(obs, mask)
        if collectors.resetting.any():
            collectors.resetting &= collectors.autoreset & self._shows_final()
            percept.mask[collectors.resetting] = self._layout.actions.all_legal
        collector = collectors.for_act(self._count)
        chosen = collector.act(percept, has_mask=mask is not None, sample=sample)
        return self._layout.actions.to_env(chosen)

    @in_turn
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
        """As `Agent.observe`, with one entry for each environment."""
        warn_of_lone_mask(obs, mask, self._collectors.runtime.warnings)
        if team := self._team_for(_first(reward if obs is None else obs)):
            ends = {"terminated": terminated, "truncated": truncated}
            given = self._listed(obs=obs, reward=reward, **ends, mask=mask, action=action)
            team.observe(*given)
            return
        collectors = self._collectors
        reward = self._each("reward", reward, float)
        terminated, truncated = (
            self._each(name, read_end_flags(name, given, collectors.runtime.warnings), bool)
            for name, given in (("terminated", terminated), ("truncated", truncated))
        )
        if obs is not None:
            self._write(obs, mask)
        ended = terminated | truncated
        skipped = collectors.resetting & ~ended
        percept = None if obs is None else self._percept
        taken = None if action is None else self._layout.actions.from_env(action, self._count)
        collector = collectors.for_observe(self._count)
        collector.observe(
            percept, reward, terminated, ended, ~skipped, taken, has_mask=mask is not None
        )
        if skipped.any():
            collectors.for_act(self._count).end_episodes(skipped)
        collectors.resetting[:] = ended & collectors.autoreset
        collectors.has_final[:] = obs is not None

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
            raise EnvError(
                f"{error} This agent's batch is num_envs={self._count}; `predict` takes any size."
            ) from None

    def _shows_final(self) -> np.ndarray:
        """False where the user has reset an environment already, although `autoreset` is on."""
        collectors, same = self._collectors, np.ones(self._count, bool)
        last = collectors.players.get(self._count) if collectors.has_gap else collectors.recorder
        if last is not None and last.streams == self._count:
            for new, old in zip(
                *(jax.tree.leaves(p.observation) for p in (self._percept, last.latest)), strict=True
            ):
                same &= (new == old).reshape(self._count, -1).all(1)
        return same | ~collectors.has_final

    def _each(self, name: str, value: Any, dtype: type) -> np.ndarray:
        try:
            return np.broadcast_to(np.asarray(value, dtype), (self._count,))
        except (TypeError, ValueError):
            raise UsageError(
                f"{name} needs one entry for each of num_envs={self._count}, not {value!r}."
            ) from None


def _first(given: Any) -> Any:
    return given[0] if isinstance(given, list | tuple) and given else None
