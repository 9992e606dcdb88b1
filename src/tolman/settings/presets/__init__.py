"""Presets: one TOML file each, beside this one.

A file has a `description`, an `algorithm`, a default budget of `steps`, optionally the kind of
observation that it `needs`, whether it is `only_for_teams`, `needs_expert` or is `asynchronous`, a
preset that it `extends`, and tables of settings, applied in this order where they fit: `settings`,
`images`, `atari`, `continuous` and `recurrent`. A count may be `{share, min, max}`: a share of the
budget.
"""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import resources
from itertools import product
from typing import Any, Literal, NamedTuple

from tolman.errors import SettingError, suggestion
from tolman.settings.families import FAMILIES, PolicySettings, check_names
from tolman.settings.schema import Settings
from tolman.settings.values import validate

Inputs = Literal["vectors", "images", "atari"]

_ATARI_FRAMES = {"stacked": True, "grey": True, "history": 4, "frame_size": 84}


class Situation(NamedTuple):
    """All that a preset may depend on, but the budget."""

    inputs: Inputs = "vectors"
    continuous: bool = False
    recurrent: bool = False
    team: bool = False

    def __str__(self) -> str:
        return " ".join([*(flag for flag in self._fields[1:] if getattr(self, flag)), self.inputs])


@dataclass(frozen=True)
class Preset:
    name: str
    description: str
    algorithm: str
    steps: int
    needs: Literal["any", "vectors", "images"] = "any"
    only_for_teams: bool = False
    needs_expert: bool = False
    asynchronous: bool = False  # it is what its name says only with workers
    settings: dict[str, Any] = field(default_factory=dict)
    images: dict[str, Any] = field(default_factory=dict)
    atari: dict[str, Any] = field(default_factory=dict)
    continuous: dict[str, Any] = field(default_factory=dict)
    recurrent: dict[str, Any] = field(default_factory=dict)

    @property
    def family(self) -> type[Settings]:
        return FAMILIES[self.algorithm]

    @property
    def situations(self) -> list[Situation]:
        """Those that the preset suits, the plainest first."""
        every: list[Inputs] = ["vectors", "images", "atari"]
        inputs = {"any": every, "vectors": every[:1], "images": every[1:]}[self.needs]
        continuous = {"q_learning": [False], "ddpg": [True]}.get(self.algorithm, [False, True])
        recurrent = [False] if self.algorithm == "ddpg" else [False, True]
        team = [False, True][self.only_for_teams : 1 + (self.family is PolicySettings)]
        found = (Situation(*parts) for parts in product(inputs, continuous, recurrent, team))
        return [each for each in found if not (each.team and each.inputs == "atari")]

    def resolve(self, situation: Situation, steps: int, overrides: Mapping[str, Any]) -> Settings:
        """The complete settings for a situation and a budget."""
        self._check_suits(situation)
        check_names(overrides, self.family)
        values = {
            **self.settings,
            **(self.images if situation.inputs != "vectors" else {}),
            **(_ATARI_FRAMES | self.atari if situation.inputs == "atari" else {}),
            **(self.continuous if situation.continuous else {}),
            **({"recurrent": True} | self.recurrent if situation.recurrent else {}),
        }
        values = {name: _for_budget(value, steps) for name, value in values.items()}
        if overrides.get("network") == "custom" and self.algorithm != "ddpg":
            values["hidden"] = ()
        values = layered(values, overrides)
        if self.family is PolicySettings and "train_every" not in overrides:
            draft = validate(PolicySettings, values | {"train_every": 2**31 - 1})
            least = draft.num_envs * (1 if draft.critic == "none" else draft.n_step)
            values["train_every"] = max(round(values.get("train_every", 1) / least), 1) * least
        settings = validate(self.family, values)
        if situation.team and settings.action_repeat > 1:
            raise SettingError("A team cannot use action_repeat, since members join and leave.")
        if situation.team and settings.predictor:
            raise SettingError("A predictor follows one expert, so a team cannot use it.")
        if getattr(settings, "communication_rounds", 0) and not situation.team:
            raise SettingError("communication_rounds needs a team: a PettingZoo environment.")
        return settings

    def _check_suits(self, situation: Situation) -> None:
        if situation.team not in {known.team for known in self.situations}:
            cause = "cannot train a team" if situation.team else "is for teams (PettingZoo)"
        elif situation.continuous not in {known.continuous for known in self.situations}:
            kinds = "Discrete or MultiDiscrete", "continuous (a Box)"
            wanted, given = kinds if situation.continuous else kinds[::-1]
            cause = f"is for actions that are {wanted}, but these are {given}"
        elif situation.inputs not in {known.inputs for known in self.situations}:
            given = "vectors" if situation.inputs == "vectors" else "images"
            cause = f"is for {self.needs}, but these observations are {given}"
        else:
            return
        raise SettingError(
            f"Preset '{self.name}' {cause}. Use '{default_preset(situation)}', or leave the preset "
            "out."
        )


def default_preset(situation: Situation) -> str:
    if situation.team:
        return "commnet"
    if situation.continuous:
        return "ppo" if situation.recurrent else "td3"
    return "dqn" if situation.inputs == "vectors" else "atari-fast"


def _for_budget(value: Any, steps: int) -> Any:
    if not isinstance(value, dict):
        return value
    return min(max(round(value["share"] * steps), value.get("min", 1)), value.get("max", 2**62))


def layered(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """`overrides` over `base`, with what they imply where `base` would make them pointless."""
    implied: dict[str, Any] = {}
    if "tau" in overrides:
        implied["target"] = "soft"
    if "target_every" in overrides:
        implied["target"] = "hard"
    if overrides.get("predictor") or overrides.get("encoder"):
        implied |= {"encoder": "", "predictor": ""}
    return {**base, **implied, **overrides}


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
    return Preset(name, **_read(name))


def is_asynchronous(name: str) -> bool:
    return name in preset_names() and find_preset(name).asynchronous


def _read(name: str) -> dict[str, Any]:
    data = tomllib.loads((resources.files(__name__) / f"{name}.toml").read_text(encoding="utf-8"))
    merged = _read(data.pop("extends")) if "extends" in data else {}
    for key, value in data.items():
        merged[key] = merged.get(key, {}) | value if isinstance(value, dict) else value
    return merged
