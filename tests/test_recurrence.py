"""The LSTM: by hand, in acting against the loss, and on a task that needs it."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from probes import LINE, TWO, Counter, Noise, Recall, bare, plain, play, scrambled, stored_rows

import tolman
from tolman.experience import Context, ActionSpec
from tolman.maths import randomness
from tolman.networks.recurrent import LSTM

SMALL = {"recurrent": True, "lstm_size": 4, "after_lstm": (4,), "num_envs": 1}
Q = plain(**SMALL, warmup=900, burn_in=3, sequence_length=20)


def test_the_lstm_equals_its_equations():
    rng = np.random.default_rng(0)
    lstm, x = LSTM(2, 3, ActionSpec((2,)), rng), rng.standard_normal((4, 2), np.float32)
    carry, first, action = rng.standard_normal(6, np.float32), [0, 0, 1, 0], [1, 0, 1, 1]
    context = Context(carry[None], np.array(first, bool)[:, None], np.reshape(action, (4, 1, 1)))
    outputs, carries = lstm(x.T, context)
    h, c = carry.reshape(2, 3)
    for t in range(4):
        h, c, seen = (a * (not first[t]) for a in (h, c, np.eye(2)[action[t]]))
        z = lstm.entry.weight @ [*x[t], *seen] + lstm.entry.bias + lstm.feedback @ h
        i, f, o = 1 / (1 + np.exp(-z[:9].reshape(3, 3)))
        c = f * c + i * np.tanh(z[9:])
        h = o * np.tanh(c)
        assert_allclose([*outputs[:, t], *carries[t, 0]], [*h, *h, *c], atol=1e-5)


def acted(settings, steps):
    """An agent that has made no update, and the values that it saw as it acted, by observation."""
    agent, env, seen = tolman.Agent(LINE, TWO, **settings), Noise(), {}
    learner = scrambled(agent)
    agent._runtime.clock.next_round = 10**6
    obs, _ = env.reset(seed=0)
    for _ in range(steps + 1):
        seen[float(obs[0])] = agent.values(obs)
        action = agent.act(obs)
        assert agent._collectors.recorder.value[0] == pytest.approx(np.max(seen[float(obs[0])]), 1e-5)
        if len(seen) <= steps:
            obs, reward, *ends, _ = env.step(action)
            agent.observe(obs, reward, *ends)
            obs = env.reset()[0] if any(ends) else obs
    return agent._runtime, learner, seen


@pytest.mark.parametrize("critic", ["shared", "separate"])
def test_a_policys_loss_sees_what_acting_saw(critic):
    settings = bare("a2c", **SMALL, critic=critic, n_step=8, train_every=32, gae_lambda=0)
    runtime, learner, seen = acted(settings, 32)
    rollout, _ = runtime.jitted.draw(runtime.memory, randomness.make_key(0), np.float32(0))
    assert rollout.first[1:].any()
    assert not rollout.first[0].all()
    _, lesson = jax.jit(runtime.core.algorithm.judge)(learner, rollout)
    expected = np.vectorize(seen.get)(rollout.start.vector[..., 0, 0])
    assert_allclose(lesson.target - lesson.advantage, expected, atol=1e-5)
    statistics = jax.jit(runtime.core.algorithm.gradient)(learner, lesson)[1]
    assert_allclose(statistics[:, 2], [expected.mean(), expected.max()], atol=1e-5)
    # The bootstrap is the value that the actor met next.
    following = np.vectorize(lambda obs: seen.get(obs, np.nan))(rollout.end.vector[..., 0, 0])
    known = ~np.isnan(following)
    assert_allclose(lesson.target[known], (rollout.reward + 0.99 * following)[known], atol=1e-5)


def test_the_q_loss_sees_what_acting_saw_and_the_burn_in_passes_no_gradient():
    runtime, learner, seen = acted(Q, 40)
    algorithm, ring = runtime.core.algorithm, runtime.core.ring(1)
    batch = jax.jit(ring.sequences)(runtime.memory, np.int32([2, 11]), np.int32([0, 0]))
    assert batch.context.first[4:-1].any()
    assert batch.context.carry.any()
    network, inputs = algorithm.q.online(learner.models["q"]), batch.start.vector[:, 0]

    def q(inputs):
        return algorithm.at_starts(network, [inputs], batch.context, None)[:, 0, :, 0]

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


@pytest.mark.parametrize(
    "settings",
    [
        {"preset": "dqn", "steps": 2000, "batch_size": 32, "sequence_length": 8, "burn_in": 2},
        {"preset": "ppo", "steps": 5000, "n_step": 8},
    ],
    ids=["dqn", "ppo"],
)
def test_a_cue_is_remembered(settings):
    small = {
        "recurrent": True,
        "hidden": 8,
        "lstm_size": 8,
        "after_lstm": (),
        "learning_rate": 5e-3,
    }
    agent = tolman.train(lambda: Recall(3), **small, **settings)
    assert tolman.evaluate(agent, lambda: Recall(3), episodes=30).mean == 1


@pytest.mark.slow
def test_a3c_lstm_remembers_too():
    agent = tolman.train(lambda: Recall(3), preset="a3c-lstm", steps=60_000)
    assert tolman.evaluate(agent, lambda: Recall(3), episodes=30).mean == 1
