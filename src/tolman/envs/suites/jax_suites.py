"""The environments of Brax, Jumanji and pgx, as `CompiledEnv`s."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from tolman.envs.compiled import CompiledEnv
from tolman.errors import EnvError
from tolman.spaces.leaves import MASK_KEY

_BRAX_EPISODE = 1000  # steps, as in its own `create`


class Brax(CompiledEnv):
    """Actions lie between -1 and 1, as for Brax's own agents."""

    def __init__(self, env: Any) -> None:
        while type(env).__name__ in ("AutoResetWrapper", "VmapWrapper"):  # Tolman does their work
            env = env.env
        self.env, start = env, jax.eval_shape(env.reset, jax.random.PRNGKey(0))
        self.observation_space = _space_of(start.obs)
        self.action_space = spaces.Box(-1, 1, (env.action_size,))
        length = getattr(env, "episode_length", _BRAX_EPISODE)
        self.max_episode_steps = -(-length // getattr(env, "action_repeat", 1))

    def reset(self, key: Array) -> tuple[Any, Any]:
        state = self.env.reset(jax.random.key_data(key))
        return state, state.obs

    def step(self, state: Any, action: Any, key: Array) -> tuple[Any, Any, Any, Any]:
        state = self.env.step(state, action)
        return state, state.obs, state.reward, state.done > state.info.get("truncation", 0)


class Pgx(CompiledEnv):
    def __init__(self, env: Any) -> None:
        if env.num_players > 1:
            raise EnvError(f"pgx's {env.id} is for {env.num_players} players, and this takes one.")
        self.env, start = env, jax.eval_shape(env.init, jax.random.PRNGKey(0))
        self.observation_space = _space_of(start.observation)
        self.action_space = spaces.Discrete(len(start.legal_action_mask))

    def reset(self, key: Array) -> tuple[Any, Any]:
        state = self.env.init(key)
        return state, state.observation

    def step(self, state: Any, action: Any, key: Array) -> tuple[Any, Any, Any, Any]:
        state = self.env.step(state, action, key)
        return state, state.observation, state.rewards[0], state.terminated

    def episode_is_truncated(self, state: Any) -> Array:
        return jnp.asarray(state.truncated)

    def action_mask(self, state: Any) -> Array:
        return jnp.asarray(state.legal_action_mask)


class Jumanji(CompiledEnv):
    """The state is Jumanji's, its latest time step, and the episode's age."""

    def __init__(self, env: Any) -> None:
        from jumanji.specs import jumanji_specs_to_gym_spaces as to_space

        if env.reward_spec.shape:
            raise EnvError(
                f"Jumanji's {type(env).__name__} is for several agents. To play them as one, wrap "
                "it in jumanji.wrappers.MultiToSingleWrapper."
            )
        self.env, self.max_episode_steps = env, getattr(env, "time_limit", None)
        observations, actions = to_space(env.observation_spec), to_space(env.action_spec)
        mask = observations.spaces.pop(MASK_KEY, None) if hasattr(observations, "spaces") else None
        self._is_masked = mask is not None
        # A mask over the combinations of several entries needs them to be one choice.
        is_joint = mask is not None and mask.shape == tuple(getattr(actions, "nvec", ()))
        self._joint_shape = mask.shape if mask is not None and is_joint else None
        self.observation_space = _widened(observations)
        if mask is not None and isinstance(actions, spaces.Box):
            raise EnvError(f"Jumanji's {type(env).__name__} masks a Box, which Tolman cannot do.")
        self.action_space = spaces.Discrete(math.prod(self._joint_shape)) if is_joint else actions  # type: ignore[arg-type]

    def reset(self, key: Array) -> tuple[Any, Any]:
        state, step = self.env.reset(jax.random.key_data(key))
        return self._shown(state, step, jnp.zeros((), np.int32))

    def step(self, state: Any, action: Any, key: Array) -> tuple[Any, Any, Any, Any]:
        if self._joint_shape is not None:
            action = jnp.stack(jnp.unravel_index(action, self._joint_shape))
        (inner, step), age = self.env.step(state[0], action), state[-1] + 1
        # Many of them give a discount of 0 when their time is up, too.
        terminated = step.last() & (step.discount == 0) & (age != (self.max_episode_steps or 0))
        return *self._shown(inner, step, age), step.reward, terminated

    def episode_is_truncated(self, state: Any) -> Array:
        return jnp.asarray(state[1])

    def action_mask(self, state: Any) -> Array | None:
        mask: Array | None = state[2]
        return mask

    def _shown(self, inner: Any, step: Any, age: Array) -> tuple[Any, Any]:
        mask = None
        if self._is_masked:
            mask = (step.observation.action_mask | step.last()).ravel()
        state = inner, step.last(), mask, age
        return state, _by_key(step.observation, self.observation_space)


def _widened(space: Any) -> spaces.Space[Any]:
    """Jumanji's categories also take -1 for none, and its counts reach their number of values."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict({key: _widened(part) for key, part in space.items()})
    return spaces.Discrete(space.n + 2, start=-1) if isinstance(space, spaces.Discrete) else space


def _by_key(value: Any, space: spaces.Space[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _by_key(getattr(value, key), part) for key, part in space.items()}
    return value


def _space_of(example: Any) -> spaces.Space[Any]:
    if isinstance(example, dict):
        return spaces.Dict({key: _space_of(part) for key, part in example.items()})
    if example.dtype == bool:
        return spaces.Box(0, 1, example.shape, bool)
    return spaces.Box(-np.inf, np.inf, example.shape)
