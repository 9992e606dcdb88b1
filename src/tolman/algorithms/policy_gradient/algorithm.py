"""Policy gradients: REINFORCE, A2C, A3C and PPO are settings of one update."""

import math
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.algorithms.base import (
    Algorithm,
    PolicyInput,
    PolicyOutput,
    Update,
    newest_share,
    with_variables,
)
from tolman.algorithms.policy_gradient.network import ActorCritic, ActorCriticOutput
from tolman.algorithms.policy_gradient.settings import PolicySettings
from tolman.errors import UsageError
from tolman.experience import AnyArray, Batch, Context, Rollout
from tolman.maths import randomness
from tolman.maths.losses import policy_loss
from tolman.maths.returns import advantages, share_advantages
from tolman.maths.summaries import Summary, accumulate, nothing, summarize
from tolman.maths.trees import merge_axes, take
from tolman.networks.encoder import Encoder
from tolman.networks.model import TrainState

_LEAST_SPREAD = 0.01  # of returns, as a share of their mean
# For a changed task: a factor on the logits, and what the old running statistics count for, as a
# share of the new rollouts.
_SOFTENING, _OLD_SHARE = 0.2, 0.02
_OFFSET_RATE = 0.2  # the share of a rollout's mean error that moves all values at once
_FADING = "entropy_share"  # a variable during an update alone


class Estimates(NamedTuple):
    """A rollout as sequences [T, N, ...], with what the loss needs to know of each step."""

    rollout: Rollout
    old_log_probability: Array
    advantage: Array
    target: Array  # for the value head, in its units
    magnet_log_probability: Array | None = None


class _Progress(NamedTuple):
    """Through the minibatches of one rollout."""

    state: TrainState
    totals: AnyArray
    done: Array | int
    goes_on: AnyArray | np.bool_


class PolicyGradient(Algorithm):
    Settings = PolicySettings
    metrics: ClassVar[tuple[str, ...]] = ("loss", "target", "value", "entropy", "kl")

    settings: PolicySettings

    def setup(self) -> None:
        settings, rounds = self.settings, self.settings.communication_rounds
        encoder = partial(Encoder, self._preprocessor, settings, self._network, rounds=rounds)
        self._policy = self.add_model(
            "policy",
            partial(ActorCritic, encoder, self.action_spec, settings),
            target=bool(settings.magnet_weight),
        )
        self.carry_size = self._policy.example.carry_size

    def act(self, state: TrainState, inputs: PolicyInput, key: Array | None) -> PolicyOutput:
        policy, value, carries, _ = self._forward(state, inputs)
        carry = None if carries is None else carries[0]
        if key is None:
            return PolicyOutput(policy.mode(), scores=policy.probabilities(), carry=carry)
        action = policy.sample(key)
        value = self._in_rewards(state, value)
        return PolicyOutput(action, value, policy.log_probability(action), carry=carry)

    def values(self, state: TrainState, inputs: PolicyInput) -> Array:
        if self.settings.critic == "none":
            raise UsageError("This agent learns no values, since critic='none'. 'a2c' does.")
        return self._in_rewards(state, self._forward(state, inputs).value)

    def prepare(self, state: TrainState, batch: Batch) -> tuple[TrainState, Batch]:
        """Rewards stay in their own units: those of the values follow the returns, in `update`."""
        batch = self._without_outliers(state, batch)
        return _if_any(batch, self._follow_observations(state, batch), state), batch

    def update(self, state: TrainState, batch: Rollout, learning_rate: Array, key: Array) -> Update:
        """Some epochs of minibatches. A rollout with no step to learn from changes nothing."""
        settings, (moved, estimates) = self.settings, self._estimate(state, batch)
        if not settings.recurrent:  # then any steps can share a minibatch, but a team stays whole
            estimates = take(merge_axes(estimates, 2), None)
        sequences = estimates.target.shape[1]
        steps = min(settings.train_every, len(batch.weight) * batch.weight.shape[1])
        count = min(max(round(steps / settings.batch_size), 1), sequences)
        order = randomness.bits(randomness.fold(key, 0), (settings.epochs, sequences)).argsort(1)
        order = order[:, : sequences // count * count].reshape(settings.epochs * count, -1)

        def step(progress: _Progress) -> _Progress:
            state, totals, done, _ = progress
            minibatch = take(estimates, np.s_[:, order[done]]) if count > 1 else estimates
            state, new = self._policy.step(
                state, partial(self._loss, state, minibatch), learning_rate
            )
            is_near = ~(new[0, names.index("kl")] > (settings.max_kl or np.inf))
            return _Progress(
                state, accumulate(totals, new), done + 1, is_near & (done + 1 < len(order))
            )

        names = PolicyGradient.metrics
        start = _Progress(_if_any(batch, moved, state), nothing(len(names)), 0, batch.weight.any())
        state, (sums, maxima), done, _ = jax.lax.while_loop(lambda p: p.goes_on, step, start)
        if settings.magnet_weight:
            share = min(settings.train_every / settings.magnet_steps, 1)
            state = self._policy.move_target(state, share, jnp.any(batch.weight))
        means = sums / jnp.maximum(done, 1)
        return Update(state, dict(zip(names, map(Summary, means, maxima), strict=True)))

    def value_unit(self, state: TrainState) -> Array:
        """What each 1 of the value head adds to the values' offset: 0 before any reward."""
        offset, variance = state.variables["value_offset"], state.variables["return_variance"]
        size = jnp.sqrt(variance) + _LEAST_SPREAD * jnp.abs(offset)
        unit = size if self.settings.normalize_rewards else jnp.ones(())
        return unit / self.settings.reward_scale

    def inspect(
        self, state: TrainState, batch: Rollout
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        return {}, self._forward(state, _inputs_of(batch)).activations

    def _estimate(self, state: TrainState, whole: Rollout) -> tuple[TrainState, Estimates]:
        """Advantages and value targets, and the state with its unit of value moved to suit them."""
        settings, count = self.settings, self.settings.sequences_in(len(whole.weight))
        rollout: Rollout = _cut(whole, count)
        shape, valid = rollout.reward.shape, rollout.weight > 0
        action = merge_axes(rollout.action, len(shape))
        now = self._forward(state, inputs := _inputs_of(rollout))
        value = next_value = jnp.zeros(shape)
        if settings.critic != "none":
            # Each step's end gets a look of its own, which advances no state. A truncated
            # episode therefore needs no special case.
            carry, alive = merge_axes((now.carries, rollout.next_alive), 2)
            onward = Context(carry, jnp.zeros((1, valid.size), bool), take(action, None), alive)
            ends = PolicyInput(rollout.next_obs, inputs.mask, inputs.context and onward)
            value = self._in_rewards(state, now.value).reshape(shape)
            next_value = self.values(state, ends).reshape(shape)
        joined = 1 if settings.n_step_returns else count
        steps: tuple[Array, Array, Array, Array, Array] = _uncut(
            (rollout.reward, value, next_value, rollout.terminated, rollout.first), joined
        )
        lambda_ = 1.0 if settings.critic == "none" else settings.gae_lambda
        advantage = _cut(advantages(*steps, settings.gamma, lambda_), joined)
        returns = advantage + value
        if rollout.alive is not None:
            advantage = share_advantages(advantage, rollout.reward, valid, settings.team_spirit)
        state = self._follow_returns(state, returns.ravel(), now.value, valid.ravel())
        offset, unit = state.variables["value_offset"], self.value_unit(state)
        unit = jnp.where(unit > 0, unit, 1)
        if settings.normalize_advantages:
            advantage /= unit
            advantage -= advantage.mean(where=valid)
            advantage /= advantage.std(where=valid) + 1e-6
        else:
            advantage = (advantage - offset * (settings.critic == "none")) / unit
        old = now.policy.log_probability(action).reshape(shape)
        if settings.clip:  # PPO stays near the policy that acted, whose normaliser has since moved
            old = jnp.where(jnp.isnan(rollout.log_probability), old, rollout.log_probability)
        magnet = None
        if settings.magnet_weight:
            average = self._forward(state, inputs, self._policy.target(state)).policy
            magnet = average.log_probability(action).reshape(shape)
        return state, Estimates(rollout, old, advantage, (returns - offset) / unit, magnet)

    def _loss(
        self, state: TrainState, minibatch: Estimates, network: ActorCritic
    ) -> tuple[Array, Array]:
        """Also gives the metrics' means and maxima [2, K]."""
        settings, inputs = self.settings, _inputs_of(minibatch.rollout)
        steps, old, advantage, target, magnet = merge_axes(minibatch, minibatch.target.ndim)
        policy, value, _, _ = self._forward(state, inputs, network)
        log_ratio, entropy = policy.log_probability(steps.action) - old, policy.entropy()
        log_ratio = jnp.where(steps.explored, 0, log_ratio)  # the policy did not choose that action
        bonus = settings.entropy_weight * state.variables.get(_FADING, 1) * entropy
        each = policy_loss(log_ratio, advantage, settings.clip) - bonus
        if magnet is not None:
            distance = jnp.where(steps.explored, 0, log_ratio + old - magnet)
            each += settings.magnet_weight * jnp.square(distance) / 2
        if settings.critic != "none":
            each += settings.value_weight * jnp.square(value - target)
        divisor = 1 if settings.loss_reduction == "sum" else jnp.maximum(steps.weight.sum(), 1)
        values = [self._in_rewards(state, x) for x in (target, value)]
        metrics = summarize([each, *values, entropy, jnp.square(log_ratio) / 2], steps.weight > 0)
        return (each * steps.weight).sum() / divisor, metrics

    def _forward(
        self, state: TrainState, inputs: PolicyInput, network: ActorCritic | None = None
    ) -> ActorCriticOutput:
        network = network or self._policy.online(state)
        env_state = self._preprocessor.env_state(state.normalizer, inputs.obs)
        return network(self.preprocess(state, inputs.obs), inputs.mask, inputs.context, env_state)

    def _update_at(
        self, state: TrainState, batch: Any, learning_rate: Array, key: Array, annealed: Any
    ) -> Update:
        if (end := self.settings.entropy_weight_end) == 1:
            return self.update(state, batch, learning_rate, key)
        state = with_variables(state, **{_FADING: jnp.power(end, annealed)})
        update = self.update(state, batch, learning_rate, key)
        kept = {name: value for name, value in update.state.variables.items() if name != _FADING}
        return update._replace(state=update.state._replace(variables=kept))

    def _initial_statistics(self) -> dict[str, AnyArray]:
        return {name: np.zeros((), np.float32) for name in ("value_offset", "return_variance")}

    def _loosened(self, state: TrainState, rollouts: int) -> TrainState:
        """In NumPy, for so many `rollouts` of a changed task. The policy's mode stays.

        A settled policy never tries what the change has made best.
        """
        head: Any = self._policy.online(state).policy_head  # views of the state's arrays
        logits = math.prod(self.action_spec.choices)
        head.linear.weight[:logits] *= _SOFTENING
        head.linear.bias[:logits] *= _SOFTENING
        if head.log_std is not None:
            head.log_std[:] = np.maximum(head.log_std, np.log(self.settings.initial_std / 2))
        counted = min(int(state.updates), int(_OLD_SHARE * rollouts) + 1)
        return state._replace(updates=np.array(counted, np.int32))

    def _in_rewards(self, state: TrainState, output: Array) -> Array:
        return self.value_unit(state) * output + state.variables["value_offset"]

    def _follow_returns(
        self, state: TrainState, returns: Array, outputs: Array, valid: AnyArray
    ) -> TrainState:
        """Moves the values' offset towards the returns, and their unit to the spread about it.

        Gradient steps are far too few and small to carry the level of bootstrapped values.
        """
        if not self.settings.normalize_rewards:
            return state
        offset, old = state.variables["value_offset"], self.value_unit(state)
        share = newest_share(state)
        error = (returns - offset - old * outputs).mean(where=valid)
        offset = offset + jnp.maximum(share, _OFFSET_RATE) * error
        variance = (1 - share) * state.variables["return_variance"]
        variance += share * jnp.square(returns - offset).mean(where=valid)
        state = with_variables(state, value_offset=offset, return_variance=variance)
        new = self.value_unit(state)
        return self._policy.rescale(state, old / jnp.where(new > 0, new, 1))


def _if_any(batch: Batch, changed: TrainState, same: TrainState) -> TrainState:
    def choose(new: AnyArray, old: AnyArray) -> AnyArray:
        return old if new is old else jnp.where(batch.weight.any(), new, old)

    return TrainState(*jax.tree.map(choose, changed, same))


def _inputs_of(rollout: Rollout) -> PolicyInput:
    axes, context = rollout.weight.ndim, None
    if rollout.carry is not None or rollout.alive is not None:
        streams = rollout.carry, rollout.first, rollout.previous_action
        carry, first, previous = merge_axes(streams, axes - 1, after=1)
        context = Context(take(carry, 0), first, previous, merge_axes(rollout.alive, 2))
    return PolicyInput(rollout.obs, merge_axes(rollout.mask, axes), context)


def _cut(tree: Any, count: int) -> Any:
    """[count × T, N, ...] to [T, count × N, ...]."""
    split = jax.tree.map(
        lambda a: a.reshape(count, len(a) // count, *a.shape[1:]).swapaxes(0, 1), tree
    )
    return merge_axes(split, 2, after=1)


def _uncut(tree: Any, count: int) -> Any:
    split = jax.tree.map(lambda a: a.reshape(len(a), count, -1, *a.shape[2:]).swapaxes(0, 1), tree)
    return merge_axes(split, 2)
