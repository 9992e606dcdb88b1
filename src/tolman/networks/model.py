"""A network under training: its state, and what can be done to it."""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.experience import AnyArray
from tolman.maths.optimizers import Optimizer, OptimizerState, OwnOptimizer, UserOptimizer
from tolman.maths.packing import Packed, Packing
from tolman.maths.trees import in_32_bits
from tolman.networks.preprocessing import Normalizer
from tolman.settings.schema import Settings, TargetUpdate
from tolman.stored_names import stored_as

Network = TypeVar("Network")
Extra = TypeVar("Extra")


@stored_as("weights", "target", "optimizer", "gradient", "statistics")
class ModelState(NamedTuple):
    weights: Packed
    target: Packed | None
    optimizer: OptimizerState
    gradient: Packed  # the latest: for the histograms, and what A3C's workers send
    statistics: Any = None  # the arrays in the network's attribute of that name


@stored_as("models", "scalars", "normalizer", "updates", "key")
class TrainState(NamedTuple):
    """All that an algorithm has learnt."""

    models: dict[str, ModelState]
    variables: dict[str, AnyArray]  # the algorithm's other arrays: counters, running statistics
    normalizer: Normalizer  # of the observations
    updates: AnyArray  # int32 []: how many the running statistics average over
    key: AnyArray


class Model(Generic[Network]):
    """One network of a `TrainState`, with its own optimiser and, optionally, a target network.

    A network's attribute `statistics` is kept and stored, but gets no gradient. The layers in its
    `value_heads` are rescaled when the unit of value changes.
    """

    def __init__(
        self,
        name: str,
        build: Callable[[np.random.Generator], Network],
        settings: Settings,
        target_update: TargetUpdate | None = None,
        optimizer: UserOptimizer | None = None,
    ) -> None:
        self._name, self._build, self._target_update = name, build, target_update
        self.example = in_32_bits(build(np.random.default_rng(0)))
        weights, self._static = eqx.partition(_bare(self.example), eqx.is_inexact_array)
        self.packing: Packing[Any] = Packing(weights)
        self._optimizer = (
            OwnOptimizer(optimizer, settings, self.packing)
            if settings.optimizer == "custom"
            else Optimizer(settings)
        )
        self._l1, self._l2 = settings.l1_penalty, settings.l2_penalty
        flags = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), weights)
        for head in getattr(flags, "value_heads", ()):
            head.weight[:] = head.bias[:] = 1
        self._in_head = [f > 0 if f.any() else None for f in self.packing.pack(flags).arrays]

    def init(self, rng: np.random.Generator) -> ModelState:
        """In NumPy."""
        network = in_32_bits(self._build(rng))
        trained = eqx.filter(_bare(network), eqx.is_inexact_array)
        weights = self.packing.pack(jax.tree.map(np.array, trained))
        target = jax.tree.map(np.copy, weights) if self._target_update else None
        statistics = jax.tree.map(np.array, getattr(network, "statistics", None))
        optimizer = self._optimizer.init(weights)
        return ModelState(weights, target, optimizer, self.packing.zeros(), statistics)

    def online(self, state: TrainState) -> Network:
        own = state.models[self._name]
        return self._network(self.packing.unpack(own.weights), own)

    def target(self, state: TrainState) -> Network:
        """The target network, or the online one if there is none."""
        own = state.models[self._name]
        return self._network(self.packing.unpack(own.target or own.weights), own)

    def step(
        self,
        state: TrainState,
        loss: Callable[[Network], tuple[Array, Extra]],
        learning_rate: Array,
    ) -> tuple[TrainState, Extra]:
        """One step of the optimiser on `loss(network)`. Passes on the second of its results."""
        own = state.models[self._name]
        weights = self.packing.unpack(own.weights)
        gradient, extra = jax.grad(lambda w: loss(self._network(w, own)), has_aux=True)(weights)
        if self._l1 or self._l2:
            gradient = jax.tree.map_with_path(self._penalized, gradient, weights)
        return self.apply(state, self.packing.pack(gradient), learning_rate), extra

    def step_if(
        self,
        is_due: Array | bool,
        state: TrainState,
        loss: Callable[[Network], tuple[Array, None]],
        learning_rate: Array,
    ) -> TrainState:
        """`step`, which costs nothing unless it `is_due`."""

        def stepped() -> ModelState:
            return self.step(state, loss, learning_rate)[0].models[self._name]

        same = state.models[self._name]
        own = stepped() if is_due is True else jax.lax.cond(is_due, stepped, lambda: same)
        return self._with(state, **own._asdict())

    def with_statistics(self, state: TrainState, statistics: Any) -> TrainState:
        return self._with(state, statistics=statistics)

    def constrain(self, state: TrainState, change: Callable[[Network], Network]) -> TrainState:
        """Puts the online weights through `change`, as a projection after a step does."""
        weights = self.packing.unpack(state.models[self._name].weights)
        return self._with(state, weights=self.packing.pack(change(weights)))

    def apply(self, state: TrainState, gradient: Packed, learning_rate: Array) -> TrainState:
        own = state.models[self._name]
        weights, moments = self._optimizer.apply(
            own.weights, own.optimizer, gradient, learning_rate
        )
        state = self._with(state, weights=weights, optimizer=moments, gradient=gradient)
        return self.move_target(
            state, self._target_update.each_update if self._target_update else 0
        )

    def move_target(self, state: TrainState, share: float, when: Array | bool = True) -> TrainState:
        """Moves the target network that `share` of the way to the online one."""
        own = state.models[self._name]
        if own.target is None or not share:
            return state

        def move(target: Array, online: Array) -> Array:
            moved = online if share == 1 else target + share * (online - target)
            return moved if when is True else jnp.where(when, moved, target)

        return self._with(state, target=jax.tree.map(move, own.target, own.weights))

    def rescale(self, state: TrainState, ratio: Array) -> TrainState:
        """Multiplies the values by `ratio`, for when their unit changes.

        This is the output-preserving step of PopArt (van Hasselt et al., 2016).
        """

        def rescaled(array: AnyArray, flags: AnyArray | None) -> AnyArray:
            return array if flags is None else jnp.where(flags, array * ratio, array)

        weights, target = (
            packed and Packed(tuple(map(rescaled, packed.arrays, self._in_head)))
            for packed in state.models[self._name][:2]
        )
        return self._with(state, weights=weights, target=target)

    def unpacked(self, own: ModelState) -> Any:
        """With a network in the place of each packed copy of the weights."""
        return jax.tree.map(
            lambda node: self.packing.unpack(node) if _is_packed(node) else node,
            own,
            is_leaf=_is_packed,
        )

    def packed(self, unpacked: Any) -> ModelState:
        layout = self._optimizer.init(zeros := self.packing.zeros())
        like = ModelState(
            zeros, unpacked.target if unpacked.target is None else zeros, layout, zeros
        )
        own = jax.tree.map(
            lambda place, tree: self.packing.pack(tree) if _is_packed(place) else tree,
            like,
            unpacked._replace(statistics=None),
            is_leaf=_is_packed,
        )
        return ModelState(*own)._replace(statistics=unpacked.statistics)

    def _with(self, state: TrainState, **changes: Any) -> TrainState:
        own = state.models[self._name]._replace(**changes)
        return state._replace(models=state.models | {self._name: own})

    def _penalized(self, path: tuple[Any, ...], gradient: Array, weight: Array) -> Array:
        is_bias = weight.ndim < 2 or getattr(path[-1], "name", "") in ("bias", "gain")
        return gradient if is_bias else gradient + self._l1 * jnp.sign(weight) + self._l2 * weight

    def _network(self, weights: Any, own: ModelState) -> Network:
        network: Network = eqx.combine(weights, self._static)
        return network if own.statistics is None else _carrying(network, own.statistics)


def _is_packed(node: object) -> bool:
    return isinstance(node, Packed)


def _carrying(network: Network, statistics: Any) -> Network:
    changed: Network = eqx.tree_at(
        lambda each: each.statistics, network, statistics, is_leaf=lambda node: node is None
    )
    return changed


def _bare(network: Network) -> Network:
    return network if getattr(network, "statistics", None) is None else _carrying(network, None)
