"""The command that runs seeds of a grid of settings, or searches for better ones."""

import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from tolman.cli.opening import run_folder
from tolman.cli.options import (
    ENV_HELP,
    Algorithm,
    Cluster,
    Encoder,
    EnvArgs,
    Network,
    Optimizer,
    Preset,
    Sets,
    Steps,
    count_option,
    read_env_args,
    read_settings,
)
from tolman.cli.words import aligned
from tolman.code_names import is_code_name
from tolman.errors import SettingError
from tolman.estimates import standard_error, stated
from tolman.shell import as_options, command_line

if TYPE_CHECKING:
    from tolman.tools.sweep.plan import Trial

app = typer.Typer()


@app.command()
def sweep(
    env: Annotated[str, Argument(metavar="ENV", help=ENV_HELP)],
    grid: Annotated[
        list[str] | None,
        Option(
            metavar="KEY=A,B",
            help="Values to try of a setting, `preset`, `steps` or env.ARGUMENT. With --minutes, "
            "also KEY=LOW:HIGH.",
        ),
    ] = None,
    minutes: Annotated[
        float | None, Option(help="Search for this long in all, and confirm the winner.")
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
    network: Network = None,
    encoder: Encoder = None,
    algorithm: Algorithm = None,
    optimizer: Optimizer = None,
) -> None:
    """Train seeds of a grid of settings, or search among them, and find the best."""
    started = time.monotonic()

    from tolman.cluster.connection import Placement
    from tolman.presets.run_config import RunConfig
    from tolman.settings.values import read_count, read_number
    from tolman.signals import Signals
    from tolman.tools.sweep import results, running
    from tolman.tools.sweep.plan import Plan, describe, read_grid, variants_of
    from tolman.tools.sweep.search import Search, read_space

    parts = {"network": network, "encoder": encoder, "algorithm": algorithm, "optimizer": optimizer}
    base = RunConfig(
        env=env,
        preset=preset,
        steps=None if steps is None else read_count("steps", steps),
        env_args=read_env_args(env_arg),
        settings=read_settings(set_, **parts),
    )

    values, placement = read_grid(grid or []), Placement.of(workers, cluster)
    if minutes is not None and placement:
        raise SettingError("A search watches its runs, so it runs here: use --jobs, not Ray.")

    def report(trial: "Trial", mishap: str | None) -> None:
        outcome = mishap or stated(trial.score or 0, standard_error(trial.returns or []))
        drawn = {k: v for k, v in trial.config.settings.items() if k not in base.settings}
        is_searching = trial.config.seed >= seeds
        print(f"{describe(drawn) if is_searching else trial.folder}: {outcome}", flush=True)

    signals = Signals()
    with run_folder(out, f"sweep-{Path(env).name}") as folder, signals.deferred():
        plan = Plan(base, variants_of(values if minutes is None else {}), seeds, episodes, folder)
        again = command_line(["tolman", *sys.argv[1:], *([] if out else ["--out", str(folder)])])
        try:
            if minutes is not None:
                end = started + 60 * read_number("minutes", minutes, above=0)
                winner = Search(plan, read_space(values), jobs, report).run(end, signals)
                print(f"Confirming {describe(winner)} beside the defaults, on fresh seeds.")
                plan = Plan(base, [winner, {}], seeds, episodes, folder)
            running.run_sweep(plan, jobs, placement, report, signals)
        except KeyboardInterrupt:
            print(f"Stopped. To go on: {again}", file=sys.stderr)
            signals.obey()
            raise
    ranking = results.conclude(plan)
    print(*aligned(results.rows_of(ranking)), *results.remarks_on(ranking), sep="\n")
    if ranking[0].finished:
        settings = base.settings | ranking[0].variant
        own = {name: settings[name] for name in parts if is_code_name(settings.get(name))}
        best = command_line([env, "--config", str(folder / "best.toml"), *as_options(own)])
        print(f"Next: tolman train {best}\n      tolman report {command_line([str(folder)])}")
    if any(None in result.scores for result in ranking):
        print(f"Each failed run has an output.txt. To try them again: {again}", file=sys.stderr)
        raise typer.Exit(1)
