"""What can be evaluated: a frozen agent, a function of one observation, or random play.

In a game, one of them takes a seat, and another the rest.
"""

from collections.abc import Callable
from typing import Any, Literal, Protocol

import gymnasium
import numpy as np

from tolman.agent.collector import Collector
from tolman.agent.runtime import Runtime
from tolman.envs.factory import EnvFactory
from tolman.envs.turns import TurnEnvs
from tolman.envs.vector import VectorEnvs
from tolman.errors import SpaceError, UsageError
from tolman.experience import Action, Percept
from tolman.maths.trees import take
from tolman.spaces.actions import Actions
from tolman.spaces.layout import Layout
from tolman.spaces.team import Team, TeamLayout

Function = Callable[[Any], Any]
Player = Runtime | Function | Literal["random"]


class Policy(Protocol):
    own: np.ndarray | bool = True
    """The streams [B] whose rewards are the policy's."""

    def choose(self, envs: VectorEnvs, active: np.ndarray) -> Action:
        """[B, ...], for at least the `active` streams."""

    def observe(self, terminated: np.ndarray, ended: np.ndarray, active: np.ndarray) -> None:
        """What the last choice led to."""
        return


class AgentPolicy(Policy):
    """A team's members choose together, whichever of them are asked."""

    def __init__(self, collector: Collector) -> None:
        self.collector = collector

    def choose(self, envs: VectorEnvs, active: np.ndarray) -> Action:
        return self.collector.choose(envs.percept, _whole_teams(active, envs.layout.team_size))

    def observe(self, terminated: np.ndarray, ended: np.ndarray, active: np.ndarray) -> None:
        self.collector.add_step(None, np.zeros(len(active)), terminated, ended, active)

    def scores(self, envs: VectorEnvs) -> np.ndarray | None:
        """[B, branches, actions], for the choice that comes next."""
        alive = envs.percept.alive if self.collector.row.alive is not None else None
        found = self.collector.preview(envs.percept._replace(alive=alive)).scores
        return None if found is None else np.asarray(found)


class SeatPolicy(AgentPolicy):
    """One player's, for any of a game's seats among the first streams, each when its turn comes."""

    def choose(self, envs: VectorEnvs, active: np.ndarray) -> Action:
        observation, mask, alive = take(envs.percept, first := slice(self.collector.streams))
        return self.collector.choose(Percept(observation, mask), active[first] & alive)

    def observe(self, terminated: np.ndarray, ended: np.ndarray, active: np.ndarray) -> None:
        self.collector.end_episodes((ended & active)[: self.collector.streams])


class Match(Policy):
    """The player takes each seat in turn, by the number of the episode."""

    own: np.ndarray

    def __init__(self, player: Policy, opponent: Policy, envs: VectorEnvs, seat: int = 0) -> None:
        """That is the player's first `seat`."""
        self.player, self._opponent, self._envs = player, opponent, envs
        self._episode, self._seat = np.divmod(np.arange(envs.streams), envs.layout.team_size)
        self._episode += seat
        self._take_seats()

    def choose(self, envs: VectorEnvs, active: np.ndarray) -> Action:
        ours = self.player.choose(envs, active & self.own)
        theirs = self._opponent.choose(envs, active & ~self.own)
        return Action(
            *(np.where(self.own[:, None], *pair) for pair in zip(ours, theirs, strict=True))
        )

    def observe(self, terminated: np.ndarray, ended: np.ndarray, active: np.ndarray) -> None:
        for policy in (self.player, self._opponent):
            policy.observe(terminated, ended, active)
        self._episode += self._envs.num_envs * ended
        self._take_seats()

    def _take_seats(self) -> None:
        self.own = self._seat == self._episode % self._envs.layout.team_size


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
        chosen, alive = actions.blank(envs.streams), envs.percept.alive
        for stream in np.flatnonzero(active if alive is None else active & alive).tolist():
            env, member = divmod(stream, envs.layout.team_size)
            try:
                if team is None:
                    own = actions.from_env(self._action(shown[env], actions), 1)
                    chosen.discrete[env], chosen.continuous[env] = take(own, 0)
                    continue
                name = team.names[member]
                action = self._action(shown[env][name], team.layouts[member].actions)
                team.override(take(chosen, team.streams(env)), {name: action})
                choices = chosen.discrete[stream]
                is_legal = envs.percept.mask[stream, np.arange(len(choices)), choices].all()
                if isinstance(envs, TurnEnvs) and not is_legal:
                    raise UsageError(f"action={action!r} is not a legal move for {name!r}.")
            except UsageError as error:
                raise UsageError(f"Your policy gave what cannot be done: {error}") from None
        return chosen

    def _action(self, observation: Any, actions: Actions) -> Any:
        given = actions.leaves(self._function(observation))
        return actions.nest(map(_fitted, given, (part.space for part in actions.parts.values())))


def policy_of(
    player: Player, env: EnvFactory, envs: VectorEnvs, entropy: tuple[int, ...], streams: int = 0
) -> Policy:
    """For any of the streams of `envs`; if it is one player of a game, of the first `streams`."""
    if not isinstance(player, Runtime):
        return FunctionPolicy(player, env.team, envs) if callable(player) else RandomPolicy(entropy)
    own, shared = player.spec.layout_in(env), envs.layout
    if _shapes(own) != _shapes(shared):
        raise SpaceError(
            "The two agents read the game differently. They need the same `groups`, `actions`, "
            "`max_entities` and `state_size`."
        )
    if env.is_game and (player.spec.team is None or player.spec.is_player):
        return SeatPolicy(Collector(player.with_team(None), streams or envs.streams, entropy))
    return AgentPolicy(Collector(player.with_team(env.team), envs.streams, entropy))


def seated(player: Player, env: EnvFactory, envs: VectorEnvs, entropy: tuple[int, ...]) -> Policy:
    """In a game, with its opponent."""
    policy = policy_of(player, env, envs, entropy)
    if not env.is_game:
        return policy
    opponent: Player = "random" if env.opponent is None else env.opponent
    return Match(policy, policy_of(opponent, env, envs, (*entropy, 2)), envs)


def _shapes(layout: Layout) -> tuple[Any, ...]:
    return layout.outline, layout.actions.spec, tuple(layout.actions.subset), layout.state_size


def _whole_teams(active: np.ndarray, size: int) -> np.ndarray:
    return active if size == 1 else active.reshape(-1, size).any(1).repeat(size)


def _fitted(action: Any, space: gymnasium.Space[Any]) -> Any:
    """A controller's output is clipped, as an agent's is."""
    numbers = np.asarray(action)
    if not isinstance(space, gymnasium.spaces.Box):
        return numbers.astype(int) if numbers.dtype == bool else action
    fits = numbers.dtype.kind in "iuf" and numbers.size == space.low.size
    return numbers.reshape(space.shape).clip(space.low, space.high) if fits else action
