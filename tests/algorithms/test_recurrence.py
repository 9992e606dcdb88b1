"""An LSTM's state: in acting, in the loss, and across episodes and loads."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from probes import (
    LINE,
    TWO,
    Counter,
    Noise,
    bare,
    collectors_of,
    estimates_of,
    hold_updates,
    plain,
    play,
    rollout_of,
    runtime_of,
    sampled_at,
    scrambled,
    slow,
    stored_rows,
    updated,
)

import tolman

SMALL = {"recurrent": True, "lstm_size": 4, "after_lstm": (4,), "num_envs": 1}
Q = plain(**SMALL, warmup=900, burn_in=3, sequence_length=20)


def acted(settings, steps):
    """An agent that has made no update, and the values that it saw as it acted, by observation."""
    agent, env, seen = tolman.Agent(LINE, TWO, **settings), Noise(), {}
    state = scrambled(agent)
    hold_updates(agent)
    obs, _ = env.reset(seed=0)
    for _ in range(steps + 1):
        seen[float(obs[0])] = agent.values(obs)
        action = agent.act(obs)
        assert collectors_of(agent).recorder.value[0] == pytest.approx(
            np.max(seen[float(obs[0])]), 1e-5
        )
        if len(seen) <= steps:
            obs, reward, *ends, _ = env.step(action)
            agent.observe(obs, reward, *ends)
            obs = env.reset()[0] if any(ends) else obs
    return agent, state, seen


@pytest.mark.parametrize("critic", [slow("shared"), "separate"])
def test_a_policys_loss_sees_what_acting_saw(critic):
    settings = bare("a2c", **SMALL, critic=critic, n_step=8, train_every=32, gae_lambda=0)
    agent, state, seen = acted(settings, 32)
    _, estimates = estimates_of(agent, state, rollout_of(agent))
    rollout = estimates.rollout  # as sequences of 8
    assert rollout.first[1:].any()
    assert not rollout.first[0].all()
    expected = np.vectorize(seen.get)(rollout.obs.vector[..., 0, 0])
    assert_allclose(estimates.target - estimates.advantage, expected, atol=1e-5)
    metrics = updated(agent, state, rollout_of(agent), 0)[2]
    assert_allclose(
        [metrics["value"], metrics["value_max"]], [expected.mean(), expected.max()], atol=1e-5
    )
    # The bootstrap is the value that the actor met next.
    following = np.vectorize(lambda obs: seen.get(obs, np.nan))(rollout.next_obs.vector[..., 0, 0])
    known = ~np.isnan(following)
    assert_allclose(estimates.target[known], (rollout.reward + 0.99 * following)[known], atol=1e-5)


def test_the_q_loss_sees_what_acting_saw_and_the_burn_in_passes_no_gradient():
    agent, state, seen = acted(Q, 40)
    algorithm, batch = runtime_of(agent).core.algorithm, sampled_at(agent, [2, 11], "sequences")
    assert batch.context.first[4:-1].any()
    assert batch.context.carry.any()
    state.models["q"] = state.models["q"]._replace(target=state.models["q"].weights)
    inputs = batch.obs.vector[:, 0]

    def q(inputs):
        obs = batch.obs._replace(vector=inputs[:, None])
        return algorithm.target_q(state, batch._replace(obs=obs))[0][:, 0]

    used = np.array(batch.weight > 0)
    expected = [seen[obs] for obs in inputs[6:46, 0][used].tolist()]
    assert_allclose(jax.jit(q)(inputs)[used], expected, atol=1e-5)
    slope = jax.jit(jax.grad(lambda inputs: q(inputs).sum()))(inputs)
    assert not slope[:6].any()
    assert slope[6:46].any()


def test_the_state_starts_afresh_with_each_episode_and_survives_a_load(tmp_path):
    agent = tolman.Agent(LINE, TWO, **Q)
    scrambled(agent)
    agent.learning = False
    fresh = agent.values([1])
    agent.act([5])
    assert not np.allclose(agent.values([1]), fresh)
    agent.save(tmp_path, replay=False)
    assert_allclose(tolman.load(tmp_path).values([1]), agent.values([1]))
    agent.observe([0], 0, truncated=True)
    assert_allclose(agent.values([1]), fresh)


def test_a_learning_agents_state_survives_without_its_replay(tmp_path):
    agent = tolman.Agent(LINE, TWO, **Q)
    scrambled(agent)
    obs, _ = play(agent, Counter(9), 2)
    agent.save(tmp_path, replay=False)
    light = tolman.load(tmp_path)
    assert_allclose(light.values(obs), agent.values(obs))
    light.act(obs)
    assert stored_rows(light)[0].first.tolist() == [True]
