"""What carries information across steps, and across the members of a team."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.experience import ActionSpec, AnyArray, Context
from tolman.networks.layers import Dense, Init, product
from tolman.networks.preprocessing import encode_action
from tolman.stored_names import stored_as

_LONGEST_MEMORY = 100


@stored_as("entry", "feedback")
class LSTM(eqx.Module):
    """Its carry is [N, 2 × width]: the outputs, then the cells."""

    entry: Dense
    feedback: AnyArray  # [4 × width, width]
    action_spec: ActionSpec = eqx.field(
        static=True
    )  # of the previous action; empty if it is not seen

    def __init__(
        self, inputs: int, width: int, action_spec: ActionSpec, rng: np.random.Generator
    ) -> None:
        self.action_spec = action_spec
        inputs += action_spec.width
        self.entry = Dense(inputs, 4 * width, Init(1), False, rng)
        # Cells start with memories of 2 to _LONGEST_MEMORY steps (Tallec and Ollivier, 2018).
        keeping = np.linspace(0, math.log(_LONGEST_MEMORY), width)
        self.entry.bias[: 2 * width] = np.concatenate([-keeping, keeping])
        self.feedback = Init(1).draw((4 * width, width), rng)

    @property
    def width(self) -> int:
        return int(self.feedback.shape[1])

    def __call__(self, x: Array, context: Context) -> tuple[Array, Array]:
        """[inputs, T × N] to outputs [width, T × N] and the carry after each step [T, N, K].

        This is the one unroll, for acting (T = 1) and learning. Each episode starts from zeros.
        """
        if self.action_spec != ActionSpec():
            action = encode_action(context.action, self.action_spec)
            action = jnp.where(context.first[..., None], 0, action)
            x = jnp.concatenate([x, action.reshape(x.shape[1], -1).T])

        def step(carry: Array, now: tuple[Array, AnyArray]) -> tuple[Array, Array]:
            entering, first = now
            output, cell = jnp.split(jnp.where(first, 0, carry), 2)
            carry = jnp.concatenate(lstm_step(entering + product(self.feedback, output), cell))
            return carry, carry

        entering = self.entry(x, None).reshape(-1, *context.first.shape).swapaxes(0, 1)
        assert context.carry is not None
        _, carries = jax.lax.scan(step, jnp.asarray(context.carry).T, (entering, context.first))
        outputs = carries[:, : self.width].swapaxes(0, 1).reshape(self.width, -1)
        return outputs, carries.swapaxes(1, 2)


def lstm_step(sums: Array, cell: Array | int) -> tuple[Array, Array]:
    """The output and the cell [width, ...].

    `sums` [4 × width, ...] are for the input, forget and output gates, then the candidate.
    """
    gates, candidate = jnp.split(sums, [len(sums) // 4 * 3])
    admit, keep, show = jnp.split(0.5 + 0.5 * jnp.tanh(0.5 * gates), 3)  # a sigmoid
    new = keep * cell + admit * jnp.tanh(candidate)
    return show * jnp.tanh(new), new


def communicate(x: Array, alive: AnyArray) -> Array:
    """For each member the mean of `x` [width, teams × members] over the others who are `alive`.

    With no other it is zero. This is CommNet (Sukhbaatar, Szlam and Fergus, 2016), equation 2.
    """
    said = jnp.where(alive, x.reshape(len(x), *alive.shape), 0)
    others = alive.sum(1, keepdims=True) - alive
    return ((said.sum(2, keepdims=True) - said) * (1 / jnp.maximum(others, 1))).reshape(x.shape)
