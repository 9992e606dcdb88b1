import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose
from probes import network_of, runtime_of, state_of

import tolman


def test_brain_has_the_originals_start_and_schedules():
    agent = tolman.Agent(spaces.Box(0, 1, (3,)), spaces.Discrete(3), preset="brain")
    network = network_of(agent, state_of(agent), "q")
    layers = [*network.encoder.dense, network.head]
    assert [layer.weight.shape for layer in layers] == [(16, 3 * 3 + 2 * 3), (16, 16), (3, 16)]
    for layer in layers:
        assert 0.9 < np.abs(layer.weight).max() * np.sqrt(layer.weight.shape[1]) <= 1
    clock = runtime_of(agent).clock
    assert_allclose([clock.epsilon for clock.steps in (300, 50_150, 10**6)], [1, 0.525, 0.05])
    assert clock.rates.learning_rate == pytest.approx(0.01 / 1.5)


@pytest.mark.slow
def test_brain_learns_its_demo_in_a_loop_without_episodes():
    rng = np.random.default_rng(0)
    agent = tolman.Agent(spaces.Box(1, 4, (3,)), spaces.Discrete(3, start=1), preset="brain")

    def accuracy(steps):
        right = 0
        for k in rng.integers(1, 4, steps):
            reward = float(agent.act(k + rng.random(3)) == k)
            agent.observe(None, reward)
            right += reward
        return right / steps

    accuracy(5000)
    agent.learning = False
    assert accuracy(500) >= 0.9
