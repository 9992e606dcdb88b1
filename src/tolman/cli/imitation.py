"""The commands that prepare an apprentice: import an expert, record it, fit its predictor."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import tolman
from tolman.cli.opening import stored_environment
from tolman.cli.options import ENV_HELP, EnvAgain, EnvArgs, Seed, Sets, count_option, read_env_args
from tolman.shell import command_line

app = typer.Typer()


@app.command("import-npy")
def import_npy(
    layers: Annotated[Path, Argument(metavar="LAYERS", help="A folder of l1_W.npy and so on.")],
    env: Annotated[str, Argument(metavar="ENV", help=ENV_HELP)],
    out: Annotated[Path, Option(help="The run's folder.")],
    preset: Annotated[str, Option(help="It gives the strides and the frames.")] = "dqn-nature",
    set_: Sets = None,
    env_arg: EnvArgs = None,
) -> None:
    """Make a run of a Q-network's .npy layers."""
    from tolman.imitation.experts import import_npy
    from tolman.settings.values import read_assignments

    tolman.tune_process()
    env_args = read_env_args(env_arg)
    import_npy(layers, env, out, preset, env_args, read_assignments(set_ or [], "--set"))
    print(f"Imported. Next: tolman eval {command_line([str(out)])}")


@app.command()
def record(
    expert: Annotated[Path, Argument(metavar="DIR", help="A run's folder, or a saved agent.")],
    out: Annotated[Path, Option(help="The recording's folder.")],
    steps: Annotated[int, count_option("How many steps to record.", least=100)] = 20_000,
    seed: Seed = 0,
    env: EnvAgain = None,
    env_arg: EnvArgs = None,
) -> None:
    """Record what an expert sees as it plays."""
    from tolman.imitation.recording import record

    tolman.tune_process()
    means = record(expert, *stored_environment(expert, env, env_arg), out, steps, seed)
    print(
        f"Recorded {steps:,} steps. The expert earned {means['expert']:.3g} a step, and random "
        f"play {means['random']:.3g}.\n"
        f"Next: tolman fit-predictor {command_line([str(out)])} --out DIR"
    )


@app.command("fit-predictor")
def fit_predictor(
    recording: Annotated[Path, Argument(metavar="DIR", help="The recording's folder.")],
    out: Annotated[Path, Option(help="The predictor's folder.")],
    size: Annotated[int, count_option("The width of its LSTM.", most=4096)] = 128,
    updates: Annotated[int, count_option("How many batches to learn from.")] = 1500,
    seed: Seed = 0,
) -> None:
    """Fit an LSTM that foresees a recorded expert's next features."""
    from tolman.imitation.fitting import fit_predictor

    tolman.tune_process()
    fit = fit_predictor(recording, out, size, updates, seed)
    print(
        f"Median error: {fit.expert_error:.3g} on held-out expert play, {fit.random_error:.3g} on "
        f"random play. AUC {fit.auc:.3f}.\nA step is rewarded if its error is below "
        f"{fit.threshold:.3g}, as are {fit.random_foreseen:.0%} of random ones.\n"
        f"Next: tolman train ENV --preset imitation --set {command_line([f'predictor={out}'])}"
    )
