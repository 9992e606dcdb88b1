"""Chooses an agent's preset and settings, for some spaces or for an environment."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tolman.agent.spec import AgentSpec, for_network, in_game, situation_of
from tolman.algorithms import BUILT_IN, built_in
from tolman.algorithms.base import Algorithm
from tolman.envs import scouting
from tolman.envs.factory import EnvFactory
from tolman.errors import SettingError, SpaceError, stands_for_code
from tolman.maths.optimizers import own_optimizer
from tolman.presets import SELF_PLAY, default_preset, find_preset
from tolman.presets.run_config import ARGUMENTS
from tolman.pretrained import encoders, weights
from tolman.settings.regimes import AgentSettings, OffPolicySettings, OnPolicySettings
from tolman.settings.requirements import Situation
from tolman.settings.schema import Settings
from tolman.settings.values import read_count, read_flag, validate
from tolman.spaces.actions import Actions
from tolman.spaces.descriptions import Spaces
from tolman.spaces.groups import Groups, as_listed, by_roles, by_spaces
from tolman.spaces.layout import Layout
from tolman.spaces.sizes import check_sizes
from tolman.spaces.team import Team

_MEAN_OTHER_THINGS_TO_PPO = {"train_every", "n_step", "loss_reduction"}
_FOR_TEAMS = "communication_rounds", "team_spirit", "groups", "critic", "algorithm", "network"
_READ_ONE_SPACE = "network", "encoder", "pretrained", "algorithm", "actions", "action_prior"


def for_spaces(
    spaces: Spaces,
    team: Team | None,
    preset: str | None,
    steps: object,
    seed: object,
    given: Mapping[str, Any],
    *,
    episode_limit: int = 0,
    has_goals: bool = False,
    seats: Team | None = None,
    has_perfect_information: bool = False,
) -> AgentSpec:
    """`given` holds settings, and the user's own `network` and so on."""
    check_sizes(*spaces)
    given = {name: v.tolist() if isinstance(v, np.ndarray) else v for name, v in given.items()}
    groups = by_spaces(seats.members) if seats else _groups_of(team, given) if team else ()
    layout = Layout(*for_network(*spaces, groups))

    def situation(grids: bool) -> Situation:
        found = situation_of(layout, team, episode_limit, has_goals, grids)
        return in_game(found, seats, has_perfect_information)

    chosen = _choose(situation, preset, steps, seed, given)
    spec = AgentSpec(*spaces, **chosen, team=team, groups=groups, seats=seats)
    spec = replace(spec, has_perfect_information=has_perfect_information)
    return _with_encoder(spec, given.get("encoder"))


def for_env(
    env: EnvFactory,
    preset: str | None,
    steps: object,
    seed: object,
    given: Mapping[str, Any],
    *,
    needs_replay: bool = False,
) -> AgentSpec:
    if env.atari is not None:
        return _for_atari(env, preset, steps, seed, given)
    if (count := env.fixed_count) is not None:
        if read_count("num_envs", given.get("num_envs", count)) != count:
            raise SettingError(
                f"num_envs={given['num_envs']} needs an id or a function that makes environments; "
                f"this one has {count}."
            )
        given = {**given, "num_envs": count}
    if not env.is_game and env.team and (preset == SELF_PLAY or _are_rivals(env, preset, given)):
        env.play_as_game()
    if env.is_game:
        return _for_game(env, preset, steps, seed, given)
    spaces, team = env.spaces(None), env.team_in_training
    is_open = preset is None and team is None and env.goals is None and not needs_replay
    if is_open and _has_missions(spaces, given):
        preset = "ppo"
    has_goals, limit = env.goals is not None, env.declared.episode_limit
    spec = for_spaces(
        spaces, team, preset, steps, seed, given, episode_limit=limit, has_goals=has_goals
    )
    if team and not env.compiled and spec.settings.buffer == "replay":  # PettingZoo declares none
        spec = replace(spec, episode_limit=scouting.fixed_length(env))
        kept = {name: value for name, value in spec.settings if name in given}
        spec = spec.with_settings(gamma=spec.preset_settings(spec.budget, kept).gamma)
    if spec.settings.sees_state and "state_size" not in given and spec.encoder is None:
        return spec.with_settings(state_size=scouting.state_size(env))
    return spec


def check_algorithm(algorithm: Any) -> type[Algorithm]:
    if not (isinstance(algorithm, type) and issubclass(algorithm, Algorithm)):
        raise SettingError(f"algorithm takes a subclass of tolman.Algorithm, not {algorithm!r}.")
    if missing := sorted(algorithm.__abstractmethods__):
        raise SettingError(f"{algorithm.__name__} must define {', '.join(missing)}.")
    if not issubclass(getattr(algorithm, "Settings", object), OffPolicySettings | OnPolicySettings):
        raise SettingError(
            f"{algorithm.__name__} needs a class `Settings` that extends tolman.OffPolicySettings "
            "or tolman.OnPolicySettings."
        )
    for name in sorted(algorithm.Settings.model_fields.keys() & ARGUMENTS):
        raise SettingError(f"'{name}' is an argument of a run. Give that setting another name.")
    ours = [base for base in algorithm.Settings.__mro__ if base.__module__.startswith("tolman.")]
    for name in (name for name in algorithm.Settings.model_fields for b in ours if name in vars(b)):
        raise SettingError(f"Tolman's settings use the name '{name}'. Give yours another.")
    return algorithm


def _for_atari(
    env: EnvFactory, preset: str | None, steps: object, seed: object, given: Mapping[str, Any]
) -> AgentSpec:
    assert env.atari is not None
    implied, situation = env.atari.implied_settings(), Situation("atari", env.atari.is_continuous)
    chosen = _choose(lambda _: situation, preset, steps, seed, {**implied, **given})
    for name, value in implied.items():
        if np.any(np.asarray(getattr(chosen["settings"], name)) != value):
            raise SettingError(f"{name}={given[name]} conflicts with the emulator's {value}.")
    encoder = chosen["encoder"]  # an earlier agent's needs the frames that it knows
    atari = env.atari.preprocessing(encoder.settings if encoder else chosen["settings"])
    return _with_encoder(AgentSpec(*env.spaces(atari), **chosen, atari=atari), given.get("encoder"))


def _are_rivals(env: EnvFactory, preset: str | None, given: Mapping[str, Any]) -> bool:
    """Whether a parallel environment is better played as a game, and nothing asks for a team."""
    assert env.team is not None
    is_open = preset is None and all(given.get(name) is None for name in _FOR_TEAMS)
    if not is_open or env.compiled or env.team.size < 2:
        return False
    return scouting.has_opposed_rewards(env)


def _for_game(
    env: EnvFactory, preset: str | None, steps: object, seed: object, given: Mapping[str, Any]
) -> AgentSpec:
    hides_nothing = env.is_turn_based and scouting.has_perfect_information(env)
    spec = for_spaces(
        env.spaces(None),
        None,
        preset,
        steps,
        seed,
        given,
        seats=env.team,
        has_perfect_information=hides_nothing,
    )
    if spec.groups and env.is_turn_based and (spec.settings.recurrent or spec.settings.history > 1):
        raise SettingError(
            "Players who take turns and differ in their spaces can have no memory. Set history=1, "
            "and leave `recurrent` out."
        )
    if env.opponent is not None and "sample_frozen" not in given:
        return spec.with_settings(sample_frozen=False)  # a best reply need not be mixed
    return spec


def _groups_of(team: Team, given: Mapping[str, Any]) -> Groups:
    asked = validate(Settings, {"groups": given.get("groups", "auto")}).groups
    if not isinstance(asked, str):
        return as_listed(team.members, asked)
    if asked == "none" and team.unlike_groups:
        raise SpaceError("With groups=none, members' spaces may differ only in their size.")
    is_alike = asked == "none" or any(given.get(name) for name in _READ_ONE_SPACE)
    return team.unlike_groups or (() if is_alike else by_roles(team.members))


def _has_missions(spaces: Spaces, given: Mapping[str, Any]) -> bool:
    """Whether it is a grid world with text. Programs may count on a replay agent for any other."""
    asked = {name for name, value in given.items() if value is not None}
    suits_ppo = asked <= BUILT_IN["policy_gradient"].model_fields.keys() - _MEAN_OTHER_THINGS_TO_PPO
    if not (suits_ppo and find_preset("ppo").reads_grids(given)):
        return False
    check_sizes(*spaces)
    layout = Layout(spaces[0], Actions.of(spaces[1]))
    has_text = any(field.kind == "words" for field, _ in layout.leaves)
    return (
        has_text
        and situation_of(layout, None, episode_limit=0, has_goals=False, grids=True).is_grid_world
    )


def _with_encoder(spec: AgentSpec, given: Any) -> AgentSpec:
    if spec.encoder is not None or not spec.settings.encoder:
        return spec
    if given is None and not encoders.pictures(spec.layout, spec.settings):
        return spec.with_settings(encoder="")  # a preset's, and of no use here
    custom = given if callable(given) else None
    return replace(spec, encoder=encoders.from_module(spec.layout, spec.settings, custom))


def _choose(
    situation_with: Callable[[bool], Situation],
    name: str | None,
    steps: object,
    seed: object,
    given: Mapping[str, Any],
) -> dict[str, Any]:
    """The situation depends on `categorical_grids`, and so on the preset that it leads to."""
    values, optimizer = own_optimizer(given)
    algorithm = values.pop("algorithm", None)
    schema = None if algorithm is None else check_algorithm(algorithm).Settings
    recurrent = read_flag("recurrent", values.get("recurrent", False))
    if name is None:
        usual = situation_with(AgentSettings.reads_grids({"categorical_grids": True}, values))
        name = default_preset(usual._replace(recurrent=recurrent), schema, values)
    preset = find_preset(name)
    situation = situation_with(preset.reads_grids(values))._replace(recurrent=recurrent)
    preset = preset if schema is None else preset.for_schema(schema)
    budget = preset.steps if steps is None else read_count("steps", steps)
    for key in ("network", "encoder"):
        module = values.pop(key, None)
        if module == "custom":
            raise stands_for_code(key)
        if isinstance(module, type):
            raise SettingError(f"{key} takes an instance of {module.__name__}, not the class.")
        values |= {} if module is None else {key: "custom" if callable(module) else module}
    settings = preset.resolve(situation, budget, values)
    if settings.pretrained and "network" not in values:
        settings = weights.with_its_network(settings)
    if preset.needs_expert and not (settings.predictor or settings.encoder):
        raise SettingError(
            f"Preset '{preset.name}' needs an expert. Set predictor=FOLDER, which `tolman record` "
            "and `tolman fit-predictor` make; or encoder=RUN, to learn without the extra reward."
        )
    for warning in preset.unused(situation, budget, settings, values):
        logging.getLogger("tolman").warning(warning)
    return {
        "algorithm": algorithm or built_in(preset.algorithm),
        "preset": preset.name,
        "budget": budget,
        "episode_limit": situation.episode_limit,
        "has_goals": bool(situation.goal_size),
        "seed": read_count("seed", seed, minimum=0),
        "settings": settings,
        "network": given.get("network") if settings.network == "custom" else None,
        "optimizer": optimizer,
        "encoder": encoders.from_settings(settings),
    }
