"""The optimisers, as one chain of Optax steps with a named state for each."""

from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax import Array

from tolman.settings.schema import Settings
from tolman.stored_names import stored_as

stored_as("count", "mu", "nu")(optax.ScaleByAdamState)
stored_as("nu")(optax.ScaleByRmsState)
stored_as("mu", "nu")(optax.ScaleByRStdDevState)
stored_as("trace")(optax.TraceState)


@stored_as("moments", "momentum")
class OptimizerState(NamedTuple):
    moments: Any
    momentum: Any


class Optimizer:
    """Clip, precondition, scale by the learning rate, add momentum.

    With the centred preconditioner, that order is the RMSprop of Graves (2013), equations 38-41.
    """

    def __init__(self, settings: Settings) -> None:
        limit, decay, epsilon = settings.max_grad_norm, settings.rms_decay, settings.optimizer_eps
        self._clip = optax.clip_by_global_norm(limit) if limit else optax.identity()
        self._precondition = {
            "adam": optax.scale_by_adam(b2=decay, eps=epsilon),
            "rmsprop": optax.scale_by_rms(decay, epsilon, eps_in_sqrt=True),
            "graves": optax.scale_by_stddev(decay, epsilon, eps_in_sqrt=True),
            "sgd": optax.identity(),
        }[settings.optimizer]
        self._momentum = optax.trace(settings.momentum) if settings.momentum else optax.identity()

    def init(self, weights: Any) -> OptimizerState:
        # Every state starts at zero. Making it in NumPy saves compiling a kernel for each array.
        shapes = jax.eval_shape(
            lambda w: OptimizerState(self._precondition.init(w), self._momentum.init(w)), weights
        )
        state: OptimizerState = jax.tree.map(lambda s: np.zeros(s.shape, s.dtype), shapes)
        return state

    def apply(
        self, weights: Any, state: OptimizerState, gradient: Any, learning_rate: Array
    ) -> tuple[Any, OptimizerState]:
        gradient, _ = self._clip.update(gradient, optax.EmptyState())
        direction, moments = self._precondition.update(gradient, state.moments)
        step = jax.tree.map(lambda d: -learning_rate * d, direction)
        step, momentum = self._momentum.update(step, state.momentum)
        return optax.apply_updates(weights, step), OptimizerState(moments, momentum)
