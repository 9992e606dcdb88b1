"""The user's own loop."""

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_array_equal
from probes import (
    LINE,
    TWO,
    Counter,
    Noise,
    assert_identical,
    plain,
    play,
    runtime_of,
    stored_rows,
    stored_transitions,
    whole_state,
)

import tolman

EPISODE = [(0, 1, 1, False), (1, 2, 2, False), (2, 3, 3, False)]


def make(**settings):
    return tolman.Agent(LINE, TWO, **plain(**settings))


def test_an_overwritten_array_is_copied_and_episodes_stay_apart():
    agent = make()
    play(agent, Counter(), 6)
    assert stored_transitions(agent) == 2 * EPISODE
    assert agent.steps == 6


def test_the_observation_may_come_after_the_reward():
    agent = make()
    agent.act([0])
    agent.observe(None, 200)
    agent.act([1])
    agent.observe(None, -0.5, terminated=True)
    assert stored_transitions(agent) == [(0, 200, 1, False), (1, -0.5, 1, True)]
    agent.act([5])
    with pytest.raises(tolman.UsageError, match="final observation"):
        agent.observe(None, 0, truncated=True)


def test_reset_closes_an_episode_as_truncated():
    agent = make()
    play(agent, Counter(9), 2)
    agent.reset()
    play(agent, Counter(), 3)
    assert stored_transitions(agent) == EPISODE[:2] + EPISODE


def test_logged_actions_are_what_is_stored():
    agent = make()
    agent.act([0])
    for step, action in enumerate([1, 0, 1], 1):
        agent.observe([step], step, truncated=step == 3, action=action)
    assert stored_transitions(agent) == EPISODE
    assert_array_equal(stored_rows(agent)[0].action.discrete[1:, 0], [1, 0, 1])


def test_calls_without_meaning_are_refused_and_change_nothing():
    agent = make()
    with pytest.raises(tolman.UsageError, match="call `act` before"):
        agent.observe([0], 1)
    agent.act([0])
    before = whole_state(agent)
    for call, message in [
        (lambda: agent.observe([1], 1, action=2), "action=2"),
        (lambda: agent.observe([1], np.nan), "step 1 the reward is nan"),
        (lambda: agent.observe([1], [1, 2]), "one number"),
        (lambda: agent.observe([np.inf], 1), "step 1 observation holds inf"),
        (lambda: agent.act([1, 2]), r"shape is \(2,\)"),
        (lambda: agent.act([1], mask=[0, 0]), "allows no action"),
        (lambda: agent.act([1], mask=[1]), "mask has shape"),
    ]:
        with pytest.raises(tolman.TolmanError, match=message):
            call()
        assert_identical(whole_state(agent), before)


def test_a_repeated_action_gets_its_own_rewards():
    agent = make(action_repeat=2)
    _, actions = play(agent, Counter(5), 10)
    assert stored_transitions(agent) == 2 * [(0, 3, 2, False), (2, 7, 4, False), (4, 5, 5, False)]
    assert all(actions[step] == actions[step + 1] for step in (0, 2, 5, 7))
    assert agent.steps == 10


def test_a_frozen_agent_is_greedy_and_records_nothing():
    agent = make()
    play(agent, Counter(100), 40)
    before, stored = agent.values([0.5]), stored_transitions(agent)
    agent.learning = False
    play(agent, Noise(), 30)
    assert {agent.act([0.5]) for _ in range(30)} == {before.argmax()}
    assert_array_equal(agent.values([0.5]), before)
    assert (agent.steps, stored_transitions(agent)) == (40, stored)
    agent.learning = True
    play(agent, Counter(), 3)
    assert stored_transitions(agent) == [*stored, (39, 40, 40, False), *EPISODE]


def test_values_and_evaluation_change_nothing():
    agent = make()
    play(agent, Noise(), 40)
    before = whole_state(agent)
    agent.values([3])
    tolman.evaluate(agent, Noise, episodes=2)
    assert_identical(whole_state(agent), before)
    assert agent.learning


@pytest.mark.parametrize("learning", [True, False])
def test_masks_bind_from_either_call(learning):
    agent = make()
    agent.learning = learning
    agent.act([0])
    for _ in range(20):
        agent.observe([0], 0, mask=[0, 1])
        assert agent.act([0]) == 1
        agent.observe([0], 0)
        assert agent.act([0], mask=[True, False]) == 0


def test_a_subset_of_offset_actions():
    space = spaces.Discrete(5, start=-1)
    agent, env = tolman.Agent(LINE, space, **plain(actions=[3, -1])), Noise(LINE, space)
    play(agent, env, 15)
    assert set(env.actions) == {-1, 3}
    assert agent.values([0]).shape == (2,)
    assert {agent.act([0], mask=[1, 1, 1, 1, 0]) for _ in range(10)} == {-1}


def test_a_trained_agent_goes_on_in_a_single_loop_with_its_replay():
    agent = tolman.train(Counter, **plain())
    assert not agent.learning
    agent.learning = True
    play(agent, Counter(), 3)
    assert agent.steps == 1003
    assert runtime_of(agent).buffer.status.streams == 1
    assert np.array(runtime_of(agent).buffer.status.cursors).any()


def test_rewards_and_real_observations_are_stored_as_they_are():
    agent = tolman.Agent(LINE, TWO, **plain())
    for obs, reward in [(0.25, 200), (-1e6, -0.5), (300.5, 0)]:
        agent.act([obs])
        agent.observe(None, reward)
    assert stored_transitions(agent) == [(0.25, 200, -1e6, False), (-1e6, -0.5, 300.5, False)]
