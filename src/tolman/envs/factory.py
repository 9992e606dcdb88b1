"""Makes parallel environments from any of the ways in which users give an environment."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import VectorEnv
from pettingzoo import AECEnv, ParallelEnv

from tolman.code_names import anchored, names_code
from tolman.envs import identity
from tolman.envs.atari import AtariEnvs, AtariGame, is_native
from tolman.envs.compiled import CompiledEnv
from tolman.envs.compiled_team import CompiledTeam
from tolman.envs.copies import Sharing, fingerprint
from tolman.envs.declarations import Declarations
from tolman.envs.goals import Goals
from tolman.envs.gymnasium_vector import GymnasiumVectorEnvs
from tolman.envs.instances import Instances, OneCopyError, claim
from tolman.envs.making import INSTANCES, gym_hint, make_env
from tolman.envs.multi_agent import TeamEnvs, team_of
from tolman.envs.names import HELD_OUT_ARGS, find
from tolman.envs.spread import SpreadEnvs
from tolman.envs.suites import adapted
from tolman.envs.turns import TurnEnvs, game_inside
from tolman.envs.unwrapping import (
    compiled_inside,
    innermost,
    members_of,
    spaces_of,
)
from tolman.envs.vector import SerialEnvs, VectorEnvs
from tolman.errors import EnvError, SettingError, SpaceError, Warnings
from tolman.process import own_cores
from tolman.spaces.actions import Actions
from tolman.spaces.groups import GroupActions, groups_of
from tolman.spaces.layout import Layout
from tolman.spaces.sizes import check_sizes
from tolman.spaces.team import Team, TeamLayout


class EnvFactory:
    """Makes instances of one environment. Use it in a `with` block."""

    def __init__(
        self, env: Any, env_args: Mapping[str, Any] | None = None, *, held_out: bool = False
    ) -> None:
        """With `held_out`, an id that keeps data from training gives it, unless told otherwise."""
        if not isinstance(env_args or {}, Mapping):
            raise SettingError(f"env_args takes a dict, not {env_args!r:.100}.")
        self.name = env if isinstance(env, str) else None
        self.env_args = dict(env_args or {})
        self.atari: AtariGame | None = None
        self.compiled: CompiledEnv | None = None
        self.team: Team | None = None
        self.is_turn_based = False
        self.is_game = False
        """Whether the agent takes one seat of the `team`'s, and not all of them."""
        self.opponent: Any = None
        """What then takes the others; None for the agent itself, or in evaluation, random play."""
        self.instances, self.warnings, self._spares = Instances(), Warnings(), ExitStack()
        self._is_independent: bool | None = None
        is_made = isinstance(given := adapted(env), INSTANCES)
        self._owns_example = not is_made

        for name in (name for name, value in self.env_args.items() if value is ...):
            raise EnvError(
                f"The environment's argument '{name}' could not be stored with the run. From "
                "Python, pass an instance, or a function that makes one without arguments."
            )
        found = find(env) if isinstance(env, str) else given
        self.portable = _portable(env, found)
        """What another process can make the environment from."""
        where = anchored(env) if isinstance(env, str) and names_code(env) else self.portable
        self._recipe = partial(EnvFactory, where, self.env_args, held_out=held_out)
        self.may_spread = True
        """Whether copies may move to other processes without being asked to."""
        if isinstance(found, EnvSpec):
            if is_native(found, self.env_args):
                self.atari = AtariGame(found.kwargs, self.env_args)
                return
            defaults = HELD_OUT_ARGS.get(found.id, {}) if held_out else {}
            found = partial(gymnasium.make, found, disable_env_checker=True, **defaults)
        if isinstance(found := adapted(found), INSTANCES):
            if self.env_args:
                raise SettingError("env_args cannot apply to an environment that is already made.")
            self.instances = Instances(found)
        elif callable(found):
            make: Callable[[], Any] = partial(make_env, found, self.name, self.env_args)
            self.instances = Instances(make(), make)
        else:
            raise EnvError(
                f"A {type(found).__name__} is not an environment.{gym_hint(found)} Give a "
                "Gymnasium id, `file.py:factory`, `module:factory`, a function that makes one, or "
                "an instance."
            )
        self.compiled = compiled = compiled_inside(self.example)
        if compiled is not None:
            make = (
                compiled.to_pettingzoo
                if isinstance(compiled, CompiledTeam)
                else compiled.to_gymnasium
            )
            self.instances = Instances(make(), make)
        if isinstance(self.example, ParallelEnv | AECEnv):
            self.is_game = self.is_turn_based = game_inside(self.example) is not None
            self.team = team_of(self.example)

    @property
    def example(self) -> Any:
        """An instance to look at; None for an Atari game."""
        return self.instances.first

    @property
    def declared(self) -> Declarations:
        return Declarations(self.example, self.compiled)

    @property
    def team_in_training(self) -> Team | None:
        """The compiled loop fills an agent slot again, where PettingZoo needs a new name."""
        if self.is_game:
            return None
        if self.team is not None and isinstance(self.compiled, CompiledTeam):
            return Team(self.team.members[: self.compiled.size])
        return self.team

    def play_as_game(self, opponent: Any = None) -> None:
        if self.team is None or self.team.size < 2:
            raise SettingError(
                "An opponent, and self-play, need a game: a PettingZoo environment with two or "
                "more players."
            )
        self.is_game, self.opponent, self.compiled = True, opponent, None

    def plain_layout(self) -> Layout:
        """For those who play without a network."""
        observations, actions = self.spaces(None)
        if self.team is None:
            return Layout(observations, Actions.of(actions))
        groups = self.team.unlike_groups
        own = GroupActions(groups) if groups else Actions.of(actions)
        return Layout(observations, own, self.team.size)

    @property
    def description(self) -> dict[str, str]:
        """What tells it from another task: its kind and its arguments."""
        env = self.compiled or innermost((members_of(self.example) or [self.example])[0])
        own = {"class": str(self.name)} if self.atari else identity.of(env)
        return own | identity.in_words(self.env_args)

    @cached_property
    def goals(self) -> Goals | None:
        is_single = self.atari is None and self.team is None
        return Goals.of(self.compiled or self.example, self._spares) if is_single else None

    @property
    def can_copy(self) -> bool:
        return self.atari is not None or self.instances.make is not None

    @property
    def fixed_count(self) -> int | None:
        """The number of parallel environments, where what the user gave decides it."""
        if isinstance(self.example, VectorEnv):
            return self.example.num_envs
        return None if self.can_copy else 1

    def spaces(
        self, preprocessing: Mapping[str, Any] | None
    ) -> tuple[gymnasium.Space[Any], gymnasium.Space[Any]]:
        """One environment's observation and action spaces; of a team, one member's, padded."""
        if self.atari is not None:
            return spaces_of(self.atari.make(1, preprocessing or {}))
        return spaces_of(self.example) if self.team is None else self.team.spaces

    @contextmanager
    def parallel(
        self,
        layout: Layout,
        num_envs: int,
        preprocessing: Mapping[str, Any] | None,
        limit: int = 0,
        life_loss: bool = False,
        processes: int = 1,
        spare_cores: int = 0,
    ) -> Iterator[VectorEnvs]:
        """`num_envs` environments, or the `fixed_count`. Episodes last at most `limit` steps.

        `processes` is the setting `env_processes`. An emulator's threads leave `spare_cores` free.
        """
        with ExitStack() as owned:
            if self.atari is not None:
                games = self.atari.make(num_envs, preprocessing or {}, spare_cores)
                owned.callback(games.close)
                yield AtariEnvs(layout, games, limit, life_loss)
                return
            envs: VectorEnvs
            if isinstance(self.example, VectorEnv):
                if limit and not self.declared.can_be_cut:
                    raise SettingError(
                        "Tolman cannot cap the episodes of this vector environment. Set "
                        "max_episode_steps=0, and wrap its sub-environments in TimeLimit."
                    )
                copies = [self.instances.lend(owned)]
                envs, members = GymnasiumVectorEnvs(layout, copies[0], limit), members_of(copies[0])
                if len({id(innermost(env)) for env in members}) < len(members):
                    raise EnvError("The vector environment's copies share one. Make each anew.")
                if len(members) > 1:
                    envs.sharing = Sharing(members[0], members[1], self.warnings)
            else:
                count = self.fixed_count or num_envs
                most = processes or (own_cores() if self.may_spread else 1)
                is_spread = min(most, count) > 1 and self.compiled is None
                opener = partial(_open, self._recipe, layout)
                before = fingerprint(opener) if is_spread else None
                copies = [self.instances.lend(owned) for _ in range(count)]
                envs = self._in_turn(layout, copies, limit)
                if is_spread:
                    refused = partial(setattr, self, "may_spread", False)
                    envs = SpreadEnvs(envs, limit, opener, processes, before, refused)
                    owned.callback(envs.close)
                if count > 1 and self.compiled is None:
                    envs.sharing = Sharing(copies[0], copies[1], self.warnings)
            claim(copies, envs, owned)
            yield envs

    def has_independent_copies(self, layout: Layout) -> bool:
        """Whether episodes played side by side are those that one copy would play in turn.

        They are not if copies share something that changes, or if one remembers its last episode,
        as when it goes through a list of cases. A spare copy takes two steps to find that out.
        """
        if self.atari is not None or self.compiled is not None or self.fixed_count is not None:
            return True
        if self._is_independent is None:
            try:
                envs = self._in_turn(layout, [spare := self.instances.copy(self._spares)], 0)
            except OneCopyError:
                self._is_independent = False
                return False

            def glimpse() -> object:
                envs.reset([0] * envs.streams)
                return envs.step_at_random(np.random.default_rng(0)), spare

            envs.restarts = False
            self._is_independent = Sharing(spare, self.example, self.warnings).is_harmless(glimpse)
        return self._is_independent

    def check_fits(self, layout: Layout, preprocessing: Mapping[str, Any] | None) -> None:
        if self.atari is not None and preprocessing is None:
            raise SpaceError(
                "This agent was not made for an Atari id, so it records no preprocessing. Pass "
                "the environment, or a function that makes it, as the agent knows it."
            )
        if layout.is_team != (self.team is not None) and not self.is_game:
            kinds = ("one agent", "a team")[:: -1 if layout.is_team else 1]
            raise SpaceError(f"The agent is {kinds[0]}, but the environment is for {kinds[1]}.")
        observations, actions = self.spaces(preprocessing)
        check_sizes(observations, actions)
        if self.team is not None and groups_of(layout):
            TeamLayout(self.team, layout)  # refuses a member that fits no group
            return
        outline = Layout(observations, layout.actions, max_entities=layout.max_entities).outline
        if actions != layout.actions.space or outline != layout.outline:
            raise SpaceError(
                f"The agent takes {layout.space} and gives {layout.actions.space}, but the "
                f"environment has {observations} and {actions}."
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *ending: object) -> None:
        with self._spares:
            if self._owns_example and self.example is not None:
                self.instances.close(self.example, *ending)

    def _in_turn(self, layout: Layout, copies: list[Any], limit: int) -> VectorEnvs:
        if self.team is None:
            return SerialEnvs(layout, copies, limit)
        return (TurnEnvs if self.is_turn_based else TeamEnvs)(layout, self.team, copies, limit)


@contextmanager
def _open(recipe: Callable[[], EnvFactory], layout: Layout, count: int) -> Iterator[VectorEnvs]:
    """In a helper's process."""
    with recipe() as factory, factory.parallel(layout, count, None) as envs:
        yield envs


def _portable(env: Any, found: Any) -> Any:
    """An id may have been registered by code that only this process has run."""
    if not isinstance(env, str) or names_code(env):
        return env
    if isinstance(found, EnvSpec) and str(found.entry_point).startswith("__main__:"):
        creator: Any = load_env_creator(str(found.entry_point))
        return replace(found, entry_point=creator)
    return found
