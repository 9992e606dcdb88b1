import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tolman
from tolman.presets import Situation, find_preset, preset_names
from tolman.presets.run_config import RunConfig


@pytest.mark.parametrize(
    ("preset", "situation", "chosen"),
    [
        ("dqn", Situation("images"), {"gamma": 0.5}),
        ("ppo", Situation("vectors", True, True), {"recurrent": True}),
        ("ppo", Situation("vectors", True), {"entropy_weight": 0.01}),  # as for discrete actions
        (
            "dqn-nature",
            Situation("atari"),
            {"optimizer": "sgd", "momentum": 0.95},
        ),
        ("dqn", Situation(), {"atoms": 21, "distributional": False}),
    ],
)
def test_a_complete_config_knows_what_the_user_chose(preset, situation, chosen):
    settings = find_preset(preset).resolve(situation, 500, chosen).model_dump()
    config = RunConfig(preset=preset, steps=500, situation=str(situation), settings=settings)
    assert config.chosen_settings() == chosen


@pytest.mark.parametrize(
    ("preset", "newer", "value"),
    [
        ("td3", "noise_cuts", False),
        ("ppo", "n_step_returns", True),
        ("ppo", "max_kl", 0),
        ("dqn", "motion", 0),
    ],
)
def test_a_config_of_format_1_trains_as_it_did(tmp_path, preset, newer, value):
    situation = Situation(continuous=preset != "dqn")
    settings = find_preset(preset).resolve(situation, 500, {}).model_dump(exclude={newer})
    config = RunConfig(preset=preset, situation=str(situation), settings=settings)
    (path := tmp_path / "config.toml").write_text(config.to_toml())
    assert RunConfig.read(path).settings[newer] is value


def test_arguments_that_toml_lacks_come_back_as_they_were(tmp_path):
    arguments = {"goal": (3, [3]), "map": None, "size": 2, "text": 'a"\nb', "by": {1: 2}}
    path = tmp_path / "config.toml"
    path.write_text(RunConfig(env_args=arguments | {"thing": object()}).to_toml())
    assert RunConfig.read(path).env_args == arguments | {"thing": ...}


def test_a_config_saved_on_windows(tmp_path):
    path = tmp_path / "réglages 1.toml"
    text = '# Réglages\r\nsteps = "50k"\r\ngamma = 0.9\r\n[env_args]\r\nname = "é"\r\n'
    expected = RunConfig(steps=50_000, settings={"gamma": 0.9}, env_args={"name": "é"})
    for encoding in ("utf-8-sig", "utf-16", "utf-16-le"):
        path.write_bytes(text.encode(encoding))
        assert RunConfig.read(path) == expected
    path.write_bytes(text.replace('"é"', '"e"').encode("cp1252"))
    assert RunConfig.read(path).settings == expected.settings
    path.write_bytes(text.encode("cp1252"))
    with pytest.raises(tolman.SettingError, match="Save it as UTF-8"):
        RunConfig.read(path)
    path.write_text("gamma = 0,9")
    with pytest.raises(tolman.SettingError, match=r"line 1, .* 'gamma = 0,9'"):
        RunConfig.read(path)


SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()


@settings(max_examples=200)
@given(st.sampled_from(preset_names()), st.integers(1, 10**10), st.data())
def test_a_setting_is_refused_or_comes_back_from_its_config(tmp_path_factory, name, steps, data):
    preset = find_preset(name)
    situation = data.draw(st.sampled_from(preset.situations))
    values = SCALARS | st.integers(0, 300) | st.floats(0, 1) | st.lists(st.integers(0, 99))
    changes = {data.draw(st.sampled_from(sorted(preset.schema.model_fields))): data.draw(values)}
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
