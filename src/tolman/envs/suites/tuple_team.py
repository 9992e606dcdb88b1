"""Teams that are Gymnasium environments with an entry for each member, as lbforaging's are."""

from typing import Any

import gymnasium
import numpy as np
from pettingzoo import ParallelEnv


def is_tuple_team(env: Any) -> bool:
    """It has `n_agents`, and its spaces are Tuples of that length."""
    if not isinstance(env, gymnasium.Env) or not hasattr(env.unwrapped, "n_agents"):
        return False
    both = (getattr(env, name, None) for name in ("observation_space", "action_space"))
    count = env.get_wrapper_attr("n_agents")
    return all(isinstance(space, gymnasium.spaces.Tuple) and len(space) == count for space in both)


class TupleTeam(ParallelEnv):  # type: ignore[misc]
    def __init__(self, env: Any) -> None:
        if type(env) is gymnasium.wrappers.PassiveEnvChecker:  # which objects to lists of rewards
            env = env.env
        self.env, self.metadata = env, env.metadata
        self.possible_agents = [f"agent_{number}" for number in range(len(env.action_space))]
        self.observation_spaces = self._named(env.observation_space)
        self.action_spaces = self._named(env.action_space)
        self.agents: list[str] = []

    @property
    def unwrapped(self) -> Any:
        return self.env.unwrapped

    @property
    def render_mode(self) -> Any:
        return self.env.render_mode

    def observation_space(self, agent: str) -> Any:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Any:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        observations, info = self.env.reset(seed=seed, options=options)
        self.agents = list(self.possible_agents)
        return self._named(observations), dict.fromkeys(self.agents, info)

    def step(self, actions: dict[str, Any]) -> tuple[Any, ...]:
        observations, *outcome, info = self.env.step(tuple(actions[name] for name in self.agents))
        rewards, terminated, truncated = (
            self._named([each] * len(self.agents) if np.ndim(each) == 0 else each)
            for each in outcome
        )
        infos = dict.fromkeys(self.agents, info)
        if all(terminated[name] or truncated[name] for name in self.agents):
            self.agents = []
        return self._named(observations), rewards, terminated, truncated, infos

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    def _named(self, entries: Any) -> dict[str, Any]:
        return dict(zip(self.possible_agents, entries, strict=True))
