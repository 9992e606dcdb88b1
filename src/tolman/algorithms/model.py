"""One network under training: its state, and what can be done to it."""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.maths.optimizers import Optimizer, OptimizerState
from tolman.maths.packing import Packed, Packing
from tolman.settings.schema import Settings

Network = TypeVar("Network")
Extra = TypeVar("Extra")


class Model(NamedTuple):
    weights: Packed
    target: Packed | None
    optimizer: OptimizerState
    gradient: Packed  # the latest, for the histograms


class Trainable(Generic[Network]):
    def __init__(
        self, build: Callable[[np.random.Generator], Network], settings: Settings, has_target: bool
    ) -> None:
        self._build, self._has_target = build, has_target
        self.example = build(np.random.default_rng(0))
        weights, self._static = eqx.partition(self.example, eqx.is_inexact_array)
        self.packing: Packing[Any] = Packing(weights)
        self._optimizer = Optimizer(settings)
        self._l1, self._l2 = settings.l1_penalty, settings.l2_penalty
        flags = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), weights)
        for head in flags.value_heads:
            head.weight[:] = head.bias[:] = 1
        self._in_head = [f > 0 if f.any() else None for f in self.packing.pack(flags).arrays]

    def init(self, rng: np.random.Generator) -> Model:
        """A fresh model, in NumPy."""
        network = eqx.filter(self._build(rng), eqx.is_inexact_array)
        weights = self.packing.pack(jax.tree.map(np.array, network))
        target = jax.tree.map(np.copy, weights) if self._has_target else None
        return Model(weights, target, self._optimizer.init(weights), self.packing.zeros())

    def online(self, model: Model) -> Network:
        return self._network(self.packing.unpack(model.weights))

    def lagged(self, model: Model) -> Network:
        """The target network, or the online one if there is none."""
        return self._network(self.packing.unpack(model.target or model.weights))

    def gradient(
        self, model: Model, loss: Callable[[Network], tuple[Array, Extra]]
    ) -> tuple[Packed, Extra]:
        differentiate = jax.grad(lambda weights: loss(self._network(weights)), has_aux=True)
        weights = self.packing.unpack(model.weights)
        gradient, extra = differentiate(weights)
        if self._l1 or self._l2:
            gradient = jax.tree.map_with_path(self._penalized, gradient, weights)
        return self.packing.pack(gradient), extra

    def apply(self, model: Model, gradient: Packed, learning_rate: Array, tau: float = 0) -> Model:
        """One step of the optimiser, after which the target moves `tau` of the way."""
        weights, state = self._optimizer.apply(
            model.weights, model.optimizer, gradient, learning_rate
        )
        target = model.target
        if tau:
            target = jax.tree.map(lambda t, w: t + tau * (w - t), target, weights)
        return Model(weights, target, state, gradient)

    def rescale(self, model: Model, ratio: Array) -> Model:
        """Multiplies the values by `ratio`, for when their unit changes.

        This is the output-preserving step of PopArt (van Hasselt et al., 2016).
        """

        def rescaled(array: Array, flags: Any) -> Array:
            return array if flags is None else jnp.where(flags, array * ratio, array)

        weights, target = (
            packed and Packed(tuple(map(rescaled, packed.arrays, self._in_head)))
            for packed in (model.weights, model.target)
        )
        return model._replace(weights=weights or model.weights, target=target)

    def _penalized(self, path: tuple[Any, ...], gradient: Array, weight: Array) -> Array:
        is_bias = weight.ndim < 2 or getattr(path[-1], "name", "") in ("bias", "gain")
        return gradient if is_bias else gradient + self._l1 * jnp.sign(weight) + self._l2 * weight

    def _network(self, weights: Any) -> Network:
        network: Network = eqx.combine(weights, self._static)
        return network
