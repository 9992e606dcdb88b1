"""Finds what the name of an environment stands for."""

import importlib
import importlib.util
import inspect
import re
import sys
from contextlib import redirect_stdout
from functools import partial
from typing import Any

import gymnasium
import pettingzoo

from tolman.code_names import (
    find_code,
    import_code,
    names_code,
)
from tolman.errors import EnvError, suggestion

HELD_OUT_ARGS: dict[str, dict[str, Any]] = {}
"""By id, the arguments that select what training never sees."""
_REGISTERING = {  # the packages that register these ids when they are imported
    r"MiniGrid-|BabyAI-": "minigrid",
    r"(Fetch|Hand|AdroitHand)[A-Z]|(Point|Ant)Maze_|FrankaKitchen-": "gymnasium_robotics",
    r"(parking|highway|merge|roundabout|intersection|racetrack|u-turn|two-way)-": "highway_env",
    r"dm_control/": "shimmy",
    r"Foraging-": "lbforaging",
    r"mpe/": "mpe2",
}
_JAX_SUITES = {
    "brax": ("brax.envs", "get_environment"),
    "jumanji": ("jumanji", "make"),
    "pgx": ("pgx", "make"),
}
_VERSIONED = re.compile(r".*-v\d+|.*/.*_v\d+")


def find(name: str) -> Any:
    """A Gymnasium `EnvSpec`, a factory, or whatever else a module has under that name."""
    if not names_code(name) or name.endswith(".py"):  # the colon may be a drive's
        return _registered(name)
    where, _, what = name.rpartition(":")
    if _VERSIONED.fullmatch(what):
        import_code(where)
        return _registered(what)
    found = find_code(name)
    if inspect.ismodule(found):  # PettingZoo has one for each environment
        found = getattr(found, "parallel_env", None) or getattr(found, "env", found)
    return getattr(found, "parallel_env", found)


def _registered(name: str) -> Any:
    if name.endswith(".py"):
        raise EnvError(f"Name the function or class that makes the environment: {name}:factory.")
    suite, _, task = name.partition("/")
    if suite in _JAX_SUITES and task and name not in gymnasium.registry:
        module, maker = _JAX_SUITES[suite]
        return partial(_make_in_suite, module, maker, task)
    for pattern, module in _REGISTERING.items():
        if name not in gymnasium.registry and re.match(pattern, name):
            _import_suite(module, name)
    if name in gymnasium.registry:
        return gymnasium.registry[name]
    team_id = re.sub(r"_v(?=\d+$)", "-v", name)  # PettingZoo takes either spelling
    if team_id in pettingzoo.parallel_registry:
        return pettingzoo.parallel_registry[team_id].make
    if team_id in pettingzoo.aec_registry:
        return pettingzoo.aec_registry[team_id].make
    known = [*gymnasium.registry, *pettingzoo.parallel_registry, *pettingzoo.aec_registry]
    raise EnvError(
        f"Unknown environment '{name}'.{suggestion(name, known)} For one that a package "
        "registers, write module:Id-v0; for your own, file.py:factory."
    )


def _make_in_suite(module: str, maker: str, task: str, /, **arguments: Any) -> Any:
    make = getattr(_import_suite(module, task), maker)
    try:
        return make(task, **arguments)
    except (LookupError, ValueError) as error:
        raise EnvError(f"{module} cannot make '{task}': {error!r:.500}") from None


def _import_suite(module: str, name: str) -> Any:
    try:
        with redirect_stdout(sys.stderr):  # some print notices
            return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0].replace("_", "-")
        raise EnvError(f"{name} needs its package: pip install {package} ({error}).") from None
