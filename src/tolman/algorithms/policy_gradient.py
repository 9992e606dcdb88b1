"""Policy gradients: REINFORCE, A2C and PPO are settings of one update.

`judge` turns a rollout into a lesson, `gradient` differentiates the loss on it, and `apply` takes
the step. They are apart so that one learner can apply a gradient that another has computed.
"""

from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.algorithms.base import Algorithm, Learner, Proposal, summarize
from tolman.algorithms.model import Trainable
from tolman.experience import Context, Observation, Rollout, Tensor
from tolman.maths import randomness
from tolman.maths.distributions import Categorical
from tolman.maths.losses import policy_loss
from tolman.maths.packing import Packed
from tolman.maths.returns import advantages, share_advantages
from tolman.networks.encoder import UserNetwork
from tolman.networks.inputs import Inputs
from tolman.networks.policy_network import PolicyNetwork, PolicyOutput
from tolman.settings.families import PolicySettings

Tree = TypeVar("Tree")

_LEAST_SPREAD = 0.01  # of returns, as a share of their mean
_OFFSET_RATE = 0.2  # the share of a rollout's mean error that moves all values at once


class Lesson(NamedTuple):
    """A rollout, with what the policy that played it made of each step, shaped like its rewards."""

    rollout: Rollout
    log_probability: Array
    advantage: Array
    target: Array  # for the value head, in its units


class Course(NamedTuple):
    """A lesson [T, N, ...], and which of its N pieces each step of the optimiser takes."""

    lesson: Lesson
    order: Array  # int32 [steps, pieces in a minibatch]

    def part(self, index: Array) -> Lesson:
        if self.order.shape[1] == self.lesson.target.shape[1]:
            return self.lesson
        part: Lesson = jax.tree.map(lambda a: a[:, self.order[index]], self.lesson)
        return part


class PolicyGradient(Algorithm):
    statistics = ("loss", "target", "value", "entropy", "kl", "reward")
    value_name = "value"

    settings: PolicySettings

    def __init__(
        self, inputs: Inputs, settings: PolicySettings, custom: UserNetwork | None
    ) -> None:
        self.inputs, self.settings = inputs, settings
        self.policy = Trainable(partial(PolicyNetwork, inputs, settings, custom), settings, False)
        self.networks, self.carry_size = {"policy": self.policy}, self.policy.example.carry_size

    def act(
        self,
        learner: Learner,
        stacks: Observation,
        mask: Array,
        context: Context | None,
        key: Array | None,
    ) -> Proposal:
        policy, value, carries, _ = self._run(learner, stacks, mask, context)
        action = policy.mode() if key is None else policy.sample(key)
        soundness = 0 * policy[0].reshape(len(action), -1).sum(1)
        value = soundness + (0 if key is None else self._in_rewards(learner, value))
        scores = jnp.exp(policy.log_probabilities) if isinstance(policy, Categorical) else None
        return Proposal(action, value, None if carries is None else carries[0], scores)

    def values(self, learner: Learner, stacks: Observation, context: Context | None) -> Array:
        """V [B]."""
        branches = self.inputs.controls.branches or (1,)
        mask = jnp.ones((len(stacks.vector), len(branches), max(branches)), bool)
        return self._in_rewards(learner, self._run(learner, stacks, mask, context).value)

    def update(
        self, learner: Learner, batch: Rollout, learning_rate: Array
    ) -> tuple[Learner, Array, Array]:
        """Some epochs over one rollout. A rollout with no step to learn from changes nothing."""
        key, (learner, course) = learner.key, self.prepare(learner, batch)
        steps = len(course.order)

        def step(index: Array, carry: tuple[Learner, Array]) -> tuple[Learner, Array]:
            learner, totals = carry
            gradient, new = self.gradient(learner, course.part(index))
            totals = jnp.stack([totals[0] + new[0] / steps, jnp.maximum(totals[1], new[1])])
            return self.apply(learner, gradient, learning_rate), totals

        nothing = np.array([[0], [-np.inf]], np.float32).repeat(len(self.statistics), 1)
        learner, totals = jax.lax.fori_loop(0, steps * batch.weight.any(), step, (learner, nothing))
        return learner._replace(key=randomness.advance(key)), batch.weight, totals

    def prepare(self, learner: Learner, rollout: Rollout) -> tuple[Learner, Course]:
        """Judges the rollout, and deals it into minibatches for every epoch."""
        settings = self.settings
        judged, lesson = self.judge(learner, rollout)
        learner = jax.tree.map(partial(jnp.where, rollout.weight.any()), judged, learner)
        if not settings.recurrent:  # then any steps can share a batch, though a team stays whole
            lesson = jax.tree.map(lambda a: a[None], _joined(lesson, 2))
        pieces = lesson.target.shape[1]
        count = min(max(round(settings.train_every / settings.batch_size), 1), pieces)
        order = randomness.bits(randomness.fold(learner.key, 0), (settings.epochs, pieces))
        order = order.argsort(1)[:, : pieces // count * count]
        return learner, Course(lesson, order.reshape(settings.epochs * count, -1))

    def judge(self, learner: Learner, rollout: Rollout) -> tuple[Learner, Lesson]:
        """The lesson, and the learner with its running statistics moved to suit it."""
        settings, shape = self.settings, rollout.reward.shape
        rollout = rollout._replace(reward=self._clipped(rollout.reward))
        steps, valid, context = _joined(rollout, len(shape)), rollout.weight > 0, _context(rollout)
        learner, share = self._see(learner, steps.start, steps.heard)
        now = self._run(learner, steps.start, steps.mask, context)
        value = next_value = jnp.zeros(shape)
        if settings.critic != "none":
            # Each step's end gets a look of its own, which advances no state. A truncated
            # episode therefore needs no special case.
            onward = None
            if context is not None:
                never, heard = jnp.zeros((1, valid.size), bool), _joined(rollout.end_heard, 2)
                onward = Context(_joined(now.carries, 2), never, steps.action[None], heard)
            value = self._in_rewards(learner, now.value).reshape(shape)
            next_value = self.values(learner, steps.end, onward).reshape(shape)
        lambda_ = 1.0 if settings.critic == "none" else settings.gae_lambda
        ends = rollout.terminated, rollout.first
        advantage = advantages(rollout.reward, value, next_value, *ends, settings.gamma, lambda_)
        returns = advantage + value
        if rollout.heard is not None:
            advantage = share_advantages(advantage, rollout.reward, valid, settings.team_spirit)
        learner = self._follow_returns(learner, returns.ravel(), now.value, valid.ravel(), share)
        offset, unit = self._unit(learner)
        unit = jnp.where(unit > 0, unit, 1)
        if settings.normalize_advantages:
            advantage /= unit
            advantage -= advantage.mean(where=valid)
            advantage /= advantage.std(where=valid) + 1e-6
        else:
            advantage = (advantage - offset * (settings.critic == "none")) / unit
        taken = now.policy.log_probability(steps.action).reshape(shape)
        return learner, Lesson(rollout, taken, advantage, (returns - offset) / unit)

    def gradient(self, learner: Learner, lesson: Lesson) -> tuple[Packed, Array]:
        """Also gives the `statistics` [2, K]."""
        settings, context = self.settings, _context(lesson.rollout)
        steps, before, advantage, target = _joined(lesson, lesson.target.ndim)
        fields = self.inputs(learner.normalizer, steps.start)
        divisor = 1 if settings.loss_reduction == "sum" else jnp.maximum(steps.weight.sum(), 1)

        def loss(network: PolicyNetwork) -> tuple[Array, list[Array]]:
            policy, value, _, _ = network(fields, steps.mask, context)
            log_ratio, entropy = policy.log_probability(steps.action) - before, policy.entropy()
            each = policy_loss(log_ratio, advantage, settings.clip)
            each -= settings.entropy_weight * entropy
            if settings.critic != "none":
                each += settings.value_weight * jnp.square(value - target)
            return (each * steps.weight).sum() / divisor, [each, value, entropy, log_ratio]

        gradient, (each, value, entropy, log_ratio) = self.policy.gradient(
            learner.models["policy"], loss
        )
        values = [self._in_rewards(learner, x) for x in (target, value)]
        columns = [each, *values, entropy, jnp.square(log_ratio) / 2, steps.reward]
        return gradient, summarize(columns, steps.weight > 0)

    def apply(self, learner: Learner, gradient: Packed, learning_rate: Array) -> Learner:
        model = self.policy.apply(learner.models["policy"], gradient, learning_rate)
        return learner._replace(models={"policy": model})

    def blend(self, learner: Learner, judged: Learner, weight: Array) -> Learner:
        """Takes over `weight` of the running statistics of a learner that has judged a rollout."""
        mine, theirs = ((each.scalars, each.normalizer) for each in (learner, judged))
        scalars, normalizer = jax.tree.map(lambda a, b: (1 - weight) * a + weight * b, mine, theirs)
        updates = self._one_more(learner)
        return self._in_units(learner._replace(normalizer=normalizer, updates=updates), scalars)

    def inspect(
        self, learner: Learner, batch: Rollout
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        steps = _joined(batch, batch.weight.ndim)
        output = self._run(learner, steps.start, steps.mask, _context(batch))
        return {}, output.activations

    def _fresh_scalars(self) -> dict[str, Tensor]:
        return {name: np.zeros((), np.float32) for name in ("value_offset", "return_variance")}

    def _run(
        self, learner: Learner, stacks: Observation, mask: Array, context: Context | None
    ) -> PolicyOutput:
        network = self.policy.online(learner.models["policy"])
        return network(self.inputs(learner.normalizer, stacks), mask, context)

    def _unit(self, learner: Learner) -> tuple[Array, Array]:
        """The value that an output of 0 stands for, and what each 1 adds: 0 before any reward."""
        offset, variance = learner.scalars["value_offset"], learner.scalars["return_variance"]
        size = jnp.sqrt(variance) + _LEAST_SPREAD * jnp.abs(offset)
        size = size if self.settings.normalize_rewards else jnp.ones(())
        return offset, size / self.settings.reward_scale

    def _in_rewards(self, learner: Learner, output: Array) -> Array:
        offset, unit = self._unit(learner)
        return offset + unit * output

    def _follow_returns(
        self, learner: Learner, returns: Array, outputs: Array, valid: Array, share: Array
    ) -> Learner:
        """Moves the values' offset towards the returns, and their unit to the spread about it.

        Gradient steps are far too few and small to carry the level of bootstrapped values.
        """
        if not self.settings.normalize_rewards:
            return learner
        offset, old = self._unit(learner)
        error = (returns - offset - old * outputs).mean(where=valid)
        offset += jnp.maximum(share, _OFFSET_RATE) * error
        variance = (1 - share) * learner.scalars["return_variance"]
        variance += share * jnp.square(returns - offset).mean(where=valid)
        return self._in_units(learner, {"value_offset": offset, "return_variance": variance})

    def _in_units(self, learner: Learner, scalars: dict[str, Tensor]) -> Learner:
        """With a new offset and unit, and a value head that is rescaled to that unit."""
        (_, old), learner = self._unit(learner), learner._replace(scalars=scalars)
        _, new = self._unit(learner)
        model = self.policy.rescale(learner.models["policy"], old / jnp.where(new > 0, new, 1))
        return learner._replace(models={"policy": model})


def _joined(tree: Tree, axes: int, after: int = 0) -> Tree:
    """Makes one axis of so many `axes` of each array, the first `after` left alone."""
    joined: Tree = jax.tree.map(lambda a: jax.lax.collapse(a, after, after + axes), tree)
    return joined


def _context(rollout: Rollout) -> Context | None:
    if rollout.carry is None and rollout.heard is None:
        return None
    lanes = rollout.carry, rollout.first, rollout.previous
    carry, first, previous = _joined(lanes, rollout.weight.ndim - 1, after=1)
    return Context(None if carry is None else carry[0], first, previous, _joined(rollout.heard, 2))
