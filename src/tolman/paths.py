"""Paths as users give them."""

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tolman.errors import SettingError, StorageError


def user_path(given: str | os.PathLike[str]) -> Path:
    """With its `~` expanded as a shell would. Raises if the system cannot even look for it."""
    if not isinstance(given, str | os.PathLike):
        raise SettingError(f"A path is needed, not {given!r:.100}.")
    path = Path(given)
    if sys.platform != "win32" or path.parts[:1] == ("~",):  # there, any ~name would be a home
        path = Path(os.path.expanduser(given))  # noqa: PTH111 - Path's own raises for ~draft
    try:
        with suppress(FileNotFoundError, NotADirectoryError):
            path.stat()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise StorageError(f"Cannot use the path {str(path)!r:.300}: {cause}.") from None
    return path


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
