"""DDPG (Lillicrap et al., 2016), with the changes of TD3 (Fujimoto et al., 2018) as settings."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.algorithms.base import Learner, Proposal, summarize
from tolman.algorithms.model import Model, Trainable
from tolman.algorithms.off_policy import OffPolicy
from tolman.experience import Context, Observation, Tensor, Transitions
from tolman.maths import randomness
from tolman.maths.losses import invert_gradient, td_loss
from tolman.maths.packing import Packed
from tolman.maths.returns import n_step_return
from tolman.networks.actor_critic import Critics, Tower
from tolman.networks.encoder import UserNetwork
from tolman.networks.inputs import Inputs
from tolman.settings.families import DDPGSettings

_TARGET_NOISE_LIMIT = 2.5  # standard deviations
_SATURATION = 3.0  # a tanh's input is pulled back to here, since beyond it no gradient returns


class DDPG(OffPolicy):
    settings: DDPGSettings

    def __init__(self, inputs: Inputs, settings: DDPGSettings, custom: UserNetwork | None) -> None:
        self.inputs, self.settings = inputs, settings
        has_target = settings.target != "none"
        self.actor = Trainable(partial(Tower, inputs, settings, custom), settings, has_target)
        self.critics = Trainable(partial(Critics, inputs, settings, custom), settings, has_target)
        self.networks = {"actor": self.actor, "critics": self.critics}

    def act(
        self,
        learner: Learner,
        stacks: Observation,
        mask: Array,
        context: Context | None,
        key: Array | None,
    ) -> Proposal:
        fields = self.inputs(learner.normalizer, stacks)
        action = self._action(self.actor.online(learner.models["actor"]), fields)
        if key is None:  # nobody logs a frozen agent's values, so the critic can rest
            return Proposal(action, 0 * action.sum(1), None, None)
        q = self.critics.online(learner.models["critics"])(fields, action, 1)[0]
        return Proposal(action, q * self._unit(learner), None, None)

    def values(self, learner: Learner, stacks: Observation, context: Context | None) -> Array:
        """The greedy action's Q [B]: the mean of the critics."""
        fields = self.inputs(learner.normalizer, stacks)
        action = self._action(self.actor.online(learner.models["actor"]), fields)
        q = self.critics.online(learner.models["critics"])(fields, action)
        return q.mean(0) * self._unit(learner)

    def update(
        self, learner: Learner, batch: Transitions, learning_rate: Array
    ) -> tuple[Learner, Array, Array]:
        settings = self.settings
        batch = batch._replace(rewards=self._clipped(batch.rewards))
        learner, share = self._see(learner, batch.start)
        learner = self._follow_rewards(learner, batch, share)
        target, next_value = self._targets(learner, batch)
        fields = self.inputs(learner.normalizer, batch.start)
        valid = batch.weight > 0
        weight = batch.weight / jnp.maximum(valid.sum(), 1)

        def loss(network: Critics) -> tuple[Array, tuple[Array, Array]]:
            q = network(fields, batch.action)
            each = td_loss(q, target, settings.loss, settings.loss_threshold).mean(0)
            return (each * weight).sum(), (each, q.mean(0))

        actor, critics = learner.models["actor"], learner.models["critics"]
        gradient, (each, q) = self.critics.gradient(critics, loss)
        critics = self.critics.apply(critics, gradient, learning_rate, self._tau)

        def improve(actor: Model) -> Model:
            critic = partial(self.critics.online(critics), fields, count=1)
            gradient = self.actor_gradient(actor, fields, weight, critic)
            return self.actor.apply(actor, gradient, learning_rate * settings.actor_rate, self._tau)

        turn = (learner.scalars["actor_turn"] + 1) % settings.actor_every
        always = settings.actor_every == 1
        actor = improve(actor) if always else jax.lax.cond(turn == 0, improve, lambda a: a, actor)
        learner = learner._replace(
            models={"actor": actor, "critics": critics},
            scalars=learner.scalars | {"actor_turn": turn},
            key=randomness.advance(learner.key),
        )
        in_units = [self._unit(learner) * x for x in (target, q, next_value)]
        return learner, jnp.abs(q - target), summarize([each, *in_units, batch.rewards[0]], valid)

    def actor_gradient(
        self, actor: Model, fields: list[Array], weight: Array, critic: Callable[[Array], Array]
    ) -> Packed:
        """Of the actor's loss, where `critic` maps actions [N, dimensions] to their values."""

        def loss(network: Tower) -> tuple[Array, None]:
            output, _ = network(fields)
            inverts = self.settings.bounding == "invert"
            action = output if inverts else jnp.tanh(output)
            fixed = jax.lax.stop_gradient(action)
            slope = jax.grad(lambda action: critic(action).sum())(fixed)
            if inverts:
                each = -invert_gradient(slope, fixed) * action
            else:
                each = jnp.square(jax.nn.relu(jnp.abs(output) - _SATURATION)) - slope * action
            return (each.sum(1) * weight).sum(), None

        return self.actor.gradient(actor, loss)[0]

    def inspect(
        self, learner: Learner, batch: Transitions
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        fields = self.inputs(learner.normalizer, batch.start)
        actor = self.actor.online(learner.models["actor"])
        critic = self.critics.online(learner.models["critics"]).towers[0]
        parts = {"actor": actor(fields)[1], "critics.0": critic(fields, batch.action)[1]}
        seen = {f"{part}.{name}": a for part, layers in parts.items() for name, a in layers.items()}
        return {"action_size": jnp.abs(self._action(actor, fields))}, seen

    def _fresh_scalars(self) -> dict[str, Tensor]:
        return super()._fresh_scalars() | {"actor_turn": np.zeros((), np.int32)}

    def _action(self, actor: Tower, fields: list[Array]) -> Array:
        output, _ = actor(fields)
        return output.clip(-1, 1) if self.settings.bounding == "invert" else jnp.tanh(output)

    def _targets(self, learner: Learner, batch: Transitions) -> tuple[Array, Array]:
        """What Q should be [N], and the value at each window's end [N], in units."""
        fields = self.inputs(learner.normalizer, batch.end)
        action = self._action(self.actor.lagged(learner.models["actor"]), fields)
        if self.settings.target_noise:
            noise = randomness.normal(randomness.fold(learner.key, 0), action.shape)
            noise = noise.clip(-_TARGET_NOISE_LIMIT, _TARGET_NOISE_LIMIT)
            action = (action + self.settings.target_noise * noise).clip(-1, 1)
        value = self.critics.lagged(learner.models["critics"])(fields, action).min(0)
        total, discount = n_step_return(
            batch.rewards / self._unit(learner), batch.length, batch.terminated, self.settings.gamma
        )
        return total + discount * value, value
