import json

import jax
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal
from probes import LINE, TWO, Noise, plain, play, stored_rows

import tolman
from tolman.spaces.actions import Actions
from tolman.spaces.descriptions import describe_spaces, rebuild_spaces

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
    core = tolman.Agent(space, TWO, **plain(**settings))._runtime.core
    percept = core.layout.empty(1)
    core.layout.write(percept, 0, observation, None)
    row = core.blank_row(percept.observation)._replace(first=np.ones(1, bool))
    actor = core.actor(1, None, exploring=False)
    inputs = core.inputs
    fields = jax.jit(lambda: inputs(inputs.init(), inputs.look(actor.past, row)))()
    return [np.array(field[0]) for field in fields]


def test_a_nested_space_trains_saves_and_loads(tmp_path):
    actions = spaces.MultiDiscrete([[2], [3]], np.int8, start=[[-1], [2]])
    agent = tolman.Agent(NESTED, actions, **plain(history=2, normalize=True))
    obs, _ = play(agent, Noise(NESTED, actions), 30)
    agent.save(tmp_path)
    loaded = tolman.load(tmp_path)
    assert (loaded.observation_space, loaded.action_space) == (NESTED, actions)
    assert np.concatenate(agent.values(obs)).all()
    assert_array_equal(np.concatenate(loaded.values(obs)), np.concatenate(agent.values(obs)))


def test_descriptions_are_strict_json():
    text = json.dumps(describe_spaces(NESTED, TWO), allow_nan=False)
    assert rebuild_spaces(json.loads(text)) == (NESTED, TWO)


def test_categories_are_one_hot_from_their_start():
    observation = (-1, {"z": [[1, 0], [0, 1]], "a": 0.5}, [[5, 0]], (1, [3, 4]))
    fields = [field.ravel().tolist() for field in encoded(NESTED["rest"], observation)]
    assert fields == [[1, 0, 0], [0.5], [1, 0, 0, 1], [0, 1, 1, 0, 0], [0, 1], [1, 0], [3, 4]]


def test_a_category_outside_its_space_is_named():
    agent = tolman.Agent(spaces.Dict({"cell": spaces.Discrete(3, start=-1)}), TWO)
    with pytest.raises(tolman.EnvError, match=r"observation\['cell'\] is 2"):
        agent.act({"cell": 2})


@pytest.mark.parametrize("shape", [(10, 12, 3), (4, 4, 16), (20, 20, 1)])
def test_both_channel_orders_give_the_same_picture(shape):
    picture = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    for given in (picture, np.moveaxis(picture, 2, 0)):
        (seen,) = encoded(spaces.Box(0, 255, given.shape, np.uint8), given)
        assert_allclose(seen, picture / 255, rtol=1e-6)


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
    assert_array_equal(agent._collectors.recorder.actor.past.images[0][0, :, 0, 0], [[300], [7]])


def test_masks_of_several_branches_come_joined_or_apart():
    actions = Actions.of(spaces.MultiDiscrete([3, 2]))
    for mask in ([0, 1, 1, 1, 0], (np.int8([0, 1, 1]), np.int8([1, 0]))):
        assert_array_equal(actions.read_mask(mask, ()), [[0, 1, 1], [1, 0, 0]])
    by_copy = Actions.of(spaces.MultiDiscrete([2, 2])).read_mask([[1, 0, 1, 0], [0, 1, 0, 1]], (2,))
    assert_array_equal(by_copy, [[[1, 0], [1, 0]], [[0, 1], [0, 1]]])


@pytest.mark.parametrize(
    ("observations", "actions", "name"),
    [
        (spaces.Text(5), TWO, "Text"),
        (spaces.Dict({"seen": spaces.Sequence(TWO)}), TWO, r"\['seen'\] is a Sequence"),
        (spaces.Graph(LINE, None), TWO, "Graph"),
        (LINE, LINE, "finite bounds"),
        (LINE, spaces.MultiBinary(2), "MultiBinary"),
        (LINE, spaces.Tuple([TWO, TWO]), "Tuple"),
    ],
)
def test_other_spaces_are_refused_by_name(observations, actions, name):
    with pytest.raises(tolman.SpaceError, match=name):
        tolman.Agent(observations, actions)
