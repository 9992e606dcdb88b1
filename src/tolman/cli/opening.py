"""Opens what the options name: folders, agents, policies and callbacks."""

import itertools
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import tolman
from tolman.cli.options import own_parts, read_env_args
from tolman.errors import SettingError
from tolman.paths import user_path


def read_callbacks(names: list[str] | None) -> list[Any]:
    from tolman.agent.own_code import named

    return [named("callback", own_parts(callback=name)["callback"]) for name in names or ()]


@contextmanager
def run_folder(out: Path | None, name: str) -> Iterator[Path]:
    """`out`, or a new folder under runs/, made at once so that no other command takes it too."""
    if out is not None:
        yield user_path(out)
        return
    from tolman.storage.files import explaining

    stem = f"{re.sub(r'[^A-Za-z0-9-]+', '-', name)[:40]}-{time.strftime('%Y%m%d-%H%M%S')}"
    runs = Path("runs")
    made = [] if runs.exists() else [runs.absolute()]
    with explaining("write to", runs):
        runs.mkdir(exist_ok=True)
        for number in itertools.count(1):
            folder = runs / (f"{stem}-{number}" if number > 1 else stem)
            with suppress(FileExistsError):
                folder.mkdir()
                break
    made.insert(0, folder.absolute())
    try:
        yield folder
    finally:
        with suppress(OSError):  # it is not empty
            for unused in made:
                unused.rmdir()


def stored_environment(
    folder: Path, env: str | None, env_arg: list[str] | None
) -> tuple[Any, dict[str, Any]]:
    """The environment of a run or a saved agent, and its arguments, after --env and --env-arg."""
    from tolman.presets.run_config import RunConfig
    from tolman.storage.run_folder import RunFolder

    RunFolder(folder).checkpoint(best=False)
    run = RunFolder.around(folder)
    if env is None and not run.config.is_file():
        raise SettingError(f"{folder} does not record an environment. Name one with --env ENV.")
    config = RunConfig.read(run.config) if run.config.is_file() else RunConfig()
    name, env_args = config.environment(env)
    return name, env_args | read_env_args(env_arg)


def open_agent(folder: Path, best: bool, **parts: str | None) -> "tolman.Agent":
    """To play, not to train."""
    tolman.tune_process()
    return tolman.load(folder, best=best, replay=False, **own_parts(**parts))


def read_policy(option: str, name: str, **parts: str | None) -> Any:
    from tolman.training.opponents import find_player

    player = find_player("policy", name, **own_parts(**parts))
    if player is name and name != "random":
        raise SettingError(
            f"{option} takes file.py:function, a run's folder or `random`, not '{name}'."
        )
    return player
