"""A team's members, and the translation between PettingZoo's dicts and their streams.

Each member is one stream of every array. The streams of one environment lie side by side.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import Space

from tolman.errors import EnvError, SettingError, SpaceError
from tolman.experience import Action, AnyArray, Percept
from tolman.spaces.actions import Actions
from tolman.spaces.groups import (
    Groups,
    Member,
    Name,
    by_spaces,
    groups_of,
    joint_spaces,
    nearest_groups,
    padding_for,
)
from tolman.spaces.layout import Layout
from tolman.spaces.outcomes import read_reward
from tolman.spaces.padding import Padding, fits_within, widest
from tolman.spaces.sizes import check_sizes, check_team

SpaceOf = Space[Any] | Callable[[Any], Space[Any]]


@dataclass(frozen=True)
class Team:
    members: tuple[Member, ...]
    spare: int = 0  # streams for members yet to be named

    @staticmethod
    def of(names: Iterable[Any], observation_space: SpaceOf, action_space: SpaceOf) -> "Team":
        """Each space is that of every member, or a function of the member's name."""
        if isinstance(names, str) or not isinstance(names, Iterable):
            raise SettingError(f"members must list the members' names, not {names!r}.")
        names = [name.item() if isinstance(name, np.generic) else name for name in names]
        for name in (name for name in names if not isinstance(name, Name)):
            raise SettingError(f"A member's name must be a str or an int, not {name!r}.")
        if not names or len(set(names)) < len(names):
            raise SettingError(f"A team needs one or more members, each named once, not {names}.")
        given = observation_space, action_space
        members = tuple(Member(n, *(s(n) if callable(s) else s for s in given)) for n in names)
        for member in members:
            check_sizes(member.observation_space, member.action_space)
        return Team(members)

    @property
    def size(self) -> int:
        return len(self.members) + self.spare

    @property
    def names(self) -> list[Name]:
        return [member.name for member in self.members]

    @cached_property
    def unlike_groups(self) -> Groups:
        """By spaces, if those differ in more than their size; else none."""
        try:
            self._widest()
        except SpaceError:
            return by_spaces(self.members)
        return ()

    @cached_property
    def spaces(self) -> tuple[Space[Any], Space[Any]]:
        """An observation space and an action space that hold those of all."""
        shared = joint_spaces(self.unlike_groups) if self.unlike_groups else self._widest()
        check_team(space for _, *own in self.members if tuple(own) != shared for space in own)
        return shared

    def _widest(self) -> tuple[Space[Any], Space[Any]]:
        _, observations, actions = zip(*self.members, strict=True)
        wide = widest(actions)
        for own in (own for own in actions if own != wide):
            if not fits_within(Actions.of(own), Actions.of(wide)):
                raise SpaceError(f"{own} cannot be padded to {wide}")
        return widest(observations), wide

    def newcomer(self, name: Any, groups: Groups) -> Member:
        """It has the spaces of its group."""
        own = groups[nearest_groups(groups, name)[0]][1:] if groups else self.spaces
        return Team.of([name], *own).members[0]

    def joined_by(self, names: Sequence[Name], groups: Groups = ()) -> "Team":
        """The size grows by doubling, because each size of team is compiled anew."""
        members = self.members + tuple(self.newcomer(name, groups) for name in names)
        size = self.size if len(members) <= self.size else max(2 * self.size, len(members))
        return Team(members, size - len(members))


def members_after(
    acted: AnyArray, present: AnyArray, terminated: AnyArray, truncated: AnyArray
) -> tuple[AnyArray, AnyArray]:
    """Who acts next, and for whom no value lies beyond this step. All are bool [members].

    A member that is no longer `present` has terminated, unless it was `truncated`.
    """
    alive = present & ~terminated & ~truncated
    return alive, ~acted | terminated | ~(alive | truncated)


class TeamLayout:
    """Reads and writes the streams of one of the parallel environments at a time."""

    def __init__(self, team: Team, layout: Layout) -> None:
        self.size, self.names, self._layout = team.size, team.names, layout
        self.index_of = {name: index for index, name in enumerate(team.names)}
        shared = None if groups_of(layout) else (layout.space, layout.actions.space)
        self.paddings = [None if m[1:] == shared else padding_for(m, layout) for m in team.members]
        self.layouts = [layout if padding is None else padding.own for padding in self.paddings]
        """Each member's own."""

    def streams(self, env: int) -> slice:
        return slice(env * self.size, (env + 1) * self.size)

    def index(self, name: Any) -> int:
        if name not in self.index_of:
            raise EnvError(
                f"{name!r} is not one of the team's members, {list(self.index_of)}. They are an "
                "environment's `possible_agents`; to change an agent's, set its `members`."
            )
        return self.index_of[name]

    def write(
        self,
        percept: Percept,
        env: int,
        observations: Mapping[Any, Any],
        masks: Mapping[Any, Any],
        alive: AnyArray,
        leaving: AnyArray,
    ) -> None:
        """`alive` [size] act next, and `leaving` [size] may have a last observation of use."""
        assert percept.alive is not None
        for name, index in self.index_of.items():
            stream = env * self.size + index
            if alive[index] or (leaving[index] and name in observations):
                if name not in observations:
                    raise EnvError(f"Member {name!r} is alive, but has no observation.")
                self.write_member(percept, stream, name, observations[name], masks.get(name))
        percept.mask[self.streams(env)][~alive] = self._layout.actions.all_legal
        percept.alive[self.streams(env)] = alive

    def write_member(
        self, percept: Percept, stream: int, name: Name, observation: Any, mask: Any
    ) -> None:
        writer: Layout | Padding = self.paddings[self.index_of[name]] or self._layout
        try:
            writer.write(percept, stream, observation, mask)
        except EnvError as error:
            raise EnvError(f"Member {name!r}: {error}") from None

    def alive(self, percept: Percept, env: int) -> np.ndarray:
        """bool [size], a copy."""
        assert percept.alive is not None
        return np.array(percept.alive[self.streams(env)])

    def among(self, names: Iterable[Any]) -> np.ndarray:
        """bool [size]: the members that `names` lists."""
        found = np.zeros(self.size, bool)
        found[[self.index(name) for name in names]] = True
        return found

    def flags(self, given: Any) -> np.ndarray:
        """bool [size], from one flag for all or a dict. Keys that name no member are ignored."""
        if not isinstance(given, Mapping):
            if np.ndim(given):
                raise EnvError(f"A team's flags are a dict by member, or one for all: {given!r}.")
            return np.full(self.size, bool(given))
        for name in (name for name in self.index_of if isinstance(given.get(name), Mapping)):
            if given[name]:
                raise EnvError(f"Member {name!r} has a dict, such as its `info`, for a flag.")
        return self.among(name for name in self.index_of if given.get(name))

    def rewards(self, given: Any, acted: np.ndarray, joining: Iterable[int] = ()) -> np.ndarray:
        """float64 [size], for those who `acted` [size]: from a dict, or one number for all.

        A dict may also pay the members that are `joining`.
        """
        if not isinstance(given, Mapping):
            return np.where(acted, read_reward(given), 0.0)
        rewards = np.zeros(self.size)
        for name, index in (pair for pair in self.index_of.items() if acted[pair[1]]):
            if name not in given:
                raise EnvError(f"Member {name!r} has acted, but has no reward among {list(given)}.")
            rewards[index] = read_reward(given[name])
        for index in joining:
            rewards[index] = read_reward(given.get(self.names[index], 0))
        return rewards

    def to_env(self, chosen: Action, alive: AnyArray) -> dict[Name, Any]:
        """The network's actions [size, ...] as a dict of those `alive`, each in its own space."""
        return {name: self.action_of(chosen, i) for name, i in self.index_of.items() if alive[i]}

    def action_of(self, chosen: Action, index: int) -> Any:
        """One member's, in its own space."""
        return self.layouts[index].actions.each(self.own_part(chosen, index))[0]

    def override(self, chosen: Action, actions: Mapping[Any, Any]) -> None:
        """Writes members' `actions` into the network's [size, ...]."""
        for name, action in actions.items():
            taken = self.layouts[index := self.index(name)].actions.from_env(action, 1)
            for part, values in zip(self.own_part(chosen, index), taken, strict=True):
                part[:] = values

    def own_part(self, chosen: Action, index: int) -> Action:
        """A view [1, ...] of one member's action, without its padding."""
        row = Action(chosen.discrete[index : index + 1], chosen.continuous[index : index + 1])
        return row if (padding := self.paddings[index]) is None else padding.own_part(row)

    def own_scores(self, scores: Any, index: int) -> Any:
        """Likewise, of one member's [branches, actions]."""
        return scores if (padding := self.paddings[index]) is None else padding.own_scores(scores)
