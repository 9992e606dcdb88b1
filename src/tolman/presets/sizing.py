"""The rules by which a preset fits a setting to the task and to the budget of steps."""

from collections.abc import Callable
from typing import Any

from tolman.settings.requirements import Situation

_FEW_DIMENSIONS = 2


def sized(value: Any, situation: Situation, steps: int) -> Any:
    """A preset's value: itself, or a table that names a `rule` and gives its arguments."""
    if not isinstance(value, dict):
        return value
    arguments = dict(value)
    return _RULES[arguments.pop("rule", "count")](situation, steps, **arguments)


def _count(_: Situation, steps: int, share: float, **limits: int) -> int:
    return min(max(round(share * steps), limits.get("min", 1)), limits.get("max", 2**62))


def _widths(situation: Situation, steps: int, share: float = 1) -> tuple[int, int]:
    """Two layers, wider for more inputs, and for more steps to learn from."""
    inputs = situation.observation_size + situation.action_size
    doublings = (inputs > 8 or steps > 300_000) + (inputs > 64 and steps > 30_000)
    width = max(int(share * 64 * 2**doublings), 64)
    return width, width


def _exploration(situation: Situation, _: int) -> str:
    """A held random action finds a far reward, but it makes a body with many joints fall over."""
    has_many = situation.continuous and situation.action_size > _FEW_DIMENSIONS
    return "epsilon" if has_many else "extended"


_RULES: dict[str, Callable[..., Any]] = {
    "count": _count,
    "widths": _widths,
    "exploration": _exploration,
}
