"""The update, on real rollouts whose returns are known."""

import math

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose
from probes import (
    DIAL,
    LINE,
    TWO,
    Counter,
    Noise,
    Table,
    bare,
    estimates_of,
    hold_updates,
    network_of,
    play,
    rollout_of,
    runtime_of,
    set_state,
    state_of,
    updated,
)

import tolman


def estimated(env, steps, prepare=lambda network: None, **settings):
    """The estimates for the agent's own rollout of `steps`, with no update made."""
    settings = bare("a2c", gamma=0.5, num_envs=1, train_every=steps, **settings)
    agent = tolman.Agent(LINE, TWO, **settings)
    prepare(network_of(agent, state := state_of(agent), "policy"))
    set_state(agent, state)
    hold_updates(agent)
    agent.act(play(agent, env, steps)[0])
    return agent, *estimates_of(agent, state, rollout_of(agent))


@pytest.mark.parametrize(
    ("terminates", "expected"), [(False, [4, 6, 4, 6, 5]), (True, [2, 2, 2, 2, 5])]
)
def test_returns_of_a_real_rollout(terminates, expected):
    def prepare(network):
        network.value_head.bias[:] = 8

    _, _, estimates = estimated(Counter(2, terminates), 5, prepare, n_step=5)
    assert_allclose(estimates.target[:, 0], expected)
    assert_allclose(estimates.advantage, estimates.target - 8)


def test_reinforce_uses_whole_episodes_only():
    agent, _, estimates = estimated(Counter(3), 5, critic="none", n_step=4)
    assert_allclose(estimates.target[estimates.rollout.weight > 0], [2.75, 3.5, 3])
    with pytest.raises(tolman.UsageError, match="no values"):
        agent.values([0])


@pytest.mark.parametrize(("reduction", "factor"), [("mean", 1), ("sum", 4)])
def test_a_gradient_is_computed_from_one_state_and_applied_to_another(reduction, factor):
    settings = {"optimizer": "sgd", "max_grad_norm": 0, "value_weight": 0.25, "n_step": 2}
    agent, state, estimates = estimated(Counter(2, True), 4, loss_reduction=reduction, **settings)
    model, other = runtime_of(agent).core.models["policy"], state_of(agent)
    network_of(agent, other, "policy").value_head.bias[:] = 10
    gradient = updated(agent, state, rollout_of(agent), 0)[0].models["policy"].gradient
    network = network_of(agent, model.apply(other, gradient, 1.0), "policy")
    # Both returns are 2, both values 0, and both actions had a probability of a half.
    assert_allclose(network.value_head.bias, 10 + factor * 0.25 * 2 * 2)
    pushes = 2 * (np.eye(2)[estimates.rollout.action.discrete.ravel()] - 0.5).mean(0)
    assert_allclose(network.policy_head.linear.bias, factor * pushes, atol=1e-6)


def test_a_change_of_unit_leaves_differences_of_values_alone():
    def prepare(network):
        network.value_head.weight[:] = 1

    agent, state, estimates = estimated(Counter(3), 5, prepare, normalize_rewards=True, n_step=5)
    prepare(network_of(agent, state, "policy"))
    louder = estimates.rollout._replace(reward=50 * estimates.rollout.reward)
    moved, _ = estimates_of(agent, state, louder)
    assert moved.variables["return_variance"] > 100 * state.variables["return_variance"]

    def differences(state):
        set_state(agent, state)
        return np.diff([agent.values(obs) for obs in estimates.rollout.obs.vector[:, 0, 0]])

    after, before = differences(moved), differences(state)
    assert before.any()
    assert_allclose(after, before, atol=1e-3)


def test_an_update_comes_before_the_next_choice():
    settings = bare("a2c", num_envs=1, n_step=4, train_every=4, learning_rate=1e3, optimizer="sgd")
    agent = tolman.Agent(LINE, TWO, **settings)
    _, actions = play(agent, Table([[(None, -1), (None, 1)]]), 40)
    assert actions[4:] == [1] * 36


def test_a_round_with_no_finished_episode_is_no_update():
    events, settings = [], bare("reinforce", steps=200, train_every=10, n_step=50, log_every=100)
    tolman.train(lambda: Counter(40), callback=events.append, **settings, eval_every=0)
    lines = [event.metrics for event in events if event.kind == "learning"]
    assert [line["updates"] for line in lines] == [1, 1]
    assert lines[0]["entropy_mean"] == pytest.approx(math.log(2), abs=1e-3)


@pytest.mark.slow
def test_a_recurrent_policy_of_continuous_actions_takes_pixels():
    env = Noise(spaces.Box(0, 255, (8, 8, 1), np.uint8), DIAL)
    agent = tolman.train(env, steps=100, recurrent=True, hidden=4, lstm_size=4, after_lstm=())
    assert agent.values(env.show()) != 0


def test_a_rollout_is_left_once_the_policy_has_moved_too_far():
    def weights(**settings):
        """One batch is a whole rollout, and the first is taken where the policy acted."""
        same = bare("ppo", num_envs=1, train_every=16, batch_size=16, learning_rate=0.1)
        agent = tolman.Agent(LINE, TWO, **same | settings)
        play(agent, Table([[(None, -1), (None, 1)]]), 17)
        return np.array(network_of(agent, state_of(agent), "policy").value_head.bias)

    assert_allclose(weights(epochs=9, max_kl=1e-6), weights(epochs=2), rtol=1e-5)
    assert not np.allclose(weights(epochs=9), weights(epochs=2))
