"""What every algorithm offers to the agent."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.algorithms.model import Model, Trainable
from tolman.experience import Context, Observation, Tensor
from tolman.maths.returns import clip_rewards
from tolman.networks.inputs import Inputs, Normalizer
from tolman.settings.schema import Settings

_LONGEST_MEMORY = 100_000  # running statistics average over at most this many updates


class Learner(NamedTuple):
    models: dict[str, Model]
    scalars: dict[str, Tensor]  # the algorithm's own: the unit of its values, and counters
    normalizer: Normalizer
    updates: Tensor  # int32 []: stops at _LONGEST_MEMORY
    key: Tensor


class Proposal(NamedTuple):
    """The policy's word on B observations, before any exploration from outside."""

    action: Array
    value: Array  # [B], in the rewards' own units; not finite if learning has diverged
    carry: Array | None  # [B, K]
    scores: Array | None  # [B, branches, actions]: Q or probabilities; None if continuous


class Algorithm(ABC):
    statistics: ClassVar[tuple[str, ...]]
    """What an update reports, each as its mean and its maximum. The first is the loss."""
    value_name: ClassVar[str]

    inputs: Inputs
    settings: Settings
    networks: dict[str, Trainable[Any]]
    carry_size = 0

    def init(self, rng: np.random.Generator) -> Learner:
        """A fresh learner, in NumPy."""
        return Learner(
            models={name: network.init(rng) for name, network in self.networks.items()},
            scalars=self._fresh_scalars(),
            normalizer=self.inputs.init(),
            updates=np.zeros((), np.int32),
            key=rng.integers(2**32, size=2, dtype=np.uint32),
        )

    @abstractmethod
    def act(
        self,
        learner: Learner,
        stacks: Observation,
        mask: Array,
        context: Context | None,
        key: Array | None,
    ) -> Proposal:
        """Without a key the agent is frozen, and the action is the greedy one."""

    @abstractmethod
    def values(self, learner: Learner, stacks: Observation, context: Context | None) -> Array:
        """[B, ...], in the rewards' own units."""

    @abstractmethod
    def update(
        self, learner: Learner, batch: Any, learning_rate: Array
    ) -> tuple[Learner, Array, Array]:
        """Also gives errors shaped like `batch.weight`, and the `statistics` [2, K]."""

    def end_round(self, learner: Learner) -> Learner:
        return learner

    @abstractmethod
    def inspect(self, learner: Learner, batch: Any) -> tuple[dict[str, Array], dict[str, Array]]:
        """Outputs [N, ...] whose means are worth logging, and activations [units, ..., N]."""

    @abstractmethod
    def _fresh_scalars(self) -> dict[str, Tensor]: ...

    def _clipped(self, rewards: Array) -> Array:
        return jnp.asarray(clip_rewards(rewards, self.settings.reward_clip, jnp))

    def _one_more(self, learner: Learner) -> Array:
        return jnp.minimum(learner.updates + 1, _LONGEST_MEMORY)

    def _see(
        self, learner: Learner, stacks: Observation, counts: Tensor = None
    ) -> tuple[Learner, Array]:
        """Moves the observations' running moments. Also gives this batch's share in them."""
        updates = self._one_more(learner)
        share = 1 / updates.astype(np.float32)
        normalizer = self.inputs.update(learner.normalizer, stacks, share, counts)
        return learner._replace(normalizer=normalizer, updates=updates), share


def summarize(columns: list[Array], valid: Array) -> Array:
    """The mean and the maximum [2, K] of K columns [N], where they are `valid` [N]."""
    table = jnp.stack(columns)
    means = jnp.where(valid, table, 0).sum(1) / jnp.maximum(valid.sum(), 1)
    return jnp.stack([means, jnp.where(valid, table, -jnp.inf).max(1)])
