"""`act`, `observe` and `values` of a team, on one PettingZoo dict for each environment."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from tolman.agent.collector import Collector
from tolman.agent.collectors import Collectors
from tolman.agent.runtime import Runtime
from tolman.errors import UsageError
from tolman.experience import Percept, copy_percept
from tolman.maths.trees import take
from tolman.spaces.groups import Name
from tolman.spaces.team import TeamLayout, members_after


class TeamInterface:
    def __init__(self, collectors: Collectors) -> None:
        self._own = collectors
        self._wider: Collectors | None = None  # a frozen agent's, with streams for names new to it

    def act(
        self, obs: Sequence[Any], masks: Sequence[Any], *, sample: bool
    ) -> list[dict[Name, Any]]:
        collectors, team = self._route(obs)
        self._own.has_gap |= not self._own.learning
        percept = self._read(collectors, team, obs, masks)
        has_mask = all(mask is not None for mask in masks)
        chosen = collectors.for_act(len(percept.mask)).act(
            percept, has_mask=has_mask, sample=sample
        )
        return [
            team.to_env(take(chosen, team.streams(i)), team.alive(percept, i))
            for i in range(len(obs))
        ]

    def observe(self, *columns: Sequence[Any]) -> None:
        """Takes observations, rewards, terminations, truncations, masks and actions."""
        known = [obs for obs in columns[0] if obs is not None]
        if len(known) not in (0, len(columns[0])):
            raise UsageError("obs must be given for all environments, or for none.")
        collectors, team = self._route(known)
        collector = collectors.for_observe(count := len(columns[0]) * team.size)
        percept, taken = jax.tree.map(np.copy, (collector.latest, collector.row.action))
        reward, (terminated, ended, flagged) = np.zeros(count), np.zeros((3, count), bool)
        for env, (obs, rewards, *ends, masks, actions) in enumerate(zip(*columns, strict=True)):
            own, acted = team.streams(env), team.alive(percept, env)
            reward[own], flags = team.rewards(rewards, acted), [*map(team.flags, ends)]
            alive, terminated[own] = members_after(
                acted, acted if obs is None else team.among(obs), *flags
            )
            ended[own], flagged[own] = not alive.any(), flags[0] | flags[1]
            if obs is not None:
                team.write(percept, env, obs, _by_member("mask", masks), alive, ~terminated[own])
            team.override(take(taken, own), _by_member("action", actions))
        taken = taken if any(actions is not None for actions in columns[-1]) else None
        collector.observe(
            percept if known else None,
            reward,
            terminated,
            ended,
            np.ones(count, bool),
            taken,
            has_mask=all(masks is not None for masks in columns[-2]),
        )
        collector.departed = flagged & ~ended

    def values(self, obs: Any) -> dict[Name, Any]:
        collector, percept, team, shown = self._preview(obs, None)
        found = collector.values(percept)
        if found.ndim == 1:
            return {name: float(found[i]) for name, i in shown.items()}
        return {
            name: team.layouts[i].actions.by_branch(team.own_scores(found[i], i))
            for name, i in shown.items()
        }

    def probabilities(self, obs: Any, mask: Any) -> dict[Name, Any]:
        collector, percept, team, shown = self._preview(obs, mask)
        found = collector.probabilities(percept)
        return {
            name: team.layouts[i].actions.over_space(team.own_scores(found[i], i))
            for name, i in shown.items()
        }

    def follow(self, runtime: Runtime) -> None:
        """Plays frozen, by that one's weights."""
        self._own.learning, self._own.runtime.state = False, runtime.state

    def reset(self) -> None:
        for collectors in filter(None, (self._own, self._wider)):
            collectors.reset()

    def _preview(
        self, obs: Any, mask: Any
    ) -> tuple[Collector, Percept, TeamLayout, dict[Name, int]]:
        collectors, team = self._route([obs])
        percept = self._read(collectors, team, [obs], [mask])
        shown = {name: i for name, i in team.index_of.items() if team.alive(percept, 0)[i]}
        return collectors.current(team.size) or collectors.new(team.size), percept, team, shown

    def _route(self, observations: Sequence[Any]) -> tuple[Collectors, TeamLayout]:
        names = [name for obs in observations for name in _by_member("obs", obs, needed=True)]
        self._wider = None if self._own.learning else self._wider
        collectors = self._wider or self._own
        known = collectors.runtime.spec.team_layout.index_of
        if not collectors.learning and (new := [n for n in dict.fromkeys(names) if n not in known]):
            collectors = self._wider = _widened(collectors, new)
        collectors.runtime.state = self._own.runtime.state
        return collectors, collectors.runtime.spec.team_layout

    def _read(
        self, collectors: Collectors, team: TeamLayout, obs: Sequence[Any], masks: Sequence[Any]
    ) -> Percept:
        """A step's dict still shows those who have just left, as `observe` was told."""
        count = len(obs) * team.size
        percept, gone = collectors.runtime.spec.layout.empty(count), np.zeros(count, bool)
        if (collector := collectors.current(count)) and collector.departed is not None:
            copy_percept(collector.latest, percept)
            gone = collector.departed
        for env, (shown, mask) in enumerate(zip(obs, masks, strict=True)):
            alive = team.among(shown) & ~gone[team.streams(env)]
            team.write(percept, env, shown, _by_member("mask", mask), alive, alive)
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


def _widened(collectors: Collectors, names: Sequence[Name]) -> Collectors:
    """Frozen collectors with streams for `names` too, in which the open episodes go on."""
    team = collectors.runtime.spec.team
    assert team is not None
    wider = Collectors(
        collectors.runtime.with_team(team.joined_by(names, collectors.runtime.spec.groups))
    )
    wider.learning, size = False, wider.runtime.spec.layout.team_size
    for count, player in collectors.players.items():
        envs, members = np.divmod(np.arange(count), team.size)
        successor = wider.for_act(count // team.size * size)
        old, new = player.get_state(), successor.get_state()
        new["row"].alive[:] = False
        for theirs, mine in zip(*map(jax.tree.leaves, (old, new)), strict=True):
            mine[... if theirs is old["actor"].key else envs * size + members] = theirs
        successor.set_state(new)
    return wider
