"""A convolutional LSTM (Shi et al., 2015) over the frames of one stack."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.networks.convolution import Conv, padded
from tolman.networks.layers import Init
from tolman.networks.recurrent import lstm_step
from tolman.stored_names import stored_as


@stored_as("entry", "feedback")
class ConvLSTM(eqx.Module):
    """It starts from zeros for each stack, so it has no state between steps."""

    entry: Conv  # from a frame to the gates
    feedback: Conv  # from the last output to the gates
    frames: int = eqx.field(static=True)

    def __init__(
        self,
        channels: int,
        frames: int,
        shape: tuple[int, int, int],
        init: Init,
        rng: np.random.Generator,
    ) -> None:
        """`channels` are those of all `frames`. `shape` is the entry's channels, kernel, stride."""
        width, kernel, stride = shape
        self.frames = frames
        self.entry = Conv(channels // frames, (4 * width, kernel, stride), init, rng)
        self.entry.bias[width : 2 * width] = 1  # the forget gates start open
        self.feedback = Conv(width, (4 * width, 3, 1), init, rng)

    def output_shape(self, size: tuple[int, ...]) -> tuple[int, ...]:
        """Height, width and channels."""
        return *self.entry.output_size(size), self.feedback.weight.shape[1]

    def __call__(self, x: Array) -> Array:
        """[frames × channels, H, W, B], oldest first, to the last output [width, H', W', B]."""
        frames = jnp.moveaxis(x.reshape(self.frames, -1, *x.shape[1:]), 0, 3)
        entering = self.entry(frames.reshape(*frames.shape[:3], -1))
        entering = jnp.moveaxis(entering.reshape(*entering.shape[:3], self.frames, -1), 3, 0)

        def step(state: tuple[Array, Array], entering: Array) -> tuple[tuple[Array, Array], None]:
            output, cell = state
            return lstm_step(entering + self.feedback(padded(output, 1)), cell), None

        return jax.lax.scan(step, lstm_step(entering[0], 0), entering[1:])[0][0]
