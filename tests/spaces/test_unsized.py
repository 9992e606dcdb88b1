"""Text, sets of entities, and grids of categories."""

import zlib

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from probes import TWO, Noise, plain, scrambled, set_state

import tolman
from tolman.spaces.actions import Actions
from tolman.spaces.layout import Layout
from tolman.spaces.unsized import word_flags

CODES = spaces.Box(0, 255, (7, 7, 3), np.uint8)


def test_word_flags_are_as_the_manual_gives_them():
    go, red, pair = map(zlib.crc32, (b"go", b"red", b"go red"))
    wanted = {go % 256, go // 256 % 256, red % 256, red // 256 % 256, pair % 256}
    assert set(np.flatnonzero(word_flags("  Go\tRED", 256))) == wanted
    assert (word_flags("red near blue", 256) != word_flags("blue near red", 256)).any()


def test_characters_are_numbered_alike_whatever_the_order_of_their_set():
    for charset in ("abc", "cab"):
        layout = Layout(spaces.Text(4, charset=charset), Actions.of(TWO))
        assert layout.split("c?a")[0].tolist() == [3, 0, 1, 0]


def test_what_is_no_text_is_named():
    agent = tolman.Agent(spaces.Dict(note=spaces.Text(4)), TWO, **plain())
    with pytest.raises(tolman.EnvError, match=r"observation\['note'\].*not text"):
        agent.act({"note": 3})


def test_the_order_of_entities_means_nothing_but_their_number_does(caplog):
    space = spaces.Sequence(spaces.Box(-9, 9, (2,)))
    agent = tolman.Agent(space, TWO, **plain(normalize=True, max_entities=3))
    state = scrambled(agent)
    state.normalizer.vector.mean[:] = np.linspace(0.9, 0.1, 9)  # each place has seen other things
    set_state(agent, state)
    a, b, c = np.float32([[1, 2], [-3, 0], [0, 0]])
    np.testing.assert_allclose(agent.values((a, b)), agent.values((b, a)), rtol=1e-5)
    assert len({agent.values(obs).tobytes() for obs in [(), (c,), (a, b), (a, b, c)]}) == 4
    assert not caplog.text
    np.testing.assert_array_equal(agent.values((a, b, c, a)), agent.values((a, b, c)))
    assert "Raise the setting max_entities" in caplog.text


@pytest.mark.parametrize(
    "part",
    [spaces.Graph(TWO, None), spaces.Sequence(spaces.Sequence(TWO)), spaces.Space()],
)
def test_a_part_that_cannot_be_taken_is_named_with_its_wrappers(part):
    with pytest.raises(tolman.SpaceError, match=r"observation\['odd'\].*FilterObservation"):
        tolman.Agent(spaces.Dict(odd=part, fine=TWO), TWO)


@pytest.mark.parametrize(
    ("space", "levels"),
    [
        (CODES, 16),
        (spaces.Box(-1, 1, (3, 3), np.int8), 3),
        (spaces.Box(0, 5, (10, 10), np.uint8), 6),
        (spaces.Box(0, 1, (10, 10, 4), np.int8), 0),
        (spaces.Box(0, 255, (10, 10, 1), np.uint8), 0),
        (spaces.Box(0, 255, (32, 32, 3), np.uint8), 0),
        (spaces.Box(0, 5, (7, 7)), 0),
    ],
)
def test_which_boxes_are_grids(space, levels):
    assert Layout(space, Actions.of(TWO)).fields.levels == levels


@pytest.mark.parametrize(
    ("given", "preset", "is_grid"),
    [
        ({}, "dqn", True),
        ({"preset": "ppo"}, "ppo", True),
        ({"categorical_grids": False}, "atari-fast", False),
        ({"convs": [(4, 3, 1)]}, "atari-fast", False),
        ({"preset": "ppo", "grey": True}, "ppo", False),
        ({"preset": "atari-fast"}, "atari-fast", False),
    ],
)
def test_a_setting_for_pictures_keeps_a_grid_a_picture(given, preset, is_grid):
    agent = tolman.Agent(CODES, TWO, steps=1000, **given)
    assert (agent.preset, agent.settings.categorical_grids) == (preset, is_grid)
    assert (agent.settings.history == 1) == is_grid


@pytest.mark.parametrize(
    ("note", "given", "preset"),
    [(spaces.Text(3), {}, "ppo"), (spaces.Text(3), {"warmup": 5}, "dqn"), (TWO, {}, "dqn")],
)
def test_a_grid_world_with_text_trains_by_ppo_unless_a_setting_is_for_a_replay(note, given, preset):
    def make():
        space = spaces.Tuple((CODES, note))
        return gymnasium.wrappers.TransformObservation(Noise(), lambda _: space.sample(), space)

    assert tolman.train(make, steps=1, **given).preset == preset


def test_turning_grids_off_is_no_idle_setting(caplog):
    tolman.Agent(CODES, TWO, steps=1000, preset="dqn", categorical_grids=False)
    assert not caplog.text


def test_learn_takes_text_and_sets_as_a_vector_environment_gives_them():
    space = spaces.Tuple((spaces.Text(3), spaces.Sequence(TWO)))
    obs = ("a", "b"), ((), (1, 0))
    assert tolman.Agent(space, TWO, **plain()).learn(obs, [0, 1], [1, 1], obs, [True, True]) > 0
