"""Reads values as people type them, and turns validation failures into plain messages."""

import ast
import os
import re
import sys
from collections.abc import Mapping
from decimal import Decimal
from numbers import Real
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from tolman.errors import SettingError

_COUNT = re.compile(r"([+-]?\d[\d_]{0,40}(?:\.\d{0,40})?(?:e\+?\d{1,2})?)\s*([kmg]?)", re.I)
NOT_A_LITERAL = ValueError, SyntaxError, TypeError, MemoryError, RecursionError  # `literal_eval`'s
_MULTIPLIERS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9}


def _to_count(value: object) -> int:
    if isinstance(value, str | Real) and (match := _COUNT.fullmatch(str(value).strip())):
        number = Decimal(match[1].replace("_", "")) * _MULTIPLIERS[match[2].lower()]
        if number == int(number):
            return int(number)
    raise ValueError("it should be a whole number, such as 50000, 50k, 1.5M or 1e6")


def _to_sequence(value: Any) -> object:
    if isinstance(value, str):
        if re.search(r"(^|,)0\d\d(,|$)", value):
            raise ValueError("commas separate its entries, so write 1024, not 1,024")
        return value.split(",") if value.strip() else ()
    return (value,) if isinstance(value, Real) else value


def _to_text(value: object) -> object:
    """A folder may be given as a Path, or be called 2024."""
    return str(value) if isinstance(value, os.PathLike) or type(value) is int else value


Integer = Annotated[int, BeforeValidator(_to_count)]
Count = Annotated[Integer, Field(ge=0, lt=2**63)]
Positive = Annotated[Integer, Field(ge=1, lt=2**63)]
Size = Annotated[Integer, Field(ge=1, lt=2**31)]
MOST_LAYERS = 64
Fraction = Annotated[float, Field(ge=0, le=1)]
Place = Annotated[str, BeforeValidator(_to_text)]
Item = TypeVar("Item")
HOST_ONLY = "read on the host alone"
OnHost = Annotated[Item, HOST_ONLY]
"""A setting that compiled code is not shown, so that agents which differ in it share that code."""
Several = Annotated[tuple[Item, ...], BeforeValidator(_to_sequence)]


class Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


Model = TypeVar("Model", bound=BaseModel)


def validate(model: type[Model], values: Mapping[str, Any]) -> Model:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        location = error.errors()[0]["loc"]
        name = str(location[0]) if location else ""
        raise _explain(error, name, values.get(name)) from None


def read_count(name: str, value: object, *, minimum: int = 1) -> int:
    return int(_read(Positive if minimum else Count, name, value))


def read_number(name: str, value: object, *, above: float | None = None) -> float:
    if isinstance(value, bool):
        raise SettingError(f"{name} takes a number, not {value}.")
    return float(_read(Annotated[float, Field(gt=above, allow_inf_nan=False)], name, value))


def read_flag(name: str, value: object) -> bool:
    return bool(_read(bool, name, value))


def _read(kind: Any, name: str, value: object) -> Any:
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError as error:
        raise _explain(error, name, value) from None


def _explain(error: ValidationError, name: str, value: object) -> SettingError:
    reason = error.errors()[0]["msg"].removeprefix("Value error, ").replace("Input ", "it ", 1)
    return SettingError(f"{name}={value!r:.200} is not valid: {reason}." if name else f"{reason}.")


def read_assignments(assignments: list[str], flag: str) -> dict[str, Any]:
    """Reads `key=value` words. A value is a literal if it reads as one, else text."""
    values: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals or not key:
            raise SettingError(f"{flag} takes key=value, not '{assignment}'.")
        try:
            is_flag = text.lower() in ("true", "false")
            # On Windows a backslash is far likelier to be a path's than an escape.
            literal = text.replace("\\", "\\\\") if sys.platform == "win32" else text
            values[key] = ast.literal_eval(text.capitalize() if is_flag else literal)
        except NOT_A_LITERAL:
            values[key] = text
    return values
