"""Multi-agent environments: several of PettingZoo's parallel kind, stepped together."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pettingzoo import AECEnv
from pettingzoo.utils.conversions import turn_based_aec_to_parallel_wrapper

from tolman.envs.info import flatten, mean_of
from tolman.envs.names import TURN_BASED
from tolman.envs.vector import Outcome, Seeds, Task, VectorEnvs, idle, seeded_reset
from tolman.errors import EnvError
from tolman.experience import Action
from tolman.spaces.layout import MASK_KEY, Layout
from tolman.spaces.team import Team, TeamLayout, members_after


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


class TeamEnvs(VectorEnvs):
    """The end of an episode truncates whoever is left."""

    def __init__(self, layout: Layout, team: Team, envs: list[Any], limit: int) -> None:
        super().__init__(layout, len(envs), limit)
        self._team, self._envs = TeamLayout(team, layout), envs

    def reset(self, seeds: Sequence[int]) -> None:
        for index in range(self.num_envs):
            self._reset(index, seeds[index])

    def _step(self, chosen: Action, active: np.ndarray, meanwhile: Task = idle) -> Outcome:
        meanwhile()
        team, rewards = self._team, np.zeros(self.streams)
        terminated, ended = np.zeros((2, self.streams), bool)
        for index in np.flatnonzero(active[:: team.size]).tolist():
            env, own, acted = (
                self._envs[index],
                team.streams(index),
                team.alive(self.percept, index),
            )
            # Some environments keep members in `agents` after their end, and want their actions.
            actions = Action(*(part[own] * acted[:, None] for part in chosen))
            result = env.step(team.to_env(actions, team.among(env.agents)))
            if not (isinstance(result, tuple) and len(result) == 5 and _is_dict(result[0])):
                raise EnvError(
                    "`step` must return (observations, rewards, terminations, truncations, infos), "
                    "each a dict by member."
                )
            observations, reward, *ends, infos = result
            alive, terminated[own] = members_after(
                acted, team.among(env.agents), *map(team.flags, ends)
            )
            rewards[own] = team.rewards(reward, acted, np.flatnonzero(alive & ~acted))
            ended[own] = not alive.any()
            team.write(self.percept, index, observations, _masks(infos), alive, ~terminated[own])
            self._observations[index] = observations
            self.infos[index] = mean_of([flatten(i) for i in (infos or {}).values() if _is_dict(i)])
        return rewards, terminated, ended

    def _restart(self, which: np.ndarray, seeds: Seeds) -> None:
        for index in np.flatnonzero(which).tolist():
            self._reset(index, seeds[index])

    def _reset(self, index: int, seed: int | None) -> None:
        env = self._envs[index]
        result = seeded_reset(env, seed)
        if not (isinstance(result, tuple) and len(result) == 2 and _is_dict(result[0])):
            raise EnvError("`reset` must return (observations, infos), each a dict by member.")
        alive = self._team.among(getattr(env, "agents", ()))
        if not alive.any():
            raise EnvError("After `reset`, the environment's `agents` must name at least one.")
        self._team.write(self.percept, index, result[0], _masks(result[1]), alive, alive)
        self._observations[index] = result[0]


def _is_dict(value: Any) -> bool:
    return isinstance(value, Mapping)


def _masks(infos: Any) -> dict[Any, Any]:
    return {name: info.get(MASK_KEY) for name, info in (infos or {}).items() if _is_dict(info)}
