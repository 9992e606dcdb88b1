"""Sorts a team's members into groups, each with its own inputs and outputs in the network."""

import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
from gymnasium import Space, spaces

from tolman.errors import SettingError, SpaceError, UsageError
from tolman.experience import Action, ActionSpec
from tolman.spaces.actions import Actions
from tolman.spaces.layout import Layout
from tolman.spaces.leaves import without_mask
from tolman.spaces.padding import Padding, widest

Name = str | int
_MOST_GROUPS = 8  # that are found unasked: each one widens every member's inputs


class Member(NamedTuple):
    name: Name
    observation_space: Space[Any]
    action_space: Space[Any]


class Group(NamedTuple):
    names: tuple[Name, ...]
    observation_space: Space[Any]
    action_space: Space[Any]


Groups = tuple[Group, ...]


def role_of(name: Name) -> str:
    """`scout` for `scout_2`. A number or a letter alone only counts the members."""
    return re.sub(r"^.$|[\W_]*\d+$", "", str(name))


def by_spaces(members: Sequence[Member]) -> Groups:
    return _grouped(members, lambda member: None)


def by_roles(members: Sequence[Member]) -> Groups:
    """By spaces and names; if that makes too many, by spaces; else none."""
    found = _grouped(members, lambda member: role_of(member.name)), by_spaces(members)
    return next((groups for groups in found if len(groups) <= _MOST_GROUPS), ())


def as_listed(members: Sequence[Member], listed: Sequence[Sequence[Name]]) -> Groups:
    """An entry of `listed` is a member's name, or the role of several."""
    known = {str(word) for member in members for word in (member.name, role_of(member.name))}
    for word in (word for words in listed for word in words if str(word) not in known):
        raise SettingError(f"groups has {word!r}, but the members are {[m.name for m in members]}.")
    sorted_in: list[list[Member]] = [[] for _ in listed]
    for member in members:
        named, implied = (
            [place for place, words in enumerate(listed) if word in map(str, words)]
            for word in (str(member.name), role_of(member.name))
        )
        if len(places := named or implied) != 1:
            raise SettingError(f"groups must name {member.name!r} once, not {len(places)} times.")
        sorted_in[places[0]].append(member)
    try:
        return _several([_padded(own) for own in sorted_in if own])
    except SpaceError as error:
        raise SpaceError(f"The members of a group must share their spaces, but {error}.") from None


def nearest_groups(groups: Groups, name: Name) -> list[int]:
    """Their places: first the one that has this name, then those with its role, then the rest."""

    def distance(place: int) -> tuple[bool, bool]:
        names = groups[place].names
        return name not in names, role_of(name) not in map(role_of, names)

    return sorted(range(len(groups)), key=distance)


def joint_spaces(groups: Groups) -> tuple[Space[Any], Space[Any]]:
    """What the network sees: a member's group, and a place for each group's observation."""
    seen = (without_mask(group.observation_space) for group in groups)
    actions = spaces.Tuple(group.action_space for group in groups)
    return spaces.Tuple([spaces.Discrete(len(groups)), *seen]), actions


class GroupActions(Actions):
    """The groups' actions, side by side. Only a member's own part means anything outside."""

    def __init__(self, groups: Groups) -> None:
        self.groups, self.space = groups, joint_spaces(groups)[1]
        self._own = [Actions.of(group.action_space) for group in groups]
        specs = [own.spec for own in self._own]
        self.starts = np.cumsum([(0, 0), *((len(s.branches), s.dimensions) for s in specs)], 0)
        """Each group's first branch, and its first dimension."""
        branches = tuple(size for spec in specs for size in spec.branches)
        self.spec, self.mask_size = ActionSpec(branches, int(self.starts[-1, 1])), sum(branches)
        self.all_legal = ActionSpec(branches or (1,)).is_real

    def as_given(self, chosen: Action) -> Action:
        parts = (np.split(part, self.starts[1:-1, kind], 1) for kind, part in enumerate(chosen))
        given = (own.as_given(Action(*each)) for own, *each in zip(self._own, *parts, strict=True))
        return Action(*map(np.hstack, zip(*given, strict=True)))

    def to_env(self, chosen: Action, xp: Any = np) -> NoReturn:
        raise _needs_name()

    def from_env(self, actions: Any, count: int) -> NoReturn:
        raise _needs_name()

    def read_mask(self, mask: Any, lead: tuple[int, ...], xp: Any = np) -> NoReturn:
        raise _needs_name()


def groups_of(layout: Layout) -> Groups:
    return layout.actions.groups if isinstance(layout.actions, GroupActions) else ()


def padding_for(member: Member, layout: Layout) -> Padding:
    """From the member's spaces into the network's: those of the nearest group that they fit."""
    actions = layout.actions
    own_actions = Actions.of(member.action_space, actions.subset)
    if not isinstance(actions, GroupActions):
        return Padding(member.observation_space, own_actions, layout, layout)
    for place in nearest_groups(actions.groups, member.name):
        _, seen, offered = actions.groups[place]
        try:
            group = Layout(seen, Actions.of(offered), max_entities=layout.max_entities)
            start = actions.starts[place].tolist()
            return Padding(member.observation_space, own_actions, group, layout, place, start)
        except SpaceError:
            continue
    raise SpaceError(
        f"{member.name!r} sees {member.observation_space} and chooses from {member.action_space}, "
        f"as none of the agent's groups does: {[list(group.names) for group in actions.groups]}."
    )


def _grouped(members: Sequence[Member], key: Callable[[Member], Hashable]) -> Groups:
    kinds: list[tuple[Any, ...]] = []  # spaces have no hash
    sorted_in: dict[int, list[Member]] = {}
    for member in members:
        if (kind := (key(member), *member[1:])) not in kinds:
            kinds.append(kind)
        sorted_in.setdefault(kinds.index(kind), []).append(member)
    return _several([_padded(own) for own in sorted_in.values()])


def _padded(members: Sequence[Member]) -> Group:
    names, observations, actions = zip(*members, strict=True)
    return Group(names, widest(observations), widest(actions))


def _several(groups: Sequence[Group]) -> Groups:
    return tuple(groups) if len(groups) > 1 else ()


def _needs_name() -> UsageError:
    return UsageError("These members differ in their spaces, so give a dict by member.")
