"""The commands that show what is going on, and the one that gets a policy out."""

import secrets
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import tolman
from tolman.cli.opening import open_agent, stored_environment
from tolman.cli.options import (
    ENV_HELP,
    AgentFolder,
    Algorithm,
    Best,
    Encoder,
    EnvAgain,
    EnvArgs,
    Network,
    Opponent,
    Preset,
    Seed,
    Sets,
    Steps,
    count_option,
    own_parts,
    read_env_args,
    read_settings,
)
from tolman.cli.words import duration, size, wrapped
from tolman.errors import SettingError
from tolman.estimates import standard_error, stated
from tolman.paths import user_path
from tolman.shell import command_line

app = typer.Typer()


@app.command()
def check(
    env: Annotated[str, Argument(metavar="ENV", help=ENV_HELP)],
    preset: Preset = None,
    steps: Steps = None,
    seed: Seed = 0,
    set_: Sets = None,
    env_arg: EnvArgs = None,
    network: Network = None,
    encoder: Encoder = None,
    algorithm: Algorithm = None,
) -> None:
    """Play at random, and say what will hurt training and what it will cost."""
    import numpy as np

    from tolman.agent.choosing import for_env
    from tolman.agent.own_code import with_own_code
    from tolman.envs.factory import EnvFactory
    from tolman.machine import free_memory
    from tolman.tools.check import costs, findings, survey

    tolman.tune_process()
    with EnvFactory(env, read_env_args(env_arg)) as factory:
        settings = read_settings(set_, network=network, encoder=encoder, algorithm=algorithm)
        spec = for_env(factory, preset, steps, seed, with_own_code(settings))
        print(f"Observations: {spec.observation_space}\nActions: {spec.action_space}", flush=True)
        with redirect_stdout(sys.stderr):
            seen = survey.Survey(factory, spec, seed)
            troubles = findings.find_troubles(seen, spec.settings)
        played = f"Random play: {seen.steps:,} steps, {len(seen.returns)} episodes"
        if seen.returns:
            played += f" of {np.mean(seen.lengths):,.0f} steps, with a return of "
            played += stated(float(np.mean(seen.returns)), standard_error(seen.returns))
        print(f"{played}.\n")
        for name, text in troubles:
            print(wrapped(f"Warning, {name}: {text}"))
        print("" if troubles else "Nothing found that will hurt.\n", flush=True)
        cost = costs.estimate(factory, spec)
    kind = f"{spec.settings.buffer} buffer"
    free = free_memory()
    print(f"Preset: {spec.preset}, for {spec.budget:,} steps.")
    print(
        f"Memory: {size(cost.buffer_bytes)} for the {kind} and {size(cost.network_bytes)} for the "
        f"networks, of {size(free)} free{': too much' * (cost.buffer_bytes > free)}."
    )
    print(f"Time: about {duration(cost.seconds)} on this machine, without evaluations.")
    print(f"Next: tolman train {command_line(sys.argv[2:])}")


@app.command()
def report(
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="Runs, or folders of runs.")],
    out: Annotated[
        Path | None, Option(help="An .html file; or .png, .svg or .pdf for the curves alone.")
    ] = None,
) -> None:
    """Write a page of curves, differences and a diagnosis."""
    from tolman.tools.report.page import write_report

    out = _output(out, folders[0] if len(folders) == 1 else Path(), "report.html")
    for run in write_report(folders, out):
        for name, text in run.verdict:
            print(wrapped(f"{run.name}, {name}: {text}"))
    print(f"Wrote {out}")


@app.command()
def watch(
    folder: AgentFolder,
    out: Annotated[Path | None, Option(help="By default DIR/watch.gif.")] = None,
    episodes: Annotated[int, count_option("How many episodes to show,")] = 1,
    steps: Annotated[int, count_option("up to this many steps.", most=3000)] = 500,
    fps: Annotated[float | None, Option(min=0.1, help="By default, the environment's.")] = None,
    best: Best = False,
    seed: Seed = 0,
    env: EnvAgain = None,
    env_arg: EnvArgs = None,
    network: Network = None,
    encoder: Encoder = None,
    algorithm: Algorithm = None,
    opponent: Opponent = None,
) -> None:
    """Film the agent playing, beside its action values, as a GIF."""
    from tolman.tools.watch.drawing import write_gif
    from tolman.tools.watch.playing import Filming
    from tolman.training.opponents import find_player, taken_by

    name, env_args = stored_environment(folder, env, env_arg)
    out = _output(out, folder, "watch.gif", ".gif")
    file = out.absolute()
    parts = own_parts(network=network, encoder=encoder, algorithm=algorithm)
    agent = open_agent(folder, best, **taken_by(folder, parts) if opponent else parts)
    rival = find_player("opponent", opponent, **parts)
    with Filming(agent._runtime, name, env_args, seed, rival) as player:
        shown = write_gif(player.play(episodes, steps), player.title, fps or player.fps, file)
    if not player.has_picture:
        print("The environment draws nothing with render_mode='rgb_array', so there is no picture.")
    returns = ", ".join(f"{each:.6g}" for each in player.returns)
    print(f"Wrote {out}: {shown:,} steps{f'; return {returns}' if returns else ''}.")


@app.command()
def play(
    folder: AgentFolder,
    seat: Annotated[int, count_option("Your seat in the first game, counted from 0.", 0)] = 0,
    games: Annotated[int, count_option("How many to play. You move on by a seat each time.")] = 1,
    best: Best = False,
    seed: Annotated[int | None, count_option("Fixes the games.", 0)] = None,
    env: EnvAgain = None,
    env_arg: EnvArgs = None,
    network: Network = None,
    encoder: Encoder = None,
    algorithm: Algorithm = None,
) -> None:
    """Play a game against the agent, in the terminal."""
    from tolman.tools.person import play_person
    from tolman.tools.watch.playing import drawing

    name, env_args = stored_environment(folder, env, env_arg)
    agent = open_agent(folder, best, network=network, encoder=encoder, algorithm=algorithm)
    with drawing(name, env_args, "ansi") as factory:
        play_person(
            agent._runtime, factory, seat, games, secrets.randbits(31) if seed is None else seed
        )


@app.command()
def export(
    folder: AgentFolder,
    out: Annotated[Path | None, Option(help="By default DIR/policy.onnx.")] = None,
    best: Best = False,
    mask: Annotated[bool, Option("--mask", help="Take an action_mask as an input.")] = False,
    network: Network = None,
    encoder: Encoder = None,
    algorithm: Algorithm = None,
) -> None:
    """Write the greedy policy as an ONNX file."""
    agent = open_agent(folder, best, network=network, encoder=encoder, algorithm=algorithm)
    out = _output(out, folder, "policy.onnx", ".onnx")
    ports = tolman.export(agent, out, mask=mask)
    lacks_mask = agent._runtime.needs_mask and not mask
    acts = "IGNORES THE ACTION MASKS" if lacks_mask else "acts as the agent does in onnxruntime"
    print(f"Wrote {out}, which {acts}.")
    for side, listed in ports.items():
        for name, shape, dtype in listed:
            print(f"  {side[:-1]:6}  {name}: {dtype} [{', '.join(map(str, ('batch', *shape)))}]")
    if (repeat := agent.settings.action_repeat) > 1:
        print(f"The agent holds each action for {repeat} steps: call the model only so often.")
    if lacks_mask:
        print("WARNING: this model will choose illegal actions. For one that takes the mask, run:")
        print(f"  {command_line(['tolman', *sys.argv[1:], '--mask'])}")


def _output(out: Path | None, folder: Path, name: str, suffix: str | None = None) -> Path:
    """Where to write, in a folder that exists."""
    from tolman.storage.files import make_folder

    if out is None:
        return user_path(folder) / name
    out = user_path(out)
    if suffix is not None and out.suffix.lower() != suffix:
        raise SettingError(f"--out must end in {suffix}, but it is {out}.")
    make_folder(out.parent)
    return out
