"""Paths as users give them."""

import os
import sys
from contextlib import suppress
from pathlib import Path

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
