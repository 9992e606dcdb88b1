"""Soft actor-critic (Haarnoja et al., 2018), also for discrete actions (Christodoulou, 2019).

A hybrid action has a temperature for each kind of part (Delalleau et al., 2019).

What must be learnt from images or by an LSTM is learnt once, by the critics, and the actor reads
their features (Yarats et al., 2021). Plain vectors go straight to every tower.
"""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.algorithms.base import (
    PolicyInput,
    PolicyOutput,
    Update,
    actor_turn,
    newest_share,
    with_variables,
)
from tolman.algorithms.exploration import Exploration
from tolman.algorithms.sac.network import Actor, Critics, Policy, Statistics
from tolman.algorithms.sac.settings import SACSettings
from tolman.algorithms.value_learning import ValueLearning
from tolman.experience import Action, AnyArray, Transitions
from tolman.maths import randomness
from tolman.maths.distributions import UNIT_ENTROPY, Categorical, Hybrid
from tolman.maths.indexing import pick
from tolman.maths.losses import per_step
from tolman.networks.model import TrainState
from tolman.networks.value_heads import value_head

_TEMPERATURES = "log_temperature", "log_choice_temperature"  # the second, of a hybrid's choices
_LOG_TEMPERATURES = -16, 5  # a target that cannot be met must not drive it to 0 or infinity
_STATISTICS_RATE = 0.05  # of the running ones, which only the reported values use


class SAC(ValueLearning):
    Settings = SACSettings
    metrics: ClassVar[tuple[str, ...]] = (
        *("loss", "target", "q_taken", "q_next"),
        *("entropy", "temperature"),
    )
    value_name = "q"

    settings: SACSettings

    def setup(self) -> None:
        settings, spec = self.settings, self.action_spec

        def critics(rng: np.random.Generator) -> Critics:
            return Critics(self._make_trunk(rng), spec, settings, rng)

        self._critics = self.add_model("critics", critics, target=True)
        encoder = self._critics.example.encoder
        self._actor = self.add_model("actor", lambda rng: Actor(encoder.width, spec, settings, rng))
        self._head, self.carry_size = value_head(settings), encoder.carry_size
        self._exploration = Exploration(settings, spec, holds=settings.exploration == "extended")

    def initial_variables(self) -> dict[str, AnyArray]:
        log_temperature = np.array(math.log(self.settings.temperature), np.float32)
        names = _TEMPERATURES[: 1 + self.action_spec.is_hybrid]
        return {"actor_turn": np.zeros((), np.int32), **dict.fromkeys(names, log_temperature)}

    def act(self, state: TrainState, inputs: PolicyInput, key: Array | None) -> PolicyOutput:
        critics = self._critics.online(state)
        features = critics.encoder(self.preprocess(state, inputs.obs), inputs.context)
        carry = None if features.carries is None else features.carries[0]
        policy = self._policy(state, features.output, inputs.mask)
        if key is None:  # nobody logs a frozen agent's values, so the critic can rest
            return PolicyOutput(policy.mode(), scores=policy.probabilities(), carry=carry)
        action, _ = _draw(policy, key)
        q = self._head.mean(_taken(critics(critics.joined(features.output, action)), action))
        return PolicyOutput(action, q[0].mean(1) * self.value_unit(state), carry=carry)

    def values(self, state: TrainState, inputs: PolicyInput) -> Array:
        """The critics' mean Q: of each discrete action, or [B] of any other greedy one."""
        critics = self._critics.online(state)
        features = critics.encoder(self.preprocess(state, inputs.obs), inputs.context).output
        action = self._policy(state, features, inputs.mask).mode()
        q = self._head.mean(critics(critics.joined(features, action))).mean(0)
        q *= self.value_unit(state)
        return q[:, 0, 0] if self.action_spec.dimensions else q

    def update(
        self, state: TrainState, batch: Transitions, learning_rate: Array, key: Array
    ) -> Update:
        settings, head, critics = self.settings, self._head, self._critics.online(state)
        temperatures = [jnp.exp(state.variables[n]) for n in _TEMPERATURES if n in state.variables]
        temperature = temperatures[0]
        obs, next_obs = self.preprocess(state, batch.obs), self.preprocess(state, batch.next_obs)
        next_features = self._at_next_obs(critics.encoder, next_obs, batch)
        next_policy = self._policy(state, next_features, batch.next_mask)
        next_action, entropies = _draw(next_policy, randomness.fold(key, 0))
        bonus = sum(a * entropy for a, entropy in zip(temperatures, entropies, strict=True))
        following = self.bootstrap(state, batch, next_action)
        reward, discount = batch.n_step_return(settings.gamma)
        target = head.target(reward + discount * bonus, discount, following)
        weight = per_step(batch.weight)

        def critic_loss(critics: Critics) -> tuple[Array, tuple[Array, Array, Array, Any]]:
            features = self._at_obs(critics.encoder, obs, batch)
            ends = (
                critics.joined(features, batch.action),
                critics.joined(next_features, next_action),
            )
            q, _, statistics = critics.in_training(*ends)
            each = head.loss(taken := _taken(q, batch.action), target[:, None]).mean((0, 2))
            return (each * weight).sum(), (each, taken, features, statistics)

        state, found = self._critics.step(state, critic_loss, learning_rate)
        each, taken, features, statistics = found
        state = self._after_critics_step(state, statistics)

        def actor_loss(actor: Actor) -> tuple[Array, None]:
            """With the critics from before their step, whose statistics are known."""
            policy = actor(features, batch.mask, self.action_spec)

            def q_of(action: Action) -> Array:
                return head.mean(critics(critics.joined(features, action), statistics)).min(0)

            if isinstance(policy, Hybrid):
                each = _hybrid_loss(policy, q_of, temperatures, randomness.fold(key, 1))
                return (each * weight).sum(), None
            action, (entropy,) = _draw(policy, randomness.fold(key, 1))
            q = q_of(action)
            if isinstance(policy, Categorical):
                q *= policy.probabilities()
            return -((q.sum((1, 2)) + temperature * entropy) * weight).sum(), None

        state, is_due = actor_turn(state, settings.actor_every)
        state = self._actor.step_if(is_due, state, actor_loss, learning_rate * settings.actor_rate)
        state = self._follow_entropy(state, batch, entropies, learning_rate)
        values = {
            "target": head.target_mean(target),
            "q_taken": head.mean(taken).mean((0, 2)),
            "q_next": head.mean(following).mean(1),
            "temperature": temperature,
        }
        metrics = {name: self.value_unit(state) * value for name, value in values.items()}
        errors = head.error(taken, target[:, None]).mean((0, 2))
        return Update(state, {"loss": each, "entropy": sum(entropies), **metrics}, errors)

    def bootstrap(self, state: TrainState, batch: Transitions, next_action: Action) -> Array:
        """The outputs [N, branches, size] of the lowest target critic, at `next_obs`."""
        critics = self._critics.target(state)
        now = self._at_obs(critics.encoder, self.preprocess(state, batch.obs), batch)
        later = self._at_next_obs(critics.encoder, self.preprocess(state, batch.next_obs), batch)
        _, q, _ = critics.in_training(
            critics.joined(now, batch.action), critics.joined(later, next_action)
        )
        taken = _taken(q, next_action)
        lowest = taken[0]
        for other in taken[1:]:
            is_lower = self._head.mean(other).sum(1) < self._head.mean(lowest).sum(1)
            lowest = jnp.where(is_lower[:, None, None], other, lowest)
        return lowest

    def inspect(
        self, state: TrainState, batch: Transitions
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        critics, obs = self._critics.online(state), self.preprocess(state, batch.obs)
        features = self._at_obs(critics.encoder, obs, batch)
        action = self._policy(state, features, batch.mask).mode().continuous
        first = critics.outputs(critics.joined(features, batch.action), critics.statistics)[0]
        parts = {
            "actor": self._actor.online(state).tower(features).activations,
            "critics": critics.encoder(obs, batch.context).activations,
            "critics.0": first.activations,
        }
        seen = {f"{part}.{name}": a for part, layers in parts.items() for name, a in layers.items()}
        return {"action_size": jnp.abs(action)} if action.size else {}, seen

    def _after_critics_step(self, state: TrainState, statistics: Statistics | None) -> TrainState:
        if statistics is None:
            return state
        share = jnp.maximum(newest_share(state), _STATISTICS_RATE)
        running = self._critics.online(state).statistics
        running = jax.tree.map(lambda old, new: old + share * (new - old), running, statistics)
        if self.settings.unit_weights:
            state = self._critics.constrain(state, Critics.with_unit_weights)
        return self._critics.with_statistics(state, running)

    def _policy(self, state: TrainState, features: Array, mask: AnyArray) -> Policy:
        return self._actor.online(state)(features, mask, self.action_spec)

    def _follow_entropy(
        self, state: TrainState, batch: Transitions, entropies: list[Array], learning_rate: Array
    ) -> TrainState:
        """Moves each log α by its entropy's shortfall for each entry of the action, up to 1."""
        settings, spec, valid = self.settings, self.action_spec, batch.weight > 0
        most = jnp.log(jnp.maximum(batch.next_mask.sum(2), 1)).sum(1)
        kinds: list[tuple[int, Any]] = [
            (spec.dimensions, spec.dimensions * (math.log(settings.target_std) + UNIT_ENTROPY)),
            (len(spec.branches), settings.target_entropy_share * most),
        ]
        present = (kind for kind in kinds if kind[0])
        for name, entropy, (entries, wanted) in zip(
            _TEMPERATURES, entropies, present, strict=False
        ):
            shortfall = jnp.where(valid, wanted - entropy, 0).sum() / jnp.maximum(valid.sum(), 1)
            step = settings.temperature_rate * learning_rate * (shortfall / entries).clip(-1, 1)
            moved = jnp.clip(state.variables[name] + step, *_LOG_TEMPERATURES)
            state = with_variables(state, **{name: moved})
        return state


def _hybrid_loss(
    policy: Hybrid, q_of: Callable[[Action], Array], temperatures: list[Array], key: Array
) -> Array:
    """[B], from the policy's own choice and a uniform one, so two passes serve any number.

    The amounts of both climb the critics, lest a choice be judged by amounts that were never
    fitted to it. The odds between the two move to the soft-optimal exp(difference in value / α).
    """
    uniform = policy.choice._replace(logits=jnp.zeros_like(policy.choice.logits))
    values, logs = [], []
    for number, source in enumerate((policy.choice, uniform)):
        choice = source.sample(randomness.fold(key, number))
        amounts, entropy = policy.amounts(choice.discrete).draw(randomness.fold(key, 2))
        values.append(q_of(Action(choice.discrete, amounts))[:, 0, 0] + temperatures[0] * entropy)
        logs.append(policy.choice.log_probability(choice))
    wanted = jax.lax.stop_gradient(jax.nn.sigmoid((values[0] - values[1]) / temperatures[1]))
    log_odds = logs[0] - logs[1]
    loss: Array = jax.nn.softplus(log_odds) - wanted * log_odds - (values[0] + values[1]) / 2
    return loss


def _draw(policy: Policy, key: Array) -> tuple[Action, list[Array]]:
    """Also gives the entropy [B] for each of the `_TEMPERATURES`."""
    if isinstance(policy, Hybrid):
        discrete = policy.choice.sample(randomness.fold(key, 0)).discrete
        continuous, entropy = policy.amounts(discrete).draw(randomness.fold(key, 1))
        return Action(discrete, continuous), [entropy, policy.choice.entropy()]
    if isinstance(policy, Categorical):
        return policy.sample(key), [policy.entropy()]
    continuous, entropy = policy.draw(key)
    return Action.from_continuous(continuous), [entropy]


def _taken(q: Array, action: Action) -> Array:
    """[critics, B, branches, actions, size] to [critics, B, branches, size]."""
    return q[..., 0, :] if action.continuous.size else pick(q, action.discrete)
