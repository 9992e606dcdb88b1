"""Presets: one TOML file each, beside this one.

A file has a `description`, a default budget of `steps`, optionally the kind of observation that it
`needs` and a preset that it `extends`, and up to three tables of settings, applied in order:
`settings`, `images` and `atari`. A count may be `{share, min, max}`: a share of the budget.
"""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import resources
from typing import Any, Literal

from tolman.errors import SettingError, suggestion
from tolman.settings.schema import QSettings
from tolman.settings.values import validate

Inputs = Literal["vectors", "images", "atari"]

_ATARI_FRAMES = {"stacked": True, "grey": True, "history": 4, "frame_size": 84}


@dataclass(frozen=True)
class Preset:
    name: str
    description: str
    steps: int
    needs: Literal["any", "vectors", "images"] = "any"
    settings: dict[str, Any] = field(default_factory=dict)
    images: dict[str, Any] = field(default_factory=dict)
    atari: dict[str, Any] = field(default_factory=dict)

    @property
    def kinds(self) -> list[Inputs]:
        """The kinds of observation that the preset suits."""
        every: list[Inputs] = ["vectors", "images", "atari"]
        return {"any": every, "vectors": every[:1], "images": every[1:]}[self.needs]

    def resolve(self, inputs: Inputs, steps: int, overrides: Mapping[str, Any]) -> QSettings:
        """The complete settings for a kind of observation and a budget."""
        if inputs not in self.kinds:
            given = "vectors" if inputs == "vectors" else "images"
            raise SettingError(
                f"Preset '{self.name}' is for {self.needs}, but these observations are {given}. "
                f"Use '{find_preset(None, inputs).name}', or leave the preset out."
            )
        values = {
            **self.settings,
            **(self.images if inputs != "vectors" else {}),
            **(_ATARI_FRAMES | self.atari if inputs == "atari" else {}),
        }
        values = {name: _for_budget(value, steps) for name, value in values.items()}
        return validate(QSettings, layered(values, overrides))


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
    if overrides.get("network") == "custom":
        implied["hidden"] = ()
    return {**base, **implied, **overrides}


def preset_names() -> list[str]:
    files = (file.name for file in resources.files(__name__).iterdir())
    return sorted(name.removesuffix(".toml") for name in files if name.endswith(".toml"))


def find_preset(name: str | None, inputs: Inputs = "vectors") -> Preset:
    """The preset of that name, or the default for a kind of observation."""
    if name is None:
        name = "dqn" if inputs == "vectors" else "atari-fast"
    names = preset_names()
    if name not in names:
        raise SettingError(
            f"Unknown preset '{name}'.{suggestion(str(name), names)} "
            f"The presets are: {', '.join(names)}."
        )
    return Preset(name, **_read(name))


def _read(name: str) -> dict[str, Any]:
    data = tomllib.loads((resources.files(__name__) / f"{name}.toml").read_text(encoding="utf-8"))
    merged = _read(data.pop("extends")) if "extends" in data else {}
    for key, value in data.items():
        merged[key] = merged.get(key, {}) | value if isinstance(value, dict) else value
    return merged
