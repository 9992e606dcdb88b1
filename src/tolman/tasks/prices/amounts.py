"""Reads amounts of money, with one decimal mark for the whole file."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from tolman.errors import EnvError

_MISSING = {"", "-", "--", "\N{EN DASH}", "\N{EM DASH}", ".", "null", "none", "nan", "na", "n/a"}
_MISSING |= {"#n/a", "#nv", "n.a.", "nd"}
_DECORATION = re.compile(
    r"[A-Z]{0,2}[$€£¥₹₩₽₺]|[A-Z]{3}|kr\.?|zł|[\s'\N{RIGHT SINGLE QUOTATION MARK}]"
)
_GROUPING = {".": ",", ",": "."}  # by decimal mark
_SPELLINGS = {
    mark: re.compile(
        rf"[-+]?(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}([{group}]\d{{2,3}})*[{group}]\d{{3}})"
        rf"([{mark}]\d*)?([eE][-+]?\d+)?"
    )
    for mark, group in _GROUPING.items()
}


def is_missing(text: str) -> bool:
    return text.lower() in _MISSING


def is_amount(text: str) -> bool:
    return any(spelling.fullmatch(_DECORATION.sub("", text)) for spelling in _SPELLINGS.values())


def read_amounts(
    lines: Sequence[int], columns: Mapping[str, Sequence[str]], decimal: str | None
) -> dict[str, NDArray[np.float64]]:
    """A missing amount is NaN."""
    if decimal not in (None, *_GROUPING):
        raise EnvError(f"decimal must be '.' or ',', not '{decimal}'.")
    line_of: dict[str, int] = {}
    for line, *texts in zip(lines, *columns.values(), strict=True):
        line_of |= {text: line for text in texts if text not in line_of and not is_missing(text)}
    bare = {text: _DECORATION.sub("", text) for text in line_of}
    mark = _decimal_mark(bare, line_of, decimal)
    to_python = str.maketrans({mark: ".", _GROUPING[mark]: None})
    values = {text: float(digits.translate(to_python)) for text, digits in bare.items()}
    return {
        role: np.array([values.get(text, np.nan) for text in texts])
        for role, texts in columns.items()
    }


def _decimal_mark(bare: Mapping[str, str], line_of: Mapping[str, int], given: str | None) -> str:
    def cite(text: str) -> str:
        return f"line {line_of[text]} has the price '{text}'"

    misfits = {
        mark: next((text for text in bare if not _SPELLINGS[mark].fullmatch(bare[text])), "")
        for mark in given or _GROUPING
    }
    fitting = [mark for mark, misfit in misfits.items() if not misfit]
    if not fitting:
        for text in (text for text in bare if not is_amount(text)):
            raise EnvError(f"{cite(text)}, which is not a number. Correct the row, or delete it.")
        if given:
            raise EnvError(f"{cite(misfits[given])}, which does not fit decimal={given}")
        raise EnvError(
            f"{cite(misfits['.'])}, with a decimal comma, but {cite(misfits[','])}, with a decimal "
            "point. Use one of them throughout."
        )
    marked = [text for text in bare if "." in bare[text] or "," in bare[text]]
    if len(fitting) == 1 or not marked:
        return fitting[0]
    # If every price is like 1.234, the other reading only changes the unit, which nothing sees.
    for mark in (mark for mark in fitting if all(mark in digits for digits in bare.values())):
        return mark
    raise EnvError(
        f"{cite(marked[0])}, and no other price shows whether that mark is for decimals or for "
        "thousands. Name the decimal mark: --env-arg decimal=. or --env-arg decimal=,"
    )
