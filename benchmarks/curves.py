"""Draws the learning curves of the docs, and the README's figure."""

import math
from pathlib import Path
from statistics import median
from typing import Any

from matplotlib.figure import Figure

from benchmarks.learning import TASKS, short
from benchmarks.processes import Result
from benchmarks.sections import SB3, SBX
from benchmarks.suite import COMMANDS, is_met
from benchmarks.suite import TASKS as SUITE
from benchmarks.teams import CONTESTS

Sides = dict[str, list[Result]]
SECONDS = "seconds since the command"


def draw(results: Result, folder: Path) -> None:
    def beside_peers(result: Result) -> Sides:
        sides = {"Tolman": "default_cold", "SB3": SB3, "SBX": SBX}
        return {name: result[key] for name, key in sides.items() if key in result}

    timed = {
        "CartPole-v1, DQN": beside_peers(results["cartpole"]),
        "CartPole-v1, PPO": beside_peers(results["ppo"]),
    }
    suite = results["suite"]["runs"]
    timed |= {name: {suite[name][0]["preset"]: suite[name]} for name in COMMANDS if name in suite}
    panels: dict[str, Sides] = dict(timed)
    for section in (name for name in TASKS if name != "ablations"):
        for task, runs in zip(TASKS[section], results[section]["tasks"], strict=True):
            name = runs[0]["preset"] + ", recurrent" * ("recurrent" in task.settings)
            panels.setdefault(short(task.env), {})[name] = runs
    panels |= {contest.title: results[name]["teams"] for name, contest in CONTESTS.items()}
    figure = Figure(figsize=(14, 3 * math.ceil(len(panels) / 4)), layout="constrained")
    for index, (title, sides) in enumerate(panels.items()):
        axes = figure.add_subplot(math.ceil(len(panels) / 4), 4, index + 1)
        _draw_panel(axes, sides, title=title, xlabel=SECONDS if title in timed else "steps")
    figure.supylabel("training return")
    figure.savefig(folder / "curves.png", dpi=80)

    figure = Figure(figsize=(10, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=[3, 2])
    _draw_suite(left, results["suite"])
    labels = {"xlabel": SECONDS, "ylabel": "training return"}
    _draw_panel(right, {"Tolman": suite["Pong"]}, title="Pong, sticky actions, two cores", **labels)
    figure.savefig(folder / "headline.png", dpi=80)


def _draw_suite(axes: Any, result: Result) -> None:
    names = [
        short(env) + " (missed)" * (not is_met(task, result["runs"][env]))
        for env, task in SUITE.items()
    ]
    ours = [median(run["seconds"] for run in result["runs"][env]) / 60 for env in SUITE]
    theirs = [result["peers"][env]["seconds"] / 60 for env in SUITE]
    axes.hlines(names, ours, theirs, "lightgrey", zorder=0)
    axes.plot(ours, names, "o", label="Tolman, untuned")
    axes.plot(theirs, names, "o", label="SB3, tuned (extrapolated)")
    axes.set(xscale="log", xlabel="minutes", title="Time to about the published score")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.invert_yaxis()
    axes.legend(fontsize="small")


def _draw_panel(axes: Any, sides: Sides, **labels: str) -> None:
    for colour, (name, runs) in enumerate(sides.items()):
        for run in runs:
            x, returns = list(zip(*run["curve"], strict=True))[:2]
            label = name if run is runs[0] else None
            axes.plot(x, returns, f"C{colour}", linewidth=1, alpha=0.7, label=label)
    axes.set(**labels)
    axes.set_xlim(left=0)
    axes.locator_params("x", nbins=4)
    axes.legend(fontsize="small")
