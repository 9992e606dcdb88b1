import jax
import numpy as np
from numpy.testing import assert_array_equal

from tolman.maths.packing import Packing


def test_packing_round_trips_and_gives_views():
    tree = {"a": np.arange(6.0).reshape(2, 3), "b": np.float64(7), "c": np.arange(9), "d": np.True_}
    packing = Packing(tree, largest=6)
    assert len(packing.pack(tree).arrays) == 3
    jax.tree.map(assert_array_equal, packing.unpack(packing.pack(tree)), tree)
    packed = packing.zeros(2)
    packing.unpack(packed)["a"][1, 1, 2] = 5
    assert packed.arrays[0][1].tolist() == [0, 0, 0, 0, 0, 5, 0]
