"""A run's `config.toml`: one flat table of the run's arguments and settings, then `env_args`."""

import tomllib
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import Field

from tolman.errors import SettingError
from tolman.settings.values import Count, Positive, Strict, validate


class RunConfig(Strict):
    env: str | None = None
    preset: str | None = None
    steps: Positive | None = None
    seed: Count = 0
    env_args: dict[str, Any] = Field(default_factory=dict)
    settings: dict[str, Any] = Field(default_factory=dict)

    @staticmethod
    def read(path: Path) -> "RunConfig":
        try:
            values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise SettingError(f"Cannot read {path}: {error.strerror}.") from None
        except ValueError as error:
            raise SettingError(f"{path} is not TOML in UTF-8: {error}.") from None
        names = RunConfig.model_fields.keys() - {"settings"}
        arguments = {name: values.pop(name) for name in names & values.keys()}
        return validate(RunConfig, {**arguments, "settings": values})

    def to_toml(self) -> str:
        arguments = self.model_dump(exclude={"settings", "env_args"}, exclude_none=True)
        return tomli_w.dumps({**arguments, **self.settings, "env_args": self.env_args})


def fits_toml(values: dict[str, Any]) -> bool:
    try:
        tomli_w.dumps(values)
    except TypeError:
        return False
    return True
