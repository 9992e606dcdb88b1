"""Deep Q-learning: one update, with every variant a setting."""

from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.experience import Observation, Tensor, Transitions
from tolman.maths import randomness
from tolman.maths.losses import td_loss
from tolman.maths.optimizers import Optimizer, OptimizerState
from tolman.maths.packing import Packed, Packing
from tolman.maths.returns import best_action, n_step_return, pick, project
from tolman.networks.encoder import UserNetwork
from tolman.networks.inputs import Inputs, Normalizer
from tolman.networks.q_network import QNetwork, QOutput
from tolman.settings.schema import QSettings

STATISTICS = ("loss", "target", "q_taken", "q_next", "reward")
"""What an update reports, each as its mean and its maximum over the batch."""

_LONGEST_MEMORY = 100_000  # running statistics average over at most this many updates


class Learner(NamedTuple):
    weights: Packed
    target: Packed | None
    optimizer: OptimizerState
    gradient: Packed  # the latest, for the histograms
    normalizer: Normalizer
    reward_size: Tensor  # float32 []: root mean square; for an automatic support, the largest size
    updates: Tensor  # int32 []: stops at _LONGEST_MEMORY
    until_sync: Tensor  # int32 []: steps until the next hard copy
    key: Tensor


class QLearning:
    def __init__(
        self,
        inputs: Inputs,
        branches: tuple[int, ...],
        settings: QSettings,
        custom: UserNetwork | None = None,
    ) -> None:
        self.inputs, self.settings = inputs, settings
        self._build = partial(QNetwork, inputs, branches, settings, custom)
        network = self._build(np.random.default_rng(0))
        weights, self._static = eqx.partition(network, eqx.is_inexact_array)
        self.packing: Packing[Any] = Packing(weights)
        self._optimizer = Optimizer(settings)
        self._support = _support(settings) if settings.distributional else None
        flags = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), weights)
        flags.head.weight[:] = flags.head.bias[:] = 1
        self._is_output = [f > 0 if f.any() else None for f in self.packing.pack(flags).arrays]

    def init(self, rng: np.random.Generator) -> Learner:
        """A fresh learner, in NumPy."""
        network = eqx.filter(self._build(rng), eqx.is_inexact_array)
        weights = self.packing.pack(jax.tree.map(np.array, network))
        return Learner(
            weights=weights,
            target=None if self.settings.target == "none" else jax.tree.map(np.copy, weights),
            optimizer=self._optimizer.init(weights),
            gradient=self.packing.zeros(),
            normalizer=self.inputs.init(),
            reward_size=np.zeros((), np.float32),
            updates=np.zeros((), np.int32),
            until_sync=np.array(self.settings.target_every, np.int32),
            key=rng.integers(2**32, size=2, dtype=np.uint32),
        )

    def values(self, learner: Learner, stacks: Observation, key: Array | None = None) -> Array:
        """Q [B, branches, actions] in the rewards' own units. A key turns noisy weights on."""
        fields = self.inputs(learner.normalizer, stacks)
        q = self._run(self.packing.unpack(learner.weights), fields, key).q
        return self._expected(q) * self._unit(learner.reward_size)

    def update(
        self, learner: Learner, batch: Transitions, learning_rate: Array
    ) -> tuple[Learner, Array, Array]:
        """One gradient step. Also gives each window's error [N] and the `STATISTICS` [2, 5]."""
        settings, key = self.settings, learner.key
        if settings.reward_clip != "none":
            clip = jnp.sign if settings.reward_clip == "sign" else partial(jnp.clip, min=-1, max=1)
            batch = batch._replace(rewards=clip(batch.rewards))
        learner = self._calibrate(learner, batch)
        unit = self._unit(learner.reward_size)
        online = self.packing.unpack(learner.weights)
        target, next_value = self.targets(learner, batch, randomness.fold(key, 0))
        fields = self.inputs(learner.normalizer, batch.start)
        valid = batch.weight > 0
        count = jnp.maximum(valid.sum(), 1)

        def loss(weights: Any) -> tuple[Array, tuple[Array, Array]]:
            q = self._run(weights, fields, randomness.fold(key, 1)).q
            taken = pick(q, batch.action)  # [N, branches, atoms]
            if self._support is None:
                each = td_loss(taken, target, settings.loss, settings.loss_threshold)
            else:
                each = jax.scipy.special.xlogy(target, target) - target * jax.nn.log_softmax(taken)
            each = each.sum(2).mean(1)
            divisor = {"sum": 1, "mean": count, "mean_over_actions": count * q.shape[2]}
            return (each * batch.weight).sum() / divisor[settings.loss_reduction], (each, taken)

        gradient, (each, taken) = jax.grad(loss, has_aux=True)(online)
        gradient = self.packing.pack(gradient)
        weights, optimizer = self._optimizer.apply(
            learner.weights, learner.optimizer, gradient, learning_rate
        )
        learner = learner._replace(
            weights=weights, optimizer=optimizer, gradient=gradient, key=randomness.advance(key)
        )
        if settings.target == "soft":
            follow = jax.tree.map(lambda t, w: t + settings.tau * (w - t), learner.target, weights)
            learner = learner._replace(target=follow)

        value = self._expected(taken)
        if self._support is None:
            goal = target[:, 0, 0]
            error = jnp.abs(value - goal[:, None]).mean(1)
        else:
            goal, error = target[:, 0] @ self._support, jnp.maximum(each, 0)
        in_units = [unit * x for x in (goal, value.mean(1), next_value)]
        table = jnp.stack([each, *in_units, batch.rewards[0]])
        means = jnp.where(valid, table, 0).sum(1) / count
        return learner, error, jnp.stack([means, jnp.where(valid, table, -jnp.inf).max(1)])

    def targets(self, learner: Learner, batch: Transitions, key: Array) -> tuple[Array, Array]:
        """What Q should be [N, 1, atoms], and the value at each window's end [N], in units."""
        fields = self.inputs(learner.normalizer, batch.end)
        judge = learner.weights if learner.target is None else learner.target
        q = self._run(self.packing.unpack(judge), fields, randomness.fold(key, 0)).q
        chooser = q
        if self.settings.double and learner.target is not None:
            online = self.packing.unpack(learner.weights)
            chooser = self._run(online, fields, randomness.fold(key, 1)).q
        best = pick(q, best_action(self._expected(chooser), batch.end_mask))
        rewards = batch.rewards / self._unit(learner.reward_size)
        total, discount = n_step_return(
            rewards, batch.length, batch.terminated, self.settings.gamma
        )
        value = self._expected(best).mean(1)
        if self._support is None:
            return (total + discount * value)[:, None, None], value
        points = total[:, None] + discount[:, None] * self._support
        return project(points, jax.nn.softmax(best).mean(1), self._support)[:, None], value

    def end_round(self, learner: Learner) -> Learner:
        """Makes the hard copy if one falls due before the weights next change."""
        if self.settings.target != "hard":
            return learner
        left = learner.until_sync - self.settings.train_every
        target = jax.tree.map(partial(jnp.where, left < 0), learner.weights, learner.target)
        left = jnp.where(left < 0, left % self.settings.target_every, left)
        return learner._replace(target=target, until_sync=left)

    def inspect(self, learner: Learner, stacks: Observation) -> dict[str, Any]:
        """The network's insides on a batch, each [N, ...], for the statistics."""
        fields = self.inputs(learner.normalizer, stacks)
        output = self._run(self.packing.unpack(learner.weights), fields, None)
        unit = self._unit(learner.reward_size)
        activations = {name: values.T for name, values in output.activations.items()}
        seen = {"q": unit * self._expected(output.q), "activations": activations}
        if output.state_value is not None:
            seen["state_value"] = unit * self._expected(output.state_value)
        return seen

    def _run(self, weights: Any, fields: list[Array], key: Array | None) -> QOutput:
        network: QNetwork = eqx.combine(weights, self._static)
        return network(fields, key)

    def _expected(self, q: Array) -> Array:
        """[..., atoms] to [...]."""
        return q[..., 0] if self._support is None else (jax.nn.softmax(q) * self._support).sum(-1)

    def _unit(self, reward_size: Array) -> Array:
        """The reward that an output of 1 stands for."""
        return jnp.where(reward_size > 0, reward_size, 1) / self.settings.reward_scale

    def _calibrate(self, learner: Learner, batch: Transitions) -> Learner:
        """Moves the running statistics, and keeps Q unchanged where its unit changes.

        The second part is the output-preserving step of PopArt (van Hasselt et al., 2016).
        """
        updates = jnp.minimum(learner.updates + 1, _LONGEST_MEMORY)
        share = 1 / updates.astype(np.float32)
        normalizer = self.inputs.update(learner.normalizer, batch.start, share)
        learner = learner._replace(normalizer=normalizer, updates=updates)
        old = learner.reward_size
        if self._support is not None and not self.settings.value_limit:
            return learner._replace(reward_size=jnp.maximum(old, jnp.abs(batch.rewards).max()))
        if self._support is not None or not self.settings.normalize_rewards:
            return learner
        square = jnp.square(batch.rewards).sum() / jnp.maximum(batch.length.sum(), 1)
        new = jnp.sqrt((1 - share) * jnp.square(old) + share * square)
        # Until a reward is seen, all that the output layer has learnt is noise.
        ratio = jnp.where(new > 0, old / new, 1)

        def rescale(packed: Packed) -> Packed:
            pairs = zip(packed.arrays, self._is_output, strict=True)
            return Packed(tuple(a if f is None else jnp.where(f, a * ratio, a) for a, f in pairs))

        target = None if learner.target is None else rescale(learner.target)
        return learner._replace(weights=rescale(learner.weights), target=target, reward_size=new)


def _support(settings: QSettings) -> Tensor:
    even = np.linspace(-1, 1, settings.atoms)
    if settings.value_limit:
        return (settings.reward_scale * settings.value_limit * even).astype(np.float32)
    horizon = 1 / max(1 - settings.gamma, 1e-3)
    return (settings.reward_scale * np.sinh(np.arcsinh(horizon) * even)).astype(np.float32)
