import jax
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal
from probes import TWO, collectors_of, plain, runtime_of, sampled_at, stored_rows

import tolman
from tolman.experience import Observation

NESTED = spaces.Dict(
    {
        "camera": spaces.Box(0, 255, (3, 9, 14), np.uint8),
        "rest": spaces.Tuple(
            [
                spaces.Discrete(3, start=-1),
                spaces.Dict({"z": spaces.MultiBinary([2, 2]), "a": spaces.Box(-1, 1, (), float)}),
                spaces.MultiDiscrete([[2, 3]], start=[[4, 0]]),
                spaces.OneOf([spaces.Discrete(2, start=7), spaces.Box(0, 9, (2,), np.int64)]),
            ]
        ),
        "depth": spaces.Box(-np.inf, np.inf, (30, 25), np.float64),
    }
)


def encoded(space, observation, **settings):
    """The fields that the network is given for one observation."""
    core = runtime_of(tolman.Agent(space, TWO, **plain(**settings))).core
    percept = core.layout.empty(1)
    core.layout.write(percept, 0, observation, None)
    row = core.blank_row(percept)
    actor = core.actor(1, None, exploring=False)
    inputs = core.preprocessor
    fields = jax.jit(lambda: inputs(inputs.init(), inputs.look(actor.past, row)))()
    return [np.array(field[0]) for field in fields]


def test_categories_are_one_hot_from_their_start():
    observation = (-1, {"z": [[1, 0], [0, 1]], "a": 0.5}, [[5, 0]], (1, [3, 4]))
    fields = [field.ravel().tolist() for field in encoded(NESTED["rest"], observation)]
    assert fields == [[1, 0, 0], [0.5], [1, 0, 0, 1], [0, 1, 1, 0, 0], [0, 1], [1, 0], [3, 4]]


@pytest.mark.parametrize("shape", [(10, 12, 3), (4, 4, 16), (20, 20, 1)])
def test_both_channel_orders_give_the_same_picture(shape):
    picture = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    for given in (picture, np.moveaxis(picture, 2, 0)):
        (seen,) = encoded(spaces.Box(0, 255, given.shape, np.uint8), given, categorical_grids=False)
        assert_allclose(seen, picture / 255, rtol=1e-6)


def test_motion_shows_what_changed_and_dims_the_newest_frame():
    frames = np.uint8([51, 102, 255])[:, None, None].repeat(5, 1).repeat(5, 2)
    space = spaces.Box(0, 255, frames.shape, np.uint8)
    (seen,) = encoded(space, frames, stacked=True, history=3, motion=0.75)
    assert_allclose(seen[2, 2], [-0.2, -0.6, 0.25], rtol=1e-6)
    (single,) = encoded(space, frames, history=1, motion=0.75)
    assert_allclose(single[2, 2], [0.2, 0.4, 1], rtol=1e-6)


def test_crop_grey_resize_and_stack():
    picture = np.full((14, 10, 3), 99, np.uint8)
    picture[2:, :8] = (255, 0, 0)
    settings = {"crop": (2, 0, 0, 2), "grey": True, "frame_size": (6, 4), "history": 3}
    (seen,) = encoded(spaces.Box(0, 255, picture.shape, np.uint8), picture, **settings)
    assert_allclose(seen, np.full((6, 4, 3), 76 / 255), rtol=1e-6)


def test_frames_are_stored_once_in_their_own_dtype_and_stacked_oldest_first():
    agent = tolman.Agent(spaces.Box(-1, 999, (4, 4, 1)), TWO, **plain(history=3, warmup=99))
    for value in (0.25, 300, 7):
        agent.act(np.full((4, 4, 1), value))
        agent.observe(None, 0)
    assert_array_equal(stored_rows(agent)[0].observation.images[0][:, 0, 0], [[0.25], [300], [7]])
    assert_array_equal(collectors_of(agent).recorder.actor.past.images[0][0, :, 0, 0], [[300], [7]])


PAIR = spaces.Box(-9, 9, (2,))


@pytest.mark.parametrize(("past_actions", "scale"), [("plain", 1), ("scaled", 2)])
def test_the_window_holds_the_last_states_and_the_actions_between_them(past_actions, scale):
    settings = plain(history=3, past_actions=past_actions, num_envs=1, warmup=100)
    agent = tolman.Agent(PAIR, spaces.Discrete(3), **settings)
    agent.act([1, 2])
    for obs, action in [([3, 4], 2), ([5, 6], 0), ([7, 8], 1)]:
        agent.observe(obs, 0, action=action)
    agent.act([7, 8])
    batch, inputs = sampled_at(agent, [0, 2]), runtime_of(agent).core.preprocessor
    states, actions = inputs(inputs.init(), batch.next_obs)
    assert_array_equal(states, [[1, 2, 1, 2, 3, 4], [3, 4, 5, 6, 7, 8]])
    assert_array_equal(actions, scale * np.array([[0, 0, 0, 0, 0, 1], [1, 0, 0, 0, 1, 0]]))
    acted_on = Observation(batch.next_obs.vector[1:, 1:], ())
    assert_array_equal(collectors_of(agent).recorder.actor.past.vector, acted_on.vector)


def test_a_wide_state_does_not_blow_up_the_actions():
    agent = tolman.Agent(spaces.Box(0, 1, (27,)), TWO, preset="brain")
    inputs = runtime_of(agent).core.preprocessor
    assert inputs(inputs.init(), inputs.stored(1, 3))[1].max() == 4
