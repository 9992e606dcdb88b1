"""Everything that is fixed when an agent is made."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np

from tolman.algorithms import name_of
from tolman.algorithms.base import Algorithm
from tolman.envs.atari import screen_size
from tolman.envs.factory import EnvFactory
from tolman.errors import SettingError, SpaceError, UsageError
from tolman.experience import Action, Field
from tolman.maths.optimizers import UserOptimizer
from tolman.networks.encoder import UserNetwork
from tolman.networks.transforms import EncoderSpec
from tolman.presets import SELF_PLAY, find_preset
from tolman.settings.regimes import AgentSettings
from tolman.settings.requirements import Situation, anneals
from tolman.spaces.actions import Actions
from tolman.spaces.groups import GroupActions, Groups, joint_spaces
from tolman.spaces.layout import Layout
from tolman.spaces.team import Team, TeamLayout

_SIZE_OF_UNSIZED = 32  # what text, or a set of entities, counts for in sizing a network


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
        seen, actions = for_network(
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
        found = situation_of(self.layout, self.team, self.episode_limit, bool(has_goals), grids)
        found = found._replace(recurrent=self.settings.recurrent)
        if self.team is None:
            found = in_game(found, self.seats, self.has_perfect_information)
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

    def with_revisable_annealing(self) -> "AgentSpec":
        """If it anneals over the whole budget, it will follow that as the clock revises it."""
        if not (anneals(self.settings) and self.settings.anneal_steps == self.budget):
            return self
        return self.with_settings(anneal_revisions=((0, self.budget),))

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


def for_network(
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


def in_game(situation: Situation, seats: Team | None, hides_nothing: bool) -> Situation:
    players = seats.size if seats else 0
    return situation._replace(players=players, perfect_information=int(hides_nothing))


def situation_of(
    layout: Layout, team: Team | None, episode_limit: int, has_goals: bool, grids: bool
) -> Situation:
    actions, fields = layout.actions.spec, [field for field, _ in layout.leaves]
    return Situation(
        "images" if layout.has_pictures(categorical_grids=grids) else "vectors",
        continuous=bool(actions.dimensions),
        team=bool(team),
        observation_size=sum(map(_size_of, fields)),
        action_size=actions.width,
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
