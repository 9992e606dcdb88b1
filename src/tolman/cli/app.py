"""The commands."""

import io
import sys
import traceback
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperGroup

import tolman
from tolman.cli import evaluation, imitation, insight, offline, sweep, training
from tolman.cli.options import Algorithm, Best, Encoder, Network, own_parts
from tolman.errors import TolmanError
from tolman.signals import repeating_swallowed_ctrl_c
from tolman.subprocesses import private_stdout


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
for commands in (training, offline, evaluation, insight, sweep, imitation):
    app.add_typer(commands.app)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"tolman {tolman.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    pass


@app.command()
def serve(
    folder: Annotated[
        Path | None,
        Argument(
            metavar="[DIR]",
            help="A run, to serve frozen; or where to keep the agent, and go on from one.",
        ),
    ] = None,
    best: Best = False,
    network: Network = None,
    encoder: Encoder = None,
    algorithm: Algorithm = None,
) -> None:
    """Let another program drive an agent, in JSON lines on stdin and stdout."""
    with private_stdout() as replies:
        tolman.tune_process()

        from tolman.tools.serve import server

        parts = own_parts(network=network, encoder=encoder, algorithm=algorithm)
        raise typer.Exit(server.serve(sys.stdin.buffer, replies, folder, best, parts))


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
