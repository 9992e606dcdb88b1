"""The command that runs seeds and a grid of settings."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from tolman.cli.options import (
    ENV_HELP,
    Cluster,
    EnvArgs,
    Preset,
    Sets,
    Steps,
    count_option,
    read_settings,
    run_folder,
)
from tolman.paths import command_line

if TYPE_CHECKING:
    from tolman.tools.sweep.plan import Trial

app = typer.Typer()


@app.command()
def sweep(
    env: Annotated[str, Argument(metavar="ENV", help=ENV_HELP)],
    grid: Annotated[
        list[str] | None,
        Option(metavar="KEY=A,B", help="Values to try of a setting, `preset` or `steps`."),
    ] = None,
    seeds: Annotated[int, count_option("Run seeds 0 to N - 1 of each.")] = 3,
    preset: Preset = None,
    steps: Steps = None,
    out: Annotated[Path | None, Option(help="The sweep's folder. Give it again to go on.")] = None,
    set_: Sets = None,
    env_arg: EnvArgs = None,
    episodes: Annotated[int, count_option("Episodes that score each final policy.")] = 100,
    jobs: Annotated[int | None, count_option("Runs at a time; by default one a core.")] = None,
    workers: Annotated[int, count_option("Runs at a time, on Ray.", least=0)] = 0,
    cluster: Cluster = None,
) -> None:
    """Train seeds and a grid of settings, and find the best."""
    from tolman.cluster.connection import Placement
    from tolman.presets.run_config import RunConfig
    from tolman.settings.values import read_assignments, read_count
    from tolman.signals import Signals
    from tolman.tools.sweep import results, running
    from tolman.tools.sweep.plan import Plan, read_grid

    base = RunConfig(
        env=env,
        preset=preset,
        steps=None if steps is None else read_count("steps", steps),
        env_args=read_assignments(env_arg or [], "--env-arg"),
        settings=read_settings(set_),
    )

    def report(trial: "Trial", failure: str | None) -> None:
        outcome = f"failed. {failure}" if failure else f"{trial.score:.6g}"
        print(f"{trial.folder}: {outcome}", flush=True)

    signals = Signals()
    with run_folder(out, f"sweep-{Path(env).name}") as folder, signals.deferred():
        plan = Plan(base, read_grid(grid or []), seeds, episodes, folder)
        again = command_line(["tolman", *sys.argv[1:], *([] if out else ["--out", str(folder)])])
        try:
            running.run_sweep(plan, jobs, Placement.of(workers, cluster), report, signals)
        except KeyboardInterrupt:
            print(f"Stopped. To go on: {again}", file=sys.stderr)
            signals.obey()
            raise
    ranking = results.conclude(plan)
    print(results.table(ranking))
    if ranking[0].finished:
        best = command_line([env, "--config", str(folder / "best.toml")])
        print(f"Next: tolman train {best}")
    if any(None in result.scores for result in ranking):
        print(f"Each failed run has an output.txt. To try them again: {again}", file=sys.stderr)
        raise typer.Exit(1)
