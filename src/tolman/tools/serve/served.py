"""An agent behind checks: a request reaches it only when all of the request is known to be good."""

from typing import Any, Literal

import jax
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Dict

from tolman.agent.agent import Agent
from tolman.errors import diverged
from tolman.maths.trees import take
from tolman.spaces.actions import Actions
from tolman.spaces.groups import Name
from tolman.spaces.leaves import MASK_KEY
from tolman.tools.serve.messages import (
    Act,
    Observe,
    Predict,
    Probabilities,
    RequestError,
    Values,
    check_known,
    show,
)
from tolman.tools.serve.values import as_json, mask_reader, reader_for


class Served:
    def __init__(self, agent: Agent) -> None:
        self.agent, spec = agent, agent._spec
        team = spec.team or spec.seats
        self._members = {} if team is None else {str(m.name): _Reader(*m) for m in team.members}
        self._single = None
        if spec.team is None and not spec.groups:
            self._single = _Reader(
                None, agent.observation_space, agent.action_space, spec.layout.actions
            )
        # An agent saved between `act` and `observe` may go on with that step, or give it up.
        collector = agent._collectors.current(spec.layout.team_size)
        is_mid_step = collector is not None and collector.awaiting[0]
        self._next: Literal["act", "observe", "either"] = "either" if is_mid_step else "act"

    def act(self, request: Act) -> Any:
        if self._next == "observe":
            raise RequestError(
                "The last action still needs its 'observe'. To give it up, send 'reset'.", "order"
            )
        obs, mask = self._percept(request.obs, request.mask)
        action = self.agent.act(obs, mask=mask, sample=request.sample)
        self._next = "observe" if self.agent.learning else "either"
        return as_json(action)

    def observe(self, request: Observe) -> None:
        if self._next == "act":
            raise RequestError("'observe' tells the outcome of an action: 'act' first.", "order")
        obs = mask = action = None
        if request.obs is not None:
            obs, mask = self._percept(request.obs, request.mask, request.terminated)
        elif request.mask is not None:
            raise RequestError("'mask' belongs to an 'obs'. Send it with that, here or in 'act'.")
        elif _any(request.truncated) and not _any(request.terminated):
            raise RequestError("A truncated episode needs its final observation, in 'obs'.")
        if self._is_by_member(request.reward if request.obs is None else request.obs):
            outcome = [
                self._named(each)
                for each in (request.reward, request.terminated, request.truncated)
            ]
            if request.action is not None:
                action = {
                    reader.name: reader.action(own) for reader, own in self._each(request.action)
                }
        else:
            outcome = [request.reward, request.terminated, request.truncated]
            if any(isinstance(each, dict) for each in outcome):
                raise RequestError("Only a team's reward and flags are objects by member.")
            action = None if request.action is None else self._one.action(request.action)
        self.agent.observe(obs, *outcome, mask=mask, action=action)
        self._next = "act"

    def values(self, request: Values) -> Any:
        found = self.agent.values(self._percept(request.obs, None, True)[0])
        if not all(np.isfinite(part).all() for part in jax.tree.leaves(found)):
            raise diverged(self.agent.steps)
        return as_json(found)

    def probabilities(self, request: Probabilities) -> Any:
        obs, mask = self._percept(request.obs, request.mask)
        return as_json(self.agent.probabilities(obs, mask=mask))

    def predict(self, request: Predict) -> dict[str, Any]:
        count, obs, masks = len(request.obs), [], []
        if request.mask is not None and len(request.mask) != count:
            raise RequestError(f"'mask' needs an entry for each of the {count:,} in 'obs'.")
        for index, given in enumerate(
            zip(request.obs, request.mask or [None] * count, strict=True)
        ):
            try:
                seen, legal = self._percept(*given)
            except RequestError as error:
                raise RequestError(f"In entry {index} of the batch: {error}") from None
            obs.append(seen)
            masks.append(legal)
        mask = None if request.mask is None else masks
        found = {"actions": self.agent.predict(obs, mask=mask, sample=request.sample)}
        if request.probabilities:
            found["probabilities"] = self.agent.predict_probabilities(obs, mask=mask)
        return {key: [as_json(take(each, n)) for n in range(count)] for key, each in found.items()}

    def reset(self) -> None:
        self.agent.reset()
        self._next = "act"

    def set_learning(self, learning: bool) -> None:
        self.agent.learning = learning
        if not learning and self._next == "observe":
            self._next = "either"

    @property
    def _one(self) -> "_Reader":
        assert self._single is not None
        return self._single

    def _is_by_member(self, value: Any) -> bool:
        """A player takes one observation, or an object of them by seat."""
        is_named = isinstance(value, dict) and value.keys() <= self._members.keys()
        space = self.agent.observation_space
        is_named &= not (isinstance(space, Dict) and {*map(str, space)} <= self._members.keys())
        return self._single is None or bool(self._members and is_named)

    def _each(self, value: Any) -> list[tuple["_Reader", Any]]:
        if not isinstance(value, dict):
            raise RequestError(
                f"{show(value)} must be an object by member: {', '.join(self._members)}."
            )
        check_known(value, self._members, "There is an unknown member")
        return [(self._members[name], own) for name, own in value.items()]

    def _named(self, value: Any) -> Any:
        """JSON's keys are text, and a member's name may be a number."""
        return (
            {reader.name: own for reader, own in self._each(value)}
            if isinstance(value, dict)
            else value
        )

    def _percept(self, obs: Any, mask: Any, terminated: Any = False) -> tuple[Any, Any]:
        if not self._is_by_member(obs):
            return self._one.percept(obs, mask, _any(terminated))
        masks = {reader.name: own for reader, own in self._each({} if mask is None else mask)}
        ends, seen = self._named(terminated), {}
        for reader, own in self._each(obs):
            is_terminal = ends.get(reader.name, False) if isinstance(ends, dict) else ends
            seen[reader.name], masks[reader.name] = reader.percept(
                own, masks.get(reader.name), is_terminal
            )
        return seen, None if mask is None else masks


class _Reader:
    """Of a single agent's values, or of those of the member with this `name`."""

    def __init__(
        self,
        name: Name | None,
        seen: Space[Any],
        offered: Space[Any],
        actions: Actions | None = None,
    ) -> None:
        self.name, self._actions = name, actions or Actions.of(offered)
        self._of = "" if name is None else f".{name}"
        self._read_obs = reader_for(seen, f"obs{self._of}")
        self._read_action = reader_for(offered, f"action{self._of}")
        self._read_mask = mask_reader(self._actions)

    def action(self, value: Any) -> Any:
        action = self._read_action(value)
        # The setting `actions` may exclude it.
        self._actions.from_env(jax.tree.map(np.ndarray.tolist, action), 1)
        return action

    def percept(self, obs: Any, mask: Any, is_terminal: bool) -> tuple[Any, Any]:
        obs = self._read_obs(obs)
        if mask is not None:
            mask = self._read_mask(mask)
        elif isinstance(obs, dict):
            mask = obs.get(MASK_KEY)
        if mask is not None and not (
            is_terminal or self._actions.read_mask(mask, ()).any(-1).all()
        ):
            raise RequestError(f"The mask{self._of} allows no action.")
        return obs, mask


def _any(flags: bool | dict[str, bool]) -> bool:
    return any(flags.values()) if isinstance(flags, dict) else flags
