"""The update, on networks whose outputs are set by hand."""

import equinox as eqx
import jax
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose
from probes import (
    LINE,
    Noise,
    assert_identical,
    network_of,
    plain,
    play,
    runtime_of,
    scrambled,
    set_state,
    state_of,
    transitions,
    updated,
    whole_state,
)

import tolman
from tolman.experience import Observation


def agent_with(online, lagged=None, actions=spaces.Discrete(3), **settings):  # noqa: B008
    """And its state. The head's weights start at zero, so its biases are the outputs."""
    agent = tolman.Agent(LINE, actions, **plain(gamma=0.5, **settings))
    network_of(agent, state := state_of(agent), "q").head.bias[:] = online
    if state.models["q"].target is not None:
        network_of(agent, state, "q", "target").head.bias[:] = online if lagged is None else lagged
    set_state(agent, state)
    return agent, state


def target_of(agent, state, batch):
    """As the update itself reports it."""
    metrics = updated(agent, state, batch, 0)[2]
    assert np.isfinite(list(metrics.values())).all()
    return pytest.approx(float(metrics["target"]), abs=1e-4)


def test_the_target_skips_illegal_actions():
    assert target_of(*agent_with([9, 1, 2]), transitions(mask=(0, 1, 1))) == 1


def test_masks_work_with_dueling_and_distributional_heads():
    # The atoms are -4, 0 and 4. V is flat, and the three actions are sure of 4, -4 and 0.
    logits = np.concatenate([np.zeros(3), 40 * np.eye(3)[[2, 0, 1]].ravel()])
    settings = {"dueling": True, "distributional": True, "atoms": 3, "value_limit": 4}
    agent, state = agent_with(logits, **settings)
    assert target_of(agent, state, transitions([1], mask=(0, 1, 1))) == 1
    assert target_of(agent, state, transitions([1])) == 3


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({"double": True}, 1), ({"double": False}, 4), ({"target": "none"}, 2.5)],
)
def test_who_picks_and_who_values_the_next_action(settings, expected):
    assert target_of(*agent_with([0, 5, 1], [8, 2, 3], **settings), transitions()) == expected


def test_n_step_targets():
    agent, state = agent_with([8, 8, 8], n_step=3)
    assert target_of(agent, state, transitions([1, 2])) == 4
    assert target_of(agent, state, transitions([1, 2], terminated=True)) == 2


@pytest.mark.parametrize(("clip", "expected"), [("none", 199.75), ("sign", 0.5), ("clamp", 0.75)])
def test_rewards_are_clipped_one_by_one_and_scaling_is_undone(clip, expected):
    agent, state = agent_with(0, reward_clip=clip, reward_scale=0.01)
    assert target_of(agent, state, transitions([200, -0.5])) == expected


@pytest.mark.parametrize("streams", [False, True])
def test_dueling_subtracts_each_branch_mean_once(streams):
    actions = spaces.MultiDiscrete([3, 2])
    biases = [10, 1, 2, 6, 4, 0, 999]  # V, then each branch; the last is padding
    agent, _ = agent_with(biases, None, actions, dueling=True, dueling_streams=streams)
    assert_allclose(np.concatenate(agent.values([1])), [8, 9, 13, 12, 8], rtol=1e-6)


@pytest.mark.parametrize(
    ("reduction", "step"), [("mean", 6), ("sum", 12), ("mean_over_actions", 2)]
)
def test_loss_reductions_skip_padding_and_soft_targets_move_biases(reduction, step):
    settings = {"optimizer": "sgd", "max_grad_norm": 0, "loss": "squared", "tau": 0.5}
    agent, state = agent_with(0, loss_reduction=reduction, **settings)
    batch = transitions([3], count=3)._replace(weight=np.float32([1, 0, 1]))
    state, errors, _ = updated(agent, state, batch, 1.0)
    assert_allclose(errors, 3)
    assert_allclose(network_of(agent, state, "q").head.bias, [step, 0, 0], rtol=1e-6)
    assert_allclose(network_of(agent, state, "q", "target").head.bias, [step / 2, 0, 0], rtol=1e-6)


def test_a_change_of_reward_unit_leaves_values_alone():
    agent, state = agent_with([1, 2, 3], normalize_rewards=True, reward_scale=1)
    state.variables["reward_size"] = np.float32(2)
    state = state._replace(updates=np.int32(1))
    state = updated(agent, state, transitions([14]), 0.0)[0]
    assert state.variables["reward_size"] == pytest.approx(10)
    set_state(agent, state)
    assert_allclose(agent.values([1]), [2, 4, 6], rtol=1e-6)


def test_an_automatic_support_covers_the_rewards():
    agent, state = agent_with(0, distributional=True, atoms=5)
    metrics = updated(agent, state, transitions([-700], terminated=True), 0.0)[2]
    assert metrics["target"] == pytest.approx(-700, rel=1e-4)


def test_training_every_4_steps_syncs_every_10():
    agent, state = agent_with(0, train_every=4, target_every=10)
    end_round, synced = jax.jit(runtime_of(agent).core.algorithm.end_round), []
    for step in range(0, 44, 4):
        model = state.models["q"]
        state.models["q"] = model._replace(weights=jax.tree.map(lambda w: w + 1, model.weights))
        state = end_round(state)
        synced += [step] if eqx.tree_equal(*state.models["q"][:2]) else []
    assert synced == [8, 20, 28, 40]  # the weights that stood at steps 10, 20, 30 and 40


def test_fused_updates_equal_single_ones():
    def after(*calls):
        settings = plain(warmup=900, prioritized=True, target_every=10, updates=2)
        agent = tolman.Agent(LINE, spaces.Discrete(2), **settings)
        play(agent, Noise(), 50)
        for rounds in calls:
            runtime_of(agent).learn(rounds)
        return agent

    assert_identical(whole_state(after(5)), whole_state(after(1, 1, 1, 1, 1)))
    assert not np.array_equal(after(5).values([1]), after(4).values([1]))


def test_the_target_network_is_a_whole_copy_that_sees_the_same_input():
    pictures = spaces.Box(0, 255, (4, 4, 1), np.uint8)
    agent = tolman.Agent(pictures, spaces.Discrete(3), **plain(gamma=0.5, target_every=10**6))
    state = scrambled(agent)
    state.models["q"] = state.models["q"]._replace(target=state.models["q"].weights)
    picture = np.full((1, 1, 4, 4, 1), 200, np.uint8)
    stack = Observation(np.zeros((1, 1, 0), np.float32), (picture,))
    batch = transitions([5])._replace(obs=stack, next_obs=stack)
    expected = 5 + 0.5 * agent.values(picture[0, 0]).max()
    for _ in range(3):
        state, _, metrics = updated(agent, state, batch, 0.01)
        assert metrics["target"] == pytest.approx(expected, rel=1e-5)
    networks = (network_of(agent, state, "q", part) for part in ("weights", "target"))
    assert not any(jax.tree.leaves(jax.tree.map(np.array_equal, *networks)))
