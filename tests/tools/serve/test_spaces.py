import re

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from probes import LINE, TWO
from serve_probes import BOX, DECLARE, JSON, PAIR, line, refused

from tolman.spaces.actions import Actions
from tolman.tools.serve.declarations import declared_spaces
from tolman.tools.serve.messages import RequestError, read_request
from tolman.tools.serve.session import Session
from tolman.tools.serve.values import mask_reader, reader_for


def space_of(declaration):
    return declared_spaces(read_request(line(DECLARE | {"observation_space": declaration}))[1])[0]


@settings(max_examples=100)
@given(
    st.sampled_from([BOX, PAIR, {"type": "MultiDiscrete", "nvec": [2]}, {"type": "MultiBinary"}]),
    st.sampled_from(["type", "shape", "low", "high", "dtype", "n", "nvec", "start", "spaces"]),
    JSON,
)
def test_arbitrary_declarations_give_a_space_or_a_refusal(declaration, name, value):
    try:
        space = space_of(declaration | {name: value})
    except RequestError:
        return
    assert type(space).__name__ == declaration["type"]


@pytest.mark.parametrize(
    ("declaration", "space", "value", "outside", "cause"),
    [
        (
            {"type": "Box", "shape": [2, 2], "dtype": "uint8"},
            spaces.Box(0, 255, (2, 2), np.uint8),
            [0, 1, 2.0, 255],
            [[0, 1], [256, 3]],
            "obs[1][0] is 256, but must be a whole number from 0 to 255",
        ),
        (
            {"type": "Box", "shape": [2], "low": [None, -0.1], "high": 0.1},
            spaces.Box(np.float32([-np.inf, -0.1]), np.float32([0.1, 0.1])),
            [0.1, -0.1],
            [-5, -0.11],
            "obs[1] is -0.11, but must be a number from -0.1 to 0.1",
        ),
        (PAIR | {"n": 3.0, "start": -1}, spaces.Discrete(3, start=-1), -1, 2, "from -1 to 1"),
        (
            {"type": "MultiDiscrete", "nvec": [3, 2]},
            spaces.MultiDiscrete([3, 2]),
            [2, 1],
            [1, 2],
            "obs[1] is 2",
        ),
        ({"type": "MultiBinary", "n": 2}, spaces.MultiBinary(2), [True, 0], 1, "must be an array"),
        (
            {
                "type": "Dict",
                "spaces": {"pos": {"type": "Tuple", "spaces": [PAIR, BOX]}, "a": PAIR},
            },
            spaces.Dict(pos=spaces.Tuple([TWO, LINE]), a=TWO),
            {"a": 1, "pos": [0, 7]},
            {"a": 1, "poss": [0, 7]},
            "Did you mean 'pos'?",
        ),
    ],
)
def test_spaces_and_their_values(declaration, space, value, outside, cause):
    assert space_of(declaration) == space
    read = reader_for(space, "obs")
    assert space.contains(read(value))
    with pytest.raises(RequestError, match=re.escape(cause)):
        read(outside)


def test_flat_arrays_are_row_major_and_masks_may_come_by_branch():
    read = reader_for(spaces.Box(0, 9, (2, 3)), "obs")
    assert read([1, 2, 3, 4, 5, 6]).tolist() == [[1, 2, 3], [4, 5, 6]]
    read = mask_reader(Actions.of(spaces.MultiDiscrete([3, 2])))
    assert read([[0, 1, 0], [1, 0]]).tolist() == read([0, 1, 0, 1, 0]).tolist() == [0, 1, 0, 1, 0]


def nested(depth):
    return {"type": "Tuple", "spaces": [nested(depth - 1)]} if depth > 1 else PAIR


@pytest.mark.parametrize(
    ("declaration", "cause"),
    [
        (BOX | {"shape": [10**9, 10**9]}, "limit of 1,048,576"),
        (
            {"type": "Tuple", "spaces": [BOX | {"shape": [2**19]}] * 3},
            "observation_space[2] passes",
        ),
        ({"type": "Tuple", "spaces": [PAIR] * 256}, "256 spaces"),
        (nested(9), "8 levels"),
        (BOX | {"shape": [0]}, "0 in 'shape'"),
        (BOX | {"low": 1, "high": 0}, "'low' above"),
        (BOX | {"low": [0, 0]}, "low has shape [2]"),
        (BOX | {"dtype": "uint8", "low": -1}, "from 0 to 255"),
        (BOX | {"type": "box"}, "Did you mean 'Box'?"),
    ],
)
def test_bad_declarations(declaration, cause):
    refused(Session(), DECLARE | {"observation_space": declaration}, "invalid", cause)
