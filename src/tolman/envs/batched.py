"""Copies of a compiled environment under `jit`, as lanes."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.envs.compiled import CompiledEnv, as_jax_key
from tolman.envs.compiled_team import CompiledTeam
from tolman.envs.layout import Layout
from tolman.experience import Percept
from tolman.maths import randomness


class Batched:
    """States are [copies, ...]. All else has a lane for each copy, or for each seat of each."""

    def __init__(self, env: CompiledEnv, layout: Layout, copies: int) -> None:
        self._env, self._layout, self._copies = env, layout, copies

    def reset(self, key: Array) -> tuple[Any, Percept]:
        state, observation = jax.vmap(self._env.reset)(self._keys(key))
        return state, self._percept(state, observation)

    def step(self, state: Any, chosen: Array, key: Array) -> tuple[Any, Percept, Array, Array]:
        """Also gives the rewards, and whether each lane's episode has terminated."""
        layout = self._layout
        actions = layout.actions.to_env(chosen, jnp)
        if layout.is_team:
            actions = actions.reshape(self._copies, layout.seats, *actions.shape[1:])
        state, observation, *outcome = jax.vmap(self._env.step)(state, actions, self._keys(key))
        reward, terminated = (
            jnp.broadcast_to(each.reshape(self._copies, -1), (self._copies, layout.seats)).ravel()
            for each in outcome
        )
        percept = self._percept(state, observation)
        return state, percept, reward.astype(np.float32), terminated.astype(bool)

    def _keys(self, key: Array) -> Array:
        return as_jax_key(randomness.bits(key, (self._copies, 2)))

    def _percept(self, state: Any, observation: Any) -> Percept:
        env, layout = self._env, self._layout

        def member(observation: Any, mask: Any, alive: Array) -> Percept:
            """What is shown to the dead is never read."""
            seen, legal, _ = layout.trace(observation, mask)
            seen = jax.tree.map(lambda part: jnp.where(alive, part, 0), seen)
            return Percept(seen, jnp.where(alive, legal, layout.actions.all_legal), alive)

        def copy(state: Any, observation: Any) -> Percept:
            if isinstance(env, CompiledTeam):
                return jax.vmap(member)(observation, env.action_mask(state), env.alive(state))
            return layout.trace(observation, env.action_mask(state))

        percept = jax.vmap(copy)(state, observation)
        if layout.is_team:
            percept = jax.tree.map(lambda a: jax.lax.collapse(a, 0, 2), percept)
        return percept
