"""The commands that start a run, and go on with one."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import tolman
from tolman.cli.opening import read_callbacks, run_folder, stored_environment
from tolman.cli.options import (
    ENV_HELP,
    Algorithm,
    Callbacks,
    Cluster,
    Data,
    Encoder,
    EnvAgain,
    EnvArgs,
    EvalEnv,
    Network,
    Opponent,
    Optimizer,
    Preset,
    Sets,
    Steps,
    count_option,
    own_parts,
    read_env_args,
    read_settings,
)
from tolman.code_names import ACTING_PARTS, is_code_name, names_code
from tolman.errors import SettingError
from tolman.process import loading

if TYPE_CHECKING:
    from tolman.presets.run_config import RunConfig

app = typer.Typer()

Until = Annotated[float | None, Option(metavar="RETURN", help="Stop at this mean return.")]
Workers = Annotated[int | None, count_option("Step the environment in N processes, on Ray.", 0)]


@app.command()
def train(
    env: Annotated[str | None, Argument(metavar="ENV", help=ENV_HELP)] = None,
    preset: Preset = None,
    steps: Steps = None,
    minutes: Annotated[
        float | None, Option(help="A budget of wall time, in place of steps.")
    ] = None,
    until: Until = None,
    seed: Annotated[int | None, count_option("Fixes the whole run.  [default: 0]", 0)] = None,
    out: Annotated[Path | None, Option(help="The run's folder; by default under runs/.")] = None,
    config: Annotated[Path | None, Option(help="A TOML file; the other options win.")] = None,
    set_: Sets = None,
    env_arg: EnvArgs = None,
    parent: Annotated[
        Path | None, Option("--from", metavar="RUN", help="Fine-tune this run's agent.")
    ] = None,
    restart_schedules: Annotated[
        bool | None,
        Option(
            "--restart-schedules/--keep-schedules",
            help="With --from. By default they restart if the environment has changed.",
        ),
    ] = None,
    eval_env: EvalEnv = None,
    eval_env_arg: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="An argument for evaluations alone.")
    ] = None,
    callback: Callbacks = None,
    network: Network = None,
    encoder: Encoder = None,
    algorithm: Algorithm = None,
    optimizer: Optimizer = None,
    workers: Workers = None,
    cluster: Cluster = None,
    opponent: Opponent = None,
    data: Data = None,
) -> None:
    """Train an agent."""
    from tolman.presets import check_names
    from tolman.presets.run_config import RunConfig
    from tolman.settings.values import read_assignments
    from tolman.storage.run_folder import RunFolder

    stored = RunConfig() if config is None else RunConfig.read(config)
    if stored.offline:
        raise SettingError(f"{config} is of a run of `tolman fit`. To train its agent, use --from.")
    if stored.data == "custom" and data is None:
        raise SettingError(f"{config} is of a run with demonstrations. Name them again, by --data.")
    if stored.algorithm is not None and algorithm is None:
        raise SettingError(
            f"{config} is for your own algorithm, {stored.algorithm:.100}, which a file cannot "
            "hold. Name it by --algorithm file.py:name, or train it from Python."
        )
    parts = {"network": network, "encoder": encoder, "algorithm": algorithm}
    settings = read_settings(set_, **parts, optimizer=optimizer)
    if algorithm is None and parent is None:
        check_names(stored.settings | settings)
    env_args = stored.env_args | read_env_args(env_arg)
    if parent is not None:
        env, inherited = stored_environment(parent, env or _id_in(stored), None)
        env_args = inherited | env_args
    if env is None and _id_in(stored) is None:
        raise SettingError(f"Name the environment: tolman train ENV. {ENV_HELP}")
    env = env or str(stored.env)
    origin = RunFolder.around(parent).config if parent and not config else None
    inherits = origin is not None and origin.is_file() and eval_env is None
    source = RunConfig.read(origin) if origin and inherits else stored
    eval_env, eval_env_args = source.evaluated_on(eval_env)

    from tolman.cli.display import Display
    from tolman.presets import over_config

    keeps_budget = steps is None and minutes is None
    is_as_stored = preset in (None, stored.preset) and keeps_budget
    base = stored.settings if is_as_stored or stored.algorithm else stored.chosen_settings()
    with loading():
        tolman.tune_process()
    agent = None
    if parent is not None:
        agent = _open_parent(parent, settings)
        if restart_schedules is None:
            restart_schedules = stored.restart_schedules
        # A run that does not record what it was trained on still has its arguments.
        if restart_schedules is None and agent._runtime.trained_on is None:
            restart_schedules = env_args != inherited or None
    elif stored.parent_steps is not None:
        logging.getLogger("tolman").warning(
            f"{config} is of a run that went on from another. Without --from, this one starts anew."
        )
    elif restart_schedules is not None:
        raise SettingError("--restart-schedules and --keep-schedules go with --from RUN.")
    own_steps = stored.steps and stored.steps - (stored.parent_steps or 0)
    with run_folder(out, Path(env).name) as folder, Display(folder, env, settings) as display:
        display.agent = tolman.train(
            env,
            preset=preset or stored.preset,
            steps=own_steps if keeps_budget else steps,
            minutes=stored.minutes if keeps_budget and not stored.steps else minutes,
            until=stored.until if until is None else until,
            seed=stored.seed if seed is None else seed,
            out=folder,
            agent=agent,
            env_args=env_args,
            eval_env=eval_env,
            eval_env_args=eval_env_args | read_assignments(eval_env_arg or [], "--eval-env-arg"),
            callback=[display, *read_callbacks(callback)],
            restart_schedules=restart_schedules,
            progress_bar=False,
            workers=(stored.workers or 0) if workers is None else workers,
            cluster=cluster,
            opponent=stored.played_against(opponent),
            data=data or stored.data,
            **over_config(base, settings),
        )


@app.command()
def resume(
    folder: Annotated[Path, Argument(metavar="DIR", help="The run's folder.")],
    steps: Annotated[str | None, Option(metavar="TOTAL", help="A new total budget.")] = None,
    minutes: Annotated[float | None, Option(metavar="TOTAL", help="One of wall time.")] = None,
    until: Until = None,
    env: EnvAgain = None,
    eval_env: EvalEnv = None,
    callback: Callbacks = None,
    network: Network = None,
    encoder: Encoder = None,
    algorithm: Algorithm = None,
    optimizer: Optimizer = None,
    workers: Workers = None,
    cluster: Cluster = None,
    opponent: Opponent = None,
    data: Data = None,
) -> None:
    """Go on from a run's last checkpoint."""
    from tolman.cli.display import Display
    from tolman.presets.run_config import RunConfig
    from tolman.storage.run_folder import RunFolder

    parts = own_parts(network=network, encoder=encoder, algorithm=algorithm, optimizer=optimizer)
    with loading():
        tolman.tune_process()
    run = RunFolder.around(folder)
    stored = RunConfig.read(run.config) if run.config.is_file() else RunConfig()
    with Display(run.path, env or stored.env, parts, is_offline=bool(stored.offline)) as display:
        display.agent = tolman.resume(
            folder,
            steps=steps,
            minutes=minutes,
            until=until,
            env=env,
            eval_env=eval_env,
            callback=[display, *read_callbacks(callback)],
            progress_bar=False,
            workers=workers,
            cluster=cluster,
            opponent=opponent,
            data=data,
            **parts,
        )


def _id_in(config: "RunConfig") -> str | None:

    return None if config.env is None or names_code(config.env) else config.env


def _open_parent(folder: Path, settings: dict[str, Any]) -> "tolman.Agent":
    """A new optimiser, or none, starts without the old one's state."""

    names = (n for n in ACTING_PARTS if is_code_name(settings.get(n)))
    return tolman.load(folder, **{name: settings[name] for name in names})
