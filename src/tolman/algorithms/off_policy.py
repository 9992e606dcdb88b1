"""What Q-learning and DDPG share: the unit of their values, and hard target copies."""

from functools import partial
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.algorithms.base import Algorithm, Learner
from tolman.experience import Tensor, Transitions
from tolman.settings.families import ReplaySettings


class OffPolicy(Algorithm):
    statistics: ClassVar[tuple[str, ...]] = ("loss", "target", "q_taken", "q_next", "reward")
    value_name = "q"

    settings: ReplaySettings

    def end_round(self, learner: Learner) -> Learner:
        """Makes the hard copy if one falls due before the weights next change."""
        if self.settings.target != "hard":
            return learner
        left = learner.scalars["until_sync"] - self.settings.train_every
        copy = partial(jax.tree.map, partial(jnp.where, left < 0))
        models = {
            name: model._replace(target=copy(model.weights, model.target))
            for name, model in learner.models.items()
        }
        left = jnp.where(left < 0, left % self.settings.target_every, left)
        return learner._replace(models=models, scalars=learner.scalars | {"until_sync": left})

    @property
    def _tau(self) -> float:
        return self.settings.tau if self.settings.target == "soft" else 0

    def _fresh_scalars(self) -> dict[str, Tensor]:
        return {
            "reward_size": np.zeros((), np.float32),  # the root mean square
            "until_sync": np.array(self.settings.target_every, np.int32),  # in steps
        }

    def _unit(self, learner: Learner) -> Array:
        """The reward that an output of 1 stands for."""
        size = learner.scalars["reward_size"]
        return jnp.where(size > 0, size, 1) / self.settings.reward_scale

    def _follow_rewards(self, learner: Learner, batch: Transitions, share: Array) -> Learner:
        """Moves the unit, and keeps Q unchanged."""
        if not self.settings.normalize_rewards:
            return learner
        old = learner.scalars["reward_size"]
        square = jnp.square(batch.rewards).sum() / jnp.maximum(batch.length.sum(), 1)
        new = jnp.sqrt((1 - share) * jnp.square(old) + share * square)
        # Until a reward is seen, all that the output layer has learnt is noise.
        ratio = jnp.where(new > 0, old / new, 1)
        models = {
            name: self.networks[name].rescale(model, ratio)
            for name, model in learner.models.items()
        }
        return learner._replace(models=models, scalars=learner.scalars | {"reward_size": new})
