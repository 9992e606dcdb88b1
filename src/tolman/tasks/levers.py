"""The lever-pulling game of Sukhbaatar, Szlam and Fergus (2016)."""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from tolman.envs.compiled_team import CompiledTeam
from tolman.spaces.sizes import LARGEST_TASK


class Levers(CompiledTeam):
    """Members drawn from `identities` each see only their own, and pull one lever, once.

    All are paid (distinct levers - 1) / (size - 1). The state is their identities.
    """

    member_name = "puller"
    max_episode_steps = 1

    def __init__(self, size: int = 5, levers: int = 5, identities: int = 500) -> None:
        if not 2 <= size <= min(levers, identities, LARGEST_TASK):
            raise ValueError(
                f"size must be at least 2, and at most levers, identities and {LARGEST_TASK:,}"
            )
        self.size, self._levers, self._identities = size, levers, identities
        self.observation_space = spaces.Discrete(identities)
        self.action_space = spaces.Discrete(levers)

    def reset(self, key: Array) -> tuple[Array, Array]:
        # Decoding a Lehmer code draws without replacement, and spares a shuffle of all identities.
        slots = np.arange(self.size, dtype=np.int32)
        drawn = jax.random.randint(key, (self.size,), 0, self._identities - slots)
        for slot in slots[-2::-1]:
            drawn += (slots > slot) & (drawn >= drawn[slot])
        return drawn, drawn

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Array, Array, Array]:
        distinct = (action[:, None] == np.arange(self._levers, dtype=np.int32)).any(0).sum()
        return state, state, (distinct - 1) / (self.size - 1), jnp.array(True)
