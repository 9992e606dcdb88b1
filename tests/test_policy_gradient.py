"""Advantages, distributions and the update by hand; then probes with known answers."""

import math

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose
from probes import DIAL, LINE, TWO, Counter, Noise, Table, bare, network_of, play

import tolman
from tolman.maths import randomness
from tolman.maths.distributions import Categorical, Gaussian
from tolman.maths.losses import policy_loss
from tolman.maths.optimizers import Optimizer
from tolman.maths.returns import advantages

KEY = randomness.make_key(0)


def column(*values, dtype=np.float32):
    return np.array(values, dtype)[:, None]


@pytest.mark.parametrize(
    ("lambda_", "expected"), [(1, [3.5, 4, 5]), (0.5, [2.1875, 2.75, 5]), (0, [1.5, 1.5, 5])]
)
def test_advantages(lambda_, expected):
    never = column(0, 0, 0, dtype=bool)
    found = advantages(
        column(1, 2, 4), column(0, 1, 1), column(1, 1, 4), never, never, 0.5, lambda_
    )
    assert_allclose(found[:, 0], expected)


@pytest.mark.parametrize(("terminated", "expected"), [(False, [4, 6, 100]), (True, [2, 2, 100])])
def test_nothing_leaks_back_from_the_next_episode(terminated, expected):
    ends, first = column(0, terminated, 0, dtype=bool), column(1, 0, 1, dtype=bool)
    found = advantages(column(1, 2, 100), column(0, 0, 0), column(0, 8, 0), ends, first, 0.5, 1)
    assert_allclose(found[:, 0], expected)


@pytest.mark.parametrize(
    ("ratio", "advantage", "clip", "slope"),
    [
        (1, 2, 0.2, -2),
        (1.5, 2, 0.2, 0),
        (1.5, -2, 0.2, 3),
        (0.5, -2, 0.2, 0),
        (0.5, 2, 0.2, -1),
        (1.5, 2, 0, -3),
    ],
)
def test_the_clip_stops_only_changes_that_have_gone_far_enough(ratio, advantage, clip, slope):
    assert jax.grad(policy_loss)(math.log(ratio), advantage, clip) == pytest.approx(slope)


def test_a_masked_policy_over_two_branches():
    logits = np.tile(np.log(np.float32([[9, 1, 3], [1, 1, 50]])), (4000, 1, 1))
    mask = np.tile(np.array([[0, 1, 1], [1, 1, 0]], bool), (4000, 1, 1))
    policy = Categorical(logits, mask)
    assert_allclose(np.bincount(policy.sample(KEY)[:, 0]) / 4000, [0, 0.25, 0.75], atol=0.02)
    assert policy.mode()[0].tolist() == [2, 0]
    assert_allclose(policy.log_probability(np.tile([2, 1], (4000, 1))), math.log(0.375), rtol=1e-5)
    assert_allclose(policy.entropy(), 0.562335 + math.log(2), rtol=1e-5)
    slope = jax.grad(lambda logits: Categorical(logits, mask).entropy().sum())(logits)
    assert np.isfinite(slope).all()
    assert not slope[~mask].any()


def test_a_gaussian_policy():
    policy = Gaussian(np.tile(np.float32([1, -1]), (4000, 1)), np.log(np.float32([0.5, 2])))
    assert_allclose(policy.log_probability(np.float32([[2, -1]])), -2 - math.log(2 * math.pi), 1e-5)
    assert_allclose(policy.entropy(), 1 + math.log(2 * math.pi), rtol=1e-5)
    drawn = policy.sample(KEY)
    assert_allclose([*drawn.mean(0), *drawn.std(0)], [1, -1, 0.5, 2], atol=0.08)


def test_the_rmsprop_of_a3c_has_its_epsilon_inside_the_root():
    optimizer, weights = Optimizer(tolman.Agent(LINE, TWO, preset="a3c").settings), np.zeros(1, "f")
    weights, _ = optimizer.apply(weights, optimizer.init(weights), np.float32([3]), 1.0)
    assert_allclose(weights, -3 / math.sqrt(0.01 * 9 + 0.1), rtol=1e-5)


def lesson_of(env, steps, prepare=lambda network: None, **settings):
    """The agent's own rollout of `steps`, judged, with no update made."""
    settings = bare("a2c", gamma=0.5, num_envs=1, train_every=steps, **settings)
    agent = tolman.Agent(LINE, TWO, **settings)
    runtime, learner = agent._runtime, agent._runtime.get_state()
    prepare(network_of(agent, learner, "policy"))
    runtime.set_state(learner)
    runtime.clock.next_round = 10**6
    agent.act(play(agent, env, steps)[0])
    rollout, _ = runtime.jitted.draw(runtime.memory, KEY, np.float32(0))
    return agent, *jax.jit(runtime.core.algorithm.judge)(learner, rollout)


@pytest.mark.parametrize(
    ("terminates", "expected"), [(False, [4, 6, 4, 6, 5]), (True, [2, 2, 2, 2, 5])]
)
def test_returns_of_a_real_rollout(terminates, expected):
    def prepare(network):
        network.value_head.bias[:] = 8

    _, _, lesson = lesson_of(Counter(2, terminates), 5, prepare, n_step=5)
    assert_allclose(lesson.target[:, 0], expected)
    assert_allclose(lesson.advantage, lesson.target - 8)


def test_reinforce_uses_whole_episodes_only():
    agent, _, lesson = lesson_of(Counter(3), 5, critic="none", n_step=4)
    assert_allclose(lesson.target[lesson.rollout.weight > 0], [2.75, 3.5, 3])
    with pytest.raises(tolman.UsageError, match="no values"):
        agent.values([0])


@pytest.mark.parametrize(("reduction", "factor"), [("mean", 1), ("sum", 4)])
def test_a_gradient_is_computed_by_one_learner_and_applied_by_another(reduction, factor):
    settings = {"optimizer": "sgd", "max_grad_norm": 0, "value_weight": 0.25, "n_step": 2}
    agent, learner, lesson = lesson_of(Counter(2, True), 4, loss_reduction=reduction, **settings)
    algorithm, other = agent._runtime.core.algorithm, agent._runtime.get_state()
    network_of(agent, other, "policy").value_head.bias[:] = 10
    gradient, _ = jax.jit(algorithm.gradient)(learner, lesson)
    network = network_of(agent, algorithm.apply(other, gradient, 1.0), "policy")
    # Both returns are 2, both values 0, and both actions had a probability of a half.
    assert_allclose(network.value_head.bias, 10 + factor * 0.25 * 2 * 2)
    pushes = 2 * (np.eye(2)[lesson.rollout.action.ravel()] - 0.5).mean(0)
    assert_allclose(network.policy_head.bias, factor * pushes, atol=1e-6)


def test_a_change_of_unit_leaves_differences_of_values_alone():
    def prepare(network):
        network.value_head.weight[:] = 1

    agent, learner, lesson = lesson_of(Counter(3), 5, prepare, normalize_rewards=True, n_step=5)
    algorithm = agent._runtime.core.algorithm
    learner = jax.tree.map(np.array, learner)
    prepare(network_of(agent, learner, "policy"))
    louder = lesson.rollout._replace(reward=50 * lesson.rollout.reward)
    moved, _ = jax.jit(algorithm.judge)(learner, louder)
    assert moved.scalars["return_variance"] > 100 * learner.scalars["return_variance"]
    stacks = jax.tree.map(lambda a: a[:, 0], lesson.rollout.start)
    after, before = (np.diff(algorithm.values(each, stacks, None)) for each in (moved, learner))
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


@pytest.mark.parametrize("unit", [1e-5, 1e5])
def test_a_time_limit_is_not_an_end_at_any_scale(unit):
    settings = {"preset": "ppo", "steps": 8000, "gamma": 0.9, "hidden": 16}
    agent = tolman.train(lambda: Table([[(0, unit), (0, unit)]], limit=5), **settings)
    assert agent.values([0]) == pytest.approx(10 * unit, rel=0.03)


class Locks(gymnasium.Env):
    """Pays each entry of the action. The best of the first branch is masked."""

    observation_space, action_space = LINE, spaces.MultiDiscrete([3, 2], start=[-1, 5])

    def action_masks(self):
        return [1, 1, 0, 1, 1]

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, "f"), {}

    def step(self, action):
        assert action[0] != 1
        return np.zeros(1, "f"), float(action.sum()), True, False, {}


@pytest.mark.parametrize("preset", ["reinforce", "ppo"])
def test_masked_branches_are_learnt(preset):
    agent = tolman.train(Locks, preset=preset, steps=1500, hidden=8)
    assert tolman.evaluate(agent, Locks, episodes=2).mean == 6


def test_a_recurrent_policy_of_continuous_actions_takes_pixels():
    env = Noise(spaces.Box(0, 255, (8, 8, 1), np.uint8), DIAL)
    agent = tolman.train(env, steps=100, recurrent=True, hidden=4, lstm_size=4, after_lstm=())
    assert agent.values(env.show()) != 0
