"""Finds what the name of an environment stands for."""

import importlib
import importlib.util
import inspect
import re
import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import pettingzoo

from tolman.errors import EnvError, suggestion
from tolman.paths import user_path

HELD_OUT_ARGS: dict[str, dict[str, Any]] = {}
"""By id, the arguments that select what training never sees."""
OWN_PARTS = "network", "encoder", "algorithm", "optimizer", "learning_rate"
"""The arguments that may name code too."""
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
_CODE_NAME = re.compile(r"(.+\.py|[^\W\d][\w.]*):[^\W\d]\w*")
_VERSIONED = re.compile(r".*-v\d+|.*/.*_v\d+")


def names_code(name: str) -> bool:
    """Whether making this environment would import something that the name chooses."""
    return ":" in name


def is_code_name(value: object) -> bool:
    """Whether it reads as `file.py:name` or `module:name`, and not as a path or a number."""
    return isinstance(value, str) and bool(_CODE_NAME.fullmatch(value))


def anchored(name: str) -> str:
    """The same environment, even after it has changed the working directory."""
    where, _, what = name.rpartition(":")
    return f"{user_path(where).absolute()}:{what}" if where.endswith(".py") else name


def find(name: str) -> Any:
    """A Gymnasium `EnvSpec`, a factory, or whatever else a module has under that name."""
    if not names_code(name):
        return _registered(name)
    where, _, what = name.rpartition(":")
    if _VERSIONED.fullmatch(what):
        _import(where)
        return _registered(what)
    found = find_code(name)
    if inspect.ismodule(found):  # PettingZoo has one for each environment
        found = getattr(found, "parallel_env", None) or getattr(found, "env", found)
    return getattr(found, "parallel_env", found)


def find_code(name: str) -> Any:
    where, _, what = name.rpartition(":")
    if not where:
        raise EnvError(f"Write file.py:name or module:name, not '{name}'.")
    if not hasattr(module := _import(where), what):
        raise EnvError(f"{where} has no '{what}'.{suggestion(what, vars(module))}")
    return getattr(module, what)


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


def _import(where: str) -> Any:
    path = user_path(where).resolve()
    is_file = where.endswith(".py")
    if is_file and not path.is_file():
        raise EnvError(f"There is no file {where}.")
    # As under `python file.py`, the user's neighbouring modules can be imported.
    folder = str(path.parent if is_file else Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)
    try:
        if not is_file:
            return importlib.import_module(where)
        spec: Any = importlib.util.spec_from_file_location(f"_tolman_user_{path.stem}", path)
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    except (ImportError, SyntaxError) as error:
        raise EnvError(f"Cannot import {where}: {error}.") from error
    return module
