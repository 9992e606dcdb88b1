import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from probes import KEY

from tolman.networks import convolution, layers


def test_noisy_weights_differ_by_stream_and_rest_without_a_key():
    layer = layers.Dense(4, 2, layers.Init(0), True, np.random.default_rng(0))
    x = np.ones((4, 2), np.float32)
    assert not layer(x, None).any()
    assert len(np.unique(layer(x, KEY))) == 4


@pytest.mark.parametrize(
    ("shape", "kernel", "stride"), [((3, 9, 13), 3, 2), ((1, 12, 8), 8, 4), ((2, 7, 7), 1, 3)]
)
@pytest.mark.parametrize("on_cpu", [convolution.convolve_by_matmul, convolution.convolve_by_shifts])
def test_the_cpu_convolution_equals_the_native_one(shape, kernel, stride, on_cpu):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((*shape, 2), np.float32)
    weight = rng.standard_normal((5, shape[0], kernel, kernel), np.float32)

    def with_gradients(convolve):
        loss = lambda x, weight: (convolve(x, weight, stride) ** 2).sum()  # noqa: E731
        return convolve(x, weight, stride), *jax.jit(jax.grad(loss, (0, 1)))(x, weight)

    ours, native = map(with_gradients, (on_cpu, convolution.convolve_natively))
    for a, b in zip(ours, native, strict=True):
        assert_allclose(a, b, rtol=1e-3, atol=1e-3)


def test_layer_norm_and_its_gradient_equal_the_plain_formula():
    x, direction = np.random.default_rng(0).standard_normal((2, 3, 5), np.float32)
    results = [jax.vjp(norm, x) for norm in (layers.layer_norm, lambda x: jax.nn.standardize(x, 0))]
    assert_allclose(results[0][0], results[1][0], atol=1e-4)
    assert_allclose(results[0][1](direction)[0], results[1][1](direction)[0], atol=1e-4)


def test_batch_norm_and_its_gradient_equal_the_plain_formula():
    x, direction = np.random.default_rng(0).standard_normal((2, 3, 5), np.float32)
    y, backward, moments = jax.vjp(layers.batch_norm, x, has_aux=True)
    plain, plain_backward = jax.vjp(lambda x: jax.nn.standardize(x, 1), x)
    assert_allclose(y, plain, atol=1e-4)
    assert_allclose(backward(direction)[0], plain_backward(direction)[0], atol=1e-4)
    assert_allclose(layers.standardized(x, moments), plain, atol=1e-4)
