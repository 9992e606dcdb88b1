"""Deep Q-learning: one update, with every variant a setting."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.algorithms.base import Learner, Proposal, summarize
from tolman.algorithms.model import Trainable
from tolman.algorithms.off_policy import OffPolicy
from tolman.experience import Context, Observation, Tensor, Transitions
from tolman.maths import randomness
from tolman.maths.losses import td_loss
from tolman.maths.returns import best_action, n_step_return, pick, project
from tolman.networks.encoder import UserNetwork
from tolman.networks.inputs import Inputs
from tolman.networks.q_network import QNetwork
from tolman.settings.families import QSettings


class QLearning(OffPolicy):
    settings: QSettings

    def __init__(self, inputs: Inputs, settings: QSettings, custom: UserNetwork | None) -> None:
        self.inputs, self.settings = inputs, settings
        build = partial(QNetwork, inputs, settings, custom)
        self.q = Trainable(build, settings, settings.target != "none")
        self.networks, self.carry_size = {"q": self.q}, self.q.example.encoder.carry_size
        self._support = _support(settings) if settings.distributional else None

    def act(
        self,
        learner: Learner,
        stacks: Observation,
        mask: Array,
        context: Context | None,
        key: Array | None,
    ) -> Proposal:
        network = self.q.online(learner.models["q"])
        output = network(self.inputs(learner.normalizer, stacks), context, key)
        q = self._expected(output.q) * self._unit(learner)
        value = jnp.where(mask, q, -jnp.inf).max(2).mean(1)
        carry = None if output.carries is None else output.carries[0]
        return Proposal(best_action(q, mask), value, carry, q)

    def values(self, learner: Learner, stacks: Observation, context: Context | None) -> Array:
        """Q [B, branches, actions]."""
        network = self.q.online(learner.models["q"])
        q = network(self.inputs(learner.normalizer, stacks), context).q
        return self._expected(q) * self._unit(learner)

    def update(
        self, learner: Learner, batch: Transitions, learning_rate: Array
    ) -> tuple[Learner, Array, Array]:
        settings, key = self.settings, learner.key
        batch = batch._replace(rewards=self._clipped(batch.rewards))
        learner = self._calibrate(learner, batch)
        target, next_value = self._targets(learner, batch, randomness.fold(key, 0))
        fields = self.inputs(learner.normalizer, batch.start)
        valid = batch.weight > 0
        count = jnp.maximum(valid.sum(), 1)

        def loss(network: QNetwork) -> tuple[Array, tuple[Array, Array]]:
            q = self.at_starts(network, fields, batch.context, randomness.fold(key, 1))
            taken = pick(q, batch.action)  # [N, branches, atoms]
            if self._support is None:
                each = td_loss(taken, target, settings.loss, settings.loss_threshold)
            else:
                each = jax.scipy.special.xlogy(target, target) - target * jax.nn.log_softmax(taken)
            each = each.sum(2).mean(1)
            divisor = {"sum": 1, "mean": count, "mean_over_actions": count * q.shape[2]}
            return (each * batch.weight).sum() / divisor[settings.loss_reduction], (each, taken)

        gradient, (each, taken) = self.q.gradient(learner.models["q"], loss)
        model = self.q.apply(learner.models["q"], gradient, learning_rate, self._tau)
        learner = learner._replace(models={"q": model}, key=randomness.advance(key))

        value = self._expected(taken)
        if self._support is None:
            goal = target[:, 0, 0]
            error = jnp.abs(value - goal[:, None]).mean(1)
        else:
            goal, error = target[:, 0] @ self._support, jnp.maximum(each, 0)
        in_units = [self._unit(learner) * x for x in (goal, value.mean(1), next_value)]
        return learner, error, summarize([each, *in_units, batch.rewards[0]], valid)

    def at_starts(
        self, network: QNetwork, fields: list[Array], context: Context | None, key: Array | None
    ) -> Array:
        """The outputs where the windows start.

        Along sequences, a burn-in first refreshes the stored state, and passes no gradient
        (Kapturowski et al., 2019).
        """
        if context is None:
            return network(fields, None, key).q
        burn_in, count = self.settings.burn_in, len(context.carry)

        def unroll(carry: Array, start: int, stop: int) -> tuple[Array, Array | None]:
            part = Context(carry, context.first[start:stop], context.action[start:stop])
            output = network([field[start * count : stop * count] for field in fields], part, key)
            return output.q, output.carries

        carries = jax.lax.stop_gradient(unroll(context.carry, 0, burn_in)[1]) if burn_in else None
        carry = context.carry if carries is None else carries[-1]
        return unroll(carry, burn_in, burn_in + self.settings.sequence_length)[0]

    def inspect(
        self, learner: Learner, batch: Transitions
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        network, unit = self.q.online(learner.models["q"]), self._unit(learner)
        output = network(self.inputs(learner.normalizer, batch.start), batch.context)
        q = unit * self._expected(output.q)
        q = jnp.concatenate([q[:, i, :size] for i, size in enumerate(network.branches)], axis=1)
        seen = {"q_per_action": q}
        if output.state_value is not None:
            value = unit * self._expected(output.state_value)
            seen |= {"state_value": value, "advantage_per_action": q - value[:, None]}
        return seen, output.activations

    def _targets(self, learner: Learner, batch: Transitions, key: Array) -> tuple[Array, Array]:
        """What Q should be [N, 1, atoms], and the value at each window's end [N], in units."""
        model, context = learner.models["q"], batch.context
        fields = self.inputs(learner.normalizer, batch.end)

        def at_ends(network: QNetwork, purpose: int) -> Array:
            q = network(fields, context, randomness.fold(key, purpose)).q
            if context is None:
                return q
            later = (self.settings.burn_in + batch.length) * len(context.carry)
            return q[np.arange(len(later)) + later]

        chooser = q = at_ends(self.q.lagged(model), 0)
        if self.settings.double and model.target is not None:
            chooser = at_ends(self.q.online(model), 1)
        best = pick(q, best_action(self._expected(chooser), batch.end_mask))
        total, discount = n_step_return(
            batch.rewards / self._unit(learner), batch.length, batch.terminated, self.settings.gamma
        )
        value = self._expected(best).mean(1)
        if self._support is None:
            return (total + discount * value)[:, None, None], value
        points = total[:, None] + discount[:, None] * self._support
        return project(points, jax.nn.softmax(best).mean(1), self._support)[:, None], value

    def _expected(self, q: Array) -> Array:
        """[..., atoms] to [...]."""
        return q[..., 0] if self._support is None else (jax.nn.softmax(q) * self._support).sum(-1)

    def _calibrate(self, learner: Learner, batch: Transitions) -> Learner:
        learner, share = self._see(learner, batch.start)
        if self._support is None:
            return self._follow_rewards(learner, batch, share)
        if self.settings.value_limit:
            return learner
        # An automatic support is in units of the largest reward.
        size = jnp.maximum(learner.scalars["reward_size"], jnp.abs(batch.rewards).max())
        return learner._replace(scalars=learner.scalars | {"reward_size": size})


def _support(settings: QSettings) -> Tensor:
    even = np.linspace(-1, 1, settings.atoms)
    if settings.value_limit:
        return (settings.reward_scale * settings.value_limit * even).astype(np.float32)
    horizon = 1 / max(1 - settings.gamma, 1e-3)
    return (settings.reward_scale * np.sinh(np.arcsinh(horizon) * even)).astype(np.float32)
