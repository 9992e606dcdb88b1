"""The commands that learn from logs, and that make them."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import tolman
from tolman.cli.opening import read_callbacks, read_policy, run_folder, stored_environment
from tolman.cli.options import (
    DATA_HELP,
    ENV_HELP,
    Algorithm,
    Callbacks,
    Encoder,
    EnvArgs,
    Network,
    Optimizer,
    Seed,
    Sets,
    count_option,
    read_env_args,
    read_settings,
)
from tolman.errors import SettingError
from tolman.process import loading

app = typer.Typer()


@app.command()
def fit(
    data: Annotated[str, Argument(metavar="DATA", help=DATA_HELP)],
    env: Annotated[
        str | None, Option(help="Take the spaces from this, and evaluate on it.")
    ] = None,
    out: Annotated[Path | None, Option(help="The run's folder; by default under runs/.")] = None,
    preset: Annotated[str | None, Option(help="By default iql, or without rewards bc.")] = None,
    updates: Annotated[str | None, Option(help="The budget, such as 50k.")] = None,
    minutes: Annotated[float | None, Option(help="One of wall time, in its place.")] = None,
    seed: Seed = 0,
    set_: Sets = None,
    env_arg: EnvArgs = None,
    callback: Callbacks = None,
    network: Network = None,
    encoder: Encoder = None,
    algorithm: Algorithm = None,
    optimizer: Optimizer = None,
) -> None:
    """Learn a policy from logs or demonstrations."""
    from tolman.cli.display import Display

    parts = {"network": network, "encoder": encoder, "algorithm": algorithm}
    settings = read_settings(set_, **parts, optimizer=optimizer)
    if "updates" in settings:
        raise SettingError("Here 'updates' is the budget, and an option of its own: use --updates.")
    with loading():
        tolman.tune_process()
    with (
        run_folder(out, Path(data).stem) as folder,
        Display(folder, env, settings, is_offline=True) as display,
    ):
        display.agent = tolman.fit(
            data,
            preset=preset,
            updates=updates,
            minutes=minutes,
            seed=seed,
            out=folder,
            env=env,
            env_args=read_env_args(env_arg),
            callback=[display, *read_callbacks(callback)],
            progress_bar=False,
            **settings,
        )


@app.command()
def collect(
    policy: Annotated[str, Argument(metavar="POLICY", help="A run, file.py:function or `random`.")],
    dataset: Annotated[str, Argument(metavar="ID", help="A new one, such as cartpole/expert-v0.")],
    episodes: Annotated[int, count_option("How many episodes to play.")] = 100,
    seed: Seed = 0,
    env: Annotated[str | None, Option(help=f"By default the run's. {ENV_HELP}")] = None,
    env_arg: EnvArgs = None,
    network: Network = None,
    encoder: Encoder = None,
    algorithm: Algorithm = None,
) -> None:
    """Write what a policy does as a Minari data set."""

    tolman.tune_process()
    player = read_policy("POLICY", policy, network=network, encoder=encoder, algorithm=algorithm)
    env_args = read_env_args(env_arg)
    if isinstance(player, tolman.Agent):
        env, env_args = stored_environment(Path(policy), env, env_arg)
    elif env is None:
        raise SettingError("Name the environment, with --env ENV.")
    made = tolman.collect(player, env, dataset, episodes=episodes, seed=seed, env_args=env_args)
    print(f"Wrote {dataset}, {made.total_steps:,} steps, to {made.storage.data_path.parent}.")
