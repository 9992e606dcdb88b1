"""The protocol's requests and errors. What a released version accepts, it accepts for ever."""

import codecs
import json
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    ValidationError,
)
from pydantic_core import from_json

from tolman.errors import TolmanError, suggestion
from tolman.settings.values import Positive, Strict

VERSION = 1
LONGEST_LINE = 2**24  # bytes, without the line feed
LARGEST_NUMBER = float(np.finfo(np.float32).max)
_LONGEST_NAME = 100

Kind = Literal[
    "malformed",
    "too_large",
    "version",
    "invalid",
    "order",
    "conflict",
    "storage",
    "diverged",
    "internal",
]


class RequestError(TolmanError):
    def __init__(self, message: str, kind: Kind = "invalid") -> None:
        super().__init__(message)
        self.kind = kind


def _to_whole(value: object) -> object:
    """Some languages write every number with a point."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _check_reward(reward: float) -> float:
    if abs(reward) > LARGEST_NUMBER:
        raise ValueError("it should be finite in float32")
    return reward


Whole = Annotated[int, BeforeValidator(_to_whole)]
Name = Annotated[str, Field(max_length=_LONGEST_NAME)]
Folder = Annotated[str, Field(min_length=1, max_length=4096, pattern=r"^[^\x00]*$")]
Each = TypeVar("Each")
OrByMember = Annotated[
    Annotated[Each, Tag("one")] | Annotated[dict[str, Each], Tag("each")],
    Discriminator(lambda value: "each" if isinstance(value, dict) else "one"),
]


class Fields(Strict):
    model_config = ConfigDict(strict=True)


class Declare(Fields):
    observation_space: Any
    action_space: Any
    preset: Name | None = None
    steps: Positive | None = None
    seed: Whole | None = None
    settings: dict[Name, Any] | None = None
    members: Annotated[list[Name], Field(max_length=1024)] | None = None


class Values(Fields):
    obs: Any


class Probabilities(Fields):
    obs: Any
    mask: Any = None


class Act(Probabilities):
    sample: bool = False


class Predict(Fields):
    obs: list[Any]
    mask: list[Any] | None = None
    sample: bool = False
    probabilities: bool = False


class Observe(Fields):
    reward: OrByMember[Annotated[float, AfterValidator(_check_reward)]]
    terminated: OrByMember[bool] = False
    truncated: OrByMember[bool] = False
    obs: Any = None
    mask: Any = None
    action: Any = None


class Storage(Fields):
    path: Folder | None = None
    replay: bool = True


REQUESTS: dict[str, type[Fields]] = {
    "declare": Declare,
    "act": Act,
    "observe": Observe,
    "values": Values,
    "probabilities": Probabilities,
    "predict": Predict,
    "save": Storage,
    "load": Storage,
    **dict.fromkeys(("reset", "freeze", "unfreeze", "status", "quit"), Fields),
}


def read_request(line: bytes) -> tuple[str, Fields]:
    """The `op`, and the other fields. Those that depend on a space are not checked yet."""
    if len(line) - line.endswith(b"\n") > LONGEST_LINE:
        raise RequestError(f"The line is longer than {LONGEST_LINE:,} bytes.", "too_large")
    try:
        message = from_json(line.removeprefix(codecs.BOM_UTF8).rstrip(), allow_inf_nan=False)
    except ValueError as error:
        raise RequestError(
            f"The line is not JSON: {error}. A request is one object on one line, in UTF-8, "
            "without NaN or Infinity.",
            "malformed",
        ) from None
    if not isinstance(message, dict):
        raise RequestError(f"A request is an object, not {show(message)}.", "malformed")
    version = message.pop("protocol", VERSION)
    if isinstance(version, bool) or version != VERSION:
        raise RequestError(f"This Tolman has protocol {VERSION}, not {show(version)}.", "version")
    return read_tagged(message, "op", REQUESTS, "The request")


Model = TypeVar("Model", bound=Fields)


def read_tagged(
    value: Any, tag: str, models: Mapping[str, type[Model]], where: str
) -> tuple[str, Model]:
    """Reads an object whose field `tag` names its model."""
    if not isinstance(value, dict):
        raise RequestError(f"{where} must be an object with '{tag}', not {show(value)}.")
    fields = dict(value)
    name = fields.pop(tag, None)
    if not isinstance(name, str):
        raise RequestError(f"{where} needs '{tag}', one of: {', '.join(models)}.")
    check_known([name], models, f"{where} has an unknown {tag}")
    model = models[name]
    check_known(fields, model.model_fields, f"{where} has an unknown field")
    try:
        return name, model.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        field = first["loc"][0]
        if first["type"] == "missing":
            raise RequestError(f"{where} lacks the field '{field}'.") from None
        reason = first["msg"].removeprefix("Value error, ").replace("Input ", "it ", 1)
        raise RequestError(f"{where} has {show(first['input'])} in '{field}': {reason}.") from None


def check_known(names: Iterable[str], known: Mapping[str, Any], complaint: str) -> None:
    for name in names:
        if name not in known:
            nearest = suggestion(name[:_LONGEST_NAME], known)
            choice = ", ".join(known) or "none"
            raise RequestError(f"{complaint}, {show(name)}.{nearest} Known here: {choice}.")


def show(value: object) -> str:
    """Briefly, and in the client's terms."""
    if isinstance(value, list | dict):
        return f"an array of {len(value):,}" if isinstance(value, list) else "an object"
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_NAME else f"{text[:_LONGEST_NAME]}..."
