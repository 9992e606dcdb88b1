"""Munchausen DQN (Vieillard, Pietquin and Geist, 2020), as a change to Tolman's Q-learning."""

from typing import Literal

import jax
import jax.numpy as jnp

import tolman


class MunchausenDQN(tolman.QLearning):
    class Settings(tolman.QLearning.Settings):
        temperature: float = 0.03
        bonus_scale: float = 0.9
        n_step: Literal[1] = 1  # this target suits none of these four variants, so they are refused
        double: Literal[False] = False
        distributional: Literal[False] = False
        quantiles: Literal[0] = 0

    def soft_value(self, q: jax.Array, mask: jax.Array) -> jax.Array:
        """[N, branches, actions] to [N, branches, 1]."""
        scaled = jnp.where(mask, q / self.settings.temperature, -1e9)
        return self.settings.temperature * jax.nn.logsumexp(scaled, -1, keepdims=True)

    def bootstrap(self, state, batch, key):
        return self.soft_value(self.target_q(state, batch)[1], batch.next_mask)

    def update(self, state, batch, learning_rate, key):
        """The reward gains the scaled log-probability of its action under the softmax policy."""
        q, _ = self.target_q(state, batch)
        taken = jnp.take_along_axis(q, batch.action.discrete[..., None], -1)
        bonus = (taken - self.soft_value(q, batch.mask)).clip(-1, 0).mean((1, 2))
        reward = batch.reward + self.settings.bonus_scale * bonus
        return super().update(state, batch._replace(reward=reward), learning_rate, key)


if __name__ == "__main__":
    agent = tolman.train("CartPole-v1", algorithm=MunchausenDQN, steps=50_000)
    print(tolman.evaluate(agent, "CartPole-v1"))
