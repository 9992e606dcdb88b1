"""Box actions, DDPG's update by hand, and Hover."""

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose
from probes import DIAL, LINE, Noise, bare, network_of, play, scrambled, stored_rows

import tolman
from tolman.algorithms.exploration import drift
from tolman.spaces.actions import Actions
from tolman.experience import Observation, Transitions
from tolman.maths import randomness
from tolman.maths.losses import invert_gradient

BOXES = [
    spaces.Box(np.float32([0.1, -3, 5]), np.float32([0.7, 1e30, 5])),
    spaces.Box(-0.3, 0.1, (2, 2), np.float64),
    spaces.Box(0.1, 0.9, (), np.float16),
    spaces.Box(0, 255, (1,), np.uint8),
    spaces.Box(-(2**63), 2**63 - 1, (1,), np.int64),
]


@pytest.mark.parametrize("box", BOXES, ids=str)
def test_any_finite_box_is_reached_and_never_left(box):
    actions = Actions.of(box)
    chosen = np.float32([-9, -1, 0.25, 1, 9])[:, None].repeat(box.low.size, 1)
    given = actions.to_env(chosen)
    assert all(box.contains(action) for action in actions.each(given))
    assert_allclose(given[[0, 1, 3, 4]].astype(float), [box.low] * 2 + [box.high] * 2, 1e-6, 1e-6)
    assert_allclose(actions.to_env(actions.from_env(given, 5)).astype(float), given, rtol=1e-6)


def test_whole_numbers_are_equally_likely():
    chosen = np.linspace(-1, 1, 3000, dtype=np.float32)[:, None]
    given = Actions.of(spaces.Box(0, 2, (1,), np.int32)).to_env(chosen)
    assert_allclose(np.bincount(given.ravel()), 1000, atol=1)


def test_inverted_gradients():
    action = np.float32([0, 0.5, 0.5, 1, 2, -2])
    assert_allclose(invert_gradient(np.float32([4, 4, -4, 4, 4, -4]), action), [2, 1, -3, 0, -2, 2])


@pytest.mark.parametrize("reversion", [1, 0.15])
def test_noise_is_each_copys_own_and_starts_anew_with_its_episode(reversion):
    before, first = np.full((8000, 1), 2, np.float32), np.arange(8000) < 4000
    new, old = drift(before, first, reversion, randomness.make_key(0)).reshape(2, -1)
    kept = 1 - reversion
    expected = [0, 1, 2 * kept, np.sqrt(1 - kept**2)]
    assert_allclose([new.mean(), new.std(), old.mean(), old.std()], expected, atol=0.05)


def ddpg(**settings):
    settings = bare("ddpg", gamma=0.5, optimizer="sgd", max_grad_norm=0, warmup=900, **settings)
    agent = tolman.Agent(LINE, DIAL, **settings)
    return agent, agent._runtime.core.algorithm, agent._runtime.get_state()


def window(terminated=False):
    stack = Observation(np.ones((1, 1, 1), np.float32), ())
    steps = np.float32([[0.5]]), np.float32([[1], [2], [0]]), np.int32([2])
    return Transitions(stack, *steps, stack, None, np.array([terminated]), np.ones(1, np.float32))


@pytest.mark.parametrize(("terminated", "expected"), [(False, 4), (True, 2)])
def test_the_target_takes_the_lower_of_the_lagged_critics(terminated, expected):
    agent, algorithm, learner = ddpg(critics=2, tau=0.25)
    for part, biases in {"weights": (1, 3), "target": (20, 8)}.items():
        for tower, bias in zip(
            network_of(agent, learner, "critics", part).towers, biases, strict=True
        ):
            tower.head.bias[:] = bias
    learner, errors, statistics = jax.jit(algorithm.update)(learner, window(terminated), 0.0)
    assert (statistics[0, 1], errors[0]) == (expected, expected - 2)
    assert network_of(agent, learner, "critics", "target").towers[1].head.bias == 6.75


@pytest.mark.parametrize(
    ("bounding", "output", "step"),
    [("invert", 0.5, 1), ("invert", 3, -4), ("squash", 0, 4), ("squash", 20, -34)],
)
def test_the_actors_step(bounding, output, step):
    agent, algorithm, learner = ddpg(bounding=bounding)
    network_of(agent, learner, "actor").head.bias[:] = output
    fields, weight = [np.ones((1, 1), np.float32)], np.ones(1, np.float32)
    gradient = algorithm.actor_gradient(learner.models["actor"], fields, weight, lambda a: 4 * a)
    assert_allclose(algorithm.actor.packing.unpack(gradient).head.bias, -step, atol=1e-5)


def test_the_actor_can_wait_its_turn():
    agent, algorithm, _ = ddpg(actor_every=2)
    learner, update, changed = scrambled(agent), jax.jit(algorithm.update), []
    for _ in range(4):
        before = network_of(agent, learner, "actor").head.bias
        learner = update(learner, window(), 0.01)[0]
        changed.append(bool(network_of(agent, learner, "actor").head.bias != before))
    assert changed == [False, True, False, True]


def test_a_greedy_action_is_in_bounds_and_values_are_its_q():
    agent, _, learner = ddpg(bounding="invert", reward_scale=0.5)
    network_of(agent, learner, "actor").head.bias[:] = 50
    critic = network_of(agent, learner, "critics").towers[0]
    critic.encoder.dense[0].weight[:], critic.head.weight[0, 0] = [0, 1], 3
    agent._runtime.set_state(learner)
    agent.learning = False
    assert (agent.act([0]).tolist(), agent.values([0])) == ([6], 6)


def test_what_was_really_done_is_stored():
    agent, _, _ = ddpg()
    agent.act([0])
    agent.observe([1], 0, action=[4])
    action = agent.act([1])
    with pytest.raises(tolman.UsageError, match="not one of"):
        agent.observe([2], 0, action=[7])
    agent.observe([2], 0, True, action=action)
    assert_allclose(stored_rows(agent)[0].action[1:, 0], [0.5, (action[0] - 2) / 4], atol=1e-6)
    with pytest.raises(tolman.EnvError, match="continuous"):
        agent.act([0], mask=[1])


def test_the_warm_up_is_uniform():
    actions = np.ravel(play(ddpg(exploration="epsilon")[0], Noise(LINE, DIAL), 800)[1])
    assert_allclose(np.histogram(actions, 4, (-2, 6))[0], 200, atol=40)


class Aim(gymnasium.Env):
    """Pays most for the action that is shown, in odd units."""

    observation_space, action_space = LINE, DIAL

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wanted = self.np_random.choice([0, 5])
        return np.float32([1e4 + self.wanted]), {}

    def step(self, action):
        return np.float32([1e4]), 1e3 * (10 - (action[0] - self.wanted) ** 2), True, False, {}


@pytest.mark.parametrize(
    "settings",
    [{}, {"preset": "ddpg", "bounding": "invert"}, {"preset": "ppo", "initial_std": 0.15}],
    ids=str,
)
def test_the_best_action_and_its_value_are_learnt(settings):
    agent = tolman.train(Aim, steps=3000, hidden=32, batch_size=32, **settings)
    assert_allclose([agent.act([1e4 + wanted])[0] for wanted in (0, 5)], [0, 5], atol=0.6)
    assert agent.values([1e4]) == pytest.approx(1e4, rel=0.15)


def fly(pilot, seed, steps=6000):
    env, rewards = gymnasium.make("tolman/Hover-v0"), []
    obs, _ = env.reset(seed=seed)
    for _ in range(steps):
        obs, reward, crashed, _, _ = env.step(np.float32(pilot(obs)).clip(-1, 1))
        rewards.append(reward)
        if crashed:
            break
        assert reward == pytest.approx(-np.square(obs[[0, 1, 3, 4]]).sum(), abs=1e-6)
    return len(rewards), sum(rewards)


def test_hover_needs_a_pilot_and_an_early_crash_is_the_worst():
    assert fly(lambda obs: (2 * obs[:2] + 1.5 * obs[3:5]) * [-1, 1], 0, 1000)[0] == 1000
    idle, wild = fly(lambda _: [0, 0], 0), fly(lambda _: [1, 1], 0)
    assert wild[0] < idle[0] < 500
    assert wild[1] < idle[1] < -6000


@pytest.mark.filterwarnings("ignore:.*infinity")
def test_hover_passes_gymnasiums_checks_and_draws():
    env = gymnasium.make("tolman/Hover-v0", render_mode="rgb_array").unwrapped
    check_env(env)
    pictures = [(env.reset(seed=seed), env.render())[1] for seed in (0, 1)]
    assert not np.array_equal(*pictures)
