"""Environments written in JAX, and their adapter to Gymnasium."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar
from weakref import WeakValueDictionary

import gymnasium
import jax
import numpy as np
from jax import Array, jit


class CompiledEnv(ABC):
    """An environment of pure JAX functions, which trains inside the compiled loop.

    The methods describe one environment; Tolman vectorises them. `state` is any pytree of arrays.
    Observations and actions are those of the spaces, as JAX arrays.
    """

    observation_space: gymnasium.Space[Any]
    action_space: gymnasium.Space[Any]
    max_episode_steps: int | None = None
    """Episodes are truncated at this length."""

    @abstractmethod
    def reset(self, key: Array) -> tuple[Any, Any]:
        """The state and the observation that start an episode."""

    @abstractmethod
    def step(self, state: Any, action: Any, key: Array) -> tuple[Any, Any, Any, Any]:
        """The next state, its observation, the reward, and whether the episode has terminated."""

    def episode_is_truncated(self, state: Any) -> Array | None:
        """Whether time has run out at this state; None if only `max_episode_steps` decides that."""
        return None

    def action_mask(self, state: Any) -> Any:
        """The legal actions, or None if all are. It has any form that a mask may have."""
        return None

    def render(self, state: Any) -> np.ndarray[Any, Any] | None:
        """An RGB picture, uint8 [H, W, 3]. It runs on the host, so it may use NumPy freely."""
        return None

    def to_gymnasium(self, render_mode: str | None = None) -> gymnasium.Env[Any, Any]:
        return GymnasiumAdapter(self, render_mode)


class _Jitted:
    """A task's functions, which its instances share for as long as it is not changed."""

    def __init__(self, compiled: CompiledEnv, describe: Callable[[Any, Any], Any]) -> None:
        """`describe(compiled, state)` is the last of what `reset` and `step` give."""

        def reset(key: Array) -> tuple[Any, ...]:
            state, observation = compiled.reset(as_jax_key(key))
            return state, observation, describe(compiled, state)

        def step(state: Any, action: Any, key: Array) -> tuple[Any, ...]:
            state, *results = compiled.step(state, action, as_jax_key(key))
            return state, compiled.episode_is_truncated(state), *results, describe(compiled, state)

        self.reset, self.step, self._attributes = jit(reset), jit(step), dict(vars(compiled))

    def is_current(self, compiled: CompiledEnv) -> bool:
        then, now = self._attributes, vars(compiled)
        return then.keys() == now.keys() and all(then[name] is now[name] for name in now)


_IN_USE = WeakValueDictionary[int, _Jitted]()  # by the task's identity


class HostCalls:
    """One instance of a compiled environment, stepped from Python."""

    def __init__(self, compiled: CompiledEnv, describe: Callable[[Any, Any], Any]) -> None:
        if (jitted := _IN_USE.get(id(compiled))) is None or not jitted.is_current(compiled):
            jitted = _IN_USE[id(compiled)] = _Jitted(compiled, describe)
        self._jitted = jitted
        self._compiled, self._age = compiled, 0
        self._state: Any = None
        self._is_truncated: Array | None = None

    @property
    def is_late(self) -> bool:
        return self._age == self._compiled.max_episode_steps or bool(self._is_truncated)

    def reset(self, rng: np.random.Generator) -> Any:
        self._state, *results = self._jitted.reset(_key(rng))
        self._age, self._is_truncated = 0, None
        return results

    def step(self, action: Any, rng: np.random.Generator) -> Any:
        self._state, self._is_truncated, *results = self._jitted.step(
            self._state, action, _key(rng)
        )
        self._age += 1
        return results

    def render(self) -> Any:
        return self._compiled.render(jax.device_get(self._state))


class GymnasiumAdapter(gymnasium.Env[Any, Any]):
    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": 30}  # type: ignore[misc]

    def __init__(self, compiled: CompiledEnv, render_mode: str | None = None) -> None:
        self.compiled, self.render_mode = compiled, render_mode
        self.observation_space = compiled.observation_space
        self.action_space = compiled.action_space
        self._calls = HostCalls(compiled, lambda env, state: env.action_mask(state))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        observation, mask = self._calls.reset(self.np_random)
        return to_host(observation, self.observation_space), mask_info(mask)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        action = to_host(action, self.action_space)
        observation, reward, ended, mask = self._calls.step(action, self.np_random)
        observation = to_host(observation, self.observation_space)
        return observation, float(reward), bool(ended), self._calls.is_late, mask_info(mask)

    def render(self) -> Any:
        return self._calls.render() if self.render_mode else None


def _key(rng: np.random.Generator) -> np.ndarray[Any, Any]:
    return np.array([rng.bit_generator.random_raw()], np.uint64).view(np.uint32)


def as_jax_key(bits: Array) -> Array:
    """uint32 [..., 2] as keys for `jax.random`."""
    key: Array = jax.random.wrap_key_data(bits, impl="threefry2x32")
    return key


def mask_info(mask: Any) -> dict[str, Any]:
    return (
        {}
        if mask is None
        else {"action_mask": jax.tree.map(partial(np.array, dtype=np.int8), mask)}
    )


def to_host(value: Any, space: gymnasium.Space[Any]) -> Any:
    if isinstance(space, gymnasium.spaces.Dict):
        return {key: to_host(value[key], part) for key, part in space.items()}
    if isinstance(space, gymnasium.spaces.Tuple):
        return tuple(to_host(*pair) for pair in zip(value, space.spaces, strict=True))
    array = np.array(value, space.dtype)
    return array[()] if isinstance(space, gymnasium.spaces.Discrete) else array
