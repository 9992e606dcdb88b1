"""What holds for all spaces."""

import json

import numpy as np
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from probes import assert_identical

from tolman.spaces.actions import Actions
from tolman.spaces.descriptions import describe_spaces, rebuild_spaces
from tolman.spaces.layout import Layout

SHAPES = st.lists(st.integers(1, 5), max_size=3).map(tuple)
STARTS = st.integers(-100, 100)
BOXES = st.builds(
    lambda low, width, shape, dtype: spaces.Box(low, low + width, shape, dtype),
    st.integers(0, 100),
    st.integers(0, 100),
    SHAPES,
    st.sampled_from([np.uint8, np.int16, np.int64, np.float32, np.float64]),
)
CHOICES = st.builds(spaces.Discrete, st.integers(1, 9), start=STARTS) | st.builds(
    lambda pairs: spaces.MultiDiscrete([n for n, _ in pairs], start=[s for _, s in pairs]),
    st.lists(st.tuples(st.integers(1, 9), STARTS), min_size=1, max_size=4),
)
SIZED = BOXES | CHOICES | st.builds(spaces.MultiBinary, st.integers(1, 5))
ACTIONS = st.recursive(
    SIZED,
    lambda inner: (
        st.builds(spaces.Dict, st.dictionaries(st.text(max_size=3), inner, min_size=1, max_size=3))
        | st.builds(spaces.Tuple, st.lists(inner, min_size=1, max_size=3))
    ),
    max_leaves=4,
)
SPACES = st.recursive(
    SIZED
    | st.builds(spaces.Text, st.integers(1, 30))
    | st.builds(spaces.Sequence, ACTIONS, stack=st.booleans()),
    lambda inner: (
        st.builds(spaces.Dict, st.dictionaries(st.text(max_size=3), inner, min_size=1, max_size=3))
        | st.builds(spaces.Tuple, st.lists(inner, min_size=1, max_size=3))
        | st.builds(spaces.OneOf, st.lists(inner, min_size=1, max_size=3))
    ),
    max_leaves=6,
)


@settings(max_examples=100)
@given(SPACES, ACTIONS, st.integers(0, 99))
def test_a_space_that_is_saved_reads_its_observations_alike(observations, actions, seed):
    text = json.dumps(describe_spaces(observations, actions), allow_nan=False)
    again = rebuild_spaces(json.loads(text))
    assert again == (observations, actions)
    observations.seed(seed)
    observation, seen = observations.sample(), []
    for space in (observations, again[0]):
        layout = Layout(space, Actions.of(actions), max_entities=64)
        layout.write(percept := layout.empty(1), 0, observation, None)
        layout.check(percept, 0)
        seen.append([percept.observation.vector, *percept.observation.images])
    assert_identical(*seen)


@settings(max_examples=100)
@given(ACTIONS, st.integers(0, 99))
def test_every_choice_is_an_action_of_the_space_and_translates_back(space, seed):
    actions = Actions.of(space)
    chosen = actions.at_random(np.stack([actions.all_legal] * 8), np.random.default_rng(seed))
    given = actions.to_env(chosen)
    assert all(space.contains(action) for action in actions.each(chosen))
    again = actions.to_env(actions.from_env(given, 8))
    for pair in zip(actions.leaves(again), actions.leaves(given), strict=True):
        np.testing.assert_allclose(*pair, atol=1e-4)
