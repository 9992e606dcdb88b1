"""Deep Q-learning: one update, with every variant a setting."""

from functools import partial
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.algorithms.base import PolicyInput, PolicyOutput, Update
from tolman.algorithms.exploration import Exploration
from tolman.algorithms.q_learning.mixer import summed
from tolman.algorithms.q_learning.network import QNetwork
from tolman.algorithms.q_learning.settings import QSettings
from tolman.algorithms.value_learning import ValueLearning
from tolman.experience import Action, Transitions, ends_in_sequences
from tolman.maths import randomness
from tolman.maths.indexing import best_action, pick
from tolman.networks.model import TrainState
from tolman.networks.value_heads import value_head


class QLearning(ValueLearning):
    Settings = QSettings
    metrics: ClassVar[tuple[str, ...]] = ("loss", "target", "q_taken", "q_next")
    value_name = "q"
    score_name = "Q-value"
    scores_are_probabilities = False

    settings: QSettings

    def setup(self) -> None:
        settings = self.settings
        build = partial(QNetwork, self._preprocessor, settings, self._network, settings.head_size)
        self._q = self.add_model("q", build, target=True)  # refuses a size that cannot fit
        self._head = value_head(settings)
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
        reward, discount = batch.n_step_return(settings.gamma)
        if settings.samples_teams:  # each member stands for its team's value, and its target
            network = self._q.target(state)
            ahead = self.preprocess(state, batch.next_obs)
            features = self._at_next_obs(network.features, ahead, batch)
            following = self._mixed(state, network, following, features, batch, is_next=True)
            by_team = reward.reshape(-1, self._team_size)
            reward = jnp.repeat(by_team.mean(1), self._team_size)
            discount = settings.gamma ** jnp.asarray(batch.length, np.float32)
        target = head.target(reward, discount, following)[:, None]
        obs, count = self.preprocess(state, batch.obs), jnp.maximum((batch.weight > 0).sum(), 1)

        def loss(network: QNetwork) -> tuple[Array, tuple[Array, Array]]:
            own_key = randomness.fold(key, 1)
            features = self._at_obs(partial(network.features, key=own_key), obs, batch)
            taken = network.taken(features.T, batch.action.discrete, own_key)  # [N, branches, size]
            if settings.samples_teams:
                taken = self._mixed(state, network, taken, features, batch, is_next=False)
            each = head.loss(taken, target).mean(1)
            actions = max(network.branches)
            divisors = {"sum": jnp.ones(()), "mean": count, "mean_over_actions": count * actions}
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
        obs = self.preprocess(state, batch.next_obs)

        def at_next(network: QNetwork, key: Array) -> Array:
            return self._at_next_obs(partial(network, key=key), obs, batch)

        chooser = q = at_next(self._q.target(state), randomness.fold(key, 0))
        if self.settings.double and self.settings.target != "none":
            chooser = at_next(self._q.online(state), randomness.fold(key, 1))
        return pick(q, best_action(self._head.mean(chooser), batch.next_mask))

    def target_q(self, state: TrainState, batch: Transitions) -> tuple[Array, Array]:
        """The target network's Q [N, branches, actions] at `obs`, and at `next_obs`."""
        network = self._q.target(state)
        q = self._at_obs(network, self.preprocess(state, batch.obs), batch)
        next_q = self._at_next_obs(network, self.preprocess(state, batch.next_obs), batch)
        return self._head.mean(q), self._head.mean(next_q)

    def inspect(
        self, state: TrainState, batch: Transitions
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        network, unit = self._q.online(state), self.value_unit(state)
        output = network(
            self.preprocess(state, batch.obs), batch.context or self._heard(batch.weight > 0)
        )
        q = unit * self._head.mean(output.q)
        q = jnp.concatenate([q[:, i, :size] for i, size in enumerate(network.branches)], axis=1)
        seen = {"q_per_action": q}
        if output.state_value is not None:
            value = unit * self._head.mean(output.state_value)
            seen |= {"state_value": value, "advantage_per_action": q - value[:, None]}
        return seen, output.activations

    def _mixed(
        self,
        state: TrainState,
        network: QNetwork,
        q: Array,
        features: Array,
        batch: Transitions,
        *,
        is_next: bool,
    ) -> Array:
        """For each of the members' `q` [N, branches, 1], that of its team, as [N, 1, 1]."""
        size, each = self._team_size, q.mean((1, 2)).reshape(-1, self._team_size)
        present = (~batch.terminated if is_next else batch.weight > 0).reshape(each.shape)
        if network.mixer is None:
            return jnp.repeat(summed(each, present), size)[:, None, None]
        seen, obs = jax.lax.stop_gradient(features), batch.next_obs if is_next else batch.obs
        if (env_state := self._preprocessor.env_state(state.normalizer, obs)) is not None:
            if batch.context is not None:
                starts = batch._replace(length=batch.length * is_next)
                env_state = env_state[ends_in_sequences(starts, self.settings.burn_in)]
            seen = jnp.concatenate([seen, env_state], axis=1)
        return jnp.repeat(network.mixer(each, present, seen), size)[:, None, None]
