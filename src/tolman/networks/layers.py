"""Batched, channel-last layers. Weights are made in NumPy, which needs no compilation."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tolman.experience import Tensor
from tolman.maths import randomness

_NOISE = 0.5  # σ₀ of Fortunato et al. (2018)


def _normal(rng: np.random.Generator, shape: tuple[int, ...], variance: float) -> Tensor:
    fan_in = math.prod(shape[:-1])
    return rng.standard_normal(shape, np.float32) * np.float32(math.sqrt(variance / fan_in))


class Dense(eqx.Module):
    """An affine layer, optionally with factorised Gaussian noise (Fortunato et al., 2018)."""

    weight: Tensor
    bias: Tensor
    weight_noise: Tensor | None
    bias_noise: Tensor | None

    def __init__(
        self, inputs: int, outputs: int, variance: float, noisy: bool, rng: np.random.Generator
    ) -> None:
        self.weight = _normal(rng, (inputs, outputs), variance)
        self.bias = np.zeros(outputs, np.float32)
        spread = _NOISE / math.sqrt(inputs)
        self.weight_noise = np.full_like(self.weight, spread) if noisy else None
        self.bias_noise = np.full_like(self.bias, spread) if noisy else None

    def __call__(self, x: Array, key: Array | None) -> Array:
        """[B, inputs] to [B, outputs]. Each row has its own noise; with no key there is none."""
        y: Array = x @ self.weight + self.bias
        if key is None or self.weight_noise is None:
            return y
        noise = randomness.normal(key, (len(x), sum(self.weight.shape)))
        noise = lax.optimization_barrier(jnp.sign(noise) * jnp.sqrt(jnp.abs(noise)))
        before, after = jnp.split(noise, [x.shape[1]], axis=1)
        noisy: Array = y + after * ((x * before) @ self.weight_noise + self.bias_noise)
        return noisy


class LayerNorm(eqx.Module):
    gain: Tensor
    bias: Tensor

    def __init__(self, width: int) -> None:
        self.gain = np.ones(width, np.float32)
        self.bias = np.zeros(width, np.float32)

    def __call__(self, x: Array) -> Array:
        centred = x - x.mean(-1, keepdims=True)
        scale = lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + 1e-5)
        y: Array = centred * scale * self.gain + self.bias
        return y


class Conv(eqx.Module):
    """A convolution that pads only as much as it needs to leave no pixel out."""

    weight: Tensor  # [kernel, kernel, inputs, outputs]
    bias: Tensor
    stride: int = eqx.field(static=True)

    def __init__(
        self, inputs: int, outputs: int, kernel: int, stride: int, rng: np.random.Generator
    ) -> None:
        self.weight = _normal(rng, (kernel, kernel, inputs, outputs), 2.0)
        self.bias = np.zeros(outputs, np.float32)
        self.stride = stride

    def output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        kernel = len(self.weight)
        sides = (math.ceil(max(side - kernel, 0) / self.stride) + 1 for side in shape[:2])
        return (*sides, len(self.bias))

    def __call__(self, x: Array) -> Array:
        """[B, H, W, inputs] to [B, H', W', outputs]."""
        outputs = self.output_shape(x.shape[1:])
        needed = [(side - 1) * self.stride + len(self.weight) for side in outputs[:2]]
        x = jnp.pad(x, [(0, 0), (0, needed[0] - x.shape[1]), (0, needed[1] - x.shape[2]), (0, 0)])
        y: Array = lax.platform_dependent(
            x,
            self.weight,
            cpu=lambda x, weight: convolve_by_matmul(x, weight, self.stride),
            default=lambda x, weight: convolve_natively(x, weight, self.stride),
        )
        y += self.bias
        return y


def convolve_natively(x: Array, weight: Array, stride: int) -> Array:
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, weight, (stride, stride), "VALID", dimension_numbers=layout)


def convolve_by_matmul(x: Array, weight: Array, stride: int) -> Array:
    """Copies out the patches and multiplies once, which XLA runs far faster on a CPU."""
    batch, height, width, channels = x.shape
    kernel = len(weight)
    tops, lefts = (np.arange(0, side - kernel + 1, stride) for side in (height, width))
    top, left, row = np.meshgrid(tops, lefts, np.arange(kernel), indexing="ij")
    # The barrier keeps XLA from recomputing the input for every patch that overlaps it.
    rows: Any = jax.lax.optimization_barrier(x).reshape(batch, height, width * channels)
    patches = lax.gather(
        rows,
        np.stack([top + row, left * channels], -1).astype(np.int32),
        lax.GatherDimensionNumbers((0, 4), (1,), (1, 2)),
        (batch, 1, kernel * channels),
        mode="promise_in_bounds",
    )
    matrix = weight.reshape(-1, weight.shape[-1])
    return (patches.reshape(-1, len(matrix)) @ matrix).reshape(batch, len(tops), len(lefts), -1)
