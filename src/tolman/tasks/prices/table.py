"""Finds one instrument's rows and columns in a CSV file, among titles, notes and gaps."""

import csv
import io
from collections.abc import Iterable, Iterator
from itertools import islice
from statistics import mode
from typing import NamedTuple

import charset_normalizer

from tolman.errors import EnvError
from tolman.tasks.prices.amounts import is_amount, is_missing
from tolman.tasks.prices.dates import looks_like_date
from tolman.tasks.prices.headings import find_column, plain, roles_of

_DELIMITERS = "\t;|,"  # a comma last, since it is also found in titles
_ENCODINGS = [
    "ascii",
    "utf_8",
    "utf_16",
    "cp1252",
]  # digits give a wider search too little to go on
_HEADER_WITHIN = 100  # rows


class Table(NamedTuple):
    """Text, with one entry in each list for each row that has a price."""

    lines: list[int]
    dates: list[str]
    clocks: list[str]  # empty unless the times have a column of their own
    prices: dict[str, list[str]]  # "close", and any of "open", "high", "low" and "adjusted"


class _Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, index: int) -> str:
        return self.cells[index] if index < len(self.cells) else ""


def read_table(data: bytes, column: str | None, ticker: str | None) -> Table:
    decoded = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=1).best()
    if decoded is None:
        raise EnvError("this is not text in a known encoding. Save the prices as CSV, in UTF-8.")
    text = str(decoded)
    delimiter, header = _find_header(text, column)
    rows = list(_rows(text, delimiter, header.line))
    body = [row for row in rows if row.line > header.line]
    if not body:
        raise EnvError(f"there are no prices below the header in line {header.line}.")
    headings = [
        heading if any(not is_missing(row.cell(index)) for row in body) else ""
        for index, heading in enumerate(header.cells)
    ]
    if tickers := _tickers_of_columns(header, rows):
        chosen = _choose_ticker(dict.fromkeys(tickers.cells[1:], tickers.line), ticker)
        headings = [h if tickers.cell(i) == chosen else "" for i, h in enumerate(headings)]
    date, others = _find_columns(_Row(header.line, headings), body, column)
    clock, symbol = others.pop("clock", None), others.pop("ticker", None)
    body = _priced_rows(body, date, others["close"], header)
    if symbol is not None:
        chosen = _choose_ticker({row.cell(symbol): row.line for row in reversed(body)}, ticker)
        body = [row for row in body if row.cell(symbol) in (chosen, "")]
    elif ticker is not None and not tickers:
        raise EnvError(f"line {header.line} has no ticker column. Try --env-arg column={ticker}.")
    if "adjusted" in others:
        body = _priced_rows(body, date, others["adjusted"], header)
    return Table(
        [row.line for row in body],
        [row.cell(date) for row in body],
        [] if clock is None else [row.cell(clock) for row in body],
        {role: [row.cell(index) for row in body] for role, index in others.items()},
    )


def _rows(text: str, delimiter: str, strict_after: int | None = None) -> Iterator[_Row]:
    """Those that are not empty. A quote left open among the prices would swallow the rest."""
    source, line = io.StringIO(text, newline=None), 0
    while True:
        strict = strict_after is not None and line >= strict_after
        reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True, strict=strict)
        try:
            cells = [cell.strip() for cell in next(reader)]
        except StopIteration:
            return
        except csv.Error as error:
            if strict_after is None:
                return  # under the wrong delimiter, perhaps
            raise EnvError(
                f"line {line + 1} is not valid CSV: {error}. Check its quotes."
            ) from None
        if any(cells):
            yield _Row(line + 1, cells)
        line += reader.line_num


def _find_header(text: str, column: str | None) -> tuple[str, _Row]:
    """The row, and the delimiter, that give the most known headings."""

    def rank(row: _Row) -> tuple[int, int]:
        known = sum(cell == column or bool(roles_of(cell) - {"ticker"}) for cell in row.cells)
        return known, sum(bool(plain(cell)) for cell in row.cells)

    candidates = [(d, row) for d in _DELIMITERS for row in islice(_rows(text, d), _HEADER_WITHIN)]
    if not candidates:
        raise EnvError("the file is empty.")
    delimiter, header = max(candidates, key=lambda candidate: rank(candidate[1]))
    if not rank(header)[0]:
        raise EnvError(
            f"neither line {candidates[0][1].line} nor a later one is a header. The file must be "
            "CSV, with a row that names its columns, such as Date,Open,High,Low,Close."
        )
    return delimiter, header


def _tickers_of_columns(header: _Row, rows: list[_Row]) -> _Row | None:
    """yfinance writes them in a row of their own, next to the headings."""
    beside = (row for row in rows if abs(row.line - header.line) == 1)
    if plain(header.cells[0]) not in ("price", "attributes"):
        return None
    return next((row for row in beside if "ticker" in roles_of(row.cells[0])), None)


def _choose_ticker(first_lines: dict[str, int], wanted: str | None) -> str:
    names = sorted(name for name in first_lines if name)
    if wanted is not None:
        for name in (name for name in names if name.lower() == wanted.lower()):
            return name
        raise EnvError(f"there is no ticker '{wanted}', only {_listed(names)}.")
    if len(names) > 1:
        raise EnvError(
            f"line {sorted(first_lines[name] for name in names)[1]} brings a second ticker: the "
            f"file has {_listed(names)}. Choose one, as in --env-arg ticker={names[0]}."
        )
    return "".join(names)


def _find_columns(header: _Row, body: list[_Row], column: str | None) -> tuple[int, dict[str, int]]:
    """The column of the dates, and the others by their roles."""
    line, headings = header.line, list(header.cells)
    date = find_column("date", headings, line)
    if date is None:
        if not any(looks_like_date(row.cell(0)) and not is_amount(row.cell(0)) for row in body):
            raise EnvError(
                f"line {line} names no date column, only {_listed(headings)}. Head the dates "
                "'Date': without them, the order in time is unknown."
            )
        date = 0
    headings[date] = ""

    def find(*roles: str) -> dict[str, int]:
        found = {role: find_column(role, headings, line) for role in roles}
        return {role: index for role, index in found.items() if index is not None}

    labels = find("clock", "ticker")
    if column is not None:
        for index in (i for i, heading in enumerate(headings) if heading.lower() == column.lower()):
            rest = find("open", "high", "low") if "close" in roles_of(column) else {}
            return date, labels | rest | {"close": index}
        raise EnvError(f"line {line} has no column '{column}' of prices, only {_listed(headings)}.")
    prices = find("close", "adjusted", "open", "high", "low")
    if "close" in prices:
        return date, labels | prices
    if "adjusted" in prices:
        return date, labels | {"close": prices["adjusted"]}
    rest_of_them = [i for i, heading in enumerate(headings) if heading and i not in labels.values()]
    if len(rest_of_them) == 1 and not roles_of(headings[rest_of_them[0]]):
        return date, labels | {"close": rest_of_them[0]}
    raise EnvError(
        f"line {line} names no Close column with prices in it. Beside the dates there is "
        f"{_listed(headings)}. Choose the closing prices with --env-arg column=NAME."
    )


def _priced_rows(body: list[_Row], date: int, close: int, header: _Row) -> list[_Row]:
    """Leaves out days without a price, repeated headers, and notes and totals at the end."""
    body = [row for row in body if not is_missing(row.cell(close))]
    last = next((row.line for row in reversed(body) if looks_like_date(row.cell(date))), None)
    if last is None:
        example = f" Line {body[0].line} has '{body[0].cell(date)}' for a date." if body else ""
        raise EnvError(f"no row below line {header.line} has both a date and a price.{example}")
    body = [
        row
        for row in body
        if row.line <= last and (looks_like_date(row.cell(date)) or is_amount(row.cell(close)))
    ]
    width = len(header.cells)
    fewest = min(width, mode(len(row.cells) for row in body))
    for row in (row for row in body if len(row.cells) < fewest or any(row.cells[width:])):
        raise EnvError(
            f"line {row.line} has {len(row.cells)} cells, but the header has {width}, so its "
            "columns are unclear. Look for a lost cell, or for a comma in an unquoted number."
        )
    return body


def _listed(names: Iterable[str]) -> str:
    shown = [name for name in names if name]
    return ", ".join(shown[:12]) + ", ..." * (len(shown) > 12) or "nothing"
