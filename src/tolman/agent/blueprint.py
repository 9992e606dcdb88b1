"""Everything that is fixed when an agent is made."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np

from tolman.agent import fronts, pretraining
from tolman.envs.actions import Actions
from tolman.envs.layout import Layout
from tolman.envs.sizes import check_sizes
from tolman.envs.source import Source
from tolman.envs.team import Roster, Team
from tolman.errors import SettingError
from tolman.networks.encoder import UserNetwork
from tolman.networks.front import FrontPlan
from tolman.settings.presets import Situation, default_preset, find_preset
from tolman.settings.schema import Settings
from tolman.settings.values import read_count, read_flag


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
    team: Team | None = None
    front: FrontPlan | None = None

    @cached_property
    def layout(self) -> Layout:
        actions = Actions.of(self.action_space, self.settings.actions)
        return Layout(self.observation_space, actions, 0 if self.team is None else self.team.size)

    @property
    def situation(self) -> Situation:
        found = _situation_of(self.layout, self.team)._replace(recurrent=self.settings.recurrent)
        return found if self.atari is None else found._replace(inputs="atari")

    @cached_property
    def roster(self) -> Roster:
        assert self.team is not None
        return Roster(self.team, self.layout)


def for_spaces(
    spaces: tuple[gymnasium.Space[Any], gymnasium.Space[Any]],
    team: Team | None,
    preset: str | None,
    steps: object,
    seed: object,
    overrides: Mapping[str, Any],
) -> Blueprint:
    check_sizes(*spaces)
    observation_space, action_space = spaces
    situation = _situation_of(Layout(observation_space, Actions.of(action_space)), team)
    plan = _plan(situation, preset, steps, seed, overrides)
    return _with_front(Blueprint(observation_space, action_space, **plan, team=team), overrides)


def for_source(
    source: Source, preset: str | None, steps: object, seed: object, overrides: Mapping[str, Any]
) -> Blueprint:
    if source.atari is not None:
        implied = source.atari.implied_settings()
        situation = Situation("atari", source.atari.is_continuous)
        plan = _plan(situation, preset, steps, seed, {**implied, **overrides})
        for name, value in implied.items():
            if np.any(np.asarray(getattr(plan["settings"], name)) != value):
                raise SettingError(
                    f"{name}={overrides[name]} conflicts with the emulator's {value}."
                )
        front = plan["front"]  # an earlier agent's encoder needs the frames that it knows
        preprocessing = source.atari.preprocessing(front.settings if front else plan["settings"])
        blueprint = Blueprint(*source.spaces(preprocessing), **plan, atari=preprocessing)
        return _with_front(blueprint, overrides)
    if (count := source.fixed_count) is not None:
        if read_count("num_envs", overrides.get("num_envs", count)) != count:
            raise SettingError(
                f"num_envs={overrides['num_envs']} needs an id or a function that makes copies; "
                f"this environment has {count}."
            )
        overrides = {**overrides, "num_envs": count}
    return for_spaces(source.spaces(None), source.team_in_training, preset, steps, seed, overrides)


def _with_front(blueprint: Blueprint, overrides: Mapping[str, Any]) -> Blueprint:
    settings, layout, given = blueprint.settings, blueprint.layout, overrides.get("encoder")
    if blueprint.front is not None or not settings.encoder:
        return blueprint
    if given is None and not fronts.pictures(layout, settings):  # a preset's, and of no use here
        return replace(blueprint, settings=settings.model_copy(update={"encoder": ""}))
    custom = given if callable(given) else None
    return replace(blueprint, front=fronts.new_front(layout, settings, custom))


def _situation_of(layout: Layout, team: Team | None) -> Situation:
    is_continuous = bool(layout.actions.controls.dimensions)
    return Situation("images" if layout.has_images else "vectors", is_continuous, team=bool(team))


def _plan(
    situation: Situation,
    name: str | None,
    steps: object,
    seed: object,
    overrides: Mapping[str, Any],
) -> dict[str, Any]:
    is_recurrent = read_flag("recurrent", overrides.get("recurrent", False))
    situation = situation._replace(recurrent=is_recurrent)
    preset = find_preset(default_preset(situation) if name is None else name)
    budget = preset.steps if steps is None else read_count("steps", steps)
    values, modules = dict(overrides), {}
    for key in ("network", "encoder"):
        given = values.pop(key, None)
        if given == "custom":
            raise SettingError(f"{key}='custom' stands for your own module: pass that, in Python.")
        if isinstance(given, type):
            raise SettingError(f"{key} takes an instance of {given.__name__}, not the class.")
        if callable(given):
            modules[key], given = given, "custom"
        values |= {} if given is None else {key: given}
    settings = preset.resolve(situation, budget, values)
    if settings.pretrained and "network" not in values:
        settings = pretraining.with_its_network(settings)
    if preset.needs_expert and not (settings.predictor or settings.encoder):
        raise SettingError(
            f"Preset '{preset.name}' needs an expert. Set predictor=FOLDER, which `tolman record` "
            "and `tolman fit-predictor` make; or encoder=RUN, to learn without the extra reward."
        )
    return {
        "preset": preset.name,
        "budget": budget,
        "seed": read_count("seed", seed, minimum=0),
        "settings": settings,
        "network": modules.get("network"),
        "front": fronts.stored_front(settings),
    }
