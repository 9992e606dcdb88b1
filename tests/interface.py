"""The public interface as lines of text. Run this file to add new ones to the record."""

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
from tolman.algorithms import BUILT_IN
from tolman.cli.app import app
from tolman.experience import ActionSpec
from tolman.maths.distributions import Distribution
from tolman.networks.encoder import Encoder, Features
from tolman.networks.model import Model
from tolman.networks.policy_head import PolicyHead
from tolman.presets import find_preset, preset_names
from tolman.presets.run_config import RunConfig
from tolman.tools.export.policy import Port
from tolman.tools.serve import declarations, messages

RECORD = Path(__file__).with_suffix(".txt")
DECLARATIONS = "action_kinds supports_recurrence supports_teams"
# An algorithm is handed these, or extends them. Only the members that the manual names are public.
IN_PART = {
    "ActionSpec": (ActionSpec, "branches dimensions"),
    "Distribution": (Distribution, "entropy log_probability mode probabilities sample"),
    "Encoder": (Encoder, "__call__ carry_size width"),
    "Features": (Features, "activations carries output"),
    "Model": (Model, "online step target with_statistics"),
    "PolicyHead": (PolicyHead, "__call__"),
    "tolman.OffPolicySettings": (tolman.OffPolicySettings, DECLARATIONS),
    "tolman.OnPolicySettings": (tolman.OnPolicySettings, DECLARATIONS),
    "tolman.TrainState": (tolman.TrainState, "variables"),
}


def parameters(name, function):
    """One line for each, so that a new one is a new line."""
    yield f"{name}()"
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        if each.name != "self":
            is_placed = each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
            yield f"{name}({each.replace(annotation=each.empty)})" + f" at {place}" * is_placed


def members(name, kind, made=None, only=None):
    own = {key for base in kind.__mro__ if "tolman" in base.__module__ for key in vars(base)}
    own |= {key for base in kind.__mro__ for key in getattr(base, "__annotations__", ())}
    own |= set(vars(made) if made else ())
    for key in own & set(only.split()) if only else (key for key in own if key[0] != "_"):
        member = inspect.getattr_static(kind, key, None)
        member = member.__func__ if isinstance(member, staticmethod) else member
        if inspect.isfunction(member):
            yield from parameters(f"{name}.{key}", member)
        else:
            is_settable = isinstance(member, property | cached_property) and member.fset
            yield f"{name}.{key}" + " settable" * bool(is_settable)


def python():
    agent = tolman.Agent(Discrete(2), Discrete(2))
    made = {tolman.Agent: agent, tolman.Algorithm: agent._runtime.core.algorithm}
    for name in tolman.__all__:
        thing = getattr(tolman, name)
        if not inspect.isclass(thing):
            yield from parameters(f"tolman.{name}", thing)
        elif issubclass(thing, Exception):
            yield from (f"tolman.{name} is a {base.__name__}" for base in thing.__bases__)
        elif f"tolman.{name}" not in IN_PART:
            yield from members(f"tolman.{name}", thing, made.get(thing))
            if thing is tolman.Agent or hasattr(thing, "_fields"):
                yield from parameters(f"tolman.{name}", thing)
    for name, (kind, only) in IN_PART.items():
        yield from members(name, kind, only=only)
    yield from members("tolman.Agent.batch", type(agent.batch), agent.batch)
    yield from (f"tolman.export port.{name}" for name in Port._fields)


def commands():
    yield from (f"command {each.opts[0]}" for each in typer.main.get_command(app).params)
    for name, command in typer.main.get_command(app).commands.items():
        yield f"command {name}"
        for each in command.params:
            default = "required" if each.required else f"= {each.default}"
            marks = " flag" * getattr(each, "is_flag", False) + " repeats" * each.multiple
            yield f"command {name} {each.opts[0]} {default}{marks}"
            yield from (f"command {name} {other}" for other in each.secondary_opts)


def settings():
    regimes = {"off_policy": tolman.OffPolicySettings, "on_policy": tolman.OnPolicySettings}
    for algorithm, family in (BUILT_IN | regimes).items():
        for name, field in family.model_fields.items():
            yield f"setting {algorithm} {name}"
            for kind in (field.annotation, *get_args(field.annotation)):
                if get_origin(kind) is Literal:
                    yield from (f"setting {algorithm} {name}={v}" for v in get_args(kind))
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
