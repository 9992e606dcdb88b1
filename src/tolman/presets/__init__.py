"""Presets: one TOML file each, beside this one. Nothing here imports JAX.

A file has a `description`, an `algorithm`, a default budget of `steps`, optionally the kind of
observation that it `needs`, whether it is `only_for_teams`, `needs_expert` or is `asynchronous`, a
preset that it `extends`, and tables of settings. They apply where they fit, in the order
`settings`, `images`, `atari`, `continuous`, `recurrent`, `long`, `long_images`, `short_atari`,
`hybrid`, `grids`, `goals`, `games`, `perfect_information`; and all of a file's apply over all of
its parent's. A count may be `{share, min, max}`, a share of the budget; and any value may be
`{rule, ...}`, which `sizing.py` works out from the task's sizes and the budget.
"""

import inspect
import json
import tomllib
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from importlib import resources
from itertools import product
from typing import Any, Literal

from tolman.algorithms import BUILT_IN
from tolman.errors import SettingError, suggestion
from tolman.presets.other_names import translation
from tolman.presets.sizing import is_long, is_short_atari, shortened, sized
from tolman.settings.regimes import AgentSettings
from tolman.settings.requirements import InputKind, Situation
from tolman.settings.schema import Settings
from tolman.settings.values import read_flag, validate

Tables = Mapping[str, Mapping[str, Any]]

_TABLES = (
    *("settings", "images", "atari", "continuous", "recurrent"),
    *("long", "long_images", "short_atari"),
    *("hybrid", "grids", "goals", "games", "perfect_information"),
)
_SHORTENS = "shorten_horizons"
_ROOT: Tables = {
    "atari": {"stacked": True, "grey": True, "history": 4, "frame_size": 84},
    "games": {"sample_frozen": True, "pool_every": {"share": 0.01, "min": 100}},
    "perfect_information": {"sample_frozen": False},
}
SELF_PLAY = "self-play"


@dataclass(frozen=True)
class Preset:
    name: str
    description: str
    algorithm: str
    schema: type[AgentSettings]
    steps: int
    layers: tuple[Tables, ...]  # its ancestors', then its own
    needs: Literal["any", "vectors", "images"] = "any"
    only_for_teams: bool = False
    needs_expert: bool = False
    asynchronous: bool = False  # it is what its name says only with workers
    declared: tuple[str, ...] = ()  # the settings that a user's algorithm gives its own defaults

    @property
    def situations(self) -> list[Situation]:
        """Those that the preset suits, the plainest first."""
        every: list[InputKind] = ["vectors", "images", "atari"]
        inputs = {"any": every, "vectors": every[:1], "images": every[1:]}[self.needs]
        continuous = [kind == "continuous" for kind in self.schema.action_kinds]
        recurrent = [False, True][: 1 + self.schema.supports_recurrence]
        team = [False, True][self.only_for_teams : 1 + self.schema.supports_teams]
        found = (Situation(*parts) for parts in product(inputs, continuous, recurrent, team))
        return [each for each in found if not (each.team and each.inputs == "atari")]

    def reads_grids(self, given: Mapping[str, Any]) -> bool:
        return Settings.reads_grids(self._values(Situation(), self.steps, {}), given)

    def for_schema(self, schema: type[AgentSettings]) -> "Preset":
        """For a user's algorithm. It keeps the defaults that it declares, and takes the rest."""
        shared = next(base for base in self.schema.__mro__ if issubclass(schema, base))
        is_another = any(issubclass(schema, other) for other in BUILT_IN.values())
        if schema.buffer != self.schema.buffer or (is_another and shared is not self.schema):
            raise SettingError(
                f"Preset '{self.name}' is for {self.schema.title}, so it does not suit your "
                "`algorithm`. Leave the preset out."
            )
        own = [base for base in schema.__mro__ if not base.__module__.startswith("tolman.")]
        declared = {name for base in own for name in inspect.get_annotations(base)}
        taken = getattr(shared, "model_fields", {}).keys()
        tables: list[Tables] = [{"settings": self.schema.defaults()}, *self.layers]
        layers = tuple(
            {key: {n: table[n] for n in taken & table.keys()} for key, table in layer.items()}
            for layer in tables
        )
        redeclared = tuple(sorted(declared & taken & schema.defaults().keys()))
        return replace(self, schema=schema, layers=layers, declared=redeclared)

    def resolve(self, situation: Situation, steps: int, given: Mapping[str, Any]) -> AgentSettings:
        """The complete settings for a situation and a budget."""
        self._check_suits(situation)
        check_names(given, self.schema)
        values = self._values(situation, steps, given)
        if given.get("network") == "custom":
            values |= self.schema.for_own_network()
        defaults = self.schema.defaults()
        own = {name: defaults[name] for name in self.declared}
        values = self.schema.layered(self.schema.layered(values, own), given)
        values = self.schema.complete(values, own | dict(given))
        settings = validate(self.schema, values)
        settings.check_suits(situation)
        return settings

    def unused(
        self, situation: Situation, steps: int, settings: Settings, given: Collection[str]
    ) -> Iterator[str]:
        """A sentence on each `given` setting that asks for something, and has no effect."""
        own = self._values(situation, steps, dict(settings))
        is_config = self.schema.is_config(given)
        for name, needs in settings.without_effect(given, situation):
            value = getattr(settings, name)
            is_off = value == () or (value is False and own.get(name) is not True)
            if not is_off and not (is_config and _is_same(value, own.get(name))):
                yield f"The setting {name}={value} has no effect: it needs {needs}."

    def _values(self, situation: Situation, steps: int, given: Mapping[str, Any]) -> dict[str, Any]:
        has_images, is_long_run = situation.inputs != "vectors", is_long(situation, steps)
        own = any(layer.get("settings", {}).get(_SHORTENS) for layer in self.layers)
        shortens = read_flag(_SHORTENS, given.get(_SHORTENS, own))
        applies = {
            "settings": True,
            "images": has_images,
            "atari": situation.inputs == "atari",
            "continuous": situation.continuous,
            "recurrent": situation.recurrent,
            "long": is_long_run and not has_images,
            "long_images": is_long_run and has_images,
            "short_atari": shortens and is_short_atari(situation, steps),
            "hybrid": situation.hybrid_choices,
            "grids": situation.grid_cells,
            "goals": situation.goal_size and read_flag("hindsight", given.get("hindsight", True)),
            "games": situation.players,
            "perfect_information": situation.perfect_information,
        }
        values = self.schema.defaults() | ({"recurrent": True} if situation.recurrent else {})
        for layer, key in product(self.layers, filter(applies.__getitem__, _TABLES)):
            values |= layer.get(key, {})
        if read_flag("novelty", given.get("novelty", "novelty_weight" in given)):
            values["anneal_steps"] = {"share": 1}
        if _SHORTENS in values and shortens:
            values = shortened(values)
        return {name: sized(value, situation, steps) for name, value in values.items()}

    def _check_suits(self, situation: Situation) -> None:
        if situation.team not in {known.team for known in self.situations}:
            cause = "cannot train a team" if situation.team else "is for teams (PettingZoo)"
        elif situation.hybrid_choices and len(self.schema.action_kinds) < 2:
            cause = (
                f"is for {self.schema.action_kinds[0]} actions, but these have both kinds of part"
            )
        elif situation.continuous not in {known.continuous for known in self.situations}:
            kinds = "Discrete or MultiDiscrete", "continuous (a Box)"
            wanted, given = kinds if situation.continuous else kinds[::-1]
            cause = f"is for actions that are {wanted}, but these are {given}"
        elif situation.inputs not in {known.inputs for known in self.situations}:
            given = "vectors" if situation.inputs == "vectors" else "images"
            cause = f"is for {self.needs}, but these observations are {given}"
        else:
            return
        if self.schema not in BUILT_IN.values():
            raise SettingError(f"Your `algorithm`, with preset '{self.name}', {cause}.")
        raise SettingError(
            f"Preset '{self.name}' {cause}. Use '{default_preset(situation)}', or leave the preset "
            "out."
        )


def default_preset(
    situation: Situation, schema: type[AgentSettings] | None = None, given: Iterable[str] = ()
) -> str:
    """With a `schema`, the one that is nearest to that algorithm.

    Settings that only an earlier release's default has still select that one.
    """
    if schema is None:
        is_on_policy = bool(situation.team or situation.players)
        is_on_policy |= situation.continuous and situation.recurrent
        is_continuous = situation.continuous
    else:
        is_on_policy, kinds = schema.buffer == "rollout", schema.action_kinds
        is_continuous = situation.continuous if len(kinds) > 1 else "continuous" in kinds
    if is_on_policy:
        return "commnet" if situation.team else SELF_PLAY if situation.players else "ppo"
    sac, ddpg = BUILT_IN["sac"], BUILT_IN["ddpg"]
    if schema is not None and issubclass(schema, sac):
        return "sac"
    if not is_continuous:
        return "dqn" if situation.inputs == "vectors" else "atari-fast"
    only_ddpg = (ddpg.model_fields.keys() - sac.model_fields.keys()).intersection(given)
    if schema or only_ddpg:
        return "td3"
    return "sac" if situation.inputs == "vectors" else "drq"


def check_names(names: Iterable[str], schema: type[Settings] | None = None) -> None:
    """Raises for a name that is not a setting of `schema`; without one, of any built-in."""
    candidates = BUILT_IN.values() if schema is None else [schema]
    known = {name for candidate in candidates for name in candidate.model_fields}
    for name in (name for name in names if name not in known):
        owners = [other.title for other in BUILT_IN.values() if name in other.model_fields]
        if schema is not None and owners:
            cause = f"'{name}' is a setting of {' and '.join(owners)}, not of {schema.title}."
        else:
            cause = (
                f"Unknown setting '{name}'.{translation(name, known) or suggestion(name, known)}"
            )
        raise SettingError(f"{cause} `tolman presets NAME` lists a preset's settings.")


def over_config(stored: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """`given` over a config's settings, as they would go over a preset's."""
    names = stored.keys() | given.keys()
    schemas = (schema for schema in BUILT_IN.values() if names <= schema.model_fields.keys())
    return next(schemas, Settings).layered(stored, given)


def _is_same(value: Any, written: Any) -> bool:
    """A preset's file has lists, and may have one number for a list."""
    text = partial(json.dumps, default=str)
    return value == written or text(value) in (text(written), text([written]))


def preset_names() -> list[str]:
    files = (file.name for file in resources.files(__name__).iterdir())
    return sorted(name.removesuffix(".toml") for name in files if name.endswith(".toml"))


def find_preset(name: str) -> Preset:
    names = preset_names()
    if name not in names:
        raise SettingError(
            f"Unknown preset '{name}'.{suggestion(str(name), names)} "
            f"The presets are: {', '.join(names)}."
        )
    data = _read(name)
    return Preset(name, schema=BUILT_IN[data["algorithm"]], **data)


def is_asynchronous(name: str) -> bool:
    return name in preset_names() and find_preset(name).asynchronous


def _read(name: str) -> dict[str, Any]:
    data = tomllib.loads((resources.files(__name__) / f"{name}.toml").read_text(encoding="utf-8"))
    parent = _read(data.pop("extends")) if "extends" in data else {"layers": (_ROOT,)}
    tables = {key: data.pop(key) for key in _TABLES if key in data}
    return parent | data | {"layers": (*parent["layers"], tables)}
