"""The options that several commands share."""

import itertools
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

import tolman
from tolman.errors import SettingError
from tolman.paths import user_path

_OPTIONS = {
    *("preset", "steps", "minutes", "until", "seed", "out", "workers", "cluster", "callback"),
    *("eval_env", "restart_schedules", "opponent", "data"),
}


def count_option(help: str, least: int = 1, most: int = 2**63) -> Any:
    """An option that takes 1000, 1_000, 1k or 1e3."""

    def parse(text: object) -> int:
        from tolman.settings.values import read_count

        try:
            count = read_count("N", text, minimum=0)
        except SettingError as error:
            raise BadParameter(str(error)) from None
        if not least <= count <= most:
            bound = f"at least {least:,}" if count < least else f"at most {most:,}"
            raise BadParameter(f"it must be {bound}.")
        return count

    return Option(help=help, parser=parse, metavar="N")


CODE = "FILE.py:NAME"
ENV_HELP = "A Gymnasium or PettingZoo id, module:Id-v0, file.py:factory or module:factory."
DATA_HELP = "A Minari data set's id or folder, or an .npz of arrays."
Data = Annotated[str | None, Option(metavar="DATA", help=f"Demonstrations. {DATA_HELP}")]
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
EvalEnv = Annotated[str | None, Option(metavar="ENV", help="Evaluate on this one.")]
Opponent = Annotated[
    str | None, Option(metavar="POLICY", help="In a game: a run, file.py:function or `random`.")
]
Callbacks = Annotated[
    list[str] | None, Option("--callback", metavar=CODE, help="A function of one Event.")
]
Network = Annotated[str | None, Option(metavar=CODE, help="Your own network.")]
Encoder = Annotated[str | None, Option(metavar=CODE, help="Your own frozen encoder.")]
Algorithm = Annotated[str | None, Option(metavar=CODE, help="Your own algorithm.")]
Optimizer = Annotated[str | None, Option(metavar=CODE, help="An Optax optimiser.")]
Seed = Annotated[int, count_option("Fixes the result.", least=0)]
Steps = Annotated[str | None, Option(help="The budget, such as 50k or 1M.")]
Sets = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="A setting; `tolman presets NAME` lists them."),
]


def read_settings(assignments: list[str] | None, **parts: str | None) -> dict[str, Any]:
    """`parts` are the options that name the user's own code."""
    from tolman.settings.values import read_assignments

    settings = read_assignments(assignments or [], "--set")
    for name in settings.keys() & _OPTIONS:
        raise SettingError(f"'{name}' is an option of its own: use --{name.replace('_', '-')}.")
    if "algorithm" in settings:
        raise SettingError(f"--preset chooses the algorithm, and --algorithm {CODE} your own.")
    for name in (name for name in parts if parts[name] is not None and name in settings):
        raise SettingError(f"--{name} and --set {name} say the same thing: give one.")
    return settings | own_parts(**parts)


def own_parts(**parts: str | None) -> dict[str, Any]:
    from tolman.envs.names import is_code_name

    for name, value in parts.items():
        if value is not None and not is_code_name(value):
            raise SettingError(f"--{name} takes file.py:name or module:name, not '{value}'.")
    return {name: value for name, value in parts.items() if value is not None}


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

    stem = f"{re.sub(r'[^A-Za-z0-9-]+', '-', name)[:100]}-{time.strftime('%Y%m%d-%H%M%S')}"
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
    from tolman.settings.values import read_assignments
    from tolman.storage.run_folder import RunFolder

    RunFolder(folder).checkpoint(best=False)
    run = RunFolder.around(folder)
    if env is None and not run.config.is_file():
        raise SettingError(f"{folder} does not record an environment. Name one with --env ENV.")
    config = RunConfig.read(run.config) if run.config.is_file() else RunConfig()
    name, env_args = config.environment(env)
    return name, env_args | read_assignments(env_arg or [], "--env-arg")


def open_agent(folder: Path, best: bool, **parts: str | None) -> "tolman.Agent":
    """To play, not to train."""
    tolman.tune_process()
    return tolman.load(folder, best=best, replay=False, **own_parts(**parts))


def read_policy(option: str, name: str, **parts: str | None) -> Any:
    from tolman.agent.own_code import named
    from tolman.envs.names import is_code_name

    if is_code_name(name):
        return named("baseline", name)
    if name != "random" and not user_path(name).is_dir():
        raise SettingError(
            f"{option} takes file.py:function, a run's folder or `random`, not '{name}'."
        )
    return name if name == "random" else tolman.load(name, replay=False, **own_parts(**parts))
