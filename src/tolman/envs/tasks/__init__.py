"""The built-in tasks: compiled environments, registered as `tolman/Name-v0`.

Those for one agent are in Gymnasium's registry, and those for teams in PettingZoo's.
"""

from importlib import import_module
from typing import Any

import gymnasium
import pettingzoo

_TASKS = {"CartPole": "cart_pole", "Catch": "catch", "Hover": "hover"}
_TEAM_TASKS = {"Levers": "levers", "Skirmish": "skirmish", "TrafficJunction": "traffic_junction"}


def make(task: str, render_mode: str | None = None, **options: Any) -> Any:
    module = import_module(f"{__name__}.{(_TASKS | _TEAM_TASKS)[task]}")
    compiled = getattr(module, task)(**options)
    return (compiled.to_gymnasium if task in _TASKS else compiled.to_pettingzoo)(render_mode)


def register() -> None:
    entry = f"{__name__}:make"
    for task in _TASKS:
        gymnasium.register(f"tolman/{task}-v0", entry, kwargs={"task": task})
    for task in _TEAM_TASKS:
        pettingzoo.register("parallel", f"tolman/{task}-v0", entry, kwargs={"task": task})
