"""The command that scores a policy, beside others."""

import json
import sys
from contextlib import redirect_stdout, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

import tolman
from tolman.cli.opening import open_agent, read_policy, stored_environment
from tolman.cli.options import (
    AgentFolder,
    Algorithm,
    Best,
    Encoder,
    EnvAgain,
    EnvArgs,
    Network,
    Opponent,
    Seed,
    count_option,
    own_parts,
)
from tolman.cli.words import aligned
from tolman.errors import StorageError
from tolman.estimates import stated

if TYPE_CHECKING:
    from tolman import Score

app = typer.Typer()


@app.command("eval")
def evaluate(
    folder: AgentFolder,
    episodes: Annotated[int, count_option("How many episodes to play.")] = 100,
    baseline: Annotated[
        list[str] | None,
        Option(metavar="POLICY", help="Compare with file.py:function, another run, or `random`."),
    ] = None,
    best: Best = False,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    csv: Annotated[Path | None, Option(help="Write the agent's every step to this file.")] = None,
    seed: Seed = 0,
    env: EnvAgain = None,
    env_arg: EnvArgs = None,
    network: Network = None,
    encoder: Encoder = None,
    algorithm: Algorithm = None,
    opponent: Opponent = None,
) -> None:
    """Score an agent on fresh episodes."""
    from tolman.presets.run_config import RunConfig
    from tolman.storage.baselines import keep_baselines
    from tolman.storage.run_folder import RunFolder
    from tolman.training.opponents import find_player, name_of, taken_by
    from tolman.training.score import summary_of

    name, env_args = stored_environment(folder, env, env_arg)
    with redirect_stdout(sys.stderr):  # what the user's code prints is no part of the result
        parts = own_parts(network=network, encoder=encoder, algorithm=algorithm)
        agent = open_agent(
            folder, best, **taken_by(folder, parts) if baseline or opponent else parts
        )
        policies = {given: read_policy("--baseline", given, **parts) for given in baseline or ()}
        rival = opponent or ("random" if agent._spec.seats else None)  # for the baselines too
        play = partial(
            tolman.evaluate,
            env=name,
            episodes=episodes,
            seed=seed,
            env_args=env_args,
            opponent=find_player("opponent", rival, **parts),
        )
        others = {given: play(policy) for given, policy in policies.items()}
        score = play(agent, csv=csv)
    run = RunFolder.around(folder)
    config = RunConfig.read(run.config) if others and run.config.is_file() else None
    if (
        config
        and config.is_of(name, env_args)
        and (config.opponent or "random") == (name_of(opponent) or "random")
    ):
        with suppress(StorageError):  # a run may be read-only
            keep_baselines(run, {given: summary_of(other) for given, other in others.items()})
    if not as_json:
        if rival is not None:
            wins, losses = (100 * (sign * score.returns > 0).mean() for sign in (1, -1))
            print(f"Against {rival}, in each seat by turns: {wins:.4g}% won, {losses:.4g}% lost.")
        print(*_lines(score, others, agent.steps), sep="\n")
        return
    result = summary_of(score) | {"std": score.std, "steps": agent.steps}
    result |= {"returns": score.returns.tolist(), "lengths": score.lengths.tolist()}
    result["baselines"] = score.baselines | {given: other.mean for given, other in others.items()}
    result["comparisons"] = {
        given: summary_of(other) | {"difference": score.compare(other)._asdict()}
        for given, other in others.items()
    }
    print(json.dumps(json.loads(json.dumps(result), parse_constant=lambda _: None)))


def _lines(score: "Score", others: dict[str, "Score"], steps: int) -> list[str]:
    from tolman.training.progress_bar import printable

    count, returns = len(score.returns), score.returns
    lines = [f"Success rate: {rate:.1%}." for rate in [score.success_rate] if rate is not None]
    lines += [
        f"Score: {stated(score.mean, score.standard_error, count)}, from {returns.min():.6g} to "
        f"{returns.max():.6g}, after {steps:,} steps of training."
    ]
    lines += [f"Beside it, {policy}: {value:.6g}." for policy, value in score.baselines.items()]
    for name, other in others.items():
        gain, _, (low, high) = score.compare(other)
        verdict = "better" if low > 0 else "worse" if high < 0 else "not shown to differ"
        lines.append(f"Baseline {name}: {stated(other.mean, other.standard_error)}.")
        sure = f", 95% interval {low:+.5g} to {high:+.5g}: the agent is {verdict}" * (count > 1)
        lines.append(f"  Difference on the same episodes: {gain:+.5g}{sure}.")
    views = {"An episode's sum": score.info, "Mean step": score.info_mean, "Last": score.info_last}
    views |= {f"Sum, {name.rpartition(':')[2]}": other.info for name, other in others.items()}
    rows = [
        (printable(name), *(f"{view[name]:.5g}" if name in view else "" for view in views.values()))
        for name in score.info
    ]
    return [*lines, "", *aligned([("info", *views), *rows])] if rows else lines
