"""Calls in another library's manner, from several threads, or after a fork."""

import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from gymnasium import spaces
from probes import LINE, TWO, Counter, bare, network_of, plain, play, posix, scrambled, state_of

import tolman

OBS = np.float32([0])


@pytest.fixture
def agent():
    return tolman.Agent(LINE, TWO, **plain())


@pytest.mark.parametrize(
    "rest", [(1.0, False, {"lives": 3}), (1, 1.0, np.float32([0.3])), (1, -1.0, 0), (1, "no", 0)]
)
def test_arguments_in_another_order_are_refused_and_change_nothing(agent, rest):
    agent.act(OBS)
    with pytest.raises(tolman.UsageError, match="order of the arguments"):
        agent.observe(OBS, *rest)
    agent.observe(OBS, 1, np.float32(0), np.array([1]))
    assert agent.steps == 1
    agent.batch.act([OBS] * 2)
    with pytest.raises(tolman.UsageError, match="order of the arguments"):
        agent.batch.observe([OBS] * 2, *([each] * 2 for each in rest))


@pytest.mark.parametrize("mask", [[0, -np.inf, 0], [0, -1e9, 0], [1, np.nan, 0], [0, 1, 2], "abc"])
def test_masks_in_another_convention_are_refused(mask):
    with pytest.raises(tolman.EnvError, match="1 or true for each action that is allowed"):
        tolman.Agent(LINE, spaces.Discrete(3), **plain()).act(OBS, mask=list(mask))


def test_a_forgotten_mask_is_told_of_once(agent, caplog):
    agent.act(OBS, mask=[1, 0])
    agent.observe(OBS, 0, mask=[1, 1])
    agent.act(OBS)
    assert not caplog.records
    agent.learning = False
    for _ in range(3):
        agent.act(OBS)
    assert ["was given none" in text for text in caplog.messages] == [True]


def test_an_episode_that_ends_without_a_word_is_told_of_once(agent, caplog):
    play(agent, Counter(), 10)
    agent.reset()
    agent.act(OBS)
    agent.observe(None, 0)
    agent.act(OBS + 1)
    assert not caplog.records
    for _ in range(3):
        agent.observe(OBS + 2, 0)
        agent.act(OBS)
    assert ["agent.reset()" in text for text in caplog.messages] == [True]


@pytest.mark.parametrize("preset", ["ppo", "a2c"])
def test_a_policy_gradient_does_not_learn_an_action_that_it_did_not_choose(preset):
    settings = bare(preset, num_envs=1, entropy_weight=0, critic="separate", train_every=32)
    agent = tolman.Agent(LINE, TWO, **settings)
    before = state_of(agent)
    for _ in range(70):
        taken = 1 - agent.act(OBS + 1)
        agent.observe(OBS, taken, True, action=taken)
    heads = [network_of(agent, state, "policy").policy_head for state in (before, state_of(agent))]
    assert state_of(agent).updates == 2
    np.testing.assert_equal(*(jax.tree.leaves(head) for head in heads))


@pytest.fixture
def eager_threads():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(before)


@pytest.mark.usefixtures("eager_threads")
@pytest.mark.parametrize("history", [1, 3])
def test_threads_get_the_right_actions(history, caplog):
    agent = tolman.Agent(LINE, spaces.Discrete(9), **plain(history=history))
    scrambled(agent)
    agent.learning, episodes = False, 9 * np.random.default_rng(0).normal(size=(4, 200, 1))

    def through(episode):
        own = agent.frozen_copy() if history > 1 else agent
        return [own.act(obs) for obs in episode]

    expected = list(map(through, episodes))
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(through, episodes)) == expected
        assert not caplog.records
        list(threads.map(lambda episode: list(map(agent.act, episode)), episodes))
    assert len(np.unique(expected)) > 1
    assert ["frozen_copy" in text for text in caplog.messages] == [True] * (history > 1)


def test_a_frozen_copy_outlasts_the_originals_training(agent):
    scrambled(agent)
    twin, values = agent.frozen_copy(), agent.values(OBS)
    play(agent, Counter(), 40)
    assert (twin.values(OBS) == values).all()
    assert (agent.values(OBS) != values).any()


@posix
@pytest.mark.filterwarnings("ignore:os.fork")
def test_a_forked_child_is_told_to_spawn(agent):
    def child():
        for call in (
            lambda: agent.act(OBS),
            lambda: tolman.evaluate(agent, Counter),
            lambda: tolman.train(Counter, **plain()),
        ):
            with pytest.raises(tolman.UsageError, match="spawn"):
                call()

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0


def test_a_mask_that_cannot_be_used_is_never_dropped_in_silence(agent, caplog):
    with pytest.raises(tolman.EnvError, match="action mask"):
        agent.act(OBS, mask=[[1, 1], [1]])
    agent.act(OBS)
    agent.observe(None, 0.0, mask=[False, True])
    assert "ignores a mask without its observation" in caplog.text


def test_weights_are_given_by_name(agent):
    with pytest.raises(tolman.UsageError, match="takes a dict"):
        agent.set_weights([*agent.get_weights().values()])


def test_only_a_trained_agent_has_schedules_to_restart():
    with pytest.raises(tolman.SettingError, match="trained `agent`"):
        tolman.train(Counter, restart_schedules=True)
