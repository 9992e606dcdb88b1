"""Stand-ins of a fixed size for text, and for sets of entities."""

import re
import zlib
from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import iterate

from tolman.errors import Warnings
from tolman.experience import FieldKind

_WORD = re.compile(r"\w+|[^\w\s]")
_SHORT_TEXT, _FEW_FLAGS, _MANY_FLAGS = 256, 256, 1024
_MOST_CHARACTERS = 16


class StandIn(NamedTuple):
    kind: FieldKind
    space: spaces.Space[Any]
    convert: Callable[[Any], np.ndarray]


class AnyText(spaces.Space[str]):
    """What a saved agent keeps of text that is no `Text` space, such as MiniGrid's missions."""

    def __init__(self) -> None:
        super().__init__(dtype=np.str_)

    def sample(self, mask: Any = None, probability: Any = None) -> str:
        return " ".join(map(str, self.np_random.integers(100, size=5)))

    def contains(self, x: Any) -> bool:
        return isinstance(x, str)

    def __eq__(self, other: object) -> bool:
        return is_text(other) and not isinstance(other, spaces.Text)

    def __repr__(self) -> str:
        return "AnyText()"


def is_text(space: Any) -> bool:
    return getattr(getattr(space, "dtype", None), "kind", "") == "U"


def for_text(space: spaces.Space[Any]) -> dict[str, StandIn]:
    """Flags for its words; and for a `Text`, which may be a code, its first characters."""
    size = _FEW_FLAGS if getattr(space, "max_length", 0) <= _SHORT_TEXT else _MANY_FLAGS
    words = {
        "words": StandIn("words", spaces.MultiBinary(size), lambda x: word_flags(_checked(x), size))
    }
    if not isinstance(space, spaces.Text):
        return words
    # Sorted, since the space's own order may differ from one process to the next.
    numbers = {character: n for n, character in enumerate(sorted(space.character_set), 1)}
    count = min(space.max_length, _MOST_CHARACTERS)

    def characters(text: Any) -> np.ndarray:
        found = [numbers.get(character, 0) for character in _checked(text)[:count]]
        return np.array(found + [0] * (count - len(found)))

    first = spaces.MultiDiscrete(np.full(count, len(numbers) + 1))
    return {"characters": StandIn("category", first, characters)} | words


@lru_cache(maxsize=4096)
def word_flags(text: str, size: int) -> np.ndarray:
    """int8 [size]: two flags for each word, and one for each pair of neighbours, by their CRC-32.

    No vocabulary is needed, and two words seldom share both of their flags.
    """
    flags = np.zeros(size, np.int8)
    words = [word.encode(errors="replace") for word in _WORD.findall(text.lower())]
    for code in map(zlib.crc32, words):
        flags[[code % size, code // size % size]] = 1
    for pair in pairwise(words):
        flags[zlib.crc32(b" ".join(pair)) % size] = 1
    return flags


def _checked(text: Any) -> str:
    if not isinstance(text, str):
        raise TypeError(f"it is {text!r:.50}, not text")
    return text


def for_sequence(space: spaces.Sequence, name: str, most: int, warnings: Warnings) -> StandIn:
    """[most, 1 + features]: for each entity a 1, and then its flattened self. The rest is 0."""
    each = space.feature_space
    shape = max(most, 1), 1 + spaces.flatdim(each)

    def convert(given: Any) -> np.ndarray:
        is_plain = isinstance(each, spaces.Box)
        is_stack = space.stack and not is_plain
        entities = list(iterate(space.stacked_feature_space, given)) if is_stack else given
        if len(entities) > most > 0:
            warnings.once(
                name,
                f"{name} holds {len(entities)} entities, and the agent sees only the first {most}. "
                "Raise the setting max_entities.",
            )
        table, count = np.zeros(shape, np.float32), min(len(entities), most)
        flat: Any = (
            entities[:count] if is_plain else [spaces.flatten(each, e) for e in entities[:count]]
        )
        table[:count, 0], table[:count, 1:] = 1, np.reshape(flat, (count, shape[1] - 1))
        return table

    return StandIn("entities", spaces.Box(-np.inf, np.inf, shape), convert)
