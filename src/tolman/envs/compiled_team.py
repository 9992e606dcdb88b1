"""Team environments written in JAX, and their adapter to PettingZoo."""

from copy import deepcopy
from typing import Any, ClassVar

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.vector.utils import create_empty_array
from jax import Array
from pettingzoo import ParallelEnv

from tolman.envs.compiled import CompiledEnv, HostCalls, mask_info, to_host
from tolman.errors import EnvError
from tolman.maths.trees import take

_MOST_EMPTY_EPISODES = 1000


class CompiledTeam(CompiledEnv):
    """A multi-agent `CompiledEnv`: a team with `size` agent slots.

    The spaces are one member's. Observations, actions and masks have the slots as their first axis.
    The reward is one for each slot, or one for all. `terminated` is the whole episode's.
    """

    size: int
    member_name = "member"
    """Members are named after this, and numbered as they join."""
    max_members: int | None = None
    """The most that can take part in one episode, if a slot can be filled again."""

    def alive(self, state: Any) -> Array:
        """bool [size]. A member that leaves has terminated; a slot that fills has a new member."""
        return jnp.ones(self.size, bool)

    def info(self, state: Any) -> dict[str, Array]:
        """Numbers for each member's `info` under PettingZoo."""
        return {}

    def to_pettingzoo(self, render_mode: str | None = None) -> Any:
        return PettingZooAdapter(self, render_mode)

    def to_gymnasium(self, render_mode: str | None = None) -> gymnasium.Env[Any, Any]:
        raise EnvError("Gymnasium has no teams. Use `to_pettingzoo`.")


class PettingZooAdapter(ParallelEnv):  # type: ignore[misc]
    """To PettingZoo an empty team ends the episode, so steps with nobody are passed over."""

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": 8}

    def __init__(self, compiled: CompiledTeam, render_mode: str | None = None) -> None:
        self.compiled, self.render_mode = compiled, render_mode
        count = compiled.max_members or compiled.size
        self.possible_agents = [f"{compiled.member_name}_{number}" for number in range(count)]
        self.agents: list[str] = []
        self._spaces = deepcopy((compiled.observation_space, compiled.action_space))  # to seed
        self._calls = HostCalls(compiled, _describe)
        self._rng = np.random.default_rng()
        self._slots: dict[str, int] = {}
        self._joined = 0

    def observation_space(self, agent: str) -> gymnasium.Space[Any]:
        return self._spaces[0]

    def action_space(self, agent: str) -> gymnasium.Space[Any]:
        return self._spaces[1]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict[str, Any], ...]:
        self._rng = self._rng if seed is None else np.random.default_rng(seed)
        self._slots, self._joined = {}, 0
        for _ in range(_MOST_EMPTY_EPISODES):
            observation, told = jax.device_get(self._calls.reset(self._rng))
            observation, told, is_over = self._wait_for_members(observation, told, False)
            if not is_over:
                self._admit(told[0])
                return self._show(observation, told)
        raise EnvError(f"Nobody was alive in any of {_MOST_EMPTY_EPISODES} episodes.")

    def step(self, actions: dict[str, Any]) -> tuple[dict[str, Any], ...]:
        joint = self._no_actions()
        for name, slot in self._slots.items():
            own = to_host(actions[name], self.compiled.action_space)
            for part, value in zip(*map(jax.tree.leaves, (joint, own)), strict=True):
                part[slot] = value
        observation, reward, over, told = jax.device_get(self._calls.step(joint, self._rng))
        reward = np.broadcast_to(reward, self.compiled.size)
        rewards = {name: float(reward[slot]) for name, slot in self._slots.items()}
        left = {name: bool(over or not told[0][slot]) for name, slot in self._slots.items()}
        observations, infos = self._show(observation, told)

        self._slots = {name: slot for name, slot in self._slots.items() if not left[name]}
        observation, told, is_over = self._wait_for_members(observation, told, over)
        self._slots = {} if is_over else self._slots
        self._admit(told[0] & (not is_over))
        staying, their_infos = self._show(observation, told)
        nothing = dict.fromkeys(self._slots, False)
        return (
            observations | staying,
            dict.fromkeys(self._slots, 0.0) | rewards,
            nothing | left,
            nothing | {name: is_over and not has_left for name, has_left in left.items()},
            infos | their_infos,
        )

    def render(self) -> Any:
        return self._calls.render() if self.render_mode else None

    def _no_actions(self) -> Any:
        return create_empty_array(self.compiled.action_space, self.compiled.size)

    def _wait_for_members(self, observation: Any, told: Any, over: Any) -> tuple[Any, Any, bool]:
        while not (over or self._calls.is_late or told[0].any()):
            step = self._calls.step(self._no_actions(), self._rng)
            observation, _, over, told = jax.device_get(step)
        return observation, told, bool(over or self._calls.is_late)

    def _admit(self, alive: np.ndarray[Any, Any]) -> None:
        for slot in sorted({*np.flatnonzero(alive).tolist()} - {*self._slots.values()}):
            if self._joined == len(self.possible_agents):
                raise EnvError(f"More than {self._joined} members took part: raise `max_members`.")
            self._slots[self.possible_agents[self._joined]] = slot
            self._joined += 1
        self.agents = list(self._slots)

    def _show(self, observation: Any, told: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        _, mask, info = told
        observations, infos = {}, {}
        for name, slot in self._slots.items():
            observations[name] = to_host(take(observation, slot), self.compiled.observation_space)
            infos[name] = {key: value.tolist() for key, value in info.items()}
            infos[name] |= mask_info(take(mask, slot))
        return observations, infos


def _describe(team: Any, state: Any) -> tuple[Array, Array | None, dict[str, Array]]:
    return team.alive(state), team.action_mask(state), team.info(state)
