"""Convolutions, with the batch as the last axis. On a CPU they are products of copied patches."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tolman.experience import AnyArray
from tolman.maths.compiling import materialize
from tolman.networks.layers import Init, product
from tolman.stored_names import stored_as


@stored_as("weight", "bias")
class Conv(eqx.Module):
    """A convolution that pads only as much as it needs to leave no pixel out."""

    weight: AnyArray  # [outputs, inputs, kernel, kernel]
    bias: AnyArray
    stride: int = eqx.field(static=True)

    def __init__(
        self, inputs: int, shape: tuple[int, int, int], init: Init, rng: np.random.Generator
    ) -> None:
        outputs, kernel, self.stride = shape
        self.weight = init.draw((outputs, inputs, kernel, kernel), rng)
        self.bias = np.zeros(outputs, np.float32)

    def output_size(self, size: Sequence[int]) -> list[int]:
        kernel = self.weight.shape[-1]
        return [math.ceil(max(side - kernel, 0) / self.stride) + 1 for side in size]

    def __call__(self, x: Array) -> Array:
        """[inputs, H, W, B] to [outputs, H', W', B]."""
        size, kernel = x.shape[1:3], self.weight.shape[-1]
        needed = (np.array(self.output_size(size)) - 1) * self.stride + kernel
        x = jnp.pad(x, [(0, 0), *((0, int(extra)) for extra in needed - size), (0, 0)])
        y = convolve(x, self.weight, self.stride, convolve_by_matmul)
        return y + jnp.expand_dims(self.bias, (1, 2, 3))


def convolve(x: Array, weight: AnyArray, stride: int, on_cpu: Callable[..., Array]) -> Array:
    """Without padding. XLA's own convolution is slow on a CPU, and quick elsewhere."""
    y: Array = lax.platform_dependent(
        x,
        weight,
        cpu=partial(on_cpu, stride=stride),
        default=partial(convolve_natively, stride=stride),
    )
    return y


def convolve_natively(x: Array, weight: Array, stride: int) -> Array:
    layout = ("CHWN", "OIHW", "CHWN")
    return lax.conv_general_dilated(x, weight, (stride, stride), "VALID", dimension_numbers=layout)


def shifted(x: Array, kernel: int, stride: int) -> list[Array]:
    """What each position of a kernel sees of `x` [channels, H, W, B], row by row."""
    height, width = (side - kernel + 1 for side in x.shape[1:3])
    positions = np.ndindex(kernel, kernel)
    return [x[:, i : i + height : stride, j : j + width : stride] for i, j in positions]


def padded(x: Array, margin: int, filling: float = 0) -> Array:
    """On all four sides of [channels, H, W, B]."""
    return jnp.pad(x, [(0, 0), (margin, margin), (margin, margin), (0, 0)], constant_values=filling)


def max_pool(x: Array) -> Array:
    """Over 3×3 windows: [channels, H, W, B] to [channels, H / 2, W / 2, B], rounded up."""
    return reduce(jnp.maximum, shifted(padded(x, 1, -np.inf), 3, 2))


def convolve_by_shifts(x: Array, weight: Array, stride: int) -> Array:
    """One product over all patches: for many channels, where the weights outweigh the picture."""
    patches = jnp.stack(shifted(x, weight.shape[-1], stride), axis=1)
    matrix = weight.reshape(len(weight), -1)
    y: Array = product(matrix, patches.reshape(matrix.shape[1], -1))
    return y.reshape(len(weight), *patches.shape[2:])


def convolve_by_matmul(x: Array, weight: Array, stride: int) -> Array:
    """Copies out the patches and multiplies them, a row at a time: for few channels.

    Columns are first sorted by their remainder modulo the stride. What one weight sees along an
    output row is then one run of memory, and a row's patches are few enough to stay in the cache.
    """
    channels, height, width, batch = x.shape
    kernel, columns = weight.shape[-1], -(-width // stride)
    rows, run = (height - kernel) // stride + 1, (width - kernel) // stride + 1
    x = jnp.pad(x, [(0, 0), (0, 0), (0, columns * stride - width), (0, 0)])
    phases = x.reshape(channels * height, columns, stride, batch)
    pixels = materialize(phases, lambda phases: phases.swapaxes(1, 2)).ravel()
    row, channel, down, across = np.indices((rows, channels, kernel, kernel), np.int32)
    line = (channel * height + row * stride + down) * stride + across % stride
    starts = ((line * columns + across // stride) * batch).reshape(rows, -1, 1)
    y: Array = _multiply_runs(weight.reshape(len(weight), -1), pixels, starts, run * batch)
    return y.swapaxes(0, 1).reshape(len(weight), rows, run, batch)


def _runs(pixels: Array, starts: Array, length: int) -> Array:
    numbers = lax.GatherDimensionNumbers((1,), (), (0,))
    return lax.gather(pixels, starts, numbers, (length,), mode="promise_in_bounds")


@partial(jax.custom_vjp, nondiff_argnums=(3,))
def _multiply_runs(matrix: Array, pixels: Array, starts: Array, length: int) -> Array:
    """[rows, outputs, length]. The gradient is by hand, to copy the runs again, not keep them."""
    y: Array = lax.map(lambda row: matrix @ _runs(pixels, row, length), starts)
    return y


def _multiply_forward(matrix: Array, pixels: Array, starts: Array, length: int) -> tuple[Any, ...]:
    return _multiply_runs(matrix, pixels, starts, length), (matrix, pixels, starts)


def _multiply_backward(length: int, saved: tuple[Array, ...], dy: Array) -> tuple[Any, ...]:
    matrix, pixels, starts = saved
    numbers = lax.ScatterDimensionNumbers((1,), (), (0,))

    def add(sums: tuple[Array, Array], now: tuple[Array, Array]) -> tuple[Any, None]:
        row, dy = now
        spread = lax.scatter_add(sums[1], row, transposed @ dy, numbers, mode="promise_in_bounds")
        return (sums[0] + _runs(pixels, row, length) @ dy.T, spread), None

    transposed = materialize(matrix, jnp.transpose)
    zeros = jnp.zeros_like(transposed), jnp.zeros_like(pixels)
    (to_matrix, to_pixels), _ = lax.scan(add, zeros, (starts, dy))
    return to_matrix.T, to_pixels, None


_multiply_runs.defvjp(_multiply_forward, _multiply_backward)
