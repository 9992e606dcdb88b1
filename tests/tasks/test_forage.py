import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from probes import slow

import tolman
from tolman.tasks.forage import Forage, Meadow

TASK = Forage()
STEP = jax.jit(TASK.step)
WALL, FOOD, POISON = range(3)


def meadow(position, heading=0.0, food=(), poison=()):
    """The other items are out of sight."""
    items = np.full(40, -100, np.complex64)
    items[: len(food)], items[20 : 20 + len(poison)] = food, poison
    return Meadow(np.complex64(position), np.float32(heading), items)


def step(state, action=0):
    state, obs, reward, _ = jax.device_get(STEP(state, action, jax.random.key(0)))
    return state, obs.reshape(9, 3), reward


def test_eyes_measure_a_wall():
    _, seen, _ = step(meadow(20 + 25j, math.pi / 2))  # ends 4 below the top
    expected = 1 - 4 / np.cos(0.25 * np.arange(-4, 5)) / 8
    np.testing.assert_allclose(seen[:, WALL], expected, atol=1e-5)
    assert not seen[:, FOOD:].any()


def test_eyes_measure_items_from_left_to_right():
    left = 16 + 15j + 6 * np.exp(1j)
    # The middle eye passes 0.42 from the food's centre, so it meets the rim 0.56 before that.
    state = meadow(
        15 + 15j, food=[22 + 15.42j, 13 + 15j], poison=[left, 16 + 15j + 9 * np.exp(-1j)]
    )
    expected = np.zeros((9, 3))
    expected[4, FOOD], expected[0, POISON] = 1 - 5.44 / 8, 1 - 5.3 / 8
    np.testing.assert_allclose(step(state)[1], expected, atol=1e-5)


def test_the_nearest_thing_hides_the_rest():
    _, seen, _ = step(meadow(15 + 15j, food=[22 + 15j], poison=[20 + 15j]))
    np.testing.assert_allclose(seen[4], [0, 0, 1 - 3.3 / 8], atol=1e-5)
    _, seen, _ = step(meadow(26 + 15j, food=[32 + 15j]))
    np.testing.assert_allclose(seen[4], [1 - 3 / 8, 0, 0], atol=1e-5)
    _, seen, _ = step(meadow(26 + 23j, food=[32 + 23j]))  # past the end of that wall
    np.testing.assert_allclose(seen[4], [0, 1 - 4.3 / 8, 0], atol=1e-5)


@pytest.mark.parametrize(("action", "turn"), list(enumerate([0, 0.25, -0.25, 0.7, -0.7])))
def test_an_action_turns_and_then_moves(action, turn):
    state, _, reward = step(meadow(20 + 15j, 1.0), action)
    assert state.heading == pytest.approx(1 + turn, abs=1e-5)
    assert state.position == pytest.approx(20 + 15j + np.exp(1j * (1 + turn)), abs=1e-5)
    assert reward == 0


def test_what_is_eaten_pays_and_reappears_elsewhere():
    before = meadow(20 + 15j, food=[22.4 + 15j, 21 + 16.4j, 22.6 + 15j], poison=[21 + 14j])
    after, _, reward = step(before)
    assert reward == 2 * 5 - 5
    (moved,) = np.nonzero(after.items != before.items)
    assert moved.tolist() == [0, 1, 20]
    assert (np.abs(after.items[moved] - after.position) > 2.5).all()


def test_it_bounces_off_a_wall():
    state, _, reward = step(meadow(29 + 15j, 0.5))
    assert (state.position, reward) == (29 + 15j, np.float32(-0.25))
    assert state.heading == pytest.approx(math.pi - 0.5, abs=1e-5)


@jax.jit
def wander(chances):
    """Positions, observations and rewards [64, 500, ...] of blind play."""

    def advance(state, key):
        for_action, for_step = jax.random.split(key)
        action = jax.random.categorical(for_action, jnp.log(chances))
        state, obs, reward, _ = TASK.step(state, action, for_step)
        return state, (state.position, obs, reward)

    def episode(keys):
        return jax.lax.scan(advance, TASK.reset(keys[0])[0], keys[1:])[1]

    return jax.vmap(episode)(jax.random.split(jax.random.key(0), (64, 501)))


@pytest.mark.parametrize("chances", [[1, 1, 1, 1, 1], slow([1, 0, 0, 0, 0]), slow([0, 0, 0, 1, 0])])
def test_blind_play_passes_no_wall_and_earns_nothing(chances):
    path, obs, rewards = jax.device_get(wander(np.float32(chances)))
    x, y = path.real, path.imag
    assert min(x.min(), y.min(), 40 - x.max(), 30 - y.max()) > 0.799
    for wall in (10, 30):
        changes_side = (x[:, 1:] > wall) != (x[:, :-1] > wall)
        assert (np.abs(y[:, 1:][changes_side] - 15) > 7).all()
        assert np.hypot(x - wall, np.maximum(np.abs(y - 15) - 7, 0)).min() > 0.799
    assert 0 <= obs.min() < obs.max() <= 1
    assert -20 < rewards.sum(1).mean() < 5


def test_it_is_a_gymnasium_environment_with_a_picture():
    env = TASK.to_gymnasium("rgb_array")
    check_env(env, skip_render_check=True)
    picture = TASK.render(meadow(20 + 15j, food=[5 + 25j], poison=[35 + 5j]))
    assert (picture.shape, picture.dtype) == ((372, 492, 3), np.uint8)
    assert picture[66, 66].argmax() == 1  # green, at the upper left
    assert picture[306, 426].argmax() == 0
    assert picture[186, 246].argmax() == 2


@pytest.mark.slow
def test_dqn_learns_it():
    agent = tolman.train(TASK, preset="dqn", steps=50_000)
    assert tolman.evaluate(agent, TASK, episodes=20).mean > 150
