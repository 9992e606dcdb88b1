"""The options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from tolman.code_names import is_code_name
from tolman.errors import SettingError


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
    from tolman.presets.run_config import ARGUMENTS, OPTIONS
    from tolman.settings.values import read_assignments

    settings = read_assignments(assignments or [], "--set")
    for name in settings.keys() & OPTIONS:
        raise SettingError(
            f"'{name}' is no setting. A command that can use it takes --{name.replace('_', '-')}."
        )
    if "algorithm" in settings:
        raise SettingError(f"--preset chooses the algorithm, and --algorithm {CODE} your own.")
    for name in settings.keys() & ARGUMENTS:
        raise SettingError(f"'{name}' is no setting. `tolman presets NAME` lists them.")
    for name in (name for name in parts if parts[name] is not None and name in settings):
        raise SettingError(f"--{name} and --set {name} say the same thing: give one.")
    return settings | own_parts(**parts)


def read_env_args(assignments: list[str] | None) -> dict[str, Any]:
    from tolman.settings.values import read_assignments

    return read_assignments(assignments or [], "--env-arg")


def own_parts(**parts: str | None) -> dict[str, Any]:
    for name, value in parts.items():
        if value is not None and not is_code_name(value):
            raise SettingError(f"--{name} takes file.py:name or module:name, not '{value}'.")
    return {name: value for name, value in parts.items() if value is not None}
