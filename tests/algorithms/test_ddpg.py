"""DDPG's update and exploration, on networks whose outputs are set by hand."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from probes import (
    DIAL,
    LINE,
    Noise,
    bare,
    network_of,
    play,
    scrambled,
    set_state,
    state_of,
    stored_rows,
    transitions,
    updated,
)

import tolman
from tolman.experience import Action


def ddpg(**settings):
    settings = bare("ddpg", gamma=0.5, optimizer="sgd", max_grad_norm=0, warmup=900, **settings)
    agent = tolman.Agent(LINE, DIAL, **settings)
    return agent, state_of(agent)


def two_steps(terminated=False):
    batch = transitions([1, 2, 0], [1], terminated)
    return batch._replace(action=Action.from_continuous(np.float32([[0.5]])), length=np.int32([2]))


@pytest.mark.parametrize(("terminated", "expected"), [(False, 4), (True, 2)])
def test_the_target_takes_the_lower_of_the_target_critics(terminated, expected):
    agent, state = ddpg(critics=2, tau=0.25)
    for part, biases in {"weights": (1, 3), "target": (20, 8)}.items():
        for critic, bias in zip(
            network_of(agent, state, "critics", part).each, biases, strict=True
        ):
            critic.head.bias[:] = bias
    state, errors, metrics = updated(agent, state, two_steps(terminated), 0)
    assert (metrics["target"], errors[0]) == (expected, expected - 2)
    assert network_of(agent, state, "critics", "target").each[1].head.bias == 6.75


@pytest.mark.parametrize(
    ("bounding", "output", "step"),
    [("invert", 0.5, 1), ("invert", 3, -4), ("squash", 0, 4), ("squash", 20, -34)],
)
def test_the_actors_step(bounding, output, step):
    agent, state = ddpg(bounding=bounding)
    network_of(agent, state, "actor").head.bias[:] = output
    (critic,) = network_of(agent, state, "critics").each
    layer = critic.encoder.dense[0]  # Q = 4 × (action + 10)
    layer.weight[:], layer.bias[:], critic.head.weight[0, 0] = [0, 1], 10, 4
    state, *_ = updated(agent, state, two_steps(), 0)
    assert_allclose(network_of(agent, state, "actor", "gradient").head.bias, -step, atol=1e-5)


def test_the_actor_can_wait_its_turn():
    agent, _ = ddpg(actor_every=2)
    state, changed = scrambled(agent), []
    for _ in range(4):
        before = network_of(agent, state, "actor").head.bias
        state = updated(agent, state, two_steps(), 0.01)[0]
        changed.append(bool(network_of(agent, state, "actor").head.bias != before))
    assert changed == [False, True, False, True]


def test_a_greedy_action_is_in_bounds_and_values_are_its_q():
    agent, state = ddpg(bounding="invert", reward_scale=0.5)
    network_of(agent, state, "actor").head.bias[:] = 50
    critic = network_of(agent, state, "critics").each[0]
    critic.encoder.dense[0].weight[:], critic.head.weight[0, 0] = [0, 1], 3
    set_state(agent, state)
    agent.learning = False
    assert (agent.act([0]).tolist(), agent.values([0])) == ([6], 6)


def test_what_was_really_done_is_stored():
    agent, _ = ddpg()
    agent.act([0])
    agent.observe([1], 0, action=[4])
    action = agent.act([1])
    with pytest.raises(tolman.UsageError, match="not one of"):
        agent.observe([2], 0, action=[7])
    agent.observe([2], 0, True, action=action)
    assert_allclose(
        stored_rows(agent)[0].action.continuous[1:, 0], [0.5, (action[0] - 2) / 4], atol=1e-6
    )
    with pytest.raises(tolman.EnvError, match="continuous"):
        agent.act([0], mask=[1])


def test_the_warm_up_is_uniform():
    actions = np.ravel(play(ddpg(exploration="epsilon")[0], Noise(LINE, DIAL), 800)[1])
    assert_allclose(np.histogram(actions, 4, (-2, 6))[0], 200, atol=40)
