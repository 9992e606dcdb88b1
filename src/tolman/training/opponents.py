"""Reads what the user gives as the `opponent` of a game, or names as another player."""

from collections.abc import Mapping
from os import PathLike, fspath
from typing import Any

from tolman.agent.agent import Agent, load
from tolman.agent.checkpoints import needed_code
from tolman.agent.own_code import named
from tolman.code_names import is_code_name
from tolman.envs.factory import EnvFactory
from tolman.errors import SettingError, SpaceError
from tolman.paths import user_path
from tolman.storage.run_folder import RunFolder
from tolman.training.policies import Function, Player

Opponent = Agent | Function | str | PathLike[str] | None


def seat_opponent(given: Any, env: EnvFactory) -> None:
    if given is not None:
        env.play_as_game(_read(given, env))


def find_player(kind: str, name: Any, **own_code: Any) -> Any:
    """The function or the agent that a name stands for. Anything else comes back as it is.

    A run takes what it needs of the `own_code`, which may have been given for another.
    """
    if is_code_name(name):
        return named(kind, name)
    if not isinstance(name, str | PathLike) or name == "random" or not user_path(name).is_dir():
        return name
    needed = taken_by(name, own_code)
    if kind == "opponent" and not all(needed.values()):
        raise SettingError(
            f"The opponent in {name} has your own {' and '.join(sorted(needed))}. Open it by "
            "`tolman.load`, in Python, and give that agent as the opponent."
        )
    return load(name, replay=False, **needed)


def taken_by(run: str | PathLike[str], own_code: Mapping[str, Any]) -> dict[str, Any]:
    """The parts that a run needs; None for those that are not among the `own_code`."""
    return {part: own_code.get(part) for part in needed_code(RunFolder(run).checkpoint(best=False))}


def _read(given: Any, env: EnvFactory) -> Player:
    """An agent is copied, since it may be the one that is about to learn."""
    if isinstance(given, str) and given == "random":
        return "random"
    given = find_player("opponent", given)
    if isinstance(given, Agent):
        runtime = given._runtime.without_experience()
        try:
            runtime.spec.enter(env, runtime)
        except SpaceError as error:
            raise SpaceError(f"The opponent does not fit. {error}") from None
        return runtime
    if not callable(given) or isinstance(given, type):
        raise SettingError(
            "opponent takes an agent, a run's folder, a function of one observation, "
            f'file.py:function or "random", not {given!r:.200}.'
        )
    function: Function = given
    return function


def name_of(given: Any) -> str | None:
    """For a run's config."""
    if not isinstance(given, str | PathLike):
        return None if given is None else "custom"
    is_folder = given != "random" and not is_code_name(given)
    return str(user_path(given).absolute() if is_folder else fspath(given))
