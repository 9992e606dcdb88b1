"""Spaces and teams as JSON, for checkpoints."""

from typing import Any

import numpy as np
from gymnasium import spaces

from tolman.envs.team import Member, Team
from tolman.errors import SpaceError
from tolman.experience import Tensor


def describe(space: spaces.Space[Any]) -> dict[str, Any]:
    dtype = str(space.dtype)
    match space:
        case spaces.Box():
            bounds = {"low": _bound(space.low), "high": _bound(space.high)}
            return {"type": "Box", "shape": list(space.shape), "dtype": dtype, **bounds}
        case spaces.Discrete():
            return {
                "type": "Discrete",
                "n": int(space.n),
                "start": int(space.start),
                "dtype": dtype,
            }
        case spaces.MultiDiscrete():
            values = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
            return {"type": "MultiDiscrete", "dtype": dtype, **values}
        case spaces.MultiBinary():
            return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
        case spaces.Dict():
            return {"type": "Dict", "spaces": [[key, describe(s)] for key, s in space.items()]}
        case spaces.Tuple() | spaces.OneOf():
            kind = "Tuple" if isinstance(space, spaces.Tuple) else "OneOf"
            return {"type": kind, "spaces": [describe(part) for part in space.spaces]}
    raise SpaceError(f"A {type(space).__name__} space cannot be saved.")


def rebuild(description: dict[str, Any]) -> spaces.Space[Any]:
    match description:
        case {"type": "Box", "shape": shape, "dtype": dtype, "low": low, "high": high}:
            low, high = (np.full(shape, np.array(bound, dtype)) for bound in (low, high))
            return spaces.Box(low, high, tuple(shape), dtype)
        case {"type": "Discrete", "n": n, "start": start, "dtype": dtype}:
            return spaces.Discrete(n, start=start, dtype=dtype)
        case {"type": "MultiDiscrete", "nvec": nvec, "start": start, "dtype": dtype}:
            return spaces.MultiDiscrete(nvec, dtype, start=start)
        case {"type": "MultiBinary", "n": n}:
            return spaces.MultiBinary(n)
        case {"type": "Dict", "spaces": parts}:
            return spaces.Dict([(key, rebuild(part)) for key, part in parts])
        case {"type": "Tuple", "spaces": parts}:
            return spaces.Tuple(rebuild(part) for part in parts)
        case {"type": "OneOf", "spaces": parts}:
            return spaces.OneOf(rebuild(part) for part in parts)
    raise SpaceError(f"Not the description of a space: {str(description)[:200]}")


def describe_team(team: Team, *shared: spaces.Space[Any]) -> list[dict[str, Any]]:
    """A member's spaces are left out where they are the network's."""
    return [
        {"name": name} | ({} if tuple(own) == shared else {"spaces": [*map(describe, own)]})
        for name, *own in team.members
    ]


def rebuild_team(members: list[dict[str, Any]], *shared: spaces.Space[Any]) -> Team:
    def member(entry: dict[str, Any]) -> Member:
        own = [*map(rebuild, entry["spaces"])] if "spaces" in entry else shared
        return Member(entry["name"], *own)

    return Team(tuple(map(member, members)))


def _bound(bound: Tensor) -> Any:
    """One number where all are equal. Floats are text, since JSON has no infinity."""
    if bound.size and (bound == bound.flat[0]).all():
        bound = np.asarray(bound.flat[0])
    return (bound.astype(str) if bound.dtype.kind == "f" else bound).tolist()
