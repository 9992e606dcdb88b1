"""Layers whose batch is the last axis, so that on a CPU copies and sums run along whole vectors.

Weights are made in NumPy, which needs no compilation.
"""

import math
from functools import partial
from typing import Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tolman.experience import AnyArray
from tolman.maths import randomness
from tolman.maths.moments import Moments
from tolman.networks.weight_limit import claim
from tolman.settings.schema import Activation
from tolman.stored_names import stored_as

_SMALL_BATCH = 128
_LEAST_VARIANCE = 1e-5
_NOISE = 0.5  # σ₀ of Fortunato et al. (2018)


class Init(NamedTuple):
    """How weights start: with this variance, divided by their fan-in."""

    variance: float
    kind: Literal["normal", "uniform"] = "normal"

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        claim(4 * math.prod(shape))
        spread = np.float32(math.sqrt(self.variance / math.prod(shape[1:])))
        if self.kind == "normal":
            return rng.standard_normal(shape, np.float32) * spread
        return (2 * rng.random(shape, np.float32) - 1) * (spread * math.sqrt(3))


@jax.custom_vjp
def product(weight: AnyArray, x: Array) -> Array:
    """`weight @ x`. Its gradient transposes a small batch, which is quicker than the weights."""
    return jnp.matmul(weight, x)


def _product_backward(saved: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    weight, x = saved
    if x.shape[1] > _SMALL_BATCH:
        return dy @ x.T, weight.T @ dy
    return dy @ x.T, lax.optimization_barrier(lax.optimization_barrier(dy.T) @ weight).T


product.defvjp(lambda weight, x: (weight @ x, (weight, x)), _product_backward)


@stored_as("weight", "bias", "weight_noise", "bias_noise")
class Dense(eqx.Module):
    """An affine layer, optionally with factorised Gaussian noise (Fortunato et al., 2018)."""

    weight: AnyArray  # [outputs, inputs]
    bias: AnyArray
    weight_noise: AnyArray | None
    bias_noise: AnyArray | None

    def __init__(
        self, inputs: int, outputs: int, init: Init, noisy: bool, rng: np.random.Generator
    ) -> None:
        self.weight = init.draw((outputs, inputs), rng)
        self.bias = np.zeros(outputs, np.float32)
        spread = _NOISE / math.sqrt(inputs)
        self.weight_noise = np.full_like(self.weight, spread) if noisy else None
        self.bias_noise = np.full_like(self.bias, spread) if noisy else None

    def __call__(self, x: Array, key: AnyArray | None, outputs: slice = slice(None)) -> Array:
        """[inputs, B] to [outputs, B]. Each column has its own noise; with no key, none."""
        y: Array = product(self.weight[outputs], x) + self.bias[outputs, None]
        if key is None or self.weight_noise is None or self.bias_noise is None:
            return y
        noise = randomness.normal(key, (len(x) + len(y), x.shape[1]))
        before, after = jnp.split(jnp.sign(noise) * jnp.sqrt(jnp.abs(noise)), [len(x)])
        spread: Array = self.weight_noise[outputs] @ (x * before) + self.bias_noise[outputs, None]
        return y + after * spread


@jax.custom_vjp
def layer_norm(x: Array) -> Array:
    """Over the first axis, with no gain or bias. The gradient is by hand, for fewer kernels."""
    y: Array = _layer_norm_forward(x)[0]
    return y


def _layer_norm_forward(x: Array) -> tuple[Array, tuple[Array, Array]]:
    centred = x - x.mean(0)
    scale = lax.rsqrt(jnp.square(centred).mean(0) + _LEAST_VARIANCE)
    return centred * scale, (centred * scale, scale)


def _norm_backward(axis: int, saved: tuple[Array, Array], gradient: Array) -> tuple[Array]:
    y, scale = saved
    along = (gradient * y).mean(axis, keepdims=True)
    return (scale * (gradient - gradient.mean(axis, keepdims=True) - y * along),)


layer_norm.defvjp(_layer_norm_forward, partial(_norm_backward, 0))


@jax.custom_vjp
def batch_norm(x: Array) -> tuple[Array, Moments]:
    """Standardises each row of [units, B]. Also gives the moments, which pass no gradient."""
    result: tuple[Array, Moments] = _batch_norm_forward(x)[0]
    return result


def _batch_norm_forward(x: Array) -> tuple[tuple[Array, Moments], tuple[Array, Array]]:
    mean = x.mean(1, keepdims=True)
    moments = Moments(mean, jnp.square(x - mean).mean(1, keepdims=True))
    y = standardized(x, moments)
    return (y, moments), (y, lax.rsqrt(moments.variance + _LEAST_VARIANCE))


def _batch_norm_backward(
    saved: tuple[Array, Array], gradients: tuple[Array, Moments]
) -> tuple[Array]:
    return _norm_backward(1, saved, gradients[0])


batch_norm.defvjp(_batch_norm_forward, _batch_norm_backward)


def standardized(x: Array, moments: Moments) -> Array:
    """What `batch_norm` does, with given moments [units, 1]."""
    return (x - moments.mean) * lax.rsqrt(moments.variance + _LEAST_VARIANCE)


def activate(x: Array, normalized: bool, activation: Activation = "relu") -> Array:
    return jnp.asarray(getattr(jax.nn, activation)(layer_norm(x) if normalized else x))


def scatter_bias(weight: AnyArray, bias: AnyArray, rng: np.random.Generator) -> None:
    """For a layer that is normalised. With zero biases that would erase an input's length, and a
    zero input would leave every unit dead."""
    bias[:] = rng.normal(0, weight.std(), bias.shape)
