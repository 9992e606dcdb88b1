"""Spaces and teams as JSON, for checkpoints."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from tolman.errors import SpaceError
from tolman.spaces.groups import Group, Groups, Member
from tolman.spaces.sizes import LARGEST_ACTION, LARGEST_OBSERVATION, SizeLimit, team_size_limit
from tolman.spaces.team import Team
from tolman.spaces.unsized import AnyText, is_text

Spaces = tuple[spaces.Space[Any], spaces.Space[Any]]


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
        case spaces.Text():
            lengths = {"min_length": int(space.min_length), "max_length": int(space.max_length)}
            return {"type": "Text", "charset": "".join(sorted(space.character_set)), **lengths}
        case spaces.Sequence():
            return {
                "type": "Sequence",
                "space": describe(space.feature_space),
                "stack": space.stack,
            }
    if is_text(space):
        return {"type": "AnyText"}
    raise SpaceError(f"A {type(space).__name__} space cannot be saved.")


def describe_spaces(observations: spaces.Space[Any], actions: spaces.Space[Any]) -> dict[str, Any]:
    return {"observation_space": describe(observations), "action_space": describe(actions)}


def rebuild_spaces(record: Mapping[str, Any]) -> Spaces:
    observations = rebuild(record["observation_space"], SizeLimit(LARGEST_OBSERVATION))
    return observations, rebuild(record["action_space"], SizeLimit(LARGEST_ACTION))


def rebuild(description: Any, limit: SizeLimit, depth: int = 1) -> spaces.Space[Any]:
    def part(inner: Any) -> spaces.Space[Any]:
        return rebuild(inner, limit, depth + 1)

    limit.enter(depth, where := "A space")
    match description:
        case {"type": "Box", "shape": shape, "dtype": dtype, "low": low, "high": high}:
            limit.add(shape, where)
            low, high = (np.full(shape, _numbers(bound, dtype)) for bound in (low, high))
            return spaces.Box(low, high, tuple(shape), dtype)
        case {"type": "Discrete", "n": n, "start": start, "dtype": dtype}:
            limit.add((), where, n)
            return spaces.Discrete(n, start=start, dtype=_numbers(0, dtype).dtype)
        case {"type": "MultiDiscrete", "nvec": nvec, "start": start, "dtype": dtype}:
            sizes = _numbers(nvec, dtype)
            limit.add(sizes.shape, where, sizes.max(initial=1))
            return spaces.MultiDiscrete(sizes, dtype, start=start)
        case {"type": "MultiBinary", "n": n}:
            limit.add([n] if isinstance(n, int) else n, where)
            return spaces.MultiBinary(n)
        case {"type": "Dict", "spaces": parts}:
            return spaces.Dict([(key, part(inner)) for key, inner in parts])
        case {"type": "Tuple", "spaces": parts}:
            return spaces.Tuple(map(part, parts))
        case {"type": "OneOf", "spaces": parts}:
            return spaces.OneOf(map(part, parts))
        case {"type": "Text", "charset": str(charset), "min_length": least, "max_length": most}:
            limit.add([most], where)
            return spaces.Text(most, min_length=least, charset=charset)
        case {"type": "AnyText"}:
            return AnyText()
        case {"type": "Sequence", "space": inner, "stack": bool(stack)}:
            return spaces.Sequence(part(inner), stack=stack)
    raise SpaceError(f"Not the description of a space: {description!s:.200}")


def describe_team(team: Team, *shared: spaces.Space[Any]) -> list[dict[str, Any]]:
    """A member's spaces are left out where they are the network's."""
    return [
        {"name": name} | ({} if tuple(own) == shared else describe_spaces(*own))
        for name, *own in team.members
    ]


def rebuild_team(members: list[dict[str, Any]], *shared: spaces.Space[Any]) -> Team:
    together = team_size_limit()

    def member(entry: dict[str, Any]) -> Member:
        if "observation_space" not in entry:
            return Member(entry["name"], *shared)
        own = (rebuild(entry[key], together) for key in ("observation_space", "action_space"))
        return Member(entry["name"], *own)

    return Team(tuple(map(member, members)))


def describe_groups(groups: Groups) -> list[dict[str, Any]]:
    return [{"names": list(names)} | describe_spaces(*own) for names, *own in groups]


def rebuild_groups(groups: list[dict[str, Any]]) -> Groups:
    together, keys = team_size_limit(), ("observation_space", "action_space")
    return tuple(
        Group(tuple(entry["names"]), *(rebuild(entry[key], together) for key in keys))
        for entry in groups
    )


def _numbers(values: Any, dtype: str) -> np.ndarray:
    """A dtype can also describe text or records, of any length."""
    if np.dtype(dtype).kind not in "biuf":
        raise SpaceError(f"A space has the dtype {dtype!s:.50}.")
    return np.array(values, dtype)


def _bound(bound: np.ndarray) -> Any:
    """One number where all are equal. Floats are text, since JSON has no infinity."""
    if bound.size and (bound == bound.flat[0]).all():
        bound = np.asarray(bound.flat[0])
    return (bound.astype(str) if bound.dtype.kind == "f" else bound).tolist()
