"""The built-in tasks: compiled environments, registered with Gymnasium as `tolman/Name-v0`."""

from importlib import import_module
from typing import Any

import gymnasium

_TASKS = {"CartPole": "cart_pole", "Catch": "catch", "Hover": "hover"}


def make(task: str, render_mode: str | None = None, **options: Any) -> gymnasium.Env[Any, Any]:
    module = import_module(f"{__name__}.{_TASKS[task]}")
    env: gymnasium.Env[Any, Any] = getattr(module, task)(**options).to_gymnasium(render_mode)
    return env


def register() -> None:
    for task in _TASKS:
        gymnasium.register(f"tolman/{task}-v0", f"{__name__}:make", kwargs={"task": task})
