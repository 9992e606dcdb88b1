"""Every preset resolves to what its description and the manual say of it."""

import tomllib
from importlib import resources

import pytest

from tolman.presets import find_preset, preset_names

NATURE = {"convs": ((32, 8, 4), (64, 4, 2), (64, 3, 1)), "history": 4, "frame_size": (84,)}
MODERN = {"layer_norm": True, "normalize": True}
RAINBOW = {"double": True, "dueling": True, "n_step": 3, "prioritized": True}
RAINBOW |= {"distributional": True, "exploration": "noisy"}
PPO = {"clip": 0.2, "n_step_returns": False, "normalize_advantages": True}
A2C = {"clip": 0, "epochs": 1, "batch_size": 1_000_000}
A3C = A2C | {
    "optimizer": "rmsprop",
    "optimizer_eps": 0.1,
    "max_grad_norm": 40,
    "loss_reduction": "sum",
}

EVERYWHERE = {
    "a2c": MODERN | A2C | {"n_step": 8, "n_step_returns": True, "gae_lambda": 1},
    "a3c": A3C | {"critic": "shared", "normalize": False},
    "a3c-lstm": A3C | {"recurrent": True, "lstm_size": 0},
    "atari-fast": MODERN | {"history": 4, "frame_size": (42,), "hidden": (128,)},
    "brain": {"history": 3, "past_actions": "scaled", "hidden": (16, 16), "target": "none"},
    "commnet": PPO | {"communication_rounds": 2, "critic": "shared", "epochs": 2},
    "convlstm": {"network": "convlstm", "history": 4, "frame_size": (84,)},
    "ddpg": MODERN | {"critics": 1, "bounding": "squash", "n_step": 3, "n_step_cut": False},
    "ddpg-inverting": {"bounding": "invert", "hidden": (1024, 512, 256, 128), "target": "soft"},
    "double-dueling": NATURE
    | {"double": True, "dueling": True, "dueling_streams": True, "hidden": (256,)},
    "dqn": MODERN | {"dueling": True, "n_step": 5, "target": "soft", "exploration": "extended"},
    "dqn-clamp": {"double": True, "loss": "clamped", "loss_threshold": 1, "hidden": (16, 16, 16)},
    "dqn-graves": NATURE | {"loss_reduction": "sum", "max_grad_norm": 1, "epsilon_steps": 250_000},
    "dqn-nature": NATURE | {"target": "hard", "train_every": 1, "momentum": 0.95, "hidden": (512,)},
    "dqn-nips": NATURE | {"convs": ((16, 8, 4), (32, 4, 2)), "target": "none", "hidden": (256,)},
    "drq": MODERN | {"critics": 2, "random_shift": 0.05, "history": 2, "n_step": 3},
    "features": {"history": 1, "network": "mlp", "hidden": (256,)},
    "field": {"history": 4, "convs": ((16, 5, 1), (24, 4, 1))},
    "imitation": {"history": 1, "network": "mlp", "hidden": (512,)},
    "independent": PPO | {"communication_rounds": 0, "critic": "shared"},
    "bc": MODERN | {"advantage_scale": 0},
    "iql": MODERN | {"expectile": 0.6, "n_step": 1, "warmup": 0},
    "mappo": PPO | {"communication_rounds": 0, "critic": "central"},
    "qmix": MODERN | {"mixer": "monotonic", "communication_rounds": 0},
    "self-play": PPO | {"magnet_weight": 0.3, "sample_frozen": True, "pool_size": 16},
    "vdn": MODERN | {"mixer": "sum", "communication_rounds": 0},
    "ppo": MODERN | PPO,
    "rainbow": RAINBOW,
    "reinforce": A2C | {"critic": "none"},
    "resnet": {"network": "resnet152", "grey": False, "history": 1},
    "sac": MODERN | {"critics": 2, "target": "soft", "temperature_rate": 1},
    "td3": MODERN | {"critics": 2, "actor_every": 2, "target_noise": 0.2},
    "trader": {"hidden": (500, 250, 80)},
}
ON_ATARI = {
    "a3c": {"learning_rate": 7e-4, "n_step": 5, "frame_size": (84,), "hidden": (256,)},
    "atari-fast": {"prioritized": True, "reward_clip": "sign", "distributional": True},
    "features": {"encoder": "timm/resnet18.a1_in1k", "grey": False, "frame_size": (96,)},
    "field": {"frame_size": (84,)},
    "rainbow": NATURE  # Hessel et al. (2018), tables 1, 3 and 4
    | {"hidden": (512,), "grey": True, "reward_clip": "clamp", "gamma": 0.99, "life_loss": True}
    | {"learning_rate": 6.25e-5, "learning_rate_end": 1, "optimizer_eps": 1.5e-4, "batch_size": 32}
    | {"train_every": 4, "target": "hard", "target_every": 8000, "warmup": 20_000}
    | {"replay_size": 10**6, "atoms": 51, "value_limit": 10, "reward_scale": 1, "n_step_cut": False}
    | {"priority_exponent": 0.5, "importance_exponent": 0.4, "importance_exponent_end": 1}
    | {"layer_norm": False, "normalize": False},
}


@pytest.mark.parametrize("name", preset_names())
def test_a_preset_is_what_it_says_in_every_situation(name):
    preset = find_preset(name)
    for situation in preset.situations:
        is_plain_atari = situation.inputs == "atari" and not situation.recurrent
        expected = EVERYWHERE[name] | (ON_ATARI.get(name, {}) if is_plain_atari else {})
        settings = preset.resolve(situation, preset.steps, {})
        assert {key: getattr(settings, key) for key in expected} == expected, situation


@pytest.mark.parametrize("name", preset_names())
def test_nothing_of_a_parents_overrules_a_presets_own_settings(name):
    file = tomllib.loads((resources.files("tolman.presets") / f"{name}.toml").read_text("utf-8"))
    refined = {
        key
        for table in ("images", "atari", "continuous", "recurrent", "long", "long_images")
        for key in file.get(table, ())
    }
    own = {
        k: v
        for k, v in file.get("settings", {}).items()
        if k not in refined and not isinstance(v, dict)
    }
    preset = find_preset(name)
    unshortened = (
        {"shorten_horizons": False} if "shorten_horizons" in preset.schema.model_fields else {}
    )
    for situation in preset.situations:
        for steps, fixed in [(preset.steps, unshortened), (10**8, {})]:  # 10**8 shortens no horizon
            given, resolved = (preset.resolve(situation, steps, each | fixed) for each in (own, {}))
            assert given.model_dump(include=set(own)) == resolved.model_dump(include=set(own))
