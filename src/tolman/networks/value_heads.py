"""Value heads: what a network's outputs for one action mean, and how they are learnt.

A head has the settings' `head_size` outputs for each action, in the algorithm's unit of value.
"""

from abc import ABC, abstractmethod
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.maths.losses import quantile_loss, td_loss
from tolman.maths.returns import project
from tolman.settings.temporal_difference import HeadSettings


class ValueHead(ABC):
    scales_with_value = True
    """Whether multiplying the outputs multiplies the value, so that its unit can change freely."""

    def mean(self, outputs: Array) -> Array:
        """The value [...] of `outputs` [..., size]."""
        return outputs.mean(-1)

    def target(self, reward: Array, discount: Array, following: Array) -> Array:
        """What is to be learnt [N, size], from `following` outputs [N, branches, size]."""
        return reward[:, None] + discount[:, None] * following.mean(1)

    def target_mean(self, target: Array) -> Array:
        return target.mean(-1)

    @abstractmethod
    def loss(self, outputs: Array, target: Array) -> Array:
        """[...], of `outputs` and a `target` [..., size]."""

    def error(self, outputs: Array, target: Array) -> Array:
        """[...], for prioritised replay."""
        return jnp.abs(self.mean(outputs) - self.target_mean(target))


class ScalarHead(ValueHead):
    def __init__(self, kind: Literal["huber", "squared", "clamped"], threshold: float) -> None:
        self._kind, self._threshold = kind, threshold

    def loss(self, outputs: Array, target: Array) -> Array:
        return td_loss(outputs, target, self._kind, self._threshold).sum(-1)


class CategoricalHead(ValueHead):
    """Logits over fixed returns, the `support` (Bellemare, Dabney and Munos, 2017)."""

    scales_with_value = False

    def __init__(self, support: np.ndarray) -> None:
        self._support = support.astype(np.float32)

    def mean(self, outputs: Array) -> Array:
        return (jax.nn.softmax(outputs) * self._support).sum(-1)

    def target(self, reward: Array, discount: Array, following: Array) -> Array:
        points = reward[:, None] + discount[:, None] * self._support
        return project(points, jax.nn.softmax(following).mean(1), self._support)

    def target_mean(self, target: Array) -> Array:
        return target @ self._support

    def loss(self, outputs: Array, target: Array) -> Array:
        entropy = jax.scipy.special.xlogy(target, target)
        return (entropy - target * jax.nn.log_softmax(outputs)).sum(-1)

    def error(self, outputs: Array, target: Array) -> Array:
        return jnp.maximum(self.loss(outputs, target), 0)


class QuantileHead(ValueHead):
    """Evenly spaced quantiles of the return (Dabney et al., 2018)."""

    def __init__(self, threshold: float) -> None:
        self._threshold = threshold

    def loss(self, outputs: Array, target: Array) -> Array:
        return quantile_loss(outputs, target, self._threshold)


def value_head(settings: HeadSettings) -> ValueHead:
    if settings.quantiles:
        return QuantileHead(settings.loss_threshold * (settings.loss == "huber"))
    if not settings.distributional:
        return ScalarHead(settings.loss, settings.loss_threshold)
    even, horizon = np.linspace(-1, 1, settings.atoms), 1 / max(1 - settings.gamma, 1e-3)
    if settings.value_limit:
        return CategoricalHead(settings.reward_scale * settings.value_limit * even)
    return CategoricalHead(settings.reward_scale * np.sinh(np.arcsinh(horizon) * even))
