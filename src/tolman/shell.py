"""Writes commands for the user's shell."""

import re
import shlex
import subprocess
import sys
from collections.abc import Iterable, Mapping
from typing import Any


def command_line(words: Iterable[str]) -> str:
    """For the user to paste into this system's shell."""
    if sys.platform != "win32":
        return shlex.join(words)
    return " ".join(map(_quoted_for_windows, words))


def as_options(values: Mapping[str, Any]) -> list[str]:
    """The words that give these arguments, but for those that are None."""
    given = ((name.replace("_", "-"), value) for name, value in values.items() if value is not None)
    return [word for name, value in given for word in (f"--{name}", str(value))]


def _quoted_for_windows(word: str) -> str:
    """`list2cmdline` alone leaves bare what the shells read as their own, such as & and a comma."""
    if re.fullmatch(r"[\w./:\\=+-]+", word):
        return word
    return '"' + subprocess.list2cmdline([f" {word}"])[2:]
