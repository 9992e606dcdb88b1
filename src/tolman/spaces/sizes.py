"""The limits on a space, which hold for environments, saved agents and clients alike."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from gymnasium import spaces

from tolman.errors import SpaceError

LARGEST_OBSERVATION, LARGEST_ACTION = 2**25, 2**20
LARGEST_TASK = 1024  # the `size` of a built-in task, which a stranger's run may choose
_DEEPEST, _MOST_SPACES, _MOST_SPACES_OF_TEAM = 16, 2**12, 2**16


class SizeLimit:
    """Counts the parts of one space, so that a walk stops before it goes deep or allocates."""

    def __init__(self, largest: int, deepest: int = _DEEPEST, most: int = _MOST_SPACES) -> None:
        self._largest, self._deepest, self._most = largest, deepest, most
        self._size = self._spaces = 0

    def enter(self, depth: int, where: str) -> None:
        self._spaces += 1
        if depth > self._deepest or self._spaces > self._most:
            raise SpaceError(
                f"{where} passes the limit of {self._most:,} spaces in {self._deepest} levels."
            )

    def add(self, shape: Any, where: str, choices: int = 1) -> None:
        """`choices` is the most that any entry has, since branches are padded to it."""
        sides = [int(side) for side in shape]
        self._size += math.prod(max(side, 1) for side in sides) * max(int(choices), 1)
        if self._size > self._largest:
            raise SpaceError(f"{where} passes the limit of {self._largest:,} on a space's size.")


def team_size_limit() -> SizeLimit:
    """For all the spaces together of the members that do not have the network's."""
    return SizeLimit(LARGEST_OBSERVATION, most=_MOST_SPACES_OF_TEAM)


def check_team(own_spaces: Iterable[spaces.Space[Any]]) -> None:
    limit = team_size_limit()
    for space in own_spaces:
        _check(space, limit, "With its members' own spaces, the team")


def check_sizes(observations: spaces.Space[Any], actions: spaces.Space[Any]) -> None:
    _check(observations, SizeLimit(LARGEST_OBSERVATION), "The observation space")
    _check(actions, SizeLimit(LARGEST_ACTION), "The action space")


def _check(space: spaces.Space[Any], limit: SizeLimit, where: str) -> None:
    def visit(space: Any, depth: int) -> None:
        limit.enter(depth, where)
        if isinstance(space, spaces.Dict | spaces.Tuple | spaces.OneOf):
            for part in space.values() if isinstance(space, spaces.Dict) else space.spaces:
                visit(part, depth + 1)
        elif isinstance(space, spaces.Sequence):
            visit(space.feature_space, depth + 1)
        elif isinstance(space, spaces.Text):
            limit.add([space.max_length], where)
        elif isinstance(space, spaces.Space):
            choices = space.n if isinstance(space, spaces.Discrete) else getattr(space, "nvec", 1)
            limit.add(space.shape or (), where, np.max(choices, initial=1))

    visit(space, 1)
