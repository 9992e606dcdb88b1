import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose

from tolman.buffers import priorities
from tolman.maths import randomness


def test_priorities_set_frequencies():
    tree = priorities.build(np.zeros(2000, np.float32))
    leaves = np.array([0, 33, 1999, 5])
    tree = priorities.assign(tree, leaves, np.float32([1, 1, 2, 99]), np.array([1, 1, 1, 0], bool))
    drawn, _ = priorities.sample(tree, randomness.make_key(0), 20_000)
    assert_allclose([np.mean(drawn == leaf) for leaf in leaves], [0.25, 0.25, 0.5, 0], atol=0.01)


def test_an_empty_slot_is_never_drawn_after_millions_of_updates():
    def churn(tree, key):
        leaves = 3 * randomness.below(key, 400, (1000,))
        sizes = 10 ** (12 * randomness.uniform(randomness.fold(key, 0), (1200,)) - 6)
        return priorities.assign(tree, leaves, sizes[leaves], jnp.ones(1000, bool)), None

    keys = randomness.bits(randomness.make_key(0), (2000, 2))
    tree, _ = jax.lax.scan(churn, priorities.build(np.zeros(1200, np.float32)), keys)
    survivors = np.arange(1200) < 6
    tree = priorities.assign(tree, np.arange(1200), np.zeros(1200, np.float32), ~survivors)
    drawn, _ = priorities.sample(tree, randomness.make_key(1), 20_000)
    assert set(np.unique(drawn)) <= {0, 3}
