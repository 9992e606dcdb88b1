"""Reads the reward and the flags of a step, in the forms that environments give them."""

from typing import Any

import numpy as np

from tolman.errors import EnvError


def read_reward(reward: Any) -> float:
    try:
        return float(reward if isinstance(reward, float | int) else np.asarray(reward).item())
    except (TypeError, ValueError):
        raise EnvError(f"A reward must be one number, not {reward!r}.") from None


def read_end(flag: Any) -> bool:
    """An environment's `terminated` or `truncated`."""
    if flag is None or isinstance(flag, bool | np.bool_):
        return bool(flag)
    if (array := np.asarray(flag)).size == 1 and array.dtype.kind in "biuf":
        return bool(array.item())
    raise EnvError(
        "`step` must return (observation, reward, terminated, truncated, info), but it gave "
        f"{flag!r:.100} for a flag."
    )
