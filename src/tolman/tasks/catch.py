"""Catching a falling ball with a paddle, seen as pixels (Mnih et al., 2014)."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from tolman.envs.compiled import CompiledEnv
from tolman.spaces.sizes import LARGEST_TASK


class Catch(CompiledEnv):
    """The state is the ball's row and column and the paddle's column. A catch pays 1, a miss -1."""

    def __init__(self, size: int = 10) -> None:
        if not 4 <= size <= LARGEST_TASK:
            raise ValueError(f"size must be at least 4, and at most {LARGEST_TASK:,}")
        self.size = size
        self.observation_space = spaces.Box(0, 255, (size, size, 1), np.uint8)
        self.action_space = spaces.Discrete(3, start=-1)  # left, stay, right

    def reset(self, key: Array) -> tuple[Array, Array]:
        state = jnp.array([0, jax.random.randint(key, (), 0, self.size), self.size // 2])
        return state, self._picture(state)

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Array, Array, Array]:
        row, column, paddle = state[0] + 1, state[1], jnp.clip(state[2] + action, 0, self.size - 1)
        state = jnp.stack([row, column, paddle])
        landed = row == self.size - 1
        return state, self._picture(state), landed * jnp.where(paddle == column, 1.0, -1.0), landed

    def render(self, state: Any) -> np.ndarray[Any, Any]:
        return np.kron(self._picture(state), np.ones((16, 16, 3), np.uint8))

    def _picture(self, state: Any) -> Any:
        rows, columns = np.indices((self.size, self.size, 1), np.int32)[:2]
        ball = (rows == state[0]) & (columns == state[1])
        paddle = (rows == self.size - 1) & (columns == state[2])
        return (ball | paddle).astype(np.uint8) * 255
