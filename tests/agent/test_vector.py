import gymnasium
import numpy as np
import pytest
from probes import LINE, TWO, Counter, plain, stored_transitions

import tolman

EPISODE = [(0, 1, 1, False), (1, 2, 2, False), (2, 3, 3, False)]


def make(**settings):
    return tolman.Agent(LINE, TWO, **plain(**settings))


def test_a_batch_skips_the_autoreset_step():
    agent = make()
    envs = gymnasium.vector.SyncVectorEnv([Counter, lambda: Counter(1, terminates=True)])
    obs, _ = envs.reset()
    for _ in range(7):
        obs, *outcome, _ = envs.step(agent.batch.act(obs))
        agent.batch.observe(obs, *outcome)
    assert stored_transitions(agent) == 2 * EPISODE + 4 * [(0, 1, 1, True)]
    assert agent.steps == 10


def test_a_batch_whose_environments_are_reset_by_hand():
    agent = make()
    for step in range(6):
        agent.batch.act(np.full((2, 1), step % 3))
        agent.batch.observe(np.full((2, 1), step % 3 + 1), step % 3 + 1, False, step % 3 == 2)
    assert stored_transitions(agent) == 4 * EPISODE


def test_freezing_and_reward_wrappers_do_not_hide_the_autoreset_step():
    agent = make()
    envs = gymnasium.vector.SyncVectorEnv([Counter] * 2)
    envs = gymnasium.wrappers.vector.TransformReward(envs, lambda reward: reward - 0.5)
    obs, _ = envs.reset()
    for step in range(12):
        agent.learning = step != 3
        obs, *outcome, _ = envs.step(agent.batch.act(obs))
        agent.batch.observe(obs, *outcome)
    assert agent.steps == 18
    with pytest.raises(tolman.EnvError, match="num_envs=2"):
        agent.batch.act(np.zeros((3, 1)))
