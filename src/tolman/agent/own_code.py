"""The user's own parts, where they are named as `file.py:name` or `module:name`."""

import inspect
from collections.abc import Mapping
from typing import Any

import jax

from tolman.code_names import OWN_PARTS, find_code, is_code_name
from tolman.errors import EnvError, SettingError


def with_own_code(given: Mapping[str, Any]) -> dict[str, Any]:
    """Imports what the values name. They must be the user's word, never a file's."""
    return {
        key: named(key, value) if key in OWN_PARTS and is_code_name(value) else value
        for key, value in given.items()
    }


def named(kind: str, name: str) -> Any:
    """A class or function that needs no argument, or only a `key`, is called for the part."""
    try:
        found = find_code(name)
    except EnvError as error:
        raise SettingError(f"Cannot find the {kind}. {error}") from error.__cause__
    may_be_factory = inspect.isfunction(found) and kind in OWN_PARTS
    if kind == "algorithm" or not (inspect.isclass(found) or may_be_factory):
        return found
    for needs_key in (False, True):
        try:
            inspect.signature(found).bind(**dict.fromkeys(["key"] * needs_key))
        except (TypeError, ValueError):
            continue
        return found(**{"key": jax.random.key(0)} if needs_key else {})
    return found
