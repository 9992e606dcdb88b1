"""Reads a column in each way that it might be written, and keeps the one that makes sense."""

import logging
import re
import unicodedata
from contextlib import suppress
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any

import numpy as np
from dateutil import parser
from numpy.typing import NDArray

from tolman.errors import EnvError

_MISSING = {"", "-", "--", ".", "null", "none", "nan", "na", "n/a", "#n/a", "#nv", "n.a.", "nd"}
_MISSING |= {"\N{EN DASH}", "\N{EM DASH}", "\N{REPLACEMENT CHARACTER}"}
_DECORATION = re.compile(r"[A-Z]{0,2}[$€£¥₹₩₽₺\ufffd]|[A-Z]{3}|kr\.?|zł|[\s'\u2019]")
_GROUPING = {".": ",", ",": "."}  # by decimal mark
_AMOUNT = (
    r"[-+]?(?=[{0}]?\d)(\d*|[1-9]\d{{0,2}}([{1}]\d{{2,3}})*[{1}]\d{{3}})([{0}]\d*)?([eE][-+]?\d+)?"
)
_ORDERS = ("dmy", "mdy", "ymd")
_GAP = r"(?:[-/ ]|\. ?)"
_THREE_NUMBERS = re.compile(  # and what follows them
    rf"(?:[^\W\d]+\.?,? )?(\d{{1,4}}){_GAP}(\d\d?){_GAP}(\d{{1,4}})(?![\d:])(.*)"
    r"|((?:19|20)\d\d)(0\d|1[0-2])(\d\d)((?:\D.*|\d{6})?)"
    r"|(\d\d?)(\d\d)((?:19|20)\d\d)((?:\s.*)?)|(\d\d?)(\d\d)(\d\d)((?:\s.*)?)"
)
_OTHER_MONTHS = (  # German, French, Spanish and Italian
    "januar jänner janv janvier ene enero gen gennaio, februar févr février febrero febbraio, "
    "mär mrz märz mars marzo, avr avril abr abril aprile, mai mayo mag maggio, juni juin junio giu "
    "giugno, juli juil juillet julio lug luglio, août ago agosto, septembre septiembre set "
    "settembre, okt oktober octobre octubre ott ottobre, novembre noviembre, dez dezember déc "
    "décembre dic diciembre dicembre"
)


def unaccented(words: str) -> list[str]:
    """Each without its accents, and without its accented letters, which an encoding may lose."""
    forms = (form for word in words.split() for form in (unicodedata.normalize("NFKD", word), word))
    return [form.encode("ascii", "ignore").decode() for form in forms]


class _Words(parser.parserinfo):
    JUMP = [*parser.parserinfo.JUMP, "de", "uhr"]  # noqa: RUF012
    _PAIRS = zip(parser.parserinfo.MONTHS, _OTHER_MONTHS.split(","), strict=True)
    MONTHS: Any = [(*english, *unaccented(others)) for english, others in _PAIRS]  # noqa: RUF012

    def convertyear(self, year: int, century_specified: bool = False) -> int:
        """dateutil's own century follows today's date, and puts the 1970s in the future."""
        return year if year >= 100 else year + (2000 if year < 50 else 1900)


_WORDS = _Words()


def is_missing(text: str) -> bool:
    return text.lower() in _MISSING


def is_amount(text: str) -> bool:
    return any(_amount(text, mark) is not None for mark in _GROUPING)


def looks_like_date(text: str) -> bool:
    """Generous, so that a mistyped date is reported and not taken for a note."""
    word = re.match(r"([a-zA-Z]+).*\d", _letters(text))
    is_named = word is not None and (_WORDS.month(word[1]), _WORDS.weekday(word[1])) != (None, None)
    return bool(is_named or re.match(r"-?\d", text) or _THREE_NUMBERS.fullmatch(text))


def read_amounts(
    lines: list[int], columns: dict[str, list[str]], decimal: str | None
) -> dict[str, NDArray[np.float64]]:
    """With one decimal mark for the whole file. A missing amount is NaN."""
    if decimal not in (None, *_GROUPING):
        raise EnvError(f"decimal must be '.' or ',', not '{decimal}'.")
    cite: dict[str, str] = {}
    for line, *texts in zip(lines, *columns.values(), strict=True):
        for text in (text for text in texts if text not in cite and not is_missing(text)):
            cite[text] = f"line {line} has the price '{text}'"
    readings = {mark: {text: _amount(text, mark) for text in cite} for mark in decimal or _GROUPING}
    misfits = {m: next((t for t in read if read[t] is None), "") for m, read in readings.items()}
    if not (fitting := [mark for mark, misfit in misfits.items() if not misfit]):
        for text in (text for text in cite if not is_amount(text)):
            raise EnvError(f"{cite[text]}, which is not a number. Correct the row, or delete it.")
        if decimal:
            raise EnvError(f"{cite[misfits[decimal]]}, which does not fit decimal={decimal}")
        comma, point = (cite[misfits[mark]] for mark in ".,")
        raise EnvError(f"{comma}, with a decimal comma, but {point}, with a point. Use only one.")
    # If every price is like 1.234, the other reading only changes the unit, which nothing sees.
    fitting = [mark for mark in fitting if all(mark in text for text in cite)] or fitting
    values = readings[fitting[0]]
    for text in (text for text in cite if values[text] != readings[fitting[-1]][text]):
        raise EnvError(
            f"{cite[text]}, and no other price shows whether that mark is for decimals or for "
            "thousands. Name the decimal mark: --env-arg decimal=. or --env-arg decimal=,"
        )
    amounts = {r: np.array([values.get(t, np.nan) for t in ts], float) for r, ts in columns.items()}
    for role, found in amounts.items():
        is_wrong = (found < 0) | np.isinf(found) | (found == 0) & (role in ("close", "adjusted"))
        for row in np.flatnonzero(is_wrong):
            text = f"line {lines[row]} has the price '{columns[role][row]}'"
            raise EnvError(f"{text}, but a price is a positive number. Correct or delete the row.")
    return amounts


def read_times(
    lines: list[int], dates: list[str], clocks: list[str], date_order: str | None
) -> NDArray[np.datetime64]:
    """With one order of day, month and year for the whole file; in UTC where offsets are given."""
    if date_order not in (None, *_ORDERS):
        raise EnvError(f"date_order must be one of {', '.join(_ORDERS)}, not '{date_order}'.")
    if (counted := _from_counts(dates)) is not None:
        return np.asarray(counted)
    if clocks and all(clock.isdigit() for clock in clocks):  # 93000 or 930
        width = 6 if max(map(len, clocks)) > 4 else 4
        clocks = [re.sub(r"(..)(?=.)", r"\1:", clock.zfill(width)) for clock in clocks]
    if clocks and re.fullmatch(r"\d\d?:\d\d.*|\d{1,6}|", clocks[0]):
        dates = [f"{date} {clock}".strip() for date, clock in zip(dates, clocks, strict=True)]
    is_plain = all(re.match(r"\d{4}\D", date) for date in dates)
    orders = [date_order] if date_order else ["ymd"] if is_plain else list(_ORDERS)
    every = {o: np.array([_moment(date, o) for date in dates], "datetime64[us]") for o in orders}

    def cite(row: Any) -> str:
        return f"line {lines[row]} has the date '{dates[row]}'"

    if not (valid := {order: times for order, times in every.items() if not np.isnat(times).any()}):
        order = max(orders, key=lambda order: np.isnat(every[order]).argmax())
        like = "such as 2024-01-31" if is_plain else f"in the order {order}, like the others"
        raise EnvError(f"{cite(np.isnat(every[order]).argmax())}, which is no valid date {like}.")
    in_sequence = [order for order, times in valid.items() if _runs_one_way([times])]
    if in_sequence:  # a year of two digits could be a day, but rows read that way jump about
        is_named = bool(re.search(r"[a-zA-Z]{3}[-/ .]+\d+(?![\d:])", dates[0]))
        years_last = [order for order in valid if order != "ymd"]
        is_unlikely = "ymd" not in in_sequence or is_named
        orders = ["ymd"] if in_sequence == ["ymd"] else years_last if is_unlikely else list(valid)
        valid = {order: valid[order] for order in orders}
    times, *others = valid.values()
    options = " or ".join(f"--env-arg date_order={order}" for order in valid)
    for row in (row for other in others for row in np.flatnonzero(other != times)):
        raise EnvError(
            f"{cite(row)}, which is ambiguous: no date in the file shows which number is the day "
            f"and which the month. Give the order: {options}."
        )
    if not in_sequence and _runs_one_way(list(every.values())):
        raise EnvError(
            "the rows would be in sequence if day and month were swapped in some dates, as a "
            f"spreadsheet may have done. Export them again, or sort them as they are: {options}."
        )
    if not in_sequence:
        logging.getLogger("tolman").warning("The prices' dates run both ways, so they are sorted.")
    return times


def _runs_one_way(readings: list[NDArray[np.datetime64]]) -> bool:
    """Whether the times can all rise, or all fall, if each row may take any of its readings."""
    numbers = np.array([np.where(np.isnat(each), np.nan, each.astype(float)) for each in readings])
    for rows in (numbers.T.tolist(), (-numbers).T.tolist()):
        last = -np.inf
        for options in rows:
            last = min((option for option in options if option >= last), default=np.inf)
        if last < np.inf:
            return True
    return False


def _amount(text: str, mark: str) -> float | None:
    if not re.fullmatch(_AMOUNT.format(mark, _GROUPING[mark]), bare := _DECORATION.sub("", text)):
        return None
    return float(bare.replace(_GROUPING[mark], "").replace(mark, "."))


def _from_counts(texts: list[str]) -> Any:
    """A spreadsheet's day numbers, or Unix time in any unit from seconds on; else None."""
    if not all(re.fullmatch(r"-?\d+([.,]\d+)?", text) for text in texts):
        return None
    largest = np.abs(counts := np.array([float(text.replace(",", ".")) for text in texts])).max()
    if largest < 1e5:
        return np.datetime64("1899-12-30") + (counts * 86_400e6).round(-3).astype("m8[us]")
    if counts.min() >= 1e4 and _THREE_NUMBERS.fullmatch(texts[len(texts) // 2]):
        return None
    per_second = 1000.0 ** max((np.log10(largest) - 8) // 3, 0)
    return np.datetime64("1970-01-01") + (counts * (1e6 / per_second)).round().astype("m8[us]")


def _letters(text: str) -> str:
    return re.sub(r"[À-ÿ\ufffd]", "", text)


def _moment(text: str, order: str) -> datetime | None:
    """dateutil would try another order where one fails, so it is given numbers only in ISO's."""
    with suppress(ValueError, OverflowError):
        if found := _THREE_NUMBERS.fullmatch(text):
            *numbers, clock = (group for group in found.groups() if group is not None)
            parts = dict(
                zip("ymd" if len(numbers[0]) == 4 else order, map(int, numbers), strict=True)
            )
            day = datetime(_WORDS.convertyear(parts["y"]), parts["m"], parts["d"])
            return day + _since_midnight(clock)
        names_month = any(map(_WORDS.month, re.findall("[a-zA-Z]+", text := _letters(text))))
        if names_month or re.fullmatch(r"\d{4}[-/]\d\d?|\d\d?/\d{4}", text):
            moment = _parse(text, order == "ymd" and text[:1].isdigit())
            return moment if moment.year > 4 else None
    return None


@lru_cache(maxsize=4096)  # dateutil is slow, and the times of intraday bars recur each day
def _since_midnight(clock: str) -> timedelta:
    return _parse(f"2000-01-01 {clock.lstrip('T_,.; ')}", True) - datetime(2000, 1, 1)


def _parse(text: str, yearfirst: bool) -> datetime:
    text = re.sub(r"(GMT|UTC)(?=[-+])", "", text)  # dateutil reads GMT+1 as POSIX does: as -1
    options: Any = {"default": datetime(4, 1, 1), "tzinfos": lambda _, offset: offset or 0}
    moment: datetime = parser.parse(text, _WORDS, yearfirst=yearfirst, **options)
    return moment.replace(tzinfo=None) - (moment.utcoffset() or timedelta())
