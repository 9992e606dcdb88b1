import numpy as np
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal
from probes import LINE, network_of, plain, state_of, transitions, updated

import tolman


def test_penalties_shrink_weights_and_spare_biases():
    settings = {"optimizer": "sgd", "max_grad_norm": 0, "l1_penalty": 0.1, "l2_penalty": 0.5}
    agent = tolman.Agent(LINE, spaces.Discrete(3), **plain(**settings))
    before = network_of(agent, state := state_of(agent), "q")
    before.head.bias[:] = 1, 2, 3
    unweighted = transitions()._replace(weight=np.zeros(1, np.float32))
    after = network_of(agent, updated(agent, state, unweighted, 0.2)[0], "q")
    weight = before.encoder.dense[0].weight
    expected = weight - 0.2 * (0.1 * np.sign(weight) + 0.5 * weight)
    assert_allclose(after.encoder.dense[0].weight, expected, atol=1e-6)
    assert_array_equal(after.head.bias, [1, 2, 3])
