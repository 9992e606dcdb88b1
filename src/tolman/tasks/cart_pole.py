"""Balancing a pole on a cart (Barto, Sutton and Anderson, 1983), with CartPole-v1's constants."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from tolman.envs.compiled import CompiledEnv

_GRAVITY, _FORCE, _SECONDS = 9.8, 10.0, 0.02
_POLE_MASS, _TOTAL_MASS, _HALF_LENGTH = 0.1, 1.1, 0.5
_TRACK, _TILT = 2.4, math.radians(12)


class CartPole(CompiledEnv):
    """The state is position, velocity, angle and angular velocity. Each step pays 1."""

    max_episode_steps = 500

    def __init__(self) -> None:
        high = np.array([2 * _TRACK, np.inf, 2 * _TILT, np.inf], np.float32)
        self.observation_space = spaces.Box(-high, high)
        self.action_space = spaces.Discrete(2)

    def reset(self, key: Array) -> tuple[Array, Array]:
        state = jax.random.uniform(key, (4,), minval=-0.05, maxval=0.05)
        return state, state

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Array, float, Array]:
        _, velocity, angle, spin = state
        sin, cos = jnp.sin(angle), jnp.cos(angle)
        lever = _POLE_MASS * _HALF_LENGTH / _TOTAL_MASS
        push = (2 * action - 1) * _FORCE / _TOTAL_MASS + lever * spin**2 * sin
        spin_up = (_GRAVITY * sin - cos * push) / (4 / 3 * _HALF_LENGTH - lever * cos**2)
        state += _SECONDS * jnp.stack([velocity, push - lever * spin_up * cos, spin, spin_up])
        return state, state, 1.0, (jnp.abs(state[0]) > _TRACK) | (jnp.abs(state[2]) > _TILT)

    def render(self, state: Any) -> np.ndarray[Any, Any]:
        y, x = np.meshgrid(np.linspace(1.5, -0.5, 120), np.linspace(-3, 3, 360), indexing="ij")
        x = x - state[0]
        along = x * np.sin(state[2]) + y * np.cos(state[2])
        across = x * np.cos(state[2]) - y * np.sin(state[2])
        picture = np.full((*x.shape, 3), 255, np.uint8)
        picture[(np.abs(x) < 0.25) & (np.abs(y) < 0.12)] = (40, 40, 40)
        picture[(np.abs(across) < 0.04) & (along > 0) & (along < 2 * _HALF_LENGTH)] = (200, 120, 50)
        return picture
