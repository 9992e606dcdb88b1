"""Reads price bars from a CSV file, as brokers, websites and spreadsheets export them."""

from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tolman.errors import EnvError
from tolman.paths import user_path
from tolman.tasks.prices.table import read_table
from tolman.tasks.prices.values import read_amounts, read_times

_ROLES = "open", "high", "low", "close"
_WILDEST_MOVE = 500  # a factor, as when a mark for thousands has been misread


class Prices(NamedTuple):
    """Oldest first."""

    times: NDArray[np.datetime64]  # [N]
    bars: NDArray[np.float64]  # [N, 4]: open, high, low, close


def read_prices(path: Path, **options: str | None) -> Prices:
    """The options of `_parse` settle what the file leaves open; an error names the one needed."""
    try:
        return _parse(user_path(path).read_bytes(), **options)
    except OSError as error:
        raise EnvError(f"Cannot read the prices in {path}: {error.strerror}.") from None
    except EnvError as error:
        raise EnvError(f"{path}: {error}") from None


@lru_cache(maxsize=1)  # each of the parallel environments reads the same file
def _parse(
    data: bytes,
    column: str | None = None,
    ticker: str | None = None,
    date_order: str | None = None,
    decimal: str | None = None,
) -> Prices:
    lines, texts = read_table(data, column, ticker)
    dates = texts.pop("date")
    times = read_times(lines, dates, texts.pop("clock", []), date_order)
    amounts, order = read_amounts(lines, texts, decimal), np.argsort(times, kind="stable")
    close = amounts["close"]
    bars = np.column_stack([amounts.get(role, close) for role in _ROLES])
    bars = np.where(bars > 0, bars, close[:, None])[order]  # some sources write 0 for unknown
    factor = (amounts.get("adjusted", close) / close)[order]
    known = np.flatnonzero(~np.isnan(factor))  # the other rows take after their neighbours
    bars *= np.interp(range(len(bars)), known, factor[known])[:, None] if known.size else 1
    is_repeat = times[order[1:]] == times[order[:-1]]
    for at in np.flatnonzero(is_repeat & (bars[1:] != bars[:-1]).any(1)):
        first, again = order[at : at + 2]
        raise EnvError(
            f"line {lines[again]} repeats the date '{dates[again]}' of line {lines[first]} with "
            "other prices. Keep one row for each date and time."
        )
    for at, part in np.argwhere(_WILDEST_MOVE * bars < _largest_nearby(bars)):
        role, row = _ROLES[part], order[at]
        if (text := texts.get(role, texts["close"])[row]).isdigit():
            raise EnvError(
                f"line {lines[row]} has the price '{text}', far below those around it. Look for a "
                "comma in an unquoted number."
            )
    is_kept = np.append(True, ~is_repeat)
    prices = Prices(times[order][is_kept], bars[is_kept])
    prices.times.flags.writeable = prices.bars.flags.writeable = False
    return prices


def _largest_nearby(bars: NDArray[np.float64]) -> NDArray[np.float64]:
    """[N, 1]: in each bar, and the one on either side."""
    highs = np.pad(bars.max(1), 1)
    return np.asarray(np.max([highs[:-2], highs[1:-1], highs[2:]], 0)[:, None])
