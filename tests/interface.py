"""The public interface as lines of text. Run this file to add new ones to the record."""

import dataclasses
import inspect
import re
from functools import cached_property
from pathlib import Path
from typing import Literal, get_args, get_origin

import gymnasium
import pettingzoo
import typer
from gymnasium.envs.registration import load_env_creator
from gymnasium.spaces import Discrete

import tolman
from tolman.cli.app import app
from tolman.settings.families import FAMILIES
from tolman.presets import find_preset, preset_names
from tolman.presets.run_config import RunConfig
from tolman.tools.export.policy import Port
from tolman.tools.serve import declarations, messages

RECORD = Path(__file__).with_suffix(".txt")


def parameters(name, function):
    """One line for each, so that a new one is a new line."""
    yield f"{name}()"
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        if each.name != "self":
            is_placed = each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
            yield f"{name}({each.replace(annotation=each.empty)})" + f" at {place}" * is_placed


def members(name, kind, made=None):
    own = {key for base in kind.__mro__ if "tolman" in base.__module__ for key in vars(base)}
    own |= {key for base in kind.__mro__ for key in getattr(base, "__annotations__", ())}
    for key in (key for key in own | set(vars(made) if made else ()) if key[0] != "_"):
        member = inspect.getattr_static(kind, key, None)
        if inspect.isfunction(member):
            yield from parameters(f"{name}.{key}", member)
        else:
            is_settable = isinstance(member, property | cached_property) and member.fset
            yield f"{name}.{key}" + " settable" * bool(is_settable)


def python():
    agent = tolman.Agent(Discrete(2), Discrete(2))
    for name in tolman.__all__:
        thing = getattr(tolman, name)
        if not inspect.isclass(thing):
            yield from parameters(f"tolman.{name}", thing)
        elif issubclass(thing, Exception):
            yield f"tolman.{name} is a {thing.__base__.__name__}"
        else:
            yield from members(f"tolman.{name}", thing, agent if thing is tolman.Agent else None)
            if "__init__" in vars(thing) and not dataclasses.is_dataclass(thing):
                yield from parameters(f"tolman.{name}", thing)
    yield from members("tolman.Agent.batch", type(agent.batch), agent.batch)
    yield from (f"tolman.export port.{name}" for name in Port._fields)


def commands():
    for name, command in typer.main.get_command(app).commands.items():
        yield f"command {name}"
        for each in command.params:
            default = "required" if each.required else f"= {each.default}"
            marks = " flag" * getattr(each, "is_flag", False) + " repeats" * each.multiple
            yield f"command {name} {each.opts[0]} {default}{marks}"


def settings():
    for algorithm, family in FAMILIES.items():
        for name, field in family.model_fields.items():
            yield f"setting {algorithm} {name}"
            if get_origin(field.annotation) is Literal:
                yield from (f"setting {algorithm} {name}={v}" for v in get_args(field.annotation))
    yield from (f"config {name}" for name in RunConfig.model_fields.keys() - {"settings"})
    yield from (f"preset {name} of {find_preset(name).algorithm}" for name in preset_names())


def tasks():
    for name, spec in {**gymnasium.registry, **pettingzoo.parallel_registry}.items():
        if name.startswith("tolman/"):
            make = load_env_creator(spec.entry_point)
            kind = make if inspect.isclass(make) else type(make(**spec.kwargs).compiled)
            yield from (re.sub(r" at \d+$", "", line) for line in parameters(f"task {name}", kind))


def protocol():
    yield from (f"serve error {kind}" for kind in get_args(messages.Kind))
    for name, model in (messages.REQUESTS | declarations._TYPES).items():
        yield f"serve {name}"
        for key, field in model.model_fields.items():
            default = "required" if field.is_required() else f"= {field.default}"
            yield f"serve {name} {key} {default}"


def present():
    return {*python(), *commands(), *settings(), *tasks(), *protocol()}


def recorded():
    return set(RECORD.read_text("utf-8").splitlines())


if __name__ == "__main__":
    RECORD.write_text("\n".join(sorted(recorded() | present())) + "\n", "utf-8")
