"""IMPALA's V-trace actor-critic (Espeholt et al., 2018), from nothing but `tolman.Algorithm`.

It corrects for the lag between the policy that acted and the one that learns, so it can take
several passes over a rollout, and rollouts from workers. It takes any spaces.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from pydantic import Field

import tolman


class Actor(eqx.Module):
    encoder: eqx.Module
    head: eqx.Module

    def __call__(self, obs: list[jax.Array], mask: jax.Array):
        """A distribution over the actions."""
        return self.head(self.encoder(obs), mask)


class Critic(eqx.Module):
    encoder: eqx.Module
    head: eqx.nn.Linear

    def __call__(self, obs: list[jax.Array]) -> jax.Array:
        return jax.vmap(self.head)(self.encoder(obs).output)


class Impala(tolman.Algorithm):
    class Settings(tolman.OnPolicySettings):
        passes: int = Field(4, ge=1, description="Steps of the optimisers on each rollout.")
        largest_ratio: float = Field(1.0, gt=0, description="Importance weights are cut here.")
        trace_decay: float = Field(0.9, ge=0, le=1, description="The traces' λ.")
        entropy_weight: float = Field(0.003, ge=0, description="The bonus for entropy.")
        learning_rate: float = Field(3e-3, gt=0, description="The actor's first learning rate.")
        reward_scale: float = Field(0.1, gt=0, description="Keeps the values near 1.")

    metrics = ("loss", "entropy", "ratio")

    def setup(self) -> None:
        def actor(rng: np.random.Generator) -> Actor:
            encoder = self.make_encoder(rng)
            return Actor(encoder, self.make_policy_head(encoder.width, rng))

        def critic(rng: np.random.Generator) -> Critic:
            encoder, key = self.make_encoder(rng), jax.random.key(rng.integers(2**31))
            return Critic(encoder, eqx.nn.Linear(encoder.width, "scalar", key=key))

        self.actor = self.add_model("actor", actor)
        self.critic = self.add_model("critic", critic)

    def act(
        self, state: tolman.TrainState, inputs: tolman.PolicyInput, key: jax.Array | None
    ) -> tolman.PolicyOutput:
        obs = self.preprocess(state, inputs.obs)
        policy = self.actor.online(state)(obs, inputs.mask)
        action = policy.mode() if key is None else policy.sample(key)
        return tolman.PolicyOutput(
            action,
            value=self.critic.online(state)(obs) * self.value_unit(state),
            log_probability=policy.log_probability(action),
            scores=policy.probabilities(),
        )

    def update(
        self,
        state: tolman.TrainState,
        batch: tolman.Rollout,
        learning_rate: jax.Array,
        key: jax.Array,
    ) -> tolman.Update:
        def one_pass(state: tolman.TrainState, _: None) -> tuple[tolman.TrainState, dict]:
            return self.step(state, batch, learning_rate)

        state, metrics = jax.lax.scan(one_pass, state, length=self.settings.passes)
        return tolman.Update(state, {name: each.mean(0) for name, each in metrics.items()})

    def step(
        self, state: tolman.TrainState, batch: tolman.Rollout, learning_rate: jax.Array
    ) -> tuple[tolman.TrainState, dict[str, jax.Array]]:
        """Networks take the steps as one axis, [T × N]. All else here is [T, N]."""
        settings, shape = self.settings, batch.weight.shape
        obs, next_obs = self.preprocess(state, batch.obs), self.preprocess(state, batch.next_obs)
        mask, action = jax.tree.map(lambda a: jax.lax.collapse(a, 0, 2), (batch.mask, batch.action))
        critic, weight = self.critic.online(state), batch.weight / batch.weight.size
        value, next_value = critic(obs).reshape(shape), critic(next_obs).reshape(shape)
        now = self.actor.online(state)(obs, mask).log_probability(action).reshape(shape)
        ratio = jnp.exp(jnp.where(batch.explored, 0, now - batch.log_probability))
        ratio = jnp.minimum(ratio, settings.largest_ratio)
        discount = settings.gamma * ~batch.terminated

        def back(later: jax.Array, step: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
            error, ratio, discount, first = step
            advantage = ratio * (error + settings.trace_decay * discount * later)
            return jnp.where(first, 0, advantage), advantage  # none reaches an earlier episode

        steps = batch.reward + discount * next_value - value, ratio, discount, batch.first
        _, advantage = jax.lax.scan(back, jnp.zeros(shape[1]), steps, reverse=True)
        standard = (advantage - advantage.mean()) / (advantage.std() + 1e-6)

        def actor_loss(actor: Actor) -> tuple[jax.Array, jax.Array]:
            policy = actor(obs, mask)
            entropy = policy.entropy().reshape(shape)
            gain = standard * policy.log_probability(action).reshape(shape)
            return -(weight * (gain + settings.entropy_weight * entropy)).sum(), entropy

        def critic_loss(critic: Critic) -> tuple[jax.Array, jax.Array]:
            each = jnp.square(critic(obs).reshape(shape) - (value + advantage))
            return (weight * each).sum(), each

        state, entropy = self.actor.step(state, actor_loss, learning_rate)
        state, loss = self.critic.step(state, critic_loss, learning_rate)
        return state, {"loss": loss, "entropy": entropy, "ratio": ratio}


if __name__ == "__main__":
    agent = tolman.train("CartPole-v1", algorithm=Impala, steps=100_000)
    print(tolman.evaluate(agent, "CartPole-v1"))
