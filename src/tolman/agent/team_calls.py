"""`act`, `observe` and `values` of a team, on lists of PettingZoo's dicts: one for each copy."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from tolman.agent.loops import Loops
from tolman.envs.copies import copy_percept
from tolman.envs.team import Name, Roster
from tolman.errors import UsageError
from tolman.experience import Percept


class TeamCalls:
    def __init__(self, loops: Loops) -> None:
        self._own = loops
        self._wider: Loops | None = None  # a frozen agent's, with seats for names new to it

    def act(self, obs: Sequence[Any], masks: Sequence[Any]) -> list[dict[Name, Any]]:
        loops, roster = self._route(obs)
        self._own.has_gap |= not self._own.learning
        percept = self._read(loops, roster, obs, masks)
        has_mask = all(mask is not None for mask in masks)
        chosen = loops.act(percept, np.ones(len(percept.alive), bool), has_mask=has_mask)
        each = map(roster.lanes, range(len(obs)))
        return [roster.to_env(chosen[lanes], percept.alive[lanes]) for lanes in each]

    def observe(self, *columns: Sequence[Any]) -> None:
        """Takes observations, rewards, terminations, truncations, masks and actions."""
        known = [obs for obs in columns[0] if obs is not None]
        if len(known) not in (0, len(columns[0])):
            raise UsageError("obs must be given for all copies, or for none.")
        loops, roster = self._route(known)
        count = len(columns[0]) * roster.size
        percept, driver = self._latest(loops, count), loops.current(count)
        reward, (lost, ended, flagged) = np.zeros(count), np.zeros((3, count), bool)
        taken = None
        if driver is not None and any(action is not None for action in columns[-1]):
            taken = driver.row.action.copy()
        for copy, (obs, rewards, *ends, masks, actions) in enumerate(zip(*columns, strict=True)):
            lanes = roster.lanes(copy)
            acted = percept.alive[lanes].copy()
            reward[lanes] = roster.rewards(rewards, acted)
            terminated, truncated = map(roster.flags, ends)
            flagged[lanes] = terminated | truncated
            alive = (acted if obs is None else roster.among(obs)) & ~flagged[lanes]
            lost[lanes], ended[lanes] = ~acted | terminated | ~(alive | truncated), not alive.any()
            if obs is not None:
                roster.write(percept, copy, obs, _by_member("mask", masks), alive, ~lost[lanes])
            if taken is not None:
                roster.override(taken[lanes], _by_member("action", actions))
        loops.observe(percept if known else None, reward, lost, ended, np.ones(count, bool), taken)
        if driver is not None:
            driver.departed[:] = flagged & ~ended

    def values(self, obs: Any) -> dict[Name, float]:
        loops, roster = self._route([obs])
        percept = self._read(loops, roster, [obs], [None])
        values = loops.values(percept).tolist()
        return {name: values[seat] for name, seat in roster.seats.items() if percept.alive[seat]}

    def reset(self) -> None:
        if self._wider is not None:
            self._wider.reset()

    def _route(self, observations: Sequence[Any]) -> tuple[Loops, Roster]:
        names = [name for obs in observations for name in _by_member("obs", obs, needed=True)]
        self._wider = None if self._own.learning else self._wider
        loops = self._wider or self._own
        seats = loops.engine.blueprint.roster.seats
        if not loops.learning and (new := [n for n in dict.fromkeys(names) if n not in seats]):
            loops = self._wider = _widened(loops, new)
        loops.engine.learner = self._own.engine.learner
        return loops, loops.engine.blueprint.roster

    def _latest(self, loops: Loops, count: int) -> Percept:
        percept, driver = loops.engine.blueprint.layout.empty(count), loops.current(count)
        if driver is not None:
            copy_percept(driver.latest, percept)
        return percept

    def _read(
        self, loops: Loops, roster: Roster, obs: Sequence[Any], masks: Sequence[Any]
    ) -> Percept:
        """A step's dict still shows those who have just left, as `observe` was told."""
        count = len(obs) * roster.size
        percept, driver = self._latest(loops, count), loops.current(count)
        gone = np.zeros(count, bool) if driver is None else driver.departed
        for copy, (shown, mask) in enumerate(zip(obs, masks, strict=True)):
            alive = roster.among(shown) & ~gone[roster.lanes(copy)]
            roster.write(percept, copy, shown, _by_member("mask", mask), alive, alive)
        return percept


def _by_member(name: str, given: Any, *, needed: bool = False) -> Mapping[Any, Any]:
    if given is None and not needed:
        return {}
    if not isinstance(given, Mapping):
        hint = " `reset` returns (observations, infos)." if isinstance(given, tuple) else ""
        raise UsageError(
            f"A team's {name} is a dict by member, not a {type(given).__name__}.{hint}"
        )
    return given


def _widened(loops: Loops, names: Sequence[Name]) -> Loops:
    """Frozen loops with seats for `names` too, in which the open episodes go on."""
    team = loops.engine.blueprint.team
    assert team is not None
    wider = Loops(loops.engine.for_team(team.joined_by(names)))
    wider.learning, size = False, wider.engine.blueprint.layout.seats
    for count, player in loops.players.items():
        copies, seats = np.divmod(np.arange(count), team.size)
        successor = wider.driver(count // team.size * size)
        old, new = player.get_state(), successor.get_state()
        new["row"].alive[:] = False
        for theirs, mine in zip(*map(jax.tree.leaves, (old, new)), strict=True):
            mine[... if theirs is old["actor"].key else copies * size + seats] = theirs
        successor.set_state(new)
    return wider
