"""How sure a mean is, and the one way of saying so."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev

import numpy as np


def standard_error(values: Sequence[float]) -> float:
    """Of their mean; NaN for one value."""
    return stdev(values) / math.sqrt(len(values)) if len(values) > 1 else math.nan


def interval(values: Sequence[float]) -> tuple[float, float]:
    """Student's 95% interval for their mean."""
    reach = _student_reach(len(values) - 1) * standard_error(values)
    return fmean(values) - reach, fmean(values) + reach


def _student_reach(freedom: int) -> float:
    """The t that holds 95%. The angle atan(t / √freedom) has the density cos^(freedom − 1)."""
    if freedom < 1:
        return math.nan
    edges = np.linspace(0, min(math.pi / 2, 10 / math.sqrt(freedom)), 10_001)
    mass = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(np.interp(0.95 * mass[-1], mass, edges[1:]))


def stated(mean: float, error: float | None, episodes: int = 0) -> str:
    is_known = error is not None and not math.isnan(error)
    over = f" over {episodes} episode{'s' * (episodes > 1)}" if episodes else ""
    return f"{mean:.6g}" + (f" ± {error:.3g} (standard error)" if is_known else "") + over
