"""How sure a mean is, and the one way of saying so."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev


def standard_error(values: Sequence[float]) -> float:
    """Of their mean; NaN for one value."""
    return stdev(values) / math.sqrt(len(values)) if len(values) > 1 else math.nan


def interval(values: Sequence[float]) -> tuple[float, float]:
    """Student's 95% interval for their mean."""
    from scipy.special import stdtrit  # slow to import

    reach = float(stdtrit(len(values) - 1, 0.975)) * standard_error(values)
    return fmean(values) - reach, fmean(values) + reach


def stated(mean: float, error: float | None, episodes: int = 0) -> str:
    is_known = error is not None and not math.isnan(error)
    over = f" over {episodes} episode{'s' * (episodes > 1)}" if episodes else ""
    return f"{mean:.6g}" + (f" ± {error:.3g} (standard error)" if is_known else "") + over
