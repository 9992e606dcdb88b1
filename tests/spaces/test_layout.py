import json

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_array_equal
from probes import LINE, TWO, Noise, plain, play

import tolman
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


def test_a_category_outside_its_space_is_named():
    agent = tolman.Agent(spaces.Dict({"cell": spaces.Discrete(3, start=-1)}), TWO)
    with pytest.raises(tolman.EnvError, match=r"observation\['cell'\] is 2"):
        agent.act({"cell": 2})


@pytest.mark.parametrize(
    ("observations", "actions", "name"),
    [
        (spaces.Graph(LINE, None), TWO, "Graph"),
        (LINE, LINE, "finite bounds"),
        (LINE, spaces.OneOf([TWO, TWO]), "OneOf"),
    ],
)
def test_other_spaces_are_refused_by_name(observations, actions, name):
    with pytest.raises(tolman.SpaceError, match=name):
        tolman.Agent(observations, actions)
