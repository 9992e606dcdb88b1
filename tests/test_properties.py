"""What holds for all settings, spaces and checkpoints. The protocol's are in test_serve.py."""

import json
import shutil
from contextlib import suppress

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from probes import LINE, TWO, Noise, assert_identical, plain, play, whole_state

import tolman
from tolman.spaces.actions import Actions
from tolman.spaces.descriptions import describe_spaces, rebuild_spaces
from tolman.spaces.layout import Layout
from tolman.presets import find_preset, preset_names
from tolman.presets.run_config import RunConfig
from tolman.settings.values import read_assignments, read_count
from tolman.storage.checkpoint import seal

SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
FINITE = st.none() | st.booleans() | st.integers() | st.floats(-1e30, 1e30) | st.text(max_size=8)
JSON = st.recursive(FINITE, lambda x: st.lists(x, max_size=3) | st.dictionaries(st.text(), x))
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
SPACES = st.recursive(
    BOXES | CHOICES | st.builds(spaces.MultiBinary, st.integers(1, 5)),
    lambda inner: (
        st.builds(spaces.Dict, st.dictionaries(st.text(max_size=3), inner, min_size=1, max_size=3))
        | st.builds(spaces.Tuple, st.lists(inner, min_size=1, max_size=3))
        | st.builds(spaces.OneOf, st.lists(inner, min_size=1, max_size=3))
    ),
    max_leaves=6,
)


@given(st.integers(1, 10**12))
def test_every_spelling_of_a_count_is_that_count(thousands):
    count = 1000 * thousands
    millions = f"{thousands // 1000}.{thousands % 1000:03}"
    for text in (str(count), f"{count:_}", f"{thousands}k", f"{thousands}e3", f"{millions}M"):
        typed = read_assignments([f"steps={text}"], "--set")["steps"]
        assert read_count("steps", text) == read_count("steps", typed) == count


@settings(max_examples=200)
@given(st.sampled_from(preset_names()), st.integers(1, 10**10), st.data())
def test_a_setting_is_refused_or_comes_back_from_its_config(tmp_path_factory, name, steps, data):
    preset = find_preset(name)
    situation = data.draw(st.sampled_from(preset.situations))
    values = SCALARS | st.integers(0, 300) | st.floats(0, 1) | st.lists(st.integers(0, 99))
    changes = {data.draw(st.sampled_from(sorted(preset.family.model_fields))): data.draw(values)}
    try:
        resolved = preset.resolve(situation, steps, changes)
    except tolman.SettingError:
        return
    path = tmp_path_factory.getbasetemp() / "property.toml"
    path.write_bytes(RunConfig(settings=resolved.model_dump()).to_toml().encode())
    assert preset.resolve(situation, 1, RunConfig.read(path).settings) == resolved


@settings(max_examples=100)
@given(
    st.dictionaries(st.text(), st.recursive(SCALARS, lambda x: st.lists(x) | st.tuples(x, x))),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_a_config_is_the_same_however_it_is_saved(tmp_path_factory, arguments, encoding, newline):
    arguments = {name: value for name, value in arguments.items() if "inf" not in repr(value)}
    config = RunConfig(env="é.py:make", steps=5, env_args=arguments)
    path = tmp_path_factory.getbasetemp() / "property.toml"
    path.write_text(config.to_toml(), encoding, newline=newline)
    assert RunConfig.read(path) == config


@settings(max_examples=100)
@given(SPACES, BOXES | CHOICES, st.integers(0, 99))
def test_a_space_that_is_saved_reads_its_observations_alike(observations, actions, seed):
    text = json.dumps(describe_spaces(observations, actions), allow_nan=False)
    again = rebuild_spaces(json.loads(text))
    assert again == (observations, actions)
    observations.seed(seed)
    observation, seen = observations.sample(), []
    for space in (observations, again[0]):
        layout = Layout(space, Actions.of(actions))
        layout.write(percept := layout.empty(1), 0, observation, None)
        layout.check(percept, 0)
        seen.append([percept.observation.vector, *percept.observation.images])
    assert_identical(*seen)


@settings(max_examples=100)
@given(BOXES | CHOICES, st.integers(0, 99))
def test_every_choice_is_an_action_of_the_space_and_translates_back(space, seed):
    actions = Actions.of(space)
    chosen = actions.at_random(np.stack([actions.all_legal] * 8), np.random.default_rng(seed))
    given = actions.to_env(chosen)
    assert all(space.contains(action) for action in actions.each(given))
    np.testing.assert_allclose(actions.to_env(actions.from_env(given, 8)), given, atol=1e-4)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    agent, folder = tolman.Agent(LINE, TWO, **plain()), tmp_path_factory.mktemp("saved")
    play(agent, Noise(), 40)
    agent.save(folder / "agent")
    return folder, whole_state(agent)


def copy_of(folder):
    return shutil.copytree(folder / "agent", folder / "copy", dirs_exist_ok=True)


@settings(max_examples=200)
@given(st.data())
def test_a_flipped_bit_or_a_cut_is_detected_or_changes_nothing(saved, data):
    copy = copy_of(saved[0])
    file = data.draw(st.sampled_from(sorted(copy.iterdir())))
    content = bytearray(file.read_bytes())
    place = data.draw(st.randoms()).randrange(len(content))
    content[place] ^= 1 << data.draw(st.integers(0, 7))
    file.write_bytes(content[:place] if data.draw(st.booleans()) else content)
    try:
        loaded = tolman.load(copy)
    except tolman.StorageError:
        return
    assert json.loads(content) == json.loads((saved[0] / "agent" / file.name).read_bytes())
    assert_identical(whole_state(loaded), saved[1])


@settings(max_examples=150)
@given(st.data())
def test_a_forged_manifest_is_refused_or_gives_the_saved_weights(saved, data):
    copy = copy_of(saved[0])
    node = manifest = json.loads((copy / "tolman.json").read_bytes())
    key = data.draw(st.sampled_from(sorted(node)))
    while node[key] and isinstance(node[key], dict | list) and data.draw(st.booleans()):
        node = node[key]
        key = data.draw(st.sampled_from(sorted(node) if type(node) is dict else range(len(node))))
    node[key] = data.draw(JSON)
    (copy / "tolman.json").write_bytes(seal(manifest))
    with suppress(tolman.TolmanError):
        assert_identical(whole_state(tolman.load(copy, replay=False))[3:7], saved[1][3:7])


@settings(max_examples=10)
@given(st.lists(st.tuples(st.integers(0, 150), st.booleans()), min_size=1, max_size=4))
def test_saving_and_loading_at_any_moments_changes_nothing(tmp_path_factory, stretches):
    folder = tmp_path_factory.mktemp("moments")
    steady, restarted = (tolman.Agent(LINE, TWO, **plain()) for _ in range(2))
    for steps, learning in stretches:
        for agent in (steady, restarted):
            agent.learning = learning
            play(agent, Noise(), steps)
        restarted.save(folder)
        restarted = tolman.load(folder)
    assert_identical(whole_state(restarted), whole_state(steady))
