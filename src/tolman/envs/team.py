"""A team's members, and the translation between PettingZoo's dicts and their lanes.

Each member has a seat, which is one lane of every array. The lanes of one copy lie side by side.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space

from tolman.envs.actions import Actions
from tolman.envs.copies import read_reward
from tolman.envs.layout import Layout
from tolman.envs.padding import Padding, widest
from tolman.envs.sizes import check_sizes, check_team
from tolman.errors import EnvError, SettingError, SpaceError
from tolman.experience import Percept, Tensor

Name = str | int
SpaceOf = Space[Any] | Callable[[Any], Space[Any]]


class Member(NamedTuple):
    name: Name
    observation_space: Space[Any]
    action_space: Space[Any]


@dataclass(frozen=True)
class Team:
    members: tuple[Member, ...]
    spare_seats: int = 0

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
        return len(self.members) + self.spare_seats

    @property
    def names(self) -> list[Name]:
        return [member.name for member in self.members]

    @cached_property
    def spaces(self) -> tuple[Space[Any], Space[Any]]:
        """The observation and action spaces that the network has."""
        _, observations, actions = zip(*self.members, strict=True)
        try:
            shared = widest(observations), widest(actions)
        except SpaceError as error:
            raise SpaceError(
                f"A team shares one network, so its members must share their spaces, but {error}."
            ) from None
        check_team(space for _, *own in self.members if tuple(own) != shared for space in own)
        return shared

    def joined_by(self, names: Sequence[Name]) -> "Team":
        """Seats grow by doubling, because each size of team is compiled anew."""
        members = self.members + Team.of(names, *self.spaces).members
        size = self.size if len(members) <= self.size else max(2 * self.size, len(members))
        return Team(members, size - len(members))


class Roster:
    """Reads and writes the lanes of one `copy` of the environment at a time."""

    def __init__(self, team: Team, layout: Layout) -> None:
        self.size, self._layout = team.size, layout
        self.seats = {name: seat for seat, name in enumerate(team.names)}
        self._writers: list[Layout | Padding] = []
        self._actions: list[Actions] = []
        subset = layout.actions.subset
        for _, observations, actions in team.members:
            is_padded = (observations, actions) != (layout.space, layout.actions.space)
            own = (
                Layout(observations, Actions.of(actions, subset), like=layout)
                if is_padded
                else layout
            )
            self._writers.append(Padding(own, layout) if is_padded else layout)
            self._actions.append(own.actions)

    def lanes(self, copy: int) -> slice:
        return slice(copy * self.size, (copy + 1) * self.size)

    def seat(self, name: Any) -> int:
        if name not in self.seats:
            raise EnvError(
                f"{name!r} is not one of the team's members, {list(self.seats)}. They are an "
                "environment's `possible_agents`; to change an agent's, set its `members`."
            )
        return self.seats[name]

    def write(
        self,
        percept: Percept,
        copy: int,
        observations: Mapping[Any, Any],
        masks: Mapping[Any, Any],
        alive: Tensor,
        leaving: Tensor,
    ) -> None:
        """`alive` [size] act next, and `leaving` [size] may have a last observation of use."""
        for name, seat in self.seats.items():
            lane = copy * self.size + seat
            if alive[seat] or (leaving[seat] and name in observations):
                if name not in observations:
                    raise EnvError(f"Member {name!r} is alive, but has no observation.")
                try:
                    self._writers[seat].write(percept, lane, observations[name], masks.get(name))
                except EnvError as error:
                    raise EnvError(f"Member {name!r}: {error}") from None
        percept.mask[self.lanes(copy)][~alive] = self._layout.actions.all_legal
        percept.alive[self.lanes(copy)] = alive

    def among(self, names: Iterable[Any]) -> Tensor:
        """bool [size]: the seats of `names`."""
        found = np.zeros(self.size, bool)
        found[[self.seat(name) for name in names]] = True
        return found

    def flags(self, given: Any) -> Tensor:
        """bool [size], from one flag for all or a dict. Keys that name no member are ignored."""
        if not isinstance(given, Mapping):
            if np.ndim(given):
                raise EnvError(f"A team's flags are a dict by member, or one for all: {given!r}.")
            return np.full(self.size, bool(given))
        return self.among(name for name in self.seats if given.get(name))

    def rewards(self, given: Any, acted: Tensor) -> Tensor:
        """float64 [size], for those who `acted` [size]: from a dict, or one number for all."""
        if not isinstance(given, Mapping):
            return np.where(acted, read_reward(given), 0.0)
        rewards = np.zeros(self.size)
        for name, seat in (pair for pair in self.seats.items() if acted[pair[1]]):
            if name not in given:
                raise EnvError(f"Member {name!r} has acted, but has no reward among {list(given)}.")
            rewards[seat] = read_reward(given[name])
        return rewards

    def to_env(self, chosen: Tensor, alive: Tensor) -> dict[Name, Any]:
        """The network's actions [size, ...] as a dict of those `alive`, each in its own space."""
        shared = self._layout.actions
        unpadded = shared.each(shared.to_env(chosen))

        def action(seat: int) -> Any:
            own = self._actions[seat]
            if own is shared:
                return unpadded[seat]
            return own.each(own.to_env(chosen[seat, None, : own.blank().size]))[0]

        return {name: action(seat) for name, seat in self.seats.items() if alive[seat]}

    def override(self, chosen: Tensor, actions: Mapping[Any, Any]) -> None:
        """Writes members' `actions` into the network's [size, ...]."""
        for name, action in actions.items():
            taken = self._actions[self.seat(name)].from_env(action, 1)[0]
            chosen[self.seat(name), : len(taken)] = taken
