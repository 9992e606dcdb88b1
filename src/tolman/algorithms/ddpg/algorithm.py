"""DDPG (Lillicrap et al., 2016), with the changes of TD3 (Fujimoto et al., 2018) as settings."""

from collections.abc import Callable
from functools import partial
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.algorithms.base import Algorithm, PolicyInput, PolicyOutput, Update, actor_turn
from tolman.algorithms.ddpg.network import Critics, LinearOutput
from tolman.algorithms.ddpg.settings import DDPGSettings
from tolman.algorithms.exploration import Exploration, Noise
from tolman.experience import Action, AnyArray, Transitions
from tolman.maths import randomness
from tolman.maths.losses import invert_gradient, per_step, td_loss
from tolman.networks.model import TrainState

_TARGET_NOISE_LIMIT = 2.5  # standard deviations
_SATURATION = 3.0  # a tanh's input is pulled back to here, since beyond it no gradient returns


class DDPG(Algorithm):
    Settings = DDPGSettings
    metrics: ClassVar[tuple[str, ...]] = ("loss", "target", "q_taken", "q_next")
    value_name = "q"

    settings: DDPGSettings

    def setup(self) -> None:
        settings, dimensions = self.settings, self.action_spec.dimensions

        def actor(rng: np.random.Generator) -> LinearOutput:
            return LinearOutput(self.make_encoder(rng), dimensions, rng)

        def critics(rng: np.random.Generator) -> Critics:
            encoders = (self.make_encoder(rng, joined=dimensions) for _ in range(settings.critics))
            return Critics([LinearOutput(encoder, 1, rng) for encoder in encoders])

        self._actor = self.add_model("actor", actor, target=True)
        self._critics = self.add_model("critics", critics, target=True)
        reversion = {"gaussian": 1, "ou": settings.noise_reversion}.get(settings.noise)
        noise = Noise(settings.noise_scale, reversion, settings.noise_cuts) if reversion else None
        holds = settings.exploration == "extended"
        self._exploration = Exploration(settings, self.action_spec, holds=holds, noise=noise)

    def initial_variables(self) -> dict[str, AnyArray]:
        return {"actor_turn": np.zeros((), np.int32)}

    def act(self, state: TrainState, inputs: PolicyInput, key: Array | None) -> PolicyOutput:
        obs = self.preprocess(state, inputs.obs)
        action = self._action(self._actor.online(state), obs)
        if key is None:  # nobody logs a frozen agent's values, so the critic can rest
            return PolicyOutput(Action.from_continuous(action))
        q = self._critics.online(state)(obs, action, 1)[0]
        return PolicyOutput(Action.from_continuous(action), q * self.value_unit(state))

    def values(self, state: TrainState, inputs: PolicyInput) -> Array:
        """The greedy action's Q [B]: the mean of the critics."""
        obs = self.preprocess(state, inputs.obs)
        q = self._critics.online(state)(obs, self._action(self._actor.online(state), obs))
        return q.mean(0) * self.value_unit(state)

    def update(
        self, state: TrainState, batch: Transitions, learning_rate: Array, key: Array
    ) -> Update:
        settings, obs = self.settings, self.preprocess(state, batch.obs)
        following = self.bootstrap(state, batch, randomness.fold(key, 0))
        reward, discount = batch.n_step_return(settings.gamma)
        target = reward + discount * following
        weight = per_step(batch.weight)

        def critic_loss(critics: Critics) -> tuple[Array, tuple[Array, Array]]:
            q = critics(obs, batch.action.continuous)
            each = td_loss(q, target, settings.loss, settings.loss_threshold).mean(0)
            return (each * weight).sum(), (each, q.mean(0))

        state, (each, q) = self._critics.step(state, critic_loss, learning_rate)
        critic = partial(self._critics.online(state), obs, count=1)
        loss = partial(self._actor_loss, obs, weight, critic)
        state, is_due = actor_turn(state, settings.actor_every)
        state = self._actor.step_if(is_due, state, loss, learning_rate * settings.actor_rate)
        values = {"target": target, "q_taken": q, "q_next": following}
        metrics = {name: self.value_unit(state) * value for name, value in values.items()}
        return Update(state, {"loss": each, **metrics}, jnp.abs(q - target))

    def bootstrap(self, state: TrainState, batch: Transitions, key: Array) -> Array:
        """The value [N] of what follows `next_obs`: the lowest of the target critics'."""
        obs = self.preprocess(state, batch.next_obs)
        action = self._action(self._actor.target(state), obs)
        if self.settings.target_noise:
            noise = randomness.normal(key, action.shape).clip(
                -_TARGET_NOISE_LIMIT, _TARGET_NOISE_LIMIT
            )
            action = (action + self.settings.target_noise * noise).clip(-1, 1)
        return self._critics.target(state)(obs, action).min(0)

    def inspect(
        self, state: TrainState, batch: Transitions
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        obs, actor = self.preprocess(state, batch.obs), self._actor.online(state)
        critic = self._critics.online(state).each[0]
        parts = {"actor": actor(obs)[1], "critics.0": critic(obs, batch.action.continuous)[1]}
        seen = {f"{part}.{name}": a for part, layers in parts.items() for name, a in layers.items()}
        return {"action_size": jnp.abs(self._action(actor, obs))}, seen

    def _action(self, actor: LinearOutput, obs: list[Array]) -> Array:
        output, _ = actor(obs)
        return output.clip(-1, 1) if self.settings.bounding == "invert" else jnp.tanh(output)

    def _actor_loss(
        self, obs: list[Array], weight: Array, critic: Callable[[Array], Array], actor: LinearOutput
    ) -> tuple[Array, None]:
        """`critic` maps actions [N, dimensions] to their values."""
        output, _ = actor(obs)
        inverts = self.settings.bounding == "invert"
        action = output if inverts else jnp.tanh(output)
        fixed = jax.lax.stop_gradient(action)
        slope = jax.grad(lambda action: critic(action).sum())(fixed)
        if inverts:
            each = -invert_gradient(slope, fixed) * action
        else:
            each = jnp.square(jax.nn.relu(jnp.abs(output) - _SATURATION)) - slope * action
        return (each.sum(1) * weight).sum(), None
