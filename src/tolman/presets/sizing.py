"""The rules by which a preset fits a setting to the task and to the budget of steps."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from tolman.settings.requirements import Situation

_FEW_DIMENSIONS = 2
_MANY_ACTIONS = 1024
_DECISIONS_AN_EPISODE, _MOST_REPEATS = 250, 4
_LONG_STEPS, _LONG_STEPS_ON_IMAGES = 300_000, 5_000_000
_SHORT_STEPS_ON_ATARI = 2_000_000
_HORIZONS: dict[str, dict[str, float]] = {
    "warmup": {"share": 0.02, "min": 100},
    "replay_size": {"share": 1, "min": 10_000},
    "target_every": {"share": 0.005, "min": 100},
    "epsilon_steps": {"share": 0.3},
    "log_every": {"share": 0.05, "min": 100},
    "eval_every": {"share": 0.2, "min": 500},
}


def is_long(situation: Situation, steps: int) -> bool:
    """Whether a preset's table `long` or `long_images` applies: a plain agent has many steps."""
    most = _LONG_STEPS if situation.inputs == "vectors" else _LONG_STEPS_ON_IMAGES
    return steps > most and not (situation.recurrent or situation.team or situation.players)


def is_short_atari(situation: Situation, steps: int) -> bool:
    """Whether the table of that name applies, if horizons are shortened."""
    return situation.inputs == "atari" and steps <= _SHORT_STEPS_ON_ATARI


def shortened(values: Mapping[str, Any]) -> dict[str, Any]:
    """A preset's values, where each fixed horizon is now the most that the budget may give it."""
    fixed = (name for name in _HORIZONS if isinstance(values[name], int))
    return {**values, **{name: _HORIZONS[name] | {"max": values[name]} for name in fixed}}


def sized(value: Any, situation: Situation, steps: int) -> Any:
    """A preset's value: itself, or a table that names a `rule` and gives its arguments."""
    if not isinstance(value, dict):
        return value
    arguments = dict(value)
    return _RULES[arguments.pop("rule", "count")](situation, steps, **arguments)


def _count(_: Situation, steps: int, share: float, **limits: int) -> int:
    return min(max(round(share * steps), limits.get("min", 1)), limits.get("max", 2**62))


def _widths(
    situation: Situation, steps: int, inputs: int, least: int = 64, most: int = 256
) -> tuple[int, int]:
    """Two layers of 64, doubled above so many `inputs`, and again above eight times as many."""
    size = situation.observation_size + situation.action_size
    doublings = (size > inputs) + (size > 8 * inputs and steps > 30_000)
    width = min(max(64 << doublings, least), most)
    # Each action has a weight for each unit of the last layer.
    return width, 64 if situation.action_size > _MANY_ACTIONS else width


def _discount(
    situation: Situation, steps: int, most: int = 100, held: bool = False, least: int = 0
) -> float:
    """A horizon of half the longest episode, and of at `most` so many steps.

    If actions are `held` as `_repeat` says, the discount is that of several steps.
    """
    least = least or (10 if situation.continuous else 100)
    horizon = min(max(situation.episode_limit / 2 or 100, least), most)
    return round(1 - (_repeat(situation, steps) if held else 1) / horizon, 3)


def _discount_by_budget(_: Situation, steps: int) -> float:
    """A short horizon is learnt much sooner, and a long one leads further: 30 to 100 steps."""
    return round(1 - 1 / min(max(math.sqrt(steps) / 14, 30), 100), 3)


def _repeat(situation: Situation, _: int) -> int:
    """One step of a long episode changes a picture too little for an action's worth to show."""
    return min(max(situation.episode_limit // _DECISIONS_AN_EPISODE, 1), _MOST_REPEATS)


def _exploration(situation: Situation, _: int) -> str:
    """A held random action finds a far reward, but it makes a body with many joints fall over."""
    has_many = situation.continuous and situation.action_size > _FEW_DIMENSIONS
    return "epsilon" if has_many else "extended"


_RULES: dict[str, Callable[..., Any]] = {
    "count": _count,
    "widths": _widths,
    "discount": _discount,
    "discount_by_budget": _discount_by_budget,
    "repeat": _repeat,
    "exploration": _exploration,
}
