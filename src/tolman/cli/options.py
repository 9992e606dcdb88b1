"""The options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from tolman.errors import SettingError

ENV_HELP = "A Gymnasium or PettingZoo id, module:Id-v0, file.py:factory or module:factory."
EnvAgain = Annotated[str | None, Option(help="The environment, if it is your own code.")]
EnvArgs = Annotated[
    list[str] | None, Option(metavar="KEY=VALUE", help="An argument of the environment.")
]
Sets = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="A setting; `tolman presets NAME` lists them."),
]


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
