"""From the members' action values to their team's."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.experience import AnyArray
from tolman.networks.layers import Dense, Init
from tolman.stored_names import stored_as

_HYPER_WIDTH, _MIXING_WIDTH = 64, 32


@stored_as("embedding", "of_member", "of_team")
class Mixer(eqx.Module):
    """QMIX's (Rashid et al., 2018): a hidden layer, whose positive weights depend on the state.

    A member's weights come from its own features too, and not from its place, so that a team may
    have any size.
    """

    embedding: Dense
    of_member: Dense
    of_team: Dense

    def __init__(self, inputs: int, rng: np.random.Generator) -> None:
        self.embedding = Dense(inputs, _HYPER_WIDTH, Init(2), False, rng)
        self.of_member = Dense(2 * _HYPER_WIDTH, _MIXING_WIDTH, Init(0.1), False, rng)
        self.of_team = Dense(_HYPER_WIDTH, 2 * _MIXING_WIDTH + 1, Init(0.01), False, rng)
        # It starts near the plain sum.
        self.of_member.bias[:] = self.of_team.bias[:_MIXING_WIDTH] = 1

    def __call__(self, q: Array, present: AnyArray, seen: Array) -> Array:
        """`q` and `present` [N, members], and `seen` [N × members, inputs], to [N]."""
        own = jax.nn.relu(self.embedding(seen.T, None)).reshape(-1, *q.shape)
        team = (own * present).sum(2) / jnp.maximum(present.sum(1), 1)
        both = jnp.concatenate([own, jnp.broadcast_to(team[..., None], own.shape)])
        first = jnp.abs(self.of_member(both.reshape(len(both), -1), None)).reshape(-1, *q.shape)
        second, bias, value = jnp.split(
            self.of_team(team, None), [_MIXING_WIDTH, 2 * _MIXING_WIDTH]
        )
        hidden = jax.nn.elu(summed(first * q, present) + bias)
        return ((jnp.abs(second) * hidden).mean(0) + value[0]) * present.any(1)


def summed(each: AnyArray, present: AnyArray) -> Array:
    """VDN's sum over the last axis (Sunehag et al., 2018), in the units of one member's value."""
    return jnp.where(present, each, 0).mean(-1)
