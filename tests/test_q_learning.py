"""The update, on networks whose outputs are set by hand."""

import equinox as eqx
import jax
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal
from probes import LINE, Noise, assert_identical, network_of, plain, play, scrambled

import tolman
from tolman.algorithms.exploration import HeldAction, explore
from tolman.experience import Observation, Transitions
from tolman.maths import randomness
from tolman.networks import convolution, layers

KEY = randomness.make_key(0)


def algorithm_with(online, target=None, actions=spaces.Discrete(3), **settings):  # noqa: B008
    """The head's weights start at zero, so its biases are the outputs."""
    agent = tolman.Agent(LINE, actions, **plain(gamma=0.5, **settings))
    algorithm, learner = agent._runtime.core.algorithm, agent._runtime.get_state()
    algorithm.q.online(learner.models["q"]).head.bias[:] = online
    if learner.models["q"].target is not None:
        algorithm.q.target(learner.models["q"]).head.bias[:] = online if target is None else target
    return algorithm, learner


def window(rewards=(0,), mask=(1, 1, 1), terminated=False, copies=1):
    stack = Observation(np.ones((copies, 1, 1), np.float32), ())
    return Transitions(
        start=stack,
        action=np.zeros((copies, 1), np.int32),
        rewards=np.tile(np.float32(rewards)[:, None], copies),
        length=np.full(copies, len(rewards), np.int32),
        end=stack,
        end_mask=np.tile(np.array(mask, bool), (copies, 1, 1)),
        terminated=np.full(copies, terminated),
        weight=np.ones(copies, np.float32),
    )


def target_of(algorithm, learner, batch):
    """As the update itself reports it."""
    statistics = jax.jit(algorithm.update)(learner, batch, 0.0)[2]
    assert np.isfinite(statistics).all()
    return pytest.approx(float(statistics[0, 1]), abs=1e-4)


def test_the_target_skips_illegal_actions():
    assert target_of(*algorithm_with([9, 1, 2]), window(mask=(0, 1, 1))) == 1


def test_masks_work_with_dueling_and_distributional_heads():
    # The atoms are -4, 0 and 4. V is flat, and the three actions are sure of 4, -4 and 0.
    logits = np.concatenate([np.zeros(3), 40 * np.eye(3)[[2, 0, 1]].ravel()])
    settings = {"dueling": True, "distributional": True, "atoms": 3, "value_limit": 4}
    algorithm, learner = algorithm_with(logits, **settings)
    assert target_of(algorithm, learner, window([1], mask=(0, 1, 1))) == 1
    assert target_of(algorithm, learner, window([1])) == 3


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({"double": True}, 1), ({"double": False}, 4), ({"target": "none"}, 2.5)],
)
def test_who_picks_and_who_values_the_next_action(settings, expected):
    assert target_of(*algorithm_with([0, 5, 1], [8, 2, 3], **settings), window()) == expected


def test_n_step_targets():
    algorithm, learner = algorithm_with([8, 8, 8], n_step=3)
    assert target_of(algorithm, learner, window([1, 2])) == 4
    assert target_of(algorithm, learner, window([1, 2], terminated=True)) == 2


@pytest.mark.parametrize(("clip", "expected"), [("none", 199.75), ("sign", 0.5), ("clamp", 0.75)])
def test_rewards_are_clipped_one_by_one_and_scaling_is_undone(clip, expected):
    algorithm, learner = algorithm_with(0, reward_clip=clip, reward_scale=0.01)
    assert target_of(algorithm, learner, window([200, -0.5])) == expected


@pytest.mark.parametrize("streams", [False, True])
def test_dueling_subtracts_each_branch_mean_once(streams):
    actions = spaces.MultiDiscrete([3, 2])
    biases = [10, 1, 2, 6, 4, 0, 999]  # V, then each branch; the last is padding
    algorithm, learner = algorithm_with(
        biases, None, actions, dueling=True, dueling_streams=streams
    )
    q = algorithm.values(learner, window().start, None)[0]
    assert_allclose([*q[0], *q[1, :2]], [8, 9, 13, 12, 8], rtol=1e-6)


@pytest.mark.parametrize(
    ("reduction", "step"), [("mean", 6), ("sum", 12), ("mean_over_actions", 2)]
)
def test_loss_reductions_skip_empty_windows_and_soft_targets_move_biases(reduction, step):
    settings = {"optimizer": "sgd", "max_grad_norm": 0, "loss": "squared", "tau": 0.5}
    algorithm, learner = algorithm_with(0, loss_reduction=reduction, **settings)
    batch = window([3], copies=3)._replace(weight=np.float32([1, 0, 1]))
    learner, errors, _ = jax.jit(algorithm.update)(learner, batch, 1.0)
    assert_allclose(errors, 3)
    assert_allclose(algorithm.q.online(learner.models["q"]).head.bias, [step, 0, 0], rtol=1e-6)
    assert_allclose(algorithm.q.target(learner.models["q"]).head.bias, [step / 2, 0, 0], rtol=1e-6)


def test_a_change_of_reward_unit_leaves_values_alone():
    algorithm, learner = algorithm_with([1, 2, 3], normalize_rewards=True, reward_scale=1)
    learner.scalars["reward_size"] = np.float32(2)
    learner = learner._replace(updates=np.int32(1))
    learner = jax.jit(algorithm.update)(learner, window([14]), 0.0)[0]
    assert learner.scalars["reward_size"] == pytest.approx(10)
    assert_allclose(algorithm.values(learner, window().start, None)[0, 0], [2, 4, 6], rtol=1e-6)


def test_an_automatic_support_covers_the_rewards():
    algorithm, learner = algorithm_with(0, distributional=True, atoms=5)
    statistics = jax.jit(algorithm.update)(learner, window([-700], terminated=True), 0.0)[2]
    assert statistics[0, 1] == pytest.approx(-700, rel=1e-4)


def test_training_every_4_steps_syncs_every_10():
    algorithm, learner = algorithm_with(0, train_every=4, target_every=10)
    end_round, synced = jax.jit(algorithm.end_round), []
    for step in range(0, 44, 4):
        model = learner.models["q"]
        learner.models["q"] = model._replace(weights=jax.tree.map(lambda w: w + 1, model.weights))
        learner = end_round(learner)
        synced += [step] if eqx.tree_equal(*learner.models["q"][:2]) else []
    assert synced == [8, 20, 28, 40]  # the weights that stood at steps 10, 20, 30 and 40


def test_fused_updates_equal_single_ones():
    settings = plain(warmup=900, prioritized=True, target_every=10, updates=2)
    agent = tolman.Agent(LINE, spaces.Discrete(2), **settings)
    play(agent, Noise(), 50)
    runtime = agent._runtime

    def run(*calls):
        learner, ledger = jax.tree.map(np.array, (runtime.learner, runtime.memory.ledger))
        for rounds in calls:
            plan = np.float32([rounds, 0.01, 0.5])
            learner, ledger, _ = runtime.jitted.learn(learner, runtime.memory.rows, ledger, plan)
        return jax.tree.leaves((learner, ledger))

    assert_identical(run(5), run(1, 1, 1, 1, 1))
    assert not np.array_equal(run(5)[0], run(4)[0])


def test_each_copy_has_its_own_coin_and_explores_only_legal_actions():
    greedy, mask = np.full((4000, 1), 2), np.tile([False, True, True], (4000, 1, 1))
    action, _ = explore(greedy, mask, np.zeros(4000, bool), 0.5, None, KEY)
    assert_allclose(np.bincount(action[:, 0]) / 4000, [0, 0.25, 0.75], atol=0.02)


def test_a_held_action_ends_with_its_episode_or_its_legality():
    hold = HeldAction(np.ones((4, 1), np.int32), np.int32([3, 3, 3, 0]))
    mask = np.array([[[1, 1]], [[1, 1]], [[1, 0]], [[1, 1]]], bool)
    first = np.array([0, 1, 0, 0], bool)
    action, hold = explore(np.zeros((4, 1), np.int32), mask, first, 0.0, hold, KEY)
    assert_array_equal(action[:, 0], [1, 0, 0, 0])
    assert_array_equal(hold.remaining, [2, 0, 0, 0])


def test_noisy_weights_differ_by_copy_and_rest_without_a_key():
    layer = layers.Dense(4, 2, layers.Init(0), True, np.random.default_rng(0))
    x = np.ones((4, 2), np.float32)
    assert not layer(x, None).any()
    assert len(np.unique(layer(x, KEY))) == 4


@pytest.mark.parametrize(
    ("shape", "kernel", "stride"), [((3, 9, 13), 3, 2), ((1, 12, 8), 8, 4), ((2, 7, 7), 1, 3)]
)
@pytest.mark.parametrize("on_cpu", [convolution.convolve_by_matmul, convolution.convolve_by_shifts])
def test_the_cpu_convolution_equals_the_native_one(shape, kernel, stride, on_cpu):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((*shape, 2), np.float32)
    weight = rng.standard_normal((5, shape[0], kernel, kernel), np.float32)

    def with_gradients(convolve):
        loss = lambda x, weight: (convolve(x, weight, stride) ** 2).sum()  # noqa: E731
        return convolve(x, weight, stride), *jax.jit(jax.grad(loss, (0, 1)))(x, weight)

    ours, native = map(with_gradients, (on_cpu, convolution.convolve_natively))
    for a, b in zip(ours, native, strict=True):
        assert_allclose(a, b, rtol=1e-3, atol=1e-3)


def test_layer_norm_and_its_gradient_equal_the_plain_formula():
    x, direction = np.random.default_rng(0).standard_normal((2, 3, 5), np.float32)
    results = [jax.vjp(norm, x) for norm in (layers.layer_norm, lambda x: jax.nn.standardize(x, 0))]
    assert_allclose(results[0][0], results[1][0], atol=1e-4)
    assert_allclose(results[0][1](direction)[0], results[1][1](direction)[0], atol=1e-4)


def test_the_target_network_is_a_whole_copy_that_sees_the_same_input():
    pictures = spaces.Box(0, 255, (4, 4, 1), np.uint8)
    agent = tolman.Agent(pictures, spaces.Discrete(3), **plain(gamma=0.5, target_every=10**6))
    algorithm, learner = agent._runtime.core.algorithm, scrambled(agent)
    learner.models["q"] = learner.models["q"]._replace(target=learner.models["q"].weights)
    picture = np.full((1, 1, 4, 4, 1), 200, np.uint8)
    stack = Observation(np.zeros((1, 1, 0), np.float32), (picture,))
    batch, update = window([5])._replace(start=stack, end=stack), jax.jit(algorithm.update)
    expected = 5 + 0.5 * agent.values(picture[0, 0]).max()
    for _ in range(3):
        learner, _, statistics = update(learner, batch, 0.01)
        assert statistics[0, 1] == pytest.approx(expected, rel=1e-5)
    networks = (network_of(agent, learner, "q", part) for part in ("weights", "target"))
    assert not any(jax.tree.leaves(jax.tree.map(np.array_equal, *networks)))
