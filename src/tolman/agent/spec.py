"""Everything that is fixed when an agent is made, and how it is chosen."""

import logging
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np

from tolman.algorithms import BUILT_IN, built_in, name_of
from tolman.algorithms.base import Algorithm
from tolman.envs import scouting
from tolman.envs.atari import screen_size
from tolman.envs.factory import EnvFactory
from tolman.errors import SettingError, SpaceError, UsageError, stands_for_code
from tolman.experience import Action, Field
from tolman.maths.optimizers import UserOptimizer, own_optimizer
from tolman.networks.encoder import UserNetwork
from tolman.networks.transforms import EncoderSpec
from tolman.presets import SELF_PLAY, default_preset, find_preset
from tolman.presets.run_config import RunConfig
from tolman.pretrained import encoders, weights
from tolman.settings.regimes import AgentSettings, OffPolicySettings, OnPolicySettings
from tolman.settings.requirements import Situation
from tolman.settings.schema import Settings
from tolman.settings.values import read_count, read_flag, validate
from tolman.spaces.actions import Actions
from tolman.spaces.descriptions import Spaces
from tolman.spaces.groups import GroupActions, Groups, as_listed, by_roles, by_spaces, joint_spaces
from tolman.spaces.layout import Layout
from tolman.spaces.sizes import check_sizes
from tolman.spaces.team import Team, TeamLayout

_SIZE_OF_UNSIZED = 32  # what text, or a set of entities, counts for in sizing a network
_MEAN_OTHER_THINGS_TO_PPO = {"train_every", "n_step", "loss_reduction"}
_ARGUMENTS = {*RunConfig.model_fields, "agent", "callback", "cluster", "members", "out", "seeds"}
_ARGUMENTS |= {"progress_bar"}
_FOR_TEAMS = "communication_rounds", "team_spirit", "groups", "critic", "algorithm", "network"
_READ_ONE_SPACE = "network", "encoder", "pretrained", "algorithm", "actions", "action_prior"


@dataclass(frozen=True)
class AgentSpec:
    observation_space: gymnasium.Space[Any]
    action_space: gymnasium.Space[Any]
    algorithm: type[Algorithm]
    preset: str
    budget: int
    seed: int
    settings: AgentSettings
    network: UserNetwork | None = None
    atari: dict[str, Any] | None = None  # the emulator's preprocessing
    team: Team | None = None
    encoder: EncoderSpec | None = None  # a frozen one
    episode_limit: int = 0  # that of the environment that it was sized for; not stored
    has_goals: bool = False  # likewise, whether that can compute the rewards of other goals
    optimizer: UserOptimizer | None = None
    schedule_start: int = 0  # the step at which fine-tuning began its schedules anew
    groups: Groups = ()  # of its team, or of its game's seats
    seats: Team | None = None  # of the game in which it is one player
    has_perfect_information: bool = False  # as the `episode_limit`, of that game
    has_guessed_spaces: bool = False  # from logs, so an environment's may be wider

    @cached_property
    def layout(self) -> Layout:
        settings, size = self.settings, 0 if self.team is None else self.team.size
        seen, actions = _for_network(
            self.observation_space, self.action_space, self.groups, settings.actions
        )
        return Layout(seen, actions, size, None, settings.max_entities, settings.state_size)

    @property
    def is_player(self) -> bool:
        return self.seats is not None or (self.team is None and self.preset == SELF_PLAY)

    def layout_in(self, env: EnvFactory) -> Layout:
        """With a stream for each of that environment's members, or seats."""
        return self.layout if env.team == self.team else replace(self, team=env.team).layout

    def enter(self, env: EnvFactory, opponent: Any = None) -> None:
        """Takes the agent's place in `env`, which is a game if it has one seat. Raises if unfit."""
        if self.team is not None and env.is_turn_based and not self.is_player:
            raise SpaceError("The agent is a team, but the environment is a turn-based game.")
        if opponent is not None or (self.is_player and env.team is not None):
            env.play_as_game(opponent)
        if not (self.has_guessed_spaces and not env.team and _is_within(self.layout, env)):
            env.check_fits(self.layout, self.atari)

    @cached_property
    def team_layout(self) -> TeamLayout:
        assert self.team is not None
        return TeamLayout(self.team, self.layout)

    @property
    def situation(self) -> Situation:
        has_goals, grids = (
            self.has_goals or self.settings.relabellings,
            self.settings.categorical_grids,
        )
        found = _situation_of(self.layout, self.team, self.episode_limit, bool(has_goals), grids)
        found = found._replace(recurrent=self.settings.recurrent)
        if self.team is None:
            found = _in_game(found, self.seats, self.has_perfect_information)
        return found if self.atari is None else found._replace(inputs="atari")

    @property
    def own_code(self) -> dict[str, Any]:
        """The user's, which no file holds, by the argument that passes it."""
        algorithm = None if name_of(self.algorithm) else self.algorithm
        encoder = self.encoder and self.encoder.custom
        given = {"network": self.network, "encoder": encoder, "algorithm": algorithm}
        given["optimizer"] = self.optimizer
        return {name: code for name, code in given.items() if code is not None}

    @property
    def summary(self) -> str:
        """The main things that were chosen."""
        settings = self.settings
        layers = "×".join(map(str, settings.hidden)) or "no"
        return (
            f"{self.preset}, with {layers} hidden units, a discount of {settings.gamma:.4g}, "
            f"{settings.num_envs} environment{'s' * (settings.num_envs > 1)}, and "
            f"{settings.updates_per_step:.3g} updates a step on batches of {settings.batch_size}"
        )

    def with_settings(self, **changes: Any) -> "AgentSpec":
        return replace(self, settings=self.settings.model_copy(update=changes))

    def preset_settings(self, steps: int, given: Mapping[str, Any]) -> AgentSettings:
        preset = find_preset(self.preset)
        if "algorithm" in self.own_code:
            preset = preset.for_schema(self.algorithm.Settings)
        return preset.resolve(self.situation, steps, given)

    def for_budget(self, steps: int, given: Collection[str], **more: Any) -> "AgentSpec":
        """As it would have been chosen for `steps` and `more` settings. The `given` ones stay."""
        kept = {name: value for name, value in self.settings if name in given}
        old, new = self.preset_settings(self.budget, kept), self.preset_settings(steps, kept | more)
        changes = {name: value for name, value in new if value != getattr(old, name)}
        spec = replace(self.with_settings(**changes), budget=steps)
        if self.atari is None or self.encoder is not None or "frame_size" not in changes:
            return spec
        return spec._with_screen(*screen_size(spec.settings))

    def _with_screen(self, height: int, width: int) -> "AgentSpec":
        """It is the emulator that shrinks a game's frames."""
        stack, _, _, *colours = self.observation_space.shape or ()
        frames = gymnasium.spaces.Box(0, 255, (stack, height, width, *colours), np.uint8)
        atari = (self.atari or {}) | {"img_height": height, "img_width": width}
        return replace(self, observation_space=frames, atari=atari)


def for_spaces(
    spaces: Spaces,
    team: Team | None,
    preset: str | None,
    steps: object,
    seed: object,
    given: Mapping[str, Any],
    episode_limit: int = 0,
    has_goals: bool = False,
    seats: Team | None = None,
    has_perfect_information: bool = False,
) -> AgentSpec:
    """`given` holds settings, and the user's own `network` and so on."""
    check_sizes(*spaces)
    groups = by_spaces(seats.members) if seats else _groups_of(team, given) if team else ()
    layout = Layout(*_for_network(*spaces, groups))

    def situation(grids: bool) -> Situation:
        found = _situation_of(layout, team, episode_limit, has_goals, grids)
        return _in_game(found, seats, has_perfect_information)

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
        implied = env.atari.implied_settings()
        situation = Situation("atari", env.atari.is_continuous)
        chosen = _choose(lambda _: situation, preset, steps, seed, {**implied, **given})
        for name, value in implied.items():
            if np.any(np.asarray(getattr(chosen["settings"], name)) != value):
                raise SettingError(f"{name}={given[name]} conflicts with the emulator's {value}.")
        encoder = chosen["encoder"]  # an earlier agent's needs the frames that it knows
        atari = env.atari.preprocessing(encoder.settings if encoder else chosen["settings"])
        spec = AgentSpec(*env.spaces(atari), **chosen, atari=atari)
        return _with_encoder(spec, given.get("encoder"))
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
    has_goals, limit = env.goals is not None, env.episode_limit
    spec = for_spaces(spaces, team, preset, steps, seed, given, limit, has_goals)
    if team and not env.compiled and spec.settings.buffer == "replay":  # PettingZoo declares none
        with env.parallel(env.plain_layout(), 1, None) as envs:
            limit = scouting.fixed_length(envs)
        spec = replace(spec, episode_limit=limit)
        spec = spec.with_settings(
            gamma=spec.preset_settings(
                spec.budget, {n: v for n, v in spec.settings if n in given}
            ).gamma
        )
    if spec.settings.sees_state and "state_size" not in given and spec.encoder is None:
        return spec.with_settings(state_size=env.state_size)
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
    for name in sorted(algorithm.Settings.model_fields.keys() & _ARGUMENTS):
        raise SettingError(f"'{name}' is an argument of a run. Give that setting another name.")
    ours = [base for base in algorithm.Settings.__mro__ if base.__module__.startswith("tolman.")]
    for name in (name for name in algorithm.Settings.model_fields for b in ours if name in vars(b)):
        raise SettingError(f"Tolman's settings use the name '{name}'. Give yours another.")
    return algorithm


def _are_rivals(env: EnvFactory, preset: str | None, given: Mapping[str, Any]) -> bool:
    """Whether a parallel environment is better played as a game, and nothing asks for a team."""
    assert env.team is not None
    is_open = preset is None and all(given.get(name) is None for name in _FOR_TEAMS)
    if not is_open or env.compiled or env.team.size < 2:
        return False
    with env.parallel(env.plain_layout(), 1, None) as envs:
        return scouting.has_opposed_rewards(envs)


def _for_game(
    env: EnvFactory, preset: str | None, steps: object, seed: object, given: Mapping[str, Any]
) -> AgentSpec:
    is_open = False
    if env.is_turn_based:
        with env.parallel(env.plain_layout(), 1, None) as games:
            is_open = scouting.has_perfect_information(games)
    spec = for_spaces(
        env.spaces(None), None, preset, steps, seed, given, 0, False, env.team, is_open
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


def _for_network(
    observations: gymnasium.Space[Any],
    actions: gymnasium.Space[Any],
    groups: Groups,
    subset: Sequence[int] = (),
) -> tuple[gymnasium.Space[Any], Actions]:
    if groups and subset:
        raise SettingError("The setting `actions` cannot apply to members in several groups.")
    if groups:
        return joint_spaces(groups)[0], GroupActions(groups)
    return observations, Actions.of(actions, subset)


def _is_within(own: Layout, env: EnvFactory) -> bool:
    """Whether the observations have the same sizes, and all its actions can be taken there."""
    other = env.plain_layout()
    sizes = [[(f.name, math.prod(f.shape)) for f, _ in each.leaves] for each in (own, other)]
    spec, branches = own.actions.spec, np.array([own.actions.spec.branches], int)
    corners = (
        Action(n * (branches - 1), np.full((1, spec.dimensions), 2.0 * n - 1)) for n in (0, 1)
    )
    try:
        for corner in corners:
            other.actions.from_env(own.actions.to_env(corner), 1)
    except UsageError:
        return False
    kinds = [
        [(type(p.space), p.space.shape) for p in each.actions.parts.values()]
        for each in (own, other)
    ]
    if sizes[0] != sizes[1] or kinds[0] != kinds[1]:
        return False
    for (ours, guessed), (theirs, real) in zip(own.leaves, other.leaves, strict=True):
        if ours.categories and not () < theirs.categories <= ours.categories:
            raise SpaceError(
                f"From its data, the agent's {ours.name} was guessed to be {guessed}, but it is "
                f"{real}. Fit it again, with `env`."
            )
    return True


def _in_game(situation: Situation, seats: Team | None, is_open: bool) -> Situation:
    return situation._replace(players=seats.size if seats else 0, perfect_information=int(is_open))


def _has_missions(spaces: Spaces, given: Mapping[str, Any]) -> bool:
    """Whether it is a grid world with text. Programs may count on a replay agent for any other."""
    asked = {name for name, value in given.items() if value is not None}
    suits_ppo = asked <= BUILT_IN["policy_gradient"].model_fields.keys() - _MEAN_OTHER_THINGS_TO_PPO
    if not (suits_ppo and find_preset("ppo").reads_grids(given)):
        return False
    check_sizes(*spaces)
    layout = Layout(spaces[0], Actions.of(spaces[1]))
    has_text = any(field.kind == "words" for field, _ in layout.leaves)
    return has_text and _situation_of(layout, None, 0, False, True).is_grid_world


def _with_encoder(spec: AgentSpec, given: Any) -> AgentSpec:
    if spec.encoder is not None or not spec.settings.encoder:
        return spec
    if given is None and not encoders.pictures(spec.layout, spec.settings):
        return spec.with_settings(encoder="")  # a preset's, and of no use here
    custom = given if callable(given) else None
    return replace(spec, encoder=encoders.from_module(spec.layout, spec.settings, custom))


def _situation_of(
    layout: Layout, team: Team | None, episode_limit: int, has_goals: bool, grids: bool
) -> Situation:
    actions, fields = layout.actions.spec, [field for field, _ in layout.leaves]
    return Situation(
        "images" if layout.has_pictures(categorical_grids=grids) else "vectors",
        continuous=bool(actions.dimensions),
        team=bool(team),
        observation_size=sum(map(_size_of, fields)),
        action_size=actions.dimensions + sum(actions.branches),
        episode_limit=episode_limit,
        hybrid_choices=actions.is_hybrid * sum(actions.branches),
        goal_size=has_goals * sum(math.prod(goal.shape) for goal, _ in layout.goal_pairs),
        grid_cells=grids * sum(math.prod(field.shape[:2]) for field in fields if field.levels),
        sequences=sum(field.kind == "entities" for field in fields),
        goal_parts=len(layout.goal_pairs),
    )


def _size_of(field: Field) -> int:
    if field.kind in ("words", "entities"):
        return _SIZE_OF_UNSIZED
    return 0 if field.kind == "image" else math.prod(field.shape)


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
