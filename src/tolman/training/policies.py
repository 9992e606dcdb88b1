"""What can be evaluated: a frozen agent, a function of one observation, or random play."""

from collections.abc import Callable
from typing import Any, Protocol

import gymnasium
import numpy as np

from tolman.agent.collector import Collector
from tolman.envs.vector import VectorEnvs
from tolman.errors import UsageError
from tolman.experience import Action
from tolman.maths.trees import take
from tolman.spaces.actions import Actions
from tolman.spaces.team import Team, TeamLayout

Function = Callable[[Any], Any]


class Policy(Protocol):
    def choose(self, envs: VectorEnvs, active: np.ndarray) -> Action:
        """[B, ...], for at least the `active` streams."""

    def observe(self, terminated: np.ndarray, ended: np.ndarray, active: np.ndarray) -> None:
        """What the last choice led to."""
        return


class AgentPolicy(Policy):
    def __init__(self, collector: Collector) -> None:
        self._collector = collector

    def choose(self, envs: VectorEnvs, active: np.ndarray) -> Action:
        return self._collector.choose(envs.percept, active)

    def observe(self, terminated: np.ndarray, ended: np.ndarray, active: np.ndarray) -> None:
        self._collector.add_step(None, np.zeros(len(active)), terminated, ended, active)


class RandomPolicy(Policy):
    """Uniform among the legal actions."""

    def __init__(self, entropy: tuple[int, ...]) -> None:
        self._rng = np.random.default_rng([*entropy, 1])

    def choose(self, envs: VectorEnvs, active: np.ndarray) -> Action:
        return envs.layout.actions.at_random(envs.percept.mask, self._rng)


class FunctionPolicy(Policy):
    """In a team, the function is called for each member."""

    def __init__(self, function: Function, team: Team | None, envs: VectorEnvs) -> None:
        self._function = function
        self._team = None if team is None else TeamLayout(team, envs.layout)

    def choose(self, envs: VectorEnvs, active: np.ndarray) -> Action:
        actions, team, shown = envs.layout.actions, self._team, envs.observations
        chosen = actions.blank(envs.streams)
        for env in np.flatnonzero(active[:: envs.layout.team_size]).tolist():
            try:
                if team is None:
                    own = actions.from_env(self._action(shown[env], actions), 1)
                    chosen.discrete[env], chosen.continuous[env] = take(own, 0)
                    continue
                alive = team.alive(envs.percept, env)
                names = (name for name, index in team.index_of.items() if alive[index])
                each = {name: self._action(shown[env][name], actions) for name in names}
                team.override(take(chosen, team.streams(env)), each)
            except UsageError as error:
                raise UsageError(f"Your policy gave what cannot be done: {error}") from None
        return chosen

    def _action(self, observation: Any, actions: Actions) -> Any:
        given = actions.leaves(self._function(observation))
        return actions.nest(map(_fitted, given, (part.space for part in actions.parts.values())))


def _fitted(action: Any, space: gymnasium.Space[Any]) -> Any:
    """A controller's output is clipped, as an agent's is."""
    numbers = np.asarray(action)
    if not isinstance(space, gymnasium.spaces.Box):
        return numbers.astype(int) if numbers.dtype == bool else action
    fits = numbers.dtype.kind in "iuf" and numbers.size == space.low.size
    return numbers.reshape(space.shape).clip(space.low, space.high) if fits else action
