"""The commands."""

import io
import json
import sys
import traceback
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperGroup

import tolman
from tolman.cli import imitation, insight, sweep
from tolman.cli.options import (
    ENV_HELP,
    AgentFolder,
    Best,
    Cluster,
    EnvAgain,
    EnvArgs,
    Preset,
    Seed,
    Sets,
    Steps,
    count_option,
    read_settings,
    run_folder,
    stored_environment,
)
from tolman.errors import SettingError, TolmanError
from tolman.process import loading, private_stdout
from tolman.signals import repeating_swallowed_ctrl_c


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        """Typer takes these errors for the terminal's, and hides them. A dead simulator's count."""
        try:
            return super().invoke(ctx)
        except (BrokenPipeError, EOFError) as error:
            frames = traceback.walk_tb(error.__traceback__)
            if any(f.f_globals.get("__name__", "").startswith("tolman.envs") for f, _ in frames):
                traceback.print_exception(error)
                sys.exit(1)
            raise


app = typer.Typer(
    cls=_Commands,
    help="Deep reinforcement learning: from an environment to a good policy.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(insight.app)
app.add_typer(sweep.app)
app.add_typer(imitation.app)

Folder = Annotated[Path, Argument(metavar="DIR", help="The run's folder.")]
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
    workers: Workers = None,
    cluster: Cluster = None,
) -> None:
    """Train an agent."""
    from tolman.envs.names import names_code
    from tolman.presets import check_names
    from tolman.presets.run_config import RunConfig
    from tolman.settings.values import read_assignments

    stored = RunConfig() if config is None else RunConfig.read(config)
    if stored.algorithm is not None:
        raise SettingError(
            f"{config} is for your own algorithm, {stored.algorithm:.100}, which a file cannot "
            "hold. Train it from Python: tolman.train(env, algorithm=...)."
        )
    settings = read_settings(set_)
    check_names(stored.settings | settings)
    env_args = stored.env_args | read_assignments(env_arg or [], "--env-arg")
    if env is None and (stored.env is None or names_code(stored.env)):
        raise SettingError(f"Name the environment: tolman train ENV. {ENV_HELP}")
    env = env or str(stored.env)

    from tolman.cli.display import Display
    from tolman.presets import over_config

    keeps_budget = steps is None and minutes is None
    is_as_stored = preset in (None, stored.preset) and keeps_budget
    base = stored.settings if is_as_stored else stored.chosen_settings()
    with loading():
        tolman.tune_process()
    with run_folder(out, Path(env).name) as folder, Display(folder, env) as display:
        display.agent = tolman.train(
            env,
            preset=preset or stored.preset,
            steps=stored.steps if keeps_budget else steps,
            minutes=stored.minutes if keeps_budget and not stored.steps else minutes,
            until=stored.until if until is None else until,
            seed=stored.seed if seed is None else seed,
            out=folder,
            env_args=env_args,
            callback=display,
            workers=(stored.workers or 0) if workers is None else workers,
            cluster=cluster,
            **over_config(base, settings),
        )


@app.command()
def resume(
    folder: Folder,
    steps: Annotated[str | None, Option(metavar="TOTAL", help="A new total budget.")] = None,
    minutes: Annotated[float | None, Option(metavar="TOTAL", help="One of wall time.")] = None,
    until: Until = None,
    env: EnvAgain = None,
    workers: Workers = None,
    cluster: Cluster = None,
) -> None:
    """Go on from a run's last checkpoint."""
    from tolman.cli.display import Display
    from tolman.storage.run_folder import RunFolder

    with loading():
        tolman.tune_process()
    with Display(RunFolder.around(folder).path, env) as display:
        display.agent = tolman.resume(
            folder,
            steps=steps,
            minutes=minutes,
            until=until,
            env=env,
            callback=display,
            workers=workers,
            cluster=cluster,
        )


@app.command("eval")
def evaluate(
    folder: AgentFolder,
    episodes: Annotated[int, count_option("How many episodes to play.")] = 100,
    best: Best = False,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    seed: Seed = 0,
    env: EnvAgain = None,
    env_arg: EnvArgs = None,
) -> None:
    """Score an agent on fresh episodes."""
    from contextlib import redirect_stdout

    tolman.tune_process()
    name, env_args = stored_environment(folder, env, env_arg)
    agent = tolman.load(folder, best=best, replay=False)
    with redirect_stdout(sys.stderr):  # what the environment prints is no part of the result
        score = tolman.evaluate(agent, name, episodes=episodes, seed=seed, env_args=env_args)
    if as_json:
        each: dict[str, Any] = {
            "returns": score.returns.tolist(),
            "lengths": score.lengths.tolist(),
            "baselines": score.baselines,
        }
        print(json.dumps({"mean": score.mean, "std": score.std, "steps": agent.steps, **each}))
    else:
        print(
            f"Score: {score.mean:.6g} ± {score.std:.3g} over {episodes} episodes (min "
            f"{score.returns.min():.6g}, max {score.returns.max():.6g}), "
            f"after {agent.steps:,} steps of training."
        )
        for policy, value in score.baselines.items():
            print(f"Beside it, {policy}: {value:.6g}.")


@app.command()
def serve(
    folder: Annotated[
        Path | None,
        Argument(metavar="[DIR]", help="Keep the agent here, and go on from one that is here."),
    ] = None,
) -> None:
    """Let another program drive an agent, in JSON lines on stdin and stdout."""
    with private_stdout() as replies:
        tolman.tune_process()

        from tolman.tools.serve import server

        raise typer.Exit(server.serve(sys.stdin.buffer, replies, folder))


@app.command()
def presets(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="Show its settings.")] = None,
) -> None:
    """List the presets, or explain every setting of one."""
    from tolman.cli.listing import describe_preset, list_presets

    print(list_presets() if name is None else describe_preset(name))


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # not every terminal can show "±"
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with repeating_swallowed_ctrl_c():
            app(prog_name="tolman")
    except (TolmanError, ChildProcessError) as error:
        print("Error:", error, *getattr(error, "__notes__", ()), file=sys.stderr)
        sys.exit(2)
