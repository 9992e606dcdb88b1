"""A run's `config.toml`: one flat table of the run's arguments and settings, then `env_args`."""

import ast
import inspect
import io
import json
import re
import tomllib
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w
from pydantic import Field

from tolman.code_names import OWN_PARTS, is_code_name, names_code
from tolman.errors import EnvError, SettingError
from tolman.paths import user_path
from tolman.presets import check_names, find_preset
from tolman.settings.schema import Settings
from tolman.settings.values import NOT_A_LITERAL, Count, Positive, Strict, validate
from tolman.shell import as_options, command_line
from tolman.storage.migrations import is_listing_of_format_1, upgraded_settings

_LARGEST_FILE = 2**20
_TABLES = "eval_env_args", "env_args"
_LOST = {"python": "..."}
_UNREADABLE = "\N{REPLACEMENT CHARACTER}"
# tomllib takes time and memory by the square of a dotted key's parts.
_KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
_DEEP_KEY = re.compile(rf"(?:^|[{{,])[ \t]*+\[{{0,2}}(?:[ \t]*+{_KEY_PART}[ \t]*+\.){{64}}", re.M)


class RunConfig(Strict):
    env: str | None = None
    preset: str | None = None
    algorithm: str | None = None  # the name of a user's own class, which is only ever shown
    steps: Positive | None = None
    minutes: float | None = None  # beside `steps`, only a record of how those were found
    until: float | None = None
    seed: Count = 0
    workers: Count | None = None  # but no cluster: a file never chooses where code is sent
    situation: str | None = None  # for which the preset filled in a complete config
    scaled_for: Positive | None = None  # and for which budget, if `steps` has changed since
    sizes: dict[str, Count] | None = None  # those of the situation
    parent: str | None = None  # the folder of the agent that it went on from,
    parent_steps: Count | None = None  # which had so many of the `steps`
    restart_schedules: bool | None = None
    eval_env: str | None = None  # `custom` if it had no name
    opponent: str | None = None  # likewise
    data: str | None = None  # likewise
    offline: bool | None = None  # a run of `fit`, whose `steps` are updates
    eval_env_args: dict[str, Any] = Field(default_factory=dict)
    env_args: dict[str, Any] = Field(default_factory=dict)
    settings: dict[str, Any] = Field(default_factory=dict)

    @staticmethod
    def read(path: Path) -> "RunConfig":
        values = _read_table(path)
        names = RunConfig.model_fields.keys() - {"settings"}
        arguments = {name: values.pop(name) for name in names & values.keys()}
        for name in sorted(values.keys() & ARGUMENTS):
            raise SettingError(f"{path} has '{name}', which a config cannot set.")
        is_written = "situation" in arguments or is_listing_of_format_1(values)
        values = upgraded_settings(values) if is_written else values
        config = validate(RunConfig, {**arguments, "settings": values})
        for name in (name for name in OWN_PARTS if is_code_name(values.get(name))):
            raise SettingError(
                f"{path} names code as its {name}, which Tolman never runs on a file's word. Give "
                "that on the command line."
            )
        return config.model_copy(update=config._tables(_decode))

    def chosen_settings(self) -> dict[str, Any]:
        """Of a complete config, the settings that its preset and budget do not explain."""
        if self.preset is None or self.situation is None:
            return self.settings
        preset = find_preset(self.preset)
        situation = {str(known): known for known in preset.situations}.get(self.situation)
        if situation is None:
            raise SettingError(f"Preset '{self.preset}' knows no situation '{self.situation}'.")
        situation = situation.with_sizes(self.sizes or {})
        resolve = partial(preset.resolve, situation, self.scaled_for or self.steps or preset.steps)
        stored = validate(preset.schema, resolve({}).model_dump() | self._lasting_settings)
        plain = preset.resolve(situation._replace(recurrent=False), preset.steps, {})
        chosen: dict[str, Any] = {"recurrent": True} if stored.recurrent > plain.recurrent else {}
        # What is chosen may imply other settings, which the user may have chosen otherwise.
        while (found := resolve(chosen)) != stored:
            chosen |= {name: value for name, value in stored if value != getattr(found, name)}
        return chosen

    @property
    def _lasting_settings(self) -> dict[str, Any]:
        """Without those that one run has found out on its way."""
        return {name: value for name, value in self.settings.items() if name != "anneal_revisions"}

    def environment(self, given: Any) -> tuple[Any, dict[str, Any]]:
        """The run's environment and its arguments. A file never chooses code to import."""
        if given is not None:
            return given, self.env_args if self._args_suit(given) else {}
        if self.env is None and self.offline:
            raise EnvError(
                "This run learnt from data, and names no environment. Give one: --env ENV on the "
                "command line, env=... in Python."
            )
        if self.env is None or names_code(self.env):
            was = f" It was {self.env}." if self.env else ""
            raise EnvError(
                "This run's environment is your own code, which Tolman never runs on a file's "
                f"word. Give it again: --env ENV on the command line, env=... in Python.{was}"
            )
        return self.env, self.env_args

    def is_of(self, env: str, env_args: Mapping[str, Any]) -> bool:
        """Whether that is the run's task, as far as names tell. A file may have moved."""
        is_same = self.env is None or self.env.rpartition(":")[2] == env.rpartition(":")[2]
        return is_same and env_args == self.env_args

    def evaluated_on(self, given: Any) -> tuple[Any, dict[str, Any]]:
        """Likewise its `eval_env`, or None, and the arguments for evaluation."""
        if given is None and (self.eval_env == "custom" or names_code(self.eval_env or "")):
            raise EnvError(
                "This run's eval_env is your own code. Give it again: --eval-env ENV on the "
                "command line, eval_env=... in Python."
            )
        return self.eval_env if given is None else given, self.eval_env_args

    def played_against(self, given: Any) -> Any:
        """Likewise its `opponent`, or None."""
        if given is None and self._opponent_is_code:
            raise EnvError(
                "This run's opponent is your own code. Give it again: --opponent X on the command "
                "line, opponent=... in Python."
            )
        return self.opponent if given is None else given

    @property
    def _opponent_is_code(self) -> bool:
        return self.opponent == "custom" or is_code_name(self.opponent)

    def resume_command(self, path: Path, passed: Mapping[str, Any]) -> str:
        """For the shell, unless Python must supply some of what the user has `passed`."""
        own = [name for name in OWN_PARTS if self.settings.get(name) == "custom"]
        own += ["algorithm"] * bool(self.algorithm)
        given = {name: passed.get(name) for name in ("env", "eval_env", "cluster")}
        for name, stored in (("env", self.env), ("eval_env", self.eval_env)):
            if stored and given[name] == stored and not names_code(stored):
                given[name] = None
        given |= {name: passed[name] if is_code_name(passed.get(name)) else ... for name in own}
        if self._opponent_is_code:
            given["opponent"] = self.opponent if is_code_name(self.opponent) else ...
        if is_code_name(schedule := passed.get("learning_rate")):
            given["optimizer"] = schedule
        given |= {"env": ...} if _LOST in map(_encode, self.env_args.values()) else {}
        given = {name: value for name, value in given.items() if value is not None}
        if all(isinstance(value, str) for value in given.values()):
            folder = f"./{path}" if str(path).startswith("-") else str(path)
            return command_line(["tolman", "resume", folder, *as_options(given)])
        words = (f", {k}={repr(v) if isinstance(v, str) else '...'}" for k, v in given.items())
        return f"tolman.resume({str(path)!r}{''.join(words)})"

    def check_describes(self, preset: str, settings: Settings, path: Path) -> None:
        """Raises if the config at `path` has been edited to differ from a run's `settings`."""
        check_names(self.settings, type(settings))
        stated = validate(type(settings), dict(settings) | self._lasting_settings)
        kept = {"preset": preset, **dict(settings)}
        for name, value in [("preset", self.preset or preset), *stated]:
            if value != (own := kept[name]):
                raise SettingError(
                    f"{path} has {name}={value}, but a run keeps its settings, and this one has "
                    f"{own}. Change it back, or start a new run by `tolman train --config`."
                )

    def to_toml(self) -> str:
        arguments = self.model_dump(exclude={"settings", *_TABLES}, exclude_none=True)
        tables = {k: v for k, v in self._tables(_encode).items() if v or k == "env_args"}
        settings = {name: value for name, value in self.settings.items() if value is not None}
        text = tomli_w.dumps({**arguments, **settings, **tables})
        try:
            size = len(text.encode())
        except UnicodeEncodeError as error:
            near = text[max(error.start - 30, 0) : error.end + 30]
            raise SettingError(f"A config cannot hold {near!a}: name the file in UTF-8.") from None
        if size > _LARGEST_FILE:
            raise SettingError(
                f"The run's config would pass its limit of {_LARGEST_FILE:,} bytes. Put large data "
                "in a file, and give its path in env_args."
            )
        return text

    def _tables(self, change: Callable[[Any], Any]) -> dict[str, dict[str, Any]]:
        return {key: {k: change(v) for k, v in getattr(self, key).items()} for key in _TABLES}

    def _args_suit(self, env: Any) -> bool:
        """Not another id, nor an instance, nor a function that has no place for them."""
        if isinstance(env, str):
            return self.env in (None, env) or (names_code(env) and names_code(self.env or ""))
        try:
            inspect.signature(env).bind(**self.env_args)
        except (TypeError, ValueError):
            return False
        return True


OPTIONS = {
    *("preset", "steps", "minutes", "until", "seed", "out", "workers", "cluster"),
    *("callback", "eval_env", "restart_schedules", "opponent", "data"),
}
"""The arguments of a run that are options of the command line too."""
ARGUMENTS = {*RunConfig.model_fields, *OPTIONS, "agent", "members", "progress_bar", "seeds"}
"""Those that no setting may be named after."""


def _read_table(path: Path) -> dict[str, Any]:
    try:
        with user_path(path).open("rb") as file:
            data = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise SettingError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > _LARGEST_FILE:
        raise SettingError(f"{path} passes a config's limit of {_LARGEST_FILE:,} bytes.")
    # The mark at its start tells UTF-16 from UTF-8. Other bytes matter only outside comments.
    text = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), "replace").read()
    if match := _DEEP_KEY.search(text):
        raise SettingError(f"{path} nests too deeply, at {match[0]:.40}")
    try:
        values = tomllib.loads(text)
    except RecursionError:
        raise SettingError(f"{path} nests too deeply.") from None
    except ValueError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.rstrip().split("\n")[int(place[1]) - 1 if place else -1 :][:1]
        raise SettingError(
            f"{path} is not TOML: {error}, in {''.join(line)!a:.100}. Write name = value, with "
            "text in plain quotes, a Windows path in 'single' ones, and true or false."
        ) from None
    if _UNREADABLE in str(values) and _UNREADABLE.encode() not in data:
        raise SettingError(f"{path} has letters in an unknown encoding. Save it as UTF-8.")
    return values


def _encode(value: Any) -> Any:
    """What TOML would lose, such as None or a tuple, is kept as `{python = "literal"}`.

    What is not even a literal becomes `...`, for which no environment will be made.
    """
    value = value.item() if isinstance(value, np.generic) else value
    with suppress(TypeError):
        is_kept = repr(tomllib.loads(tomli_w.dumps({"value": value}))["value"]) == repr(value)
        if is_kept and not _is_literal(value):
            return value
    with suppress(*NOT_A_LITERAL):
        ast.literal_eval(repr(value))
        return {"python": repr(value)}
    return _LOST


def _is_literal(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {"python"}


def _decode(value: Any) -> Any:
    if not _is_literal(value):
        return value
    try:
        return ast.literal_eval(value["python"])
    except NOT_A_LITERAL:
        raise SettingError(f"In env_args, {value['python']!r:.100} is no Python literal.") from None
