"""Deep Q-learning: one update, with every variant a setting."""

from functools import partial
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.algorithms.base import Algorithm, PolicyInput, PolicyOutput, Update, with_variables
from tolman.algorithms.exploration import Exploration
from tolman.algorithms.q_learning.network import QNetwork
from tolman.algorithms.q_learning.settings import QSettings
from tolman.experience import Action, AnyArray, Batch, Context, Transitions
from tolman.maths import randomness
from tolman.maths.returns import best_action, n_step_return, pick
from tolman.maths.trees import take
from tolman.networks.model import TrainState
from tolman.networks.value_heads import CategoricalHead, QuantileHead, ScalarHead, ValueHead


class QLearning(Algorithm):
    Settings = QSettings
    metrics: ClassVar[tuple[str, ...]] = ("loss", "target", "q_taken", "q_next")
    value_name = "q"
    score_name = "Q-value"

    settings: QSettings

    def setup(self) -> None:
        settings = self.settings
        size = settings.atoms if settings.distributional else max(settings.quantiles, 1)
        build = partial(QNetwork, self._preprocessor, settings, self._network, size)
        self._q = self.add_model("q", build, target=True)  # refuses a size that cannot fit
        self._head = _value_head(settings)
        self.carry_size = self._q.example.encoder.carry_size
        holds, prior = settings.exploration == "extended", settings.action_prior
        self._exploration = Exploration(settings, self.action_spec, holds=holds, prior=prior)

    def act(self, state: TrainState, inputs: PolicyInput, key: Array | None) -> PolicyOutput:
        output = self._q.online(state)(self.preprocess(state, inputs.obs), inputs.context, key)
        q = self._head.mean(output.q) * self.value_unit(state)
        action, explored = best_action(q, inputs.mask), None
        if key is not None and self.settings.exploration == "noisy" and self.settings.n_step_cut:
            explored = (action != best_action(self.values(state, inputs), inputs.mask)).any(1)
        return PolicyOutput(
            Action.from_discrete(action),
            value=jnp.where(inputs.mask, q, -jnp.inf).max(2).mean(1),
            scores=q,
            carry=None if output.carries is None else output.carries[0],
            explored=explored,
        )

    def values(self, state: TrainState, inputs: PolicyInput) -> Array:
        output = self._q.online(state)(self.preprocess(state, inputs.obs), inputs.context)
        return self._head.mean(output.q) * self.value_unit(state)

    def update(
        self, state: TrainState, batch: Transitions, learning_rate: Array, key: Array
    ) -> Update:
        settings, head = self.settings, self._head
        following = self.bootstrap(state, batch, randomness.fold(key, 0))
        reward, discount = n_step_return(
            batch.reward, batch.length, batch.terminated, settings.gamma
        )
        target = head.target(reward, discount, following)[:, None]
        obs, count = self.preprocess(state, batch.obs), jnp.maximum((batch.weight > 0).sum(), 1)

        def loss(network: QNetwork) -> tuple[Array, tuple[Array, Array]]:
            q = self._at_obs(network, obs, batch.context, randomness.fold(key, 1))
            taken = pick(q, batch.action.discrete)  # [N, branches, size]
            each = head.loss(taken, target).mean(1)
            divisors = {"sum": jnp.ones(()), "mean": count, "mean_over_actions": count * q.shape[2]}
            return (each * batch.weight).sum() / divisors[settings.loss_reduction], (each, taken)

        state, (each, taken) = self._q.step(state, loss, learning_rate)
        values = {
            "target": head.target_mean(target),
            "q_taken": head.mean(taken),
            "q_next": head.mean(following),
        }
        metrics = {name: self.value_unit(state) * q.mean(1) for name, q in values.items()}
        return Update(state, {"loss": each, **metrics}, head.error(taken, target).mean(1))

    def bootstrap(self, state: TrainState, batch: Transitions, key: Array) -> Array:
        """The head's outputs [N, branches, size] for what follows `next_obs`: the best action's."""
        at_next = partial(self._at_next_obs, self.preprocess(state, batch.next_obs), batch)
        chooser = q = at_next(self._q.target(state), randomness.fold(key, 0))
        if self.settings.double and self.settings.target != "none":
            chooser = at_next(self._q.online(state), randomness.fold(key, 1))
        return pick(q, best_action(self._head.mean(chooser), batch.next_mask))

    def target_q(self, state: TrainState, batch: Transitions) -> tuple[Array, Array]:
        """The target network's Q [N, branches, actions] at `obs`, and at `next_obs`."""
        network = self._q.target(state)
        q = self._at_obs(network, self.preprocess(state, batch.obs), batch.context, None)
        next_q = self._at_next_obs(self.preprocess(state, batch.next_obs), batch, network, None)
        return self._head.mean(q), self._head.mean(next_q)

    def inspect(
        self, state: TrainState, batch: Transitions
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        network, unit = self._q.online(state), self.value_unit(state)
        output = network(self.preprocess(state, batch.obs), batch.context)
        q = unit * self._head.mean(output.q)
        q = jnp.concatenate([q[:, i, :size] for i, size in enumerate(network.branches)], axis=1)
        seen = {"q_per_action": q}
        if output.state_value is not None:
            value = unit * self._head.mean(output.state_value)
            seen |= {"state_value": value, "advantage_per_action": q - value[:, None]}
        return seen, output.activations

    def _at_obs(
        self, network: QNetwork, obs: list[Array], context: Context | None, key: Array | None
    ) -> Array:
        """Along sequences, a burn-in first refreshes the stored state, and passes no gradient
        (Kapturowski et al., 2019)."""
        if context is None:
            return network(obs, None, key).q
        (burn_in, length), count = self.settings.sequence, context.first.shape[1]

        def unroll(carry: AnyArray | None, start: int, stop: int) -> tuple[Array, Array | None]:
            part = Context(carry, *take((context.first, context.action), slice(start, stop)))
            output = network(take(obs, slice(start * count, stop * count)), part, key)
            return output.q, output.carries

        carries = jax.lax.stop_gradient(unroll(context.carry, 0, burn_in)[1]) if burn_in else None
        return unroll(context.carry if carries is None else carries[-1], burn_in, burn_in + length)[
            0
        ]

    def _at_next_obs(
        self, obs: list[Array], batch: Transitions, network: QNetwork, key: Array | None
    ) -> Array:
        q = network(obs, batch.context, key).q
        if batch.context is None:
            return q
        later = (self.settings.burn_in + batch.length) * batch.context.first.shape[1]
        return q[np.arange(len(later)) + later]

    def _follow_rewards(self, state: TrainState, batch: Batch) -> TrainState:
        if self._head.scales_with_value:
            return super()._follow_rewards(state, batch)
        if self.settings.value_limit:
            return state
        # An automatic support is in units of the largest reward.
        size = jnp.maximum(state.variables["reward_size"], jnp.abs(batch.reward).max())
        return with_variables(state, reward_size=size)


def _value_head(settings: QSettings) -> ValueHead:
    if settings.quantiles:
        return QuantileHead(
            settings.quantiles, settings.loss_threshold * (settings.loss == "huber")
        )
    if not settings.distributional:
        return ScalarHead(settings.loss, settings.loss_threshold)
    even, horizon = np.linspace(-1, 1, settings.atoms), 1 / max(1 - settings.gamma, 1e-3)
    if settings.value_limit:
        return CategoricalHead(settings.reward_scale * settings.value_limit * even)
    return CategoricalHead(settings.reward_scale * np.sinh(np.arcsinh(horizon) * even))
