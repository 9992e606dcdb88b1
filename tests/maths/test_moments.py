import numpy as np
from numpy.testing import assert_allclose

from tolman.maths.moments import Moments


def test_moments_equal_those_of_all_batches_together():
    data = np.random.default_rng(0).normal([1e4, 0], [1, 1e-6], (5, 20, 2)).astype(np.float32)
    moments = Moments.identity((2,))
    for count, batch in enumerate(data, 1):
        moments = moments.update(batch, 1 / count)
    assert_allclose(moments.mean, data.mean((0, 1), dtype=float), rtol=1e-4)
    assert_allclose(moments.variance, data.var((0, 1), dtype=float), rtol=1e-2)
    assert_allclose(np.std(moments.standardize(data), (0, 1)), 1, rtol=0.03)
