"""The agent that users hold."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, NoReturn, Self

import gymnasium
import numpy as np
from numpy.typing import NDArray

from tolman.agent import checkpoints, minibatches, weights
from tolman.agent.calls import read_end_flag, warn_of_lone_mask
from tolman.agent.choosing import for_spaces
from tolman.agent.collector import Collector
from tolman.agent.collectors import Collectors, in_turn
from tolman.agent.own_code import with_own_code
from tolman.agent.prediction import BatchPolicy
from tolman.agent.runtime import Runtime
from tolman.agent.spec import AgentSpec
from tolman.agent.team import TeamInterface
from tolman.agent.vector import VectorInterface
from tolman.algorithms.base import Algorithm
from tolman.errors import UsageError
from tolman.experience import Percept
from tolman.maths.optimizers import UserOptimizer
from tolman.networks.encoder import UserNetwork
from tolman.spaces.actions import Actions
from tolman.spaces.groups import Name
from tolman.spaces.kinds import is_shaped_like
from tolman.spaces.outcomes import read_reward
from tolman.spaces.team import SpaceOf, Team
from tolman.storage.run_folder import RunFolder

_YES, _NO = np.ones(1, bool), np.zeros(1, bool)


class Agent:
    """An agent for your own loop: call `act`, step the environment, call `observe`.

    `steps` is the budget to which the preset scales its warm-up and schedules. Every other
    keyword is a setting; `tolman presets NAME` lists them. `algorithm` is a class of your own.

    With `members`, the names of a team, the calls take and give PettingZoo's dicts. The spaces are
    then one member's, or functions of a name, as a PettingZoo environment has them.
    """

    _source: Path | None = None  # the folder that it was opened from, or last trained in

    def __init__(
        self,
        observation_space: SpaceOf,
        action_space: SpaceOf,
        *,
        preset: str | None = None,
        steps: int | float | str | None = None,
        seed: int = 0,
        members: Iterable[Name] | None = None,
        algorithm: type[Algorithm] | None = None,
        **settings: Any,
    ) -> None:
        team = None if members is None else Team.of(members, observation_space, action_space)
        spaces: Any = (observation_space, action_space) if team is None else team.spaces
        if callable(spaces[0]):
            raise UsageError("A team's agent needs its names too: members=env.possible_agents.")
        spec = for_spaces(spaces, team, preset, steps, seed, settings | {"algorithm": algorithm})
        self._adopt(Collectors(Runtime.fresh(spec)))

    @classmethod
    def _around(cls, collectors: Collectors) -> Self:
        agent = cls.__new__(cls)
        agent._adopt(collectors)
        return agent

    def _adopt(self, collectors: Collectors) -> None:
        self._collectors = collectors
        self._runtime = collectors.runtime
        self._layout = self._spec.layout
        self._percept = self._layout.empty(1)
        self._for_batches: BatchPolicy | None = None
        self._team = TeamInterface(collectors) if self._layout.is_team else None
        self._table: TeamInterface | None = None  # a frozen player's, for all seats at once
        self.batch = VectorInterface(collectors, self._team_for)
        """`act` and `observe` over `num_envs` parallel environments."""

    @property
    def _spec(self) -> AgentSpec:
        return self._runtime.spec

    @property
    def learning(self) -> bool:
        """Set it to False to freeze the agent: no recording, no updates, no exploration."""
        return self._collectors.learning

    @learning.setter
    def learning(self, learning: bool) -> None:
        self._collectors.learning = bool(learning)

    @property
    def steps(self) -> int:
        """The environment steps that the agent has learnt from."""
        return self._runtime.clock.steps

    @property
    def epsilon(self) -> float:
        """The present chance of a random action."""
        return self._runtime.clock.epsilon if self.learning else self._spec.settings.epsilon_frozen

    @property
    def preset(self) -> str:
        return self._spec.preset

    @property
    def settings(self) -> Any:
        """Every setting, as read-only attributes."""
        return self._spec.settings

    @property
    def members(self) -> list[Name] | None:
        """A team's names, or the seats of a player's game. Frozen, it also plays for others."""
        return None if (team := self._spec.team or self._spec.seats) is None else team.names

    @members.setter
    def members(self, names: Iterable[Name]) -> None:
        if (team := self._spec.team or self._spec.seats) is None:
            raise UsageError("Only an agent that was made as a team has members.")
        known = {member.name: member for member in team.members}
        names = Team.of(names, self.observation_space, self.action_space).names
        groups = self._spec.groups
        self._regroup(Team(tuple(known.get(n) or team.newcomer(n, groups) for n in names)))

    def _team_for(self, given: Any) -> TeamInterface | None:
        """A player answers a dict by seat as a team would; if it is learning, it becomes one."""
        seats = self._spec.seats
        is_by_seat = seats and isinstance(given, Mapping) and {*given} <= {*seats.names}
        if self._team or not is_by_seat or is_shaped_like(self.observation_space, given):
            return self._team
        if self.learning:
            self._regroup(seats)
            return self._team
        self._table = self._table or TeamInterface(Collectors(self._runtime.with_team(seats)))
        self._table.follow(self._runtime)
        return self._table

    def _seat_of(self, obs: Any) -> Name | None:
        """Where a player's seats differ in their spaces, the one that `obs` is of."""
        if self._spec.seats is None or not self._spec.groups or self._team_for(obs):
            return None
        fitting = [
            g.names[0] for g in self._spec.groups if is_shaped_like(g.observation_space, obs)
        ]
        if len(fitting) != 1 or self.learning:
            raise UsageError(
                f"Say whose observation this is, as in {{{self._spec.seats.names[0]!r}: obs}}."
            )
        return fitting[0]

    def _regroup(self, team: Team | None) -> None:
        """The weights and the schedules go on. Open episodes and the buffer do not."""
        if (runtime := self._runtime.with_team(team)) is not self._runtime:
            if self._runtime.buffer is not None and self.settings.buffer == "replay":
                runtime.warnings.once(
                    "members", "With other members, the replay buffer starts empty."
                )
            learning = self.learning
            self._adopt(Collectors(runtime))
            self.learning = learning

    @property
    def observation_space(self) -> gymnasium.Space[Any]:
        return self._spec.observation_space

    @property
    def action_space(self) -> gymnasium.Space[Any]:
        return self._spec.action_space

    @in_turn
    def act(self, obs: Any, *, mask: Any = None, sample: bool = False) -> Any:
        """An action of the action space. `mask` is true for each action that is allowed.

        With `sample`, a frozen agent draws from its policy, in place of taking its mode.
        """
        if (seat := self._seat_of(obs)) is not None:
            return self.act({seat: obs}, mask={seat: mask}, sample=sample)[seat]
        if team := self._team_for(obs):
            return team.act([obs], [mask], sample=sample)[0]
        self._layout.write(self._percept, 0, obs, mask)
        collector = self._collectors.for_act(1)
        chosen = collector.act(self._percept, has_mask=mask is not None, sample=sample)
        return self._layout.actions.each(chosen)[0]

    @in_turn
    def probabilities(self, obs: Any, *, mask: Any = None) -> Any:
        """The chance of each discrete action in a frozen `act(obs, sample=True)`. Nothing changes.

        For a MultiDiscrete it is one array a branch, and for a Dict or a Tuple nested like it. In
        Q-learning only ε gives others a chance. A team gives a dict by member.
        """
        actions = self._discrete_actions()
        if (seat := self._seat_of(obs)) is not None:
            return self.probabilities({seat: obs}, mask={seat: mask})[seat]
        if team := self._team_for(obs):
            return team.probabilities(obs, mask)
        collector, percept = self._preview(obs, mask)
        return actions.over_space(collector.probabilities(percept)[0])

    @in_turn
    def predict(self, obs: Any, *, mask: Any = None, sample: bool = False) -> Any:
        """The frozen agent's actions [N, ...] for any number of observations, apart from episodes.

        `obs` and `mask` are lists, or lead with N as a vector environment's do.
        """
        return self._batch_policy().actions(obs, mask, sample=sample)

    @in_turn
    def predict_probabilities(self, obs: Any, *, mask: Any = None) -> Any:
        """Likewise, `probabilities` [N, actions]."""
        return self._discrete_actions().over_space(self._batch_policy().probabilities(obs, mask))

    def _batch_policy(self) -> BatchPolicy:
        self._for_batches = self._for_batches or BatchPolicy(self._runtime)
        return self._for_batches

    def _discrete_actions(self) -> Actions:
        if not self._layout.actions.spec.branches:
            raise UsageError(
                "Only an agent with discrete actions has probabilities. SAC and policy gradients "
                "can draw a continuous action, by act(obs, sample=True)."
            )
        return self._layout.actions

    @in_turn
    def get_weights(self) -> dict[str, NDArray[Any]]:
        """Copies of the trained arrays, by names such as `q.encoder.dense.0.weight`."""
        return weights.get_weights(self._runtime)

    @in_turn
    def set_weights(self, arrays: Mapping[str, Any]) -> None:
        """Replaces some or all of those, in the target networks too."""
        weights.set_weights(self._runtime, arrays)

    @in_turn
    def observe(
        self,
        obs: Any,
        reward: Any,
        terminated: Any = False,
        truncated: Any = False,
        *,
        mask: Any = None,
        action: Any = None,
    ) -> None:
        """Records what the last action led to, and learns when that is due.

        `obs` may be None while the episode goes on: the next `act` supplies it. `mask` belongs to
        `obs`. `action` is what was really done, if not what `act` returned.
        """
        warn_of_lone_mask(obs, mask, self._runtime.warnings)
        if team := self._team_for(reward if obs is None else obs):
            team.observe([obs], [reward], [terminated], [truncated], [mask], [action])
            return
        terminated = read_end_flag("terminated", terminated, self._runtime.warnings)
        truncated = read_end_flag("truncated", truncated, self._runtime.warnings)
        if obs is not None:
            self._layout.write(self._percept, 0, obs, mask)
        self._collectors.for_observe(1).observe(
            None if obs is None else self._percept,
            np.array([read_reward(reward)]),
            _YES if terminated else _NO,
            _YES if terminated or truncated else _NO,
            _YES,
            None if action is None else self._layout.actions.from_env(action, 1),
            has_mask=mask is not None,
        )

    @in_turn
    def reset(self) -> None:
        """Ends the open episodes from outside, as truncated."""
        (self._team or self._collectors).reset()
        if self._table is not None:
            self._table.reset()

    @in_turn
    def values(self, obs: Any) -> Any:
        """What the agent expects from `obs`, in the rewards' own units. Nothing changes.

        Off-policy agents give Q: of each discrete action (for a MultiDiscrete, one array a branch),
        or of any other greedy one. Policy gradients give V, for a team as a dict. With a
        `history` or an LSTM, they are the values that `act(obs)` would see now.
        """
        if (seat := self._seat_of(obs)) is not None:
            return self.values({seat: obs})[seat]
        if team := self._team_for(obs):
            return team.values(obs)
        collector, percept = self._preview(obs)
        found = collector.values(percept)[0]
        return self._layout.actions.by_branch(found) if found.ndim else float(found)

    @in_turn
    def features(self, obs: Any) -> NDArray[np.float32]:
        """The vector that an agent with a frozen `encoder` stores for `obs`. Nothing changes.

        It holds the fields that the encoder does not take, then the encoder's features.
        """
        if self._spec.encoder is None or self._team is not None:
            raise UsageError("Only a single agent with a frozen `encoder` has features.")
        collector, percept = self._preview(obs)
        actor, row = collector.upcoming(percept)
        stacks = self._runtime.jitted.prepare(self._runtime.encoder_weights, actor.transform, row)
        return np.array(np.asarray(stacks.vector)[0, 0])

    def _preview(self, obs: Any, mask: Any = None) -> tuple[Collector, Percept]:
        self._layout.write(percept := self._layout.empty(1), 0, obs, mask)
        return self._collectors.current(1) or self._collectors.new(1), percept

    @in_turn
    def learn(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        *,
        next_mask: Any = None,
    ) -> float:
        """One update on N transitions from a buffer of your own. Gives its loss.

        Each argument leads with N, as a vector environment's do; with a `history`, observations
        lead with [N, history]. With an `encoder`, they may be what `features` gave instead.
        """
        if not self.learning:
            raise UsageError("A frozen agent does not learn. Set agent.learning = True first.")
        transitions = obs, action, reward, next_obs, terminated, next_mask
        return minibatches.learn(self._runtime, *transitions)

    @in_turn
    def save(self, path: str | PathLike[str], *, replay: bool = True) -> None:
        """Writes the agent to the folder `path`. Saving there again writes only what is new."""
        folder = RunFolder(path)
        folder.check_holds_no_run()
        with folder.unless_in_use():
            checkpoints.save(self._collectors, folder.path, replay=replay)

    @in_turn
    def frozen_copy(self) -> Self:
        """An agent with these weights, episodes and random numbers of its own, and no replay."""
        twin = self._around(Collectors(self._runtime.frozen_copy()))
        twin.learning, twin._source = False, self._source
        return twin

    def __deepcopy__(self, _: object) -> Self:
        return self._around(checkpoints.copy(self._collectors))

    def __reduce__(self) -> NoReturn:
        raise UsageError("An agent cannot be pickled. Use `save` and `load`, or copy.deepcopy.")

    def __repr__(self) -> str:
        state = "learning" if self.learning else "frozen"
        return f"<tolman.Agent {self.preset}, {self.steps:,} steps, {state}>"


def load(
    path: str | PathLike[str],
    *,
    best: bool = False,
    replay: bool = True,
    network: UserNetwork | str | None = None,
    encoder: UserNetwork | str | None = None,
    algorithm: type[Algorithm] | str | None = None,
    optimizer: UserOptimizer | str | None = None,
) -> Agent:
    """Opens a saved agent, or the last agent of a run folder (with `best`, its best).

    `replay=False` leaves the replay buffer on disk. Your own `network`, `encoder` or `algorithm`
    is needed again, or its `file.py:name`; your own `optimizer` only if the agent is to train on.
    """
    run, folder = RunFolder.around(path), RunFolder(path).checkpoint(best=best)
    with run.offering_previous(folder, f"To use it, open {run.previous} instead."):
        own = {"network": network, "encoder": encoder, "algorithm": algorithm}
        own = with_own_code(own | {"optimizer": optimizer})
        agent = Agent._around(checkpoints.load(folder, own, replay=replay))
    agent._source = (folder if best else RunFolder(path).path).absolute()
    return agent
