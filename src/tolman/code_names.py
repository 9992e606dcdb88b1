"""The user's own code, as they name it: `file.py:name` or `module:name`."""

import importlib
import importlib.util
import re
import sys
from pathlib import Path
from typing import Any

from tolman.errors import EnvError, suggestion
from tolman.paths import user_path

ACTING_PARTS = "network", "encoder", "algorithm"
"""Those of the user's own that an agent needs again in order to open."""
OWN_PARTS = *ACTING_PARTS, "optimizer", "learning_rate"
"""The arguments that may name code too."""
_CODE_NAME = re.compile(r"(.+\.py|[^\W\d][\w.]*):[^\W\d]\w*")


def names_code(name: str) -> bool:
    """Whether making this environment would import something that the name chooses."""
    return ":" in name


def is_code_name(value: object) -> bool:
    """Whether it reads as `file.py:name` or `module:name`, and not as a path or a number."""
    return isinstance(value, str) and bool(_CODE_NAME.fullmatch(value))


def anchored(name: str) -> str:
    """The same environment, even after it has changed the working directory."""
    where, _, what = name.rpartition(":")
    return f"{user_path(where).absolute()}:{what}" if where.endswith(".py") else name


def find_code(name: str) -> Any:
    where, _, what = name.rpartition(":")
    if not where:
        raise EnvError(f"Write file.py:name or module:name, not '{name}'.")
    if not hasattr(module := import_code(where), what):
        raise EnvError(f"{where} has no '{what}'.{suggestion(what, vars(module))}")
    return getattr(module, what)


def import_code(where: str) -> Any:
    path = user_path(where).resolve()
    is_file = where.endswith(".py")
    if is_file and not path.is_file():
        raise EnvError(f"There is no file {where}.")
    # The user's neighbouring modules can be imported. They come last, lest one hide a dependency.
    folder = str(path.parent if is_file else Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)
    try:
        if not is_file:
            return importlib.import_module(where)
        spec: Any = importlib.util.spec_from_file_location(f"_tolman_user_{path.stem}", path)
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    except (ImportError, SyntaxError) as error:
        raise EnvError(f"Cannot import {where}: {error}.") from error
    return module
