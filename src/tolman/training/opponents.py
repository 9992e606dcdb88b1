"""Reads what the user gives as the `opponent` of a game."""

from os import PathLike, fspath
from typing import Any

from tolman.agent.agent import Agent, load
from tolman.agent.own_code import named
from tolman.code_names import is_code_name
from tolman.envs.factory import EnvFactory
from tolman.errors import SettingError, SpaceError
from tolman.paths import user_path
from tolman.training.policies import Function, Player

Opponent = Agent | Function | str | PathLike[str] | None


def seat_opponent(given: Any, env: EnvFactory) -> None:
    if given is not None:
        env.play_as_game(_read(given, env))


def _read(given: Any, env: EnvFactory) -> Player:
    """An agent is copied, since it may be the one that is about to learn."""
    if isinstance(given, str) and given == "random":
        return "random"
    if is_code_name(given):
        given = named("opponent", given)
    elif isinstance(given, str | PathLike) and user_path(given).is_dir():
        try:
            given = load(given, replay=False)
        except SettingError:
            raise SettingError(
                f"The opponent in {given} has a network or other code of your own. Open it by "
                "`tolman.load`, in Python, and give that agent as the opponent."
            ) from None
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
