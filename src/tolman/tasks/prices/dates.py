"""Reads dates and times, with one order of day, month and year for the whole file."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any

import numpy as np
from dateutil import parser
from numpy.typing import NDArray

from tolman.errors import EnvError

Times = NDArray[np.datetime64]

_ORDERS = ("dmy", "mdy", "ymd")
_WEEKDAY, _GAP = r"(?:[^\W\d]+\.?,? )?", r"(?:[-/ ]|\. ?)"
_THREE_NUMBERS = [  # and what follows them
    re.compile(rf"{_WEEKDAY}(\d{{1,4}}){_GAP}(\d\d?){_GAP}(\d{{1,4}})(?![\d:])(.*)"),
    re.compile(r"((?:19|20)\d\d)(0\d|1[0-2])(\d\d)((?:\D.*|\d{6})?)"),
    re.compile(r"(\d\d)(\d\d)(\d\d|\d{4})((?:\s.*)?)"),
]
_MONTH_AND_YEAR = re.compile(r"\d{4}[-/]\d\d?|\d\d?/\d{4}")
_COUNT = re.compile(r"-?\d+([.,]\d+)?")
_CLOCK = re.compile(r"\d\d?:\d\d.*|\d{1,6}|")
_NO_DAY = datetime(4, 1, 1)  # what dateutil fills in
_OTHER_MONTHS = [  # German, French, Spanish and Italian
    "januar jänner janv janvier ene enero gen gennaio",
    "februar févr février febrero febbraio",
    "mär mrz märz mars marzo",
    "avr avril abr abril aprile",
    "mai mayo mag maggio",
    "juni juin junio giu giugno",
    "juli juil juillet julio lug luglio",
    "août ago agosto",
    "septembre septiembre set settembre",
    "okt oktober octobre octubre ott ottobre",
    "novembre noviembre",
    "dez dezember déc décembre dic diciembre dicembre",
]


class _Words(parser.parserinfo):
    def __init__(self) -> None:
        pairs = zip(self.MONTHS, _OTHER_MONTHS, strict=True)
        months: list[Any] = [(*english, *others.split()) for english, others in pairs]
        self.MONTHS, self.JUMP = months, [*self.JUMP, "de", "uhr"]
        super().__init__()

    def convertyear(self, year: int, century_specified: bool = False) -> int:
        """dateutil's own century follows today's date, and puts the 1970s in the future."""
        return year if year >= 100 else year + (2000 if year < 50 else 1900)


_WORDS = _Words()


def looks_like_date(text: str) -> bool:
    """Generous, so that a mistyped date is reported and not taken for a note."""
    if text[:1].isdigit() or _COUNT.fullmatch(text) or _numbers_in(text):
        return True
    start = re.match(r"([^\W\d]+).*\d", text)
    return start is not None and (_WORDS.month(start[1]), _WORDS.weekday(start[1])) != (None, None)


def read_times(
    lines: Sequence[int], dates: Sequence[str], clocks: Sequence[str], date_order: str | None
) -> Times:
    """In UTC where an offset is given. `clocks` is a separate column of times, or empty."""
    if date_order not in (None, *_ORDERS):
        raise EnvError(f"date_order must be one of {', '.join(_ORDERS)}, not '{date_order}'.")
    if all(map(_COUNT.fullmatch, dates)) and not _numbers_in(dates[len(dates) // 2]):
        return _from_counts(dates)
    texts = _joined(dates, clocks)
    readings: dict[str, Times] = {}
    misfits: dict[str, int] = {}
    depends = any((found := _numbers_in(text)) and len(found[1]) < 4 for text in texts)
    for order in [date_order] if date_order else _ORDERS if depends else ["ymd"]:
        moments: list[datetime] = []
        try:
            for text in texts:
                moments.append(_moment(text, order))
            readings[order] = np.array(moments, "datetime64[us]")
        except (ValueError, OverflowError):
            misfits[order] = len(moments)

    def cite(row: int) -> str:
        return f"line {lines[row]} has the date '{texts[row]}'"

    if not readings:
        order = max(misfits, key=misfits.__getitem__)
        like = f"in the order {order}, like the others" if depends else "such as 2024-01-31"
        raise EnvError(f"{cite(misfits[order])}, which is not a valid date {like}.")
    readings = _with_year_placed(readings)
    times, *others = readings.values()
    for row in (row for other in others for row in np.flatnonzero(other != times).tolist()):
        options = " or ".join(f"--env-arg date_order={order}" for order in readings)
        raise EnvError(
            f"{cite(row)}, which is ambiguous: no date in the file shows which number is the day "
            f"and which the month. Give the order: {options}."
        )
    return times


def _with_year_placed(readings: dict[str, Times]) -> dict[str, Times]:
    """A year of two digits could be a day, but rows read that way jump about in time."""
    steps = {order: np.diff(times).astype(np.int64) for order, times in readings.items()}
    in_sequence = {order for order, step in steps.items() if (step >= 0).all() or (step <= 0).all()}
    if in_sequence == {"ymd"}:
        return {"ymd": readings["ymd"]}
    if in_sequence and "ymd" not in in_sequence:
        return {order: times for order, times in readings.items() if order != "ymd"}
    return readings


def _joined(dates: Sequence[str], clocks: Sequence[str]) -> Sequence[str]:
    if not clocks or not _CLOCK.fullmatch(clocks[0]):
        return dates
    if all(clock.isdigit() for clock in clocks):  # 93000 or 930
        width = 6 if max(map(len, clocks)) > 4 else 4
        clocks = [re.sub(r"(..)(?=.)", r"\1:", clock.zfill(width)) for clock in clocks]
    return [f"{date} {clock}".strip() for date, clock in zip(dates, clocks, strict=True)]


def _from_counts(texts: Sequence[str]) -> Times:
    """A spreadsheet's day numbers, or Unix time in any unit from seconds to nanoseconds."""
    counts = np.array([float(text.replace(",", ".")) for text in texts])
    largest = np.abs(counts).max()
    if largest < 1e5:
        epoch, microseconds = "1899-12-30", (counts * 86_400e6).round(-3)
    else:
        per_second = 1000.0 ** max((np.log10(largest) - 8) // 3, 0)
        epoch, microseconds = "1970-01-01", (counts * (1e6 / per_second)).round()
    times: Times = np.datetime64(epoch) + microseconds.astype("timedelta64[us]")
    return times


def _numbers_in(text: str) -> re.Match[str] | None:
    return next(filter(None, (pattern.fullmatch(text) for pattern in _THREE_NUMBERS)), None)


def _moment(text: str, order: str) -> datetime:
    found = _numbers_in(text)
    if found is None:
        moment = _parse(text)
        names_month = any(map(_WORDS.month, re.findall(r"[^\W\d]+", text)))
        if moment.year == _NO_DAY.year or not (names_month or _MONTH_AND_YEAR.fullmatch(text)):
            raise ValueError("dateutil has guessed")
        return moment
    parts = dict(
        zip("ymd" if len(found[1]) == 4 else order, map(int, found.groups()), strict=False)
    )
    day = datetime(_WORDS.convertyear(parts["y"]), parts["m"], parts["d"])
    return day + _since_midnight(found[4])


@lru_cache(maxsize=4096)  # dateutil is slow, and the times of intraday bars recur each day
def _since_midnight(clock: str) -> timedelta:
    return _parse(f"2000-01-01 {clock.lstrip('T_,.; ')}") - datetime(2000, 1, 1)


def _parse(text: str) -> datetime:
    text = re.sub(r"(GMT|UTC)(?=[-+])", "", text)  # dateutil reads GMT+1 as POSIX does: as -1
    moment = parser.parse(text, _WORDS, default=_NO_DAY, tzinfos=lambda _, offset: offset or 0)
    return moment.replace(tzinfo=None) - (moment.utcoffset() or timedelta())
