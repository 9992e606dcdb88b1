"""Turn-based games: several of PettingZoo's AEC environments, stepped together."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pettingzoo import AECEnv
from pettingzoo.utils import wrappers
from pettingzoo.utils.conversions import turn_based_aec_to_parallel_wrapper

from tolman.envs.info import flatten
from tolman.envs.multi_agent import TeamEnvs
from tolman.envs.vector import Outcome, Task, idle, seeded_reset
from tolman.errors import EnvError
from tolman.experience import Action
from tolman.spaces.layout import Layout
from tolman.spaces.leaves import MASK_KEY
from tolman.spaces.outcomes import read_reward
from tolman.spaces.team import Team

# Tolman keeps the order and the masks, and these would take a third of a small game's time.
_CHECKING = (
    wrappers.OrderEnforcingWrapper,
    wrappers.AssertOutOfBoundsWrapper,
    wrappers.TerminateIllegalWrapper,
)


def game_inside(env: Any) -> AECEnv[Any, Any, Any] | None:
    """The turn-based game that `env` is, or is a parallel view of."""
    game = env.aec_env if type(env) is turn_based_aec_to_parallel_wrapper else env
    while env is not None and not isinstance(game, AECEnv):
        if isinstance(env, turn_based_aec_to_parallel_wrapper):
            raise EnvError("This is a turn-based game in parallel wrappers. Give the AEC game.")
        env = getattr(env, "__dict__", {}).get("env")
    return game if isinstance(game, AECEnv) else None


class TurnEnvs(TeamEnvs):
    """Each seat is a stream, which is `alive` on its turn. A step is one move, and may pay anyone.

    A seat's observation is that of its latest turn, or of its truncation.
    """

    def __init__(self, layout: Layout, team: Team, envs: list[Any], limit: int) -> None:
        super().__init__(layout, team, envs, limit)
        self._wrapped = [game_inside(env) for env in envs]
        self._games = [*map(_unchecked, self._wrapped)]
        self._movers = [0] * len(envs)
        self._playing: list[set[Any]] = [set() for _ in envs]

    def _step(self, chosen: Action, active: np.ndarray, meanwhile: Task = idle) -> Outcome:
        meanwhile()
        team, rewards = self._team, np.zeros(self.streams)
        terminated, ended = np.zeros((2, self.streams), bool)
        for index in np.flatnonzero(active[:: team.size]).tolist():
            game, own, mover = self._games[index], team.streams(index), self._movers[index]
            name = team.names[mover]
            game.step(team.action_of(Action(chosen[0][own], chosen[1][own]), mover))
            for paid, reward in game.rewards.items():
                if reward is not None and (reward := read_reward(reward)):
                    rewards[own.start + team.index(paid)] = reward
            if (info := game.infos.get(name)) or self.infos[index]:
                self.infos[index] = flatten(info)
            for gone in self._leavers(index):
                if game.truncations.get(gone) and not game.terminations.get(gone):
                    self._observe(index, gone)
                else:
                    terminated[own.start + team.index(gone)] = True
            ended[own] = not self._pass_turn(index)
        return rewards, terminated, ended

    def _reset(self, index: int, seed: int | None) -> None:
        seeded_reset(self._wrapped[index], seed)  # or the wrappers would refuse to render
        game = self._games[index]
        for name in (
            "agents",
            "agent_selection",
            "rewards",
            "terminations",
            "truncations",
            "infos",
        ):
            if not hasattr(game, name):
                raise EnvError(f"After `reset`, a turn-based game must have its `{name}`.")
        self._playing[index] = set()
        self._leavers(index)
        if not self._pass_turn(index):
            raise EnvError("After `reset`, the game's `agents` must name a player who can move.")

    def _leavers(self, index: int) -> set[Any]:
        """Those who were playing at the last call, and no longer are."""
        game, before = self._games[index], self._playing[index]
        ends = game.terminations, game.truncations
        self._playing[index] = {n for n in game.agents if not (ends[0].get(n) or ends[1].get(n))}
        return before - self._playing[index]

    def _pass_turn(self, index: int) -> bool:
        """To the next who can move; False if the game is over."""
        game, playing, own = self._games[index], self._playing[index], self._team.streams(index)
        alive: Any = self.percept.alive
        alive[own] = False
        if not playing:
            self.percept.mask[own] = self.layout.actions.all_legal
            return False
        for _ in range(self._team.size + 1):
            if (name := game.agent_selection) in playing:
                self._movers[index] = self._team.index(name)
                alive[own.start + self._movers[index]] = True
                self._observations[index] = {name: self._observe(index, name)}
                return True
            game.step(None)
        raise EnvError(
            f"The game keeps giving the turn to {name!r}, who is out of it. For such a player, "
            "`step(None)` must call `self._was_dead_step(None)`."
        )

    def _observe(self, index: int, name: Any) -> Any:
        game, stream = self._games[index], index * self._team.size + self._team.index(name)
        observation, info = game.observe(name), game.infos.get(name)
        mask = info.get(MASK_KEY) if isinstance(info, Mapping) else None
        self._team.write_member(self.percept, stream, name, observation, mask)
        if name not in self._playing[index]:
            self.percept.mask[stream] = self.layout.actions.all_legal
        return observation


def _unchecked(game: Any) -> Any:
    while type(game) in _CHECKING:
        game = game.env
    return game
