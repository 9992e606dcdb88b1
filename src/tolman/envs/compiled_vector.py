"""Parallel compiled environments, stepped together under `jit`."""

from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.envs.compiled import CompiledEnv, as_jax_key
from tolman.envs.compiled_team import CompiledTeam
from tolman.envs.vector import aged
from tolman.experience import Action, AnyArray, Percept
from tolman.maths import randomness
from tolman.maths.trees import merge_axes, select
from tolman.spaces.layout import Layout
from tolman.spaces.team import members_after


class CompiledStep(NamedTuple):
    """As a `StepResult`, with what follows it."""

    final: Percept
    reward: Array
    terminated: AnyArray
    ended: Array
    next: Percept  # after a reset, where an episode has ended


class CompiledEnvs:
    """Their state is each environment's own [num_envs, ...], and each stream's age."""

    def __init__(self, env: CompiledEnv, layout: Layout, num_envs: int, limit: int) -> None:
        self._env, self._layout, self._num_envs = env, layout, num_envs
        self._limit = min(filter(None, (env.max_episode_steps, limit)), default=0)

    def reset(self, key: AnyArray) -> tuple[Any, Percept]:
        state, observation = jax.vmap(self._env.reset)(self._keys(randomness.fold(key, 0)))
        ages = np.zeros(self._num_envs * self._layout.team_size, np.int32)
        return (state, ages), self._percept(state, observation)

    def step(
        self, before: Any, chosen: Action, acted: AnyArray | None, active: AnyArray, key: AnyArray
    ) -> tuple[Any, CompiledStep]:
        """`acted` are a team's members that were alive. Only `active` streams end an episode."""
        (state, ages), layout, shape = (
            before,
            self._layout,
            (self._num_envs, self._layout.team_size),
        )
        actions = jax.tree.map(jnp.asarray, layout.actions.to_env(chosen, jnp))
        if layout.is_team:
            actions = jax.tree.map(lambda part: part.reshape(*shape, *part.shape[1:]), actions)
        keys = self._keys(randomness.fold(key, 1))
        state, observation, *outcome = jax.vmap(self._env.step)(state, actions, keys)
        reward, ended = (jnp.broadcast_to(a.reshape(shape[0], -1), shape).ravel() for a in outcome)
        reward, ended = reward.astype(np.float32), ended.astype(bool)
        final, terminated = self._percept(state, observation), cast(AnyArray, ended)
        if acted is not None and final.alive is not None:
            reward = jnp.where(acted, reward, 0)
            _, terminated = members_after(acted, final.alive, ended, np.array(False))
        if (truncated := jax.vmap(self._env.episode_is_truncated)(state)) is not None:
            ended |= truncated.astype(bool).repeat(layout.team_size)
        if self._limit:
            ages, ended = aged(ages + 1, ended, self._limit)
        ended &= active
        (fresh, _), opening = self.reset(key)
        after = select(ended[:: layout.team_size], fresh, state), ages
        return after, CompiledStep(final, reward, terminated, ended, select(ended, opening, final))

    def _keys(self, key: Array) -> Array:
        return as_jax_key(randomness.bits(key, (self._num_envs, 2)))

    def _percept(self, state: Any, observation: Any) -> Percept:
        env, layout = self._env, self._layout

        def member(observation: Any, mask: Any, alive: Array) -> Percept:
            """What is shown to the dead is never read."""
            seen, legal, _ = layout.trace(observation, mask)
            seen = jax.tree.map(lambda part: jnp.where(alive, part, 0), seen)
            return Percept(seen, jnp.where(alive, legal, layout.actions.all_legal), alive)

        def one_env(state: Any, observation: Any) -> Percept:
            if isinstance(env, CompiledTeam):
                return jax.vmap(member)(observation, env.action_mask(state), env.alive(state))
            return layout.trace(observation, env.action_mask(state))

        percept = jax.vmap(one_env)(state, observation)
        return merge_axes(percept, 2) if layout.is_team else percept
