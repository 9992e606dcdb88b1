"""The options that several commands share."""

import re
import time
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from tolman.errors import SettingError

ENV_HELP = "A Gymnasium or PettingZoo id, module:Id-v0, file.py:factory or module:factory."
EnvAgain = Annotated[str | None, Option(help="The environment, if it is your own code.")]
EnvArgs = Annotated[
    list[str] | None, Option(metavar="KEY=VALUE", help="An argument of the environment.")
]
AgentFolder = Annotated[Path, Argument(metavar="DIR", help="A run's folder, or a saved agent.")]
Best = Annotated[bool, Option("--best", help="The best checkpoint, not the last.")]
Cluster = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run the workers on this Ray cluster: HOST:PORT.")
]
Preset = Annotated[str | None, Option(help="By default, chosen from the spaces.")]
Steps = Annotated[str | None, Option(help="The budget, such as 50k or 1M.")]
Sets = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="A setting; `tolman presets NAME` lists them."),
]


def read_settings(assignments: list[str] | None) -> dict[str, Any]:
    from tolman.settings.values import read_assignments

    settings = read_assignments(assignments or [], "--set")
    for name in settings.keys() & {"preset", "steps", "seed", "out", "workers", "cluster"}:
        raise SettingError(f"'{name}' is an option of its own: use --{name}.")
    return settings


def new_folder(name: str) -> Path:
    stem = f"{re.sub(r'[^A-Za-z0-9-]+', '-', name)}-{time.strftime('%Y%m%d-%H%M%S')}"
    folder, number = Path("runs", stem), 1
    while folder.exists():
        number += 1
        folder = Path("runs", f"{stem}-{number}")
    return folder


def stored_environment(
    folder: Path, env: str | None, env_arg: list[str] | None
) -> tuple[Any, dict[str, Any]]:
    """The environment of a run or a saved agent, and its arguments, after --env and --env-arg."""
    from tolman.settings.run_config import RunConfig
    from tolman.settings.values import read_assignments
    from tolman.storage.run_folder import RunFolder

    run = RunFolder(folder)
    run.checkpoint(best=False)
    if env is None and not run.config.is_file():
        raise SettingError(f"{folder} does not record an environment. Name one with --env ENV.")
    config = RunConfig.read(run.config) if run.config.is_file() else RunConfig()

    from tolman.training.runs import environment_of

    name, env_args = environment_of(config, env)
    return name, env_args | read_assignments(env_arg or [], "--env-arg")
