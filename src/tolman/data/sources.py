"""Tells which kind of `data` the user has given."""

import re
from os import PathLike
from typing import Any

from tolman.data import minari_format
from tolman.data.logs import Logs, from_arrays, from_npz
from tolman.errors import DataError
from tolman.paths import user_path

_KINDS = "a Minari data set (the object, its id or its folder), or a mapping or .npz of arrays"


def read_logs(data: Any) -> Logs:
    if hasattr(data, "iterate_episodes"):
        return minari_format.from_dataset(data)
    if hasattr(data, "keys"):
        return from_arrays(data)
    if not isinstance(data, str | PathLike):
        raise DataError(f"data takes {_KINDS}, not {data!r:.100}.")
    if (path := user_path(data)).is_file():
        return from_npz(path)
    if not path.is_dir():
        if not re.fullmatch(r"[\w./-]+-v\d+", str(data)):
            raise DataError(f"There is no {data}. data takes {_KINDS}.")
        if not (path := minari_format.folder_of(str(data))).is_dir():
            raise DataError(
                f"There is no data set {data} in {path}. To get it: minari download {data}"
            )
    return minari_format.from_dataset(minari_format.open_folder(path))


def source_of(data: Any) -> str | None:
    """For a run's config."""
    if not isinstance(data, str | PathLike):
        return None if data is None else "custom"
    return str(path.absolute() if (path := user_path(data)).exists() else data)
