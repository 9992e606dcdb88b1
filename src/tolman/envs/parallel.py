"""Copies of a PettingZoo parallel environment."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from pettingzoo import AECEnv
from pettingzoo.utils.conversions import turn_based_aec_to_parallel_wrapper

from tolman.envs.copies import Copies, Outcome, copy_percept
from tolman.envs.layout import MASK_KEY, Layout
from tolman.envs.names import TURN_BASED
from tolman.envs.team import Roster, Team
from tolman.errors import EnvError
from tolman.experience import Tensor


def refuse_turns(env: Any) -> None:
    while env is not None:
        if isinstance(env, AECEnv | turn_based_aec_to_parallel_wrapper):
            raise EnvError(f"This environment {TURN_BASED}")
        env = getattr(env, "__dict__", {}).get("env")


def team_of(env: Any) -> Team:
    if not hasattr(env, "possible_agents"):
        raise EnvError("A PettingZoo environment must list its members in `possible_agents`.")
    try:
        return Team.of(env.possible_agents, env.observation_space, env.action_space)
    except (AttributeError, KeyError) as error:
        raise EnvError(f"The environment must declare each member's spaces: {error!r}.") from None


class TeamCopies(Copies):
    """A member's end is a lost life; the end of an episode truncates whoever is left."""

    def __init__(self, layout: Layout, team: Team, envs: list[Any], limit: int) -> None:
        super().__init__(layout, len(envs) * team.size)
        self._roster, self._envs, self._limit = Roster(team, layout), envs, limit
        self._ages = [0] * len(envs)
        self._after = layout.empty(self.count)

    def reset(self, seeds: Sequence[int]) -> None:
        for copy in range(len(self._envs)):
            self._reset(copy, seeds[copy])

    def step(self, chosen: Tensor, active: Tensor, meanwhile: Callable[[], None]) -> Outcome:
        meanwhile()
        roster, rewards = self._roster, np.zeros(self.count)
        never, ended, lost = np.zeros((3, self.count), bool)
        for copy in np.flatnonzero(active[:: roster.size]).tolist():
            env, lanes = self._envs[copy], roster.lanes(copy)
            acted = self.percept.alive[lanes].copy()
            # Some environments keep members in `agents` after their end, and want their actions.
            actions = roster.to_env(chosen[lanes] * acted[:, None], roster.among(env.agents))
            result = env.step(actions)
            if not (isinstance(result, tuple) and len(result) == 5 and _is_dict(result[0])):
                raise EnvError(
                    "`step` must return (observations, rewards, terminations, truncations, infos), "
                    "each a dict by member."
                )
            observations, reward, terminations, truncations, infos = result
            rewards[lanes] = roster.rewards(reward, acted)
            terminated, truncated = roster.flags(terminations), roster.flags(truncations)
            alive = roster.among(env.agents) & ~terminated & ~truncated
            self._ages[copy] += 1
            ended[lanes] = not alive.any() or self._ages[copy] == self._limit
            lost[lanes] = acted & (terminated | (~alive & ~truncated))
            leaving = acted & ~lost[lanes]
            roster.write(self.percept, copy, observations, _masks(infos), alive, leaving)
        if not ended.any():
            return Outcome(self.percept, rewards, never, ended, lost)
        copy_percept(self.percept, self._after)
        for copy in np.flatnonzero(ended[:: roster.size]).tolist():
            self._reset(copy, None)
        return Outcome(self._after, rewards, never, ended, lost)

    def _reset(self, copy: int, seed: int | None) -> None:
        env, self._ages[copy] = self._envs[copy], 0
        result = env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and _is_dict(result[0])):
            raise EnvError("`reset` must return (observations, infos), each a dict by member.")
        alive = self._roster.among(getattr(env, "agents", ()))
        if not alive.any():
            raise EnvError("After `reset`, the environment's `agents` must name at least one.")
        self._roster.write(self.percept, copy, result[0], _masks(result[1]), alive, alive)


def _is_dict(value: Any) -> bool:
    return isinstance(value, Mapping)


def _masks(infos: Any) -> dict[Any, Any]:
    return {name: info.get(MASK_KEY) for name, info in (infos or {}).items() if _is_dict(info)}
