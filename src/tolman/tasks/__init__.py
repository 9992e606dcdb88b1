"""The built-in tasks, registered as `tolman/Name-v0`. All but the market are compiled.

Those for one agent are in Gymnasium's registry, and those for teams in PettingZoo's.
"""

from importlib import import_module
from typing import Any

import gymnasium
import pettingzoo

from tolman.envs.names import HELD_OUT_ARGS

_TASKS = {"CartPole": "cart_pole", "Catch": "catch", "Forage": "forage", "Hover": "hover"}
_TEAM_TASKS = {"Levers": "levers", "Skirmish": "skirmish", "TrafficJunction": "traffic_junction"}
_MARKET = "tolman/Market-v0"


def make(task: str, render_mode: str | None = None, **options: Any) -> Any:
    module = import_module(f"{__name__}.{(_TASKS | _TEAM_TASKS)[task]}")
    compiled = getattr(module, task)(**options)
    return (compiled.to_gymnasium if task in _TASKS else compiled.to_pettingzoo)(render_mode)


def register() -> None:
    gymnasium.register(_MARKET, f"{__name__}.market:Market")
    HELD_OUT_ARGS[_MARKET] = {"period": "test"}
    entry = f"{__name__}:make"
    for task in _TASKS:
        gymnasium.register(f"tolman/{task}-v0", entry, kwargs={"task": task})
    for task in _TEAM_TASKS:
        pettingzoo.register("parallel", f"tolman/{task}-v0", entry, kwargs={"task": task})
