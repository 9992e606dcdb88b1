"""What the algorithms with a choice of value head, and of an LSTM, have in common."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.algorithms.base import Algorithm, with_variables
from tolman.experience import Action, AnyArray, Batch, Context, Transitions, ends_in_sequences
from tolman.maths.returns import without_outliers
from tolman.maths.trees import take
from tolman.networks.model import TrainState
from tolman.networks.value_heads import ValueHead

Network = Callable[[list[Array], Context | None], Any]
"""Its result has an `output` [B, ...], and with an LSTM the `carries` after each step."""


class ValueLearning(Algorithm):
    _head: ValueHead

    def _at_obs(self, network: Network, obs: list[Array], batch: Transitions) -> Array:
        """The output [N, ...] where each transition starts.

        Along sequences, a burn-in first refreshes the stored state, and passes no gradient
        (Kapturowski et al., 2019).
        """
        if (context := batch.context) is None:
            return jnp.asarray(network(obs, self._heard(batch.weight > 0)).output)
        (burn_in, length), count = self.settings.sequence, context.first.shape[1]

        def unroll(carry: AnyArray | None, start: int, stop: int) -> Any:
            part = Context(carry, *take((context.first, context.action), slice(start, stop)))
            teams = slice(*(step * count // self._team_size for step in (start, stop)))
            part = part._replace(alive=take(context.alive, teams))
            return network(take(obs, slice(start * count, stop * count)), part)

        carry = context.carry
        if burn_in:
            carry = jax.lax.stop_gradient(unroll(carry, 0, burn_in).carries[-1])
        return jnp.asarray(unroll(carry, burn_in, burn_in + length).output)

    def _at_next_obs(self, network: Network, obs: list[Array], batch: Transitions) -> Array:
        """The output [N, ...] where each transition ends."""
        output: Array = network(obs, batch.context or self._heard(~batch.terminated)).output
        if batch.context is None:
            return output
        return output[ends_in_sequences(batch, self.settings.burn_in)]

    def _heard(self, present: AnyArray) -> Context | None:
        """For transitions apart from sequences: which members [N] their teammates hear."""
        if not self.settings.samples_teams:
            return None
        none = np.zeros((0, 0), bool)  # without an LSTM, nothing reads these
        return Context(None, none, Action(none, none), present.reshape(-1, self._team_size))

    def _without_outliers(self, state: TrainState, batch: Batch) -> Batch:
        if self._head.scales_with_value:
            return super()._without_outliers(state, batch)
        if self.settings.value_limit:  # whose support clips them
            return batch
        return batch._replace(reward=without_outliers(jnp.asarray(batch.reward), 0))

    def _follow_rewards(self, state: TrainState, batch: Batch) -> TrainState:
        if self._head.scales_with_value:
            return super()._follow_rewards(state, batch)
        if self.settings.value_limit:
            return state
        # An automatic support is in units of the largest reward.
        size = jnp.maximum(state.variables["reward_size"], jnp.abs(batch.reward).max())
        return with_variables(state, reward_size=size)
