"""Implicit Q-learning (Kostrikov, Nair and Levine, 2022), and behaviour cloning as its limit.

The critics that guide the policy are only ever asked about actions in the data.
"""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.algorithms.base import Algorithm, PolicyInput, PolicyOutput, Update
from tolman.algorithms.iql.network import Actor, Critics
from tolman.algorithms.iql.settings import IQLSettings
from tolman.errors import UsageError
from tolman.experience import Transitions
from tolman.networks.model import TrainState

_LARGEST_WEIGHT = 100


class IQL(Algorithm):
    Settings = IQLSettings
    metrics: ClassVar[tuple[str, ...]] = ("loss", "target", "q_taken", "policy_loss")
    value_name = "q"

    settings: IQLSettings

    def setup(self) -> None:
        def actor(rng: np.random.Generator) -> Actor:
            encoder = self.make_encoder(rng)
            return Actor(encoder, self.make_policy_head(encoder.width, rng))

        def critics(rng: np.random.Generator) -> Critics:
            return Critics(self._make_trunk(rng), self.action_spec, self.settings, rng)

        self._actor = self.add_model("actor", actor)
        self._critics = self.add_model("critics", critics, target=True)

    def act(self, state: TrainState, inputs: PolicyInput, key: Array | None) -> PolicyOutput:
        policy = self._actor.online(state)(obs := self.preprocess(state, inputs.obs), inputs.mask)
        if key is None:
            return PolicyOutput(policy.mode(), scores=policy.probabilities())
        critics, action = self._critics.online(state), policy.sample(key)
        value = critics.value(critics.v, critics.encoder(obs).output)
        return PolicyOutput(action, value * self.value_unit(state))

    def values(self, state: TrainState, inputs: PolicyInput) -> Array:
        if not (self.settings.fitted_q or self.settings.advantage_scale):
            raise UsageError("This agent has only cloned its data, and has learnt no values.")
        critics, action = self._critics.online(state), self.act(state, inputs, None).action
        features = critics.encoder(self.preprocess(state, inputs.obs)).output
        tower = critics.policy_q if self.settings.fitted_q else critics.q
        return critics.value(tower, features, action) * self.value_unit(state)

    def update(
        self, state: TrainState, batch: Transitions, learning_rate: Array, key: Array
    ) -> Update:
        settings, obs = self.settings, self.preprocess(state, batch.obs)
        share = jnp.asarray(batch.weight) / jnp.maximum(batch.weight.sum(), 1e-9)
        losses = target = q = advantage = jnp.zeros_like(share)
        if settings.advantage_scale or settings.fitted_q:
            state, (losses, target, q, advantage) = self._step_critics(
                state, batch, share, learning_rate
            )
        advantage -= (share * advantage).sum()
        spread = jnp.sqrt((share * jnp.square(advantage)).sum()) + 1e-9
        weight = jnp.exp(
            jnp.minimum(settings.advantage_scale * advantage / spread, np.log(_LARGEST_WEIGHT))
        )
        weight *= share / jnp.maximum((share * weight).sum(), 1e-9)

        def loss(actor: Actor) -> tuple[Array, Array]:
            # A row without weight may hold an action that its mask forbids.
            each = jnp.where(share > 0, -actor(obs, batch.mask).log_probability(batch.action), 0)
            return (weight * each).sum(), each

        state, cloning = self._actor.step(state, loss, learning_rate)
        values = {"target": target * self.value_unit(state), "q_taken": q * self.value_unit(state)}
        metrics = {"loss": losses if settings.advantage_scale else cloning, "policy_loss": cloning}
        return Update(state, metrics | values, jnp.abs(target - q))

    def _step_critics(
        self, state: TrainState, batch: Transitions, share: Array, learning_rate: Array
    ) -> tuple[TrainState, tuple[Array, Array, Array, Array]]:
        """Also gives each transition's loss, target, Q and advantage."""
        settings, slow = self.settings, self._critics.target(state)
        obs, next_obs = self.preprocess(state, batch.obs), self.preprocess(state, batch.next_obs)
        reward, discount = batch.n_step_return(settings.gamma)

        def loss(critics: Critics) -> tuple[Array, tuple[Array, Array, Array, Array]]:
            features = critics.encoder(obs).output
            each = target = q = advantage = jnp.zeros_like(share)
            if settings.advantage_scale:
                following = critics.value(critics.v, critics.encoder(next_obs).output)
                target = jax.lax.stop_gradient(reward + discount * following)
                q = critics.value(critics.q, features, batch.action)
                slow_q = slow.value(slow.q, slow.encoder(obs).output, batch.action)
                advantage = slow_q - critics.value(critics.v, features)
                lean = jnp.where(advantage > 0, settings.expectile, 1 - settings.expectile)
                each = jnp.square(q - target) + lean * jnp.square(advantage)
            evaluating: Array | int = 0
            if settings.fitted_q:
                action = self._actor.online(state)(next_obs, batch.next_mask).mode()
                following = slow.value(slow.policy_q, slow.encoder(next_obs).output, action)
                own = critics.value(critics.policy_q, features, batch.action)
                evaluating = jnp.square(own - reward - discount * following)
            return (share * (each + evaluating)).sum(), (each, target, q, advantage)

        return self._critics.step(state, loss, learning_rate)
