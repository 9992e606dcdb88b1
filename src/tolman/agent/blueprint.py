"""Everything that is fixed when an agent is made."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np

from tolman.envs.actions import Actions
from tolman.envs.layout import Layout
from tolman.envs.source import Source
from tolman.errors import SettingError
from tolman.networks.encoder import UserNetwork
from tolman.settings.presets import Inputs, default_preset, find_preset, situation_of
from tolman.settings.schema import Settings
from tolman.settings.values import read_count


@dataclass(frozen=True)
class Blueprint:
    observation_space: gymnasium.Space[Any]
    action_space: gymnasium.Space[Any]
    preset: str
    budget: int
    seed: int
    settings: Settings
    network: UserNetwork | None = None
    atari: dict[str, Any] | None = None  # the emulator's preprocessing

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.observation_space, Actions.of(self.action_space, self.settings.actions))


def for_spaces(
    observation_space: gymnasium.Space[Any],
    action_space: gymnasium.Space[Any],
    preset: str | None,
    steps: object,
    seed: object,
    overrides: Mapping[str, Any],
) -> Blueprint:
    has_images = Layout(observation_space, Actions.of(action_space)).has_images
    is_continuous = isinstance(action_space, gymnasium.spaces.Box)
    inputs: Inputs = "images" if has_images else "vectors"
    plan = _plan(inputs, is_continuous, preset, steps, seed, overrides)
    return Blueprint(observation_space, action_space, **plan)


def for_source(
    source: Source, preset: str | None, steps: object, seed: object, overrides: Mapping[str, Any]
) -> Blueprint:
    if source.atari is not None:
        implied = source.atari.implied_settings()
        is_continuous = source.atari.is_continuous
        plan = _plan("atari", is_continuous, preset, steps, seed, {**implied, **overrides})
        for name, value in implied.items():
            if np.any(np.asarray(getattr(plan["settings"], name)) != value):
                raise SettingError(
                    f"{name}={overrides[name]} conflicts with the emulator's {value}."
                )
        preprocessing = source.atari.preprocessing(plan["settings"])
        return Blueprint(*source.spaces(preprocessing), **plan, atari=preprocessing)
    if (count := source.fixed_count) is not None:
        if read_count("num_envs", overrides.get("num_envs", count)) != count:
            raise SettingError(
                f"num_envs={overrides['num_envs']} needs an id or a function that makes copies; "
                f"this environment has {count}."
            )
        overrides = {**overrides, "num_envs": count}
    return for_spaces(*source.spaces(None), preset, steps, seed, overrides)


def _plan(
    inputs: Inputs,
    continuous: bool,
    name: str | None,
    steps: object,
    seed: object,
    overrides: Mapping[str, Any],
) -> dict[str, Any]:
    situation = situation_of(inputs, continuous, overrides)
    preset = find_preset(default_preset(situation) if name is None else name)
    budget = preset.steps if steps is None else read_count("steps", steps)
    overrides = {
        key: value for key, value in overrides.items() if (key, value) != ("network", None)
    }
    network = overrides.get("network")
    if network == "custom":
        raise SettingError("network='custom' stands for your own module: pass that, from Python.")
    if isinstance(network, type):
        raise SettingError(f"network takes an instance of {network.__name__}, not the class.")
    if callable(network):
        overrides["network"] = "custom"
    return {
        "preset": preset.name,
        "budget": budget,
        "seed": read_count("seed", seed, minimum=0),
        "settings": preset.resolve(situation, budget, overrides),
        "network": network if callable(network) else None,
    }
