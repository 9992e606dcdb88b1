"""Writes the tables between the markers of docs/benchmarks.md, and the learning curves."""

import json
import re
from collections.abc import Iterable, Iterator
from statistics import median

from matplotlib.figure import Figure

from benchmarks.processes import ROOT, Result
from benchmarks.sections import SB3, SBX, VECTOR_TASKS

RESULTS = ROOT / "benchmarks" / "results"
PAGE = ROOT / "docs" / "benchmarks.md"
ATARI = {"pong": "Pong", "pong-sticky": "Pong, sticky actions", "breakout": "Breakout"}
Row = Iterable[object]


def middle(runs: list[Result], key: str = "seconds") -> float:
    return float(median(run[key] for run in runs))


def scores(runs: list[Result]) -> str:
    return ", ".join(f"{run['score']:.4g}" for run in runs)


def cartpole(results: Result) -> Iterator[Row]:
    result = results["cartpole"]
    yield "Agent", "Seconds", "Against SB3", "Seeds at 475 or more", "Final scores"
    for name, key in [
        ("SB3, the Zoo's DQN", SB3),
        ("SBX, the same", SBX),
        ("Tolman", "default_cold"),
    ]:
        runs = result[key]
        timed = [runs, result["default_warm"]] if name == "Tolman" else [runs]
        seconds = " / ".join(f"{middle(each):.1f}" for each in timed)
        ratio = " / ".join(f"{middle(result[SB3]) / middle(each):.1f}×" for each in timed)
        solved = sum(run["score"] >= 475 for run in runs)
        yield name, seconds, ratio, f"{solved} of {len(runs)}", scores(runs)


def throughput(results: Result) -> Iterator[Row]:
    yield "Work", "Peer", "Peer's steps/s", "Tolman's steps/s", "Ratio"
    for work, section, peer in [
        ("CartPole, 64×64, batch 32, an update each step", "small", SB3),
        ("CartPole, the Zoo's settings (256×256)", "cartpole", SB3),
        ("The same", "cartpole", SBX),
        ("Pong, Nature network, batch 32 every 4 steps", "nature", SB3),
    ]:
        result = results[section]
        first = result[peer][0]
        theirs, *ours = (first["steps"] / middle(result[key]) for key in (peer, "cold", "warm"))
        name = "SBX" if peer == SBX else "SB3"
        yield (
            f"{work}; {first['steps']:,} steps",
            f"{name}, {first['threads']} thread{'s' * (first['threads'] > 1)}",
            f"{theirs:,.0f}",
            " / ".join(f"{rate:,.0f}" for rate in ours),
            " / ".join(f"{rate / theirs:.1f}×" for rate in ours),
        )


def calls(results: Result) -> Iterator[Row]:
    ours, theirs = results["small"]["act_seconds"], middle(results["small"][SB3], "act_seconds")
    floor, update, rate = (
        results["nature"][k] for k in ("floor_seconds", "update_seconds", "rate")
    )
    yield "Call", "Tolman", "Beside it", "Ratio"
    predict = f"SB3's `predict`: {theirs * 1e6:.0f} µs"
    yield "Frozen `act`, CartPole", f"{ours * 1e6:.0f} µs", predict, f"{ours / theirs:.2f} of SB3's"
    products = f"its products at {rate / 1e9:.0f} GFLOP/s: {floor * 1e3:.1f} ms"
    yield "Nature update", f"{update * 1e3:.1f} ms", products, f"the floor is {floor / update:.0%}"


def defaults(results: Result) -> Iterator[Row]:
    yield "Task", "Steps", "Median", "Final scores"
    for env, steps in VECTOR_TASKS.items():
        runs = results["defaults"][env]
        yield env, steps, f"{middle(runs, 'score'):.4g}", scores(runs)


def atari(results: Result) -> Iterator[Row]:
    yield "Game", "Steps", "Cores", "Minutes", "Final scores"
    for section, name in ATARI.items():
        runs = results[section]["runs"]
        minutes = ", ".join(f"{run['seconds'] / 60:.1f}" for run in runs)
        yield name, f"{runs[0]['steps']:,}", results[section]["cores"], minutes, scores(runs)


def compiled(results: Result) -> Iterator[Row]:
    yield "Settings", "Compiled loop", "Host loop, same task", "Host loop, CartPole-v1"
    for name, key in [
        ("32×32, 16 copies, batch 32 every 16 steps", "light"),
        ("Defaults", "default"),
    ]:
        fast, *slow = (results["compiled"][f"{key}_{k}"] for k in ("compiled", "adapter", "host"))
        yield (
            name,
            f"{fast:,.0f}",
            *(f"{rate:,.0f} (compiled is {fast / rate:.1f}×)" for rate in slow),
        )


def memory(results: Result) -> Iterator[Row]:
    result = results["memory"]
    yield "Measure", "Result"
    yield "Peak resident memory, 1M frames, saves included", f"{result['peak_bytes'] / 1e9:.2f} GB"
    for size in (10_000, 1_000_000):
        yield (
            f"Drawing 32 windows from {size:,} frames",
            f"{result[f'sample_seconds_{size}'] * 1e6:.0f} µs",
        )
    yield "First save of the full replay", f"{result['first_save_seconds']:.1f} s"
    yield "Next save, 250 steps later", f"{result['next_save_seconds']:.2f} s"


def draw_curves(results: Result) -> None:
    cartpole = results["cartpole"]
    panels = {
        "CartPole-v1": {
            "Tolman": cartpole["default_cold"],
            "SB3": cartpole[SB3],
            "SBX": cartpole[SBX],
        },
        **{env: {"Tolman": results["defaults"][env]} for env in list(VECTOR_TASKS)[:3]},
        "Pong": {"Tolman": results["pong"]["runs"]},
        "Breakout": {"Tolman": results["breakout"]["runs"]},
    }
    figure = Figure(figsize=(11, 6), layout="constrained")
    for axes, (title, sides) in zip(figure.subplots(2, 3).flat, panels.items(), strict=True):
        for colour, (name, runs) in enumerate(sides.items()):
            for run in runs:
                seconds, returns = list(zip(*run["curve"], strict=True))[:2]
                label = name if run is runs[0] else None
                axes.plot(seconds, returns, f"C{colour}", linewidth=1, alpha=0.7, label=label)
        axes.set(title=title, xlabel="seconds since the command", ylabel="training return")
        axes.set_xlim(left=0)
    figure.axes[0].legend()
    figure.savefig(PAGE.with_name("curves.png"), dpi=90)


def write() -> None:
    results = {file.stem: json.loads(file.read_text()) for file in RESULTS.glob("*.json")}
    text = PAGE.read_text(encoding="utf-8")
    for table in (cartpole, throughput, calls, defaults, atari, compiled, memory):
        head, *rows = (f"| {' | '.join(map(str, row))} |" for row in table(results))
        body = "\n".join([head, "|---" * (head.count(" | ") + 1) + "|", *rows])
        pattern = rf"(<!-- {table.__name__} -->\n).*?(<!-- end -->)"
        text = re.sub(pattern, rf"\g<1>{body}\n\g<2>", text, count=1, flags=re.DOTALL)
    PAGE.write_text(text, encoding="utf-8")
    draw_curves(results)
