import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from tolman.maths import randomness


def test_random_draws_are_uniform_and_unrelated():
    def step(key, _):
        draws = [randomness.uniform(randomness.fold(key, purpose), (4,)) for purpose in (0, 1)]
        return randomness.advance(key), jnp.concatenate(draws)

    draws = np.array(jax.lax.scan(step, np.array([2**32 - 9, 0], np.uint32), length=20_000)[1])
    assert 0 < draws.min() < draws.max() < 1
    assert_allclose(np.histogram(draws, 10, (0, 1))[0] / draws.size, 0.1, atol=0.004)
    assert_allclose(np.corrcoef(np.hstack([draws[1:], draws[:-1]]).T), np.eye(16), atol=0.03)
    normal = randomness.normal(randomness.make_key(0), (50_000,))
    assert_allclose([normal.mean(), normal.std()], [0, 1], atol=0.02)


def test_a_key_counts_in_64_bits():
    assert_array_equal(randomness.advance(np.array([2**32 - 1, 7], np.uint32)), [0, 8])
