"""Finds one instrument's rows and columns in a CSV file, among titles, notes and gaps."""

import csv
import io
import json
import logging
import re
from collections.abc import Iterable, Iterator
from itertools import islice, takewhile
from statistics import mode
from typing import NamedTuple

from tolman.errors import EnvError
from tolman.tasks.prices.values import is_amount, is_missing, looks_like_date, unaccented

# For each role, its headings. The earlier wins where a file has several.
_CLOCKS = "time uhrzeit zeit heure hora ora"
_ROLES = {
    "date": "datetime date tradedate tradingdate observationdate datum fecha data dtyyyymmdd "
    f"timestamp opentime timeopen gmttime localtime unix day tag jour {_CLOCKS}",
    "clock": _CLOCKS,
    "ticker": "ticker tickers symbol symbols isin instrument",
    "adjusted": "adjclose adjustedclose closeadj adjusted",
    "close": "close closing closelast schluss schlusskurs clôture fermeture cierre chiusura "
    "fechamento slot slotkoers zamknięcie last zuletzt letzter dernier último settle settlement "
    "nav price kurs cours precio prezzo c",
    "open": "open opening eröffnung eroeffnung eröffnungskurs eröffn erster ouverture ouv apertura "
    "abertura otwarcie o",
    "high": "high hoch tageshoch höchst höchstkurs haut plushaut máximo massimo máxima najwyższy "
    "máx h",
    "low": "low tief tagestief tiefst tiefstkurs bas plusbas mínimo mínima najniższy mín l",
    "volume": "volume vol volumen",
}
_HEADINGS = {role: unaccented(headings) for role, headings in _ROLES.items()}
_UNITS = re.compile(
    r"\(.*\)|\[.*\]|^[A-Z]+\.(?=[A-Z][a-z])|(?i:\b(in|de|usd|eur|gbp|chf|jpy|utc)\b)"
)
_METATRADER = ["Date", "Time", "Open", "High", "Low", "Close", "Volume", "Spread", "Other"]
_SPLIT_NUMBER = re.compile(r"\D*\d{1,3},\d{3}(\.\d+)?")
_LEAST_PRICED = 0.6  # of the rows: fewer than weekdays leave
_HEADER_WITHIN = 100  # rows


class _Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, index: int) -> str:
        return self.cells[index] if index < len(self.cells) else ""


def read_table(
    data: bytes, column: str | None, ticker: str | None
) -> tuple[list[int], dict[str, list[str]]]:
    """The line of each row that has a price, and by role its cells."""
    # Numbers are ASCII in every encoding of one byte, and words are known without their accents.
    if "\0" in (text := data.decode(json.detect_encoding(data), "replace")):
        raise EnvError("this is not text. Save the prices as CSV, in UTF-8.")
    delimiter, header = _find_header(text, column)
    rows = list(_rows(text, delimiter, header.line))
    if not (body := [row for row in rows if row.line > header.line]):
        raise EnvError(f"there are no prices below the header in line {header.line}.")
    unused = (all(is_missing(row.cell(i)) for row in body) for i in range(len(header.cells)))
    headings = ["" if drop else heading for heading, drop in zip(header.cells, unused, strict=True)]
    beside = (row for row in rows if abs(row.line - header.line) == 1)
    symbols = next((row for row in beside if _plain(row.cells[0]) in _HEADINGS["ticker"]), None)
    if symbols := symbols if _plain(header.cells[0]) in ("price", "attributes") else None:
        chosen = _choose_ticker(dict.fromkeys(symbols.cells[1:], symbols.line), ticker)  # yfinance
        headings = [h if symbols.cell(i) == chosen else "" for i, h in enumerate(headings)]
    places = _find_columns(header.line, headings, body, column)
    body = _priced_rows(body, places["date"], places["close"], header)
    if (symbol := places.pop("ticker", None)) is not None:
        chosen = _choose_ticker({row.cell(symbol): row.line for row in reversed(body)}, ticker)
        body = [row for row in body if row.cell(symbol) in (chosen, "")]
    elif ticker is not None and not symbols:
        raise EnvError(f"line {header.line} has no ticker column. Try --env-arg column={ticker}.")
    return [row.line for row in body], {r: [row.cell(i) for row in body] for r, i in places.items()}


def _rows(text: str, delimiter: str, strict_after: float = float("inf")) -> Iterator[_Row]:
    """Those that are not empty. A quote left open among the prices would swallow the rest."""
    source, line = io.StringIO(text, newline=None), 0
    while True:
        strict = line >= strict_after
        reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True, strict=strict)
        try:
            cells = [cell.strip() for cell in next(reader)]
        except (StopIteration, csv.Error) as error:
            if strict and isinstance(error, csv.Error):
                raise EnvError(f"line {line + 1} is not valid CSV: {error}.") from None
            return
        if any(cells):
            yield _Row(line + 1, cells)
        line += reader.line_num


def _plain(heading: str) -> str:
    name = re.sub("[^a-z]", "", _UNITS.sub("", heading.replace("_", " ")).lower())
    return name.removesuffix("price") or name


def _is_known(heading: str, but: str = "") -> bool:
    return any(_plain(heading) in names for role, names in _HEADINGS.items() if role != but)


def _find_header(text: str, column: str | None) -> tuple[str, _Row]:
    """The one over the most rows, since a summary with headings of its own may come first."""

    def known(row: _Row) -> int:
        return sum(cell == column or _is_known(cell, but="ticker") for cell in row.cells)

    def is_data(row: _Row) -> bool:
        return known(row) < 2

    found, first = [], None
    for delimiter in "\t;|,":  # a comma last, since it is also found in titles
        rows = list(islice(_rows(text, delimiter), _HEADER_WITHIN))
        first = rows[0] if rows else first
        if rows and len(cells := rows[0].cells) > 4 and re.match(r"\d{4}\.\d\d\.\d\d", cells[0]):
            return delimiter, _Row(0, [h for h in _METATRADER if h != "Time" or ":" in cells[1]])
        for index, row in enumerate(rows):
            if count := known(row):
                below = takewhile(is_data, rows[index + 1 :])
                size = sum(any(map(looks_like_date, each.cells)) for each in below)
                named = sum(bool(_plain(cell)) for cell in row.cells)
                found.append(((min(size, 2) * (named > 1), count, named), delimiter, row))
    if first is None:
        raise EnvError("the file is empty.")
    if not found:
        raise EnvError(
            f"neither line {first.line} nor a later one is a header. The file must be CSV, with a "
            "row that names its columns, such as Date,Open,High,Low,Close."
        )
    return max(found, key=lambda each: each[0])[1:]


def _reads_as(cell: str, wanted: str) -> bool:
    """In any case. A letter of another encoding than UTF-8 may be any."""
    return bool(re.fullmatch(re.escape(cell).replace("\ufffd", "."), wanted, re.I))


def _choose_ticker(first_lines: dict[str, int], wanted: str | None) -> str:
    names = sorted(name for name in first_lines if name)
    if wanted is not None:
        for name in (name for name in names if _reads_as(name, wanted)):
            return name
        raise EnvError(f"there is no ticker '{wanted}', only {_listed(names)}.")
    if len(names) > 1:
        raise EnvError(
            f"line {sorted(first_lines[name] for name in names)[1]} brings a second ticker: the "
            f"file has {_listed(names)}. Choose one, as in --env-arg ticker={names[0]}."
        )
    return "".join(names)


def _find_columns(
    line: int, headings: list[str], body: list[_Row], column: str | None
) -> dict[str, int]:
    """By their roles."""

    def find(*roles: str) -> dict[str, int]:
        names, places = list(map(_plain, headings)), dict[str, int]()
        for role, name in ((r, n) for r in roles for n in _HEADINGS[r] if n in names):
            if role not in places and names.count(name) > 1:
                raise EnvError(f"line {line} has more than one {role} column, {name}. Keep one.")
            places.setdefault(role, names.index(name))
        return places

    has_dates = (looks_like_date(row.cell(0)) and not is_amount(row.cell(0)) for row in body)
    if not (labels := find("date") or ({"date": 0} if any(has_dates) else {})):
        raise EnvError(f"line {line} names no date column, only {_listed(headings)}. Add one.")
    headings[labels["date"]] = ""
    labels |= find("clock", "ticker")
    others = [i for i, heading in enumerate(headings) if heading and i not in labels.values()]
    if column is not None:
        for index in (i for i in others if _reads_as(headings[i], column)):
            rest = find("open", "high", "low") if _plain(column) in _HEADINGS["close"] else {}
            return labels | rest | {"close": index}
        raise EnvError(f"line {line} has no column '{column}' of prices, only {_listed(headings)}.")
    if "close" in (prices := find("close", "adjusted", "open", "high", "low")):
        return labels | prices
    if "adjusted" in prices or (len(others) == 1 and not _is_known(headings[others[0]])):
        return labels | {"close": prices.get("adjusted", others[0])}
    raise EnvError(
        f"line {line} names no Close column with prices in it. Beside the dates there is "
        f"{_listed(headings)}. Choose the closing prices with --env-arg column=NAME."
    )


def _priced_rows(body: list[_Row], date: int, close: int, header: _Row) -> list[_Row]:
    """Leaves out days without a price, repeated headers, and notes and totals at the end."""
    dated = sum(looks_like_date(row.cell(date)) for row in body)
    body = [row for row in body if not is_missing(row.cell(close))]
    if 0 < len(body) < _LEAST_PRICED * dated:
        logging.getLogger("tolman").warning(
            f"Only {len(body):,} of {dated:,} rows have a price under '{header.cell(close)}'. "
            "To read another column: --env-arg column=NAME."
        )
    last = next((row.line for row in reversed(body) if looks_like_date(row.cell(date))), None)
    if last is None:
        example = f" Line {body[0].line} has '{body[0].cell(date)}' for a date." if body else ""
        raise EnvError(f"no row below line {header.line} has both a date and a price.{example}")
    body = [
        r
        for r in body
        if r.line <= last and (looks_like_date(r.cell(date)) or is_amount(r.cell(close)))
    ]
    width = len(header.cells)
    fewest = min(width, mode(len(row.cells) for row in body))
    is_flat = len({row.cell(close) for row in body}) == 1 < len(body)
    for row in body:
        is_split = _SPLIT_NUMBER.fullmatch(",".join(row.cells[close : close + 2]))
        is_odd = is_flat or (len(row.cells) > width and not row.cell(close + 1).isdigit())
        if len(row.cells) < fewest or any(row.cells[width:]) or (is_split and is_odd):
            raise EnvError(
                f"line {row.line} has {len(row.cells)} cells, but the header has {width}, so its "
                "columns are unclear. Look for a lost cell, or for a comma in an unquoted number."
            )
    return body


def _listed(names: Iterable[str]) -> str:
    shown = [name for name in names if name]
    return ", ".join(shown[:12]) + ", ..." * (len(shown) > 12) or "nothing"
