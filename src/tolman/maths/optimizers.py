"""The optimisers, as one chain of Optax steps with a named state for each."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax import Array

from tolman.errors import SettingError, stands_for_code
from tolman.maths.packing import Packed, Packing
from tolman.settings.schema import Settings
from tolman.stored_names import stored_as

stored_as("count", "mu", "nu")(optax.ScaleByAdamState)
stored_as("nu")(optax.ScaleByRmsState)
stored_as("mu", "nu")(optax.ScaleByRStdDevState)
stored_as("trace")(optax.TraceState)

UserOptimizer = Any
"""An `optax.GradientTransformation`."""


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


class OwnOptimizer:
    """A user's, which has its own learning rate. It is shown the network, layer by layer."""

    def __init__(self, given: UserOptimizer | None, settings: Settings, packing: Packing[Any]):
        """Without the one that was `given` in training, an agent can only act."""
        clip = optax.clip_by_global_norm(limit) if (limit := settings.max_grad_norm) else None
        self._chain = given and optax.chain(clip or optax.identity(), given)
        self._packing = packing

    def init(self, weights: Packed) -> OptimizerState:
        """A plain list, so that the stored names do not depend on Optax's classes."""
        state = self._chain.init(self._packing.unpack(weights)) if self._chain else None
        return OptimizerState([np.array(leaf) for leaf in jax.tree.leaves(state)], ())

    def apply(
        self, weights: Packed, state: OptimizerState, gradient: Packed, learning_rate: Array
    ) -> tuple[Packed, OptimizerState]:
        if self._chain is None:
            raise lacks_optimizer()
        network, slopes = self._packing.unpack(weights), self._packing.unpack(gradient)
        nesting: Any = jax.tree.structure(jax.eval_shape(self._chain.init, network))
        step, after = self._chain.update(slopes, nesting.unflatten(state.moments), network)
        moved = self._packing.pack(optax.apply_updates(network, step))
        return moved, OptimizerState(jax.tree.leaves(after), ())


def lacks_optimizer() -> SettingError:
    return SettingError(
        "This agent's optimizer is your own, which a file cannot hold. To train on, give it again: "
        "--optimizer file.py:name, or in Python optimizer=..."
    )


def own_optimizer(given: Mapping[str, Any]) -> tuple[dict[str, Any], UserOptimizer | None]:
    """Takes an Optax optimiser, or a schedule as the `learning_rate`, out of some settings."""
    values, optimizer = dict(given), given.get("optimizer")
    if callable(schedule := given.get("learning_rate")):
        if optimizer is not None:
            raise SettingError(
                "Give the schedule to an Optax optimiser, as in optimizer=optax.sgd(schedule), and "
                "leave `learning_rate` out."
            )
        optimizer = optax.adam(schedule)
        del values["learning_rate"]
    elif callable(optimizer) and not isinstance(optimizer, type) and _is_schedule(optimizer):
        optimizer = optax.adam(optimizer)
    if optimizer == "custom":
        raise stands_for_code("optimizer")
    if optimizer is None or isinstance(optimizer, str):
        return values, None
    if not isinstance(optimizer, optax.GradientTransformation):
        raise SettingError(
            f"optimizer takes a name, or what optax.adamw(3e-4) gives, not {optimizer!r:.100}."
        )
    return values | {"optimizer": "custom"}, optimizer


def _is_schedule(function: Callable[[int], Any]) -> bool:
    """As `optimizer`, when a run is opened again. `optax.adam` itself would pass for one."""
    try:
        return np.ndim(function(0)) == 0
    except TypeError:
        return False
