"""An agent behind checks: a request reaches it only when all of the request is known to be good."""

from typing import Any, Literal

import jax
import numpy as np

from tolman.agent.agent import Agent
from tolman.errors import diverged
from tolman.maths.trees import take
from tolman.spaces.layout import MASK_KEY
from tolman.tools.serve.messages import Act, Observe, Predict, Probabilities, RequestError, Values
from tolman.tools.serve.values import as_json, mask_reader, reader_for


class Served:
    def __init__(self, agent: Agent) -> None:
        if agent.members is not None:
            raise RequestError("This agent is a team, and the protocol serves single agents.")
        self.agent, self._actions = agent, agent._spec.layout.actions
        self._read_obs = reader_for(agent.observation_space, "obs")
        self._read_action = reader_for(agent.action_space, "action")
        self._read_mask = mask_reader(self._actions)
        # An agent saved between `act` and `observe` may go on with that step, or give it up.
        collector = agent._collectors.current(1)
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
            obs, mask = self._percept(request.obs, request.mask, is_terminal=request.terminated)
        elif request.mask is not None:
            raise RequestError("'mask' belongs to an 'obs'. Send it with that, here or in 'act'.")
        elif request.truncated and not request.terminated:
            raise RequestError("A truncated episode needs its final observation, in 'obs'.")
        if request.action is not None:
            action = self._read_action(request.action)
            self._actions.from_env(
                jax.tree.map(np.ndarray.tolist, action), 1
            )  # the setting `actions` may exclude it
        ends = request.terminated, request.truncated
        self.agent.observe(obs, request.reward, *ends, mask=mask, action=action)
        self._next = "act"

    def values(self, request: Values) -> Any:
        found = self.agent.values(self._read_obs(request.obs))
        branches = found if isinstance(found, list) else [np.asarray(found)]
        if not all(np.isfinite(branch).all() for branch in branches):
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

    def _percept(self, obs: Any, mask: Any, *, is_terminal: bool = False) -> tuple[Any, Any]:
        obs = self._read_obs(obs)
        if mask is not None:
            mask = self._read_mask(mask)
        elif isinstance(obs, dict):
            mask = obs.get(MASK_KEY)
        if mask is not None:
            allowed = self._actions.read_mask(mask, ())
            if not is_terminal and not allowed.any(-1).all():
                raise RequestError("The mask allows no action.")
        return obs, mask
