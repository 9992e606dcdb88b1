"""Multi-agent environments: several of PettingZoo's parallel kind, stepped together."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from tolman.envs.info import flatten, mean_of
from tolman.envs.vector import ListedEnvs, Outcome, Task, idle, seeded_reset
from tolman.errors import EnvError
from tolman.experience import Action
from tolman.spaces.layout import Layout
from tolman.spaces.leaves import MASK_KEY
from tolman.spaces.team import Team, TeamLayout, members_after


def team_of(env: Any) -> Team:
    if not hasattr(env, "possible_agents"):
        raise EnvError("A PettingZoo environment must list its members in `possible_agents`.")
    try:
        return Team.of(env.possible_agents, env.observation_space, env.action_space)
    except (AttributeError, KeyError) as error:
        raise EnvError(f"The environment must declare each member's spaces: {error!r}.") from None


def state_of(env: Any) -> np.ndarray:
    """The numbers of `env.state()`; none if it has none."""
    try:
        leaves = [np.ravel(leaf) for leaf in jax.tree.leaves(env.state())]
    except (NotImplementedError, AttributeError, TypeError):  # `state` may be a plain attribute
        leaves = []
    return np.concatenate([[], *(leaf for leaf in leaves if leaf.dtype.kind in "biuf")])


class TeamEnvs(ListedEnvs):
    """The end of an episode truncates whoever is left."""

    def __init__(self, layout: Layout, team: Team, envs: list[Any], limit: int) -> None:
        super().__init__(layout, len(envs), limit)
        self._team, self._envs = TeamLayout(team, layout), envs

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
            self._write_state(index)
            self._observations[index] = observations
            self.infos[index] = mean_of([flatten(i) for i in (infos or {}).values() if _is_dict(i)])
        return rewards, terminated, ended

    def _reset(self, index: int, seed: int | None) -> None:
        env = self._envs[index]
        result = seeded_reset(env, seed)
        if not (isinstance(result, tuple) and len(result) == 2 and _is_dict(result[0])):
            raise EnvError("`reset` must return (observations, infos), each a dict by member.")
        alive = self._team.among(getattr(env, "agents", ()))
        if not alive.any():
            raise EnvError("After `reset`, the environment's `agents` must name at least one.")
        self._team.write(self.percept, index, result[0], _masks(result[1]), alive, alive)
        self._write_state(index)
        self._observations[index] = result[0]

    def _write_state(self, index: int) -> None:
        """One of another size, as with another number of members, stays zero: unknown."""
        if (size := self.layout.state_size) and (state := state_of(self._envs[index])).size == size:
            if not np.isfinite(state).all():
                raise EnvError(f"The environment's state() holds {state[~np.isfinite(state)][0]}.")
            self.percept.observation.vector[self._team.streams(index), -size:] = state


def _is_dict(value: Any) -> bool:
    return isinstance(value, Mapping)


def _masks(infos: Any) -> dict[Any, Any]:
    return {name: info.get(MASK_KEY) for name, info in (infos or {}).items() if _is_dict(info)}
