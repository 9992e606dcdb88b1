"""The general settings that `brain` brought: a window, a prior, penalties and replacement."""

import jax
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal
from probes import LINE, TWO, plain
from test_q_learning import algorithm_with, window

import tolman
from tolman.algorithms.exploration import explore, read_prior
from tolman.experience import Observation
from tolman.maths import randomness

PAIR = spaces.Box(-9, 9, (2,))


@pytest.mark.parametrize(("past_actions", "scale"), [("plain", 1), ("scaled", 2)])
def test_the_window_holds_the_last_states_and_the_actions_between_them(past_actions, scale):
    settings = plain(history=3, past_actions=past_actions, num_envs=1, warmup=100)
    agent = tolman.Agent(PAIR, spaces.Discrete(3), **settings)
    agent.act([1, 2])
    for obs, action in [([3, 4], 2), ([5, 6], 0), ([7, 8], 1)]:
        agent.observe(obs, 0, action=action)
    agent.act([7, 8])
    runtime = agent._runtime
    batch = runtime.core.ring(1).windows(runtime.memory, np.int32([0, 2]), np.int32([0, 0]))
    inputs = runtime.core.inputs
    states, actions = inputs(inputs.init(), batch.end)
    assert_array_equal(states, [[1, 2, 1, 2, 3, 4], [3, 4, 5, 6, 7, 8]])
    assert_array_equal(actions, scale * np.array([[0, 0, 0, 0, 0, 1], [1, 0, 0, 0, 1, 0]]))
    acted_on = Observation(batch.end.vector[1:, 1:], ())
    assert_array_equal(agent._collectors.recorder.actor.past.vector, acted_on.vector)


def test_a_wide_state_does_not_blow_up_the_actions():
    agent = tolman.Agent(spaces.Box(0, 1, (27,)), TWO, preset="brain")
    inputs = agent._runtime.core.inputs
    assert inputs(inputs.init(), inputs.stored(1, 3))[1].max() == 4


def test_it_acts_randomly_until_the_window_is_full():
    settings = plain(history=3, past_actions="plain", warmup=0, epsilon_start=0, epsilon_end=0)
    clock = tolman.Agent(LINE, TWO, **settings)._runtime.clock
    assert [clock.epsilon for clock.steps in range(4)] == [1, 1, 0, 0]


@pytest.mark.parametrize(
    ("mask", "shares"),
    [([1, 1, 1, 1], [0.6, 0.3, 0.1, 0]), ([0, 1, 1, 1], [0, 0.75, 0.25, 0]), ([0, 0, 0, 1],) * 2],
)
def test_random_actions_follow_the_prior_within_the_mask(mask, shares):
    count, prior = 20_000, read_prior((0.6, 0.3, 0.1, 0), (4,))
    masks, greedy = np.tile(np.array(mask, bool), (count, 1, 1)), np.zeros((count, 1), np.int32)
    action, _ = jax.jit(explore)(greedy, masks, None, 1.0, None, randomness.make_key(0), prior)
    assert_allclose(np.bincount(action[:, 0], minlength=4) / count, shares, atol=0.01)


@pytest.mark.parametrize(
    ("actions", "prior", "message"),
    [
        (TWO, (0.2, 0.3, 0.5), "has 3 numbers, but the agent has 2 actions"),
        (TWO, (0.5, 0.6), "must sum to 1, not to 1.1"),
        (TWO, (1.5, -0.5), "action_prior"),
        (spaces.MultiDiscrete([2, 2]), (0.5, 0.5, 0.2, 0.2), "for each entry of the action"),
    ],
)
def test_a_prior_is_checked(actions, prior, message):
    with pytest.raises(tolman.SettingError, match=message):
        tolman.Agent(LINE, actions, preset="brain", action_prior=prior)


def test_penalties_shrink_weights_and_spare_biases():
    settings = {"optimizer": "sgd", "max_grad_norm": 0, "l1_penalty": 0.1, "l2_penalty": 0.5}
    algorithm, learner = algorithm_with([1, 2, 3], **settings)
    before = algorithm.q.online(learner.models["q"])
    unweighted = window()._replace(weight=np.zeros(1, np.float32))
    after = algorithm.q.online(jax.jit(algorithm.update)(learner, unweighted, 0.2)[0].models["q"])
    weight = before.encoder.dense[0].weight
    expected = weight - 0.2 * (0.1 * np.sign(weight) + 0.5 * weight)
    assert_allclose(after.encoder.dense[0].weight, expected, atol=1e-6)
    assert_array_equal(after.head.bias, [1, 2, 3])


def test_brain_has_the_originals_start_and_schedules():
    agent = tolman.Agent(spaces.Box(0, 1, (3,)), spaces.Discrete(3), preset="brain")
    runtime = agent._runtime
    network = runtime.core.algorithm.q.online(runtime.get_state().models["q"])
    layers = [*network.encoder.dense, network.head]
    assert [layer.weight.shape for layer in layers] == [(16, 3 * 3 + 2 * 3), (16, 16), (3, 16)]
    for layer in layers:
        assert 0.9 < np.abs(layer.weight).max() * np.sqrt(layer.weight.shape[1]) <= 1
    clock = runtime.clock
    assert_allclose([clock.epsilon for clock.steps in (300, 50_150, 10**6)], [1, 0.525, 0.05])
    assert clock.learning_rate == pytest.approx(0.01 / 1.5)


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
