"""Reads price bars from a CSV file, as brokers, websites and spreadsheets export them."""

from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tolman.errors import EnvError
from tolman.paths import user_path
from tolman.tasks.prices.amounts import read_amounts
from tolman.tasks.prices.dates import read_times
from tolman.tasks.prices.table import Table, read_table


class Prices(NamedTuple):
    """Oldest first."""

    times: NDArray[np.datetime64]  # [N]
    bars: NDArray[np.float64]  # [N, 4]: open, high, low, close


def read_prices(
    path: Path,
    *,
    column: str | None = None,
    ticker: str | None = None,
    date_order: str | None = None,
    decimal: str | None = None,
) -> Prices:
    """The keywords settle what the file leaves open; an error names the one that is needed."""
    try:
        return _parse(user_path(path).read_bytes(), column, ticker, date_order, decimal)
    except OSError as error:
        raise EnvError(f"Cannot read the prices in {path}: {error.strerror}.") from None
    except EnvError as error:
        raise EnvError(f"{path}: {error}") from None


@lru_cache(maxsize=1)  # each of the parallel environments reads the same file
def _parse(
    data: bytes, column: str | None, ticker: str | None, date_order: str | None, decimal: str | None
) -> Prices:
    table = read_table(data, column, ticker)
    times = read_times(table.lines, table.dates, table.clocks, date_order)
    bars = _bars(table, decimal)
    order = np.argsort(times, kind="stable")
    is_repeat = times[order[1:]] == times[order[:-1]]
    for first, again in zip(order[:-1][is_repeat], order[1:][is_repeat], strict=True):
        if (bars[first] != bars[again]).any():
            raise EnvError(
                f"line {table.lines[again]} repeats the date '{table.dates[again]}' of line "
                f"{table.lines[first]} with other prices. Keep one row for each date and time."
            )
    kept = order[np.append(True, ~is_repeat)]
    prices = Prices(times[kept], bars[kept])
    for shared in prices:
        shared.flags.writeable = False
    return prices


def _bars(table: Table, decimal: str | None) -> NDArray[np.float64]:
    amounts = read_amounts(table.lines, table.prices, decimal)
    for role, values in amounts.items():
        # Zero is how some sources write an open, high or low that they do not know.
        is_wrong = values <= 0 if role in ("close", "adjusted") else values < 0
        for row in np.flatnonzero(is_wrong | np.isinf(values)):
            raise EnvError(
                f"line {table.lines[row]} has the price '{table.prices[role][row]}', but a price "
                "must be a positive number. Correct the row, or delete it."
            )
    close = amounts["close"]
    bars = np.column_stack([amounts.get(role, close) for role in ("open", "high", "low", "close")])
    bars = np.where(bars > 0, bars, close[:, None])
    adjusted: NDArray[np.float64] = bars * (amounts.get("adjusted", close) / close)[:, None]
    return adjusted
