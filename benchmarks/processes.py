"""Times whole processes, from before they start until their training is over."""

import json
import os
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks.cases import PEER
from tolman.machine import usable_cores

ROOT = Path(__file__).parent.parent
RESULTS = ROOT / "benchmarks" / "results"
PEERS, SUITES = ".venv-peers/bin/python", ".venv-suites/bin/python"
SB3, SBX = "stable_baselines3", "sbx"
Result = dict[str, Any]


def output_of(*command: object, **environment: str) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(
        words, cwd=ROOT, env=os.environ | environment, stdout=subprocess.PIPE, text=True, check=True
    )
    return done.stdout


def run_tolman(
    arguments: list[str],
    seed: int,
    *,
    episodes: int = 0,
    cache: str | None = None,
    python: str = sys.executable,
    judge: Callable[[Any, int], Result] | None = None,
    untimed_lines: int = 0,
    **environment: str,
) -> Result:
    """`tolman train`, then, untimed, `tolman eval`. Without a `cache` folder it starts cold.

    The rate of steps counts from the line of statistics that follows the `untimed_lines`.
    """
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "run")
        tolman = (python, "-m", "tolman")
        environment["JAX_COMPILATION_CACHE_DIR"] = cache or scratch
        started = time.time()
        output_of(*tolman, "train", *arguments, "--seed", seed, "--out", folder, **environment)
        result: Result = {"seed": seed, "seconds": time.time() - started}
        lines = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
        delay = result["seconds"] - lines[-1]["time"]
        ended = [line for line in lines if line["kind"] == "episode"]
        result["preset"] = tomllib.loads((folder / "config.toml").read_text())["preset"]
        result["steps"] = lines[-1]["step"]
        result["curve"] = thin([(e["time"] + delay, e["return"], e["step"]) for e in ended])
        result["solved"] = solved_at([(e["time"] + delay, e["return"]) for e in ended])
        first, *_, last = [line for line in lines if line["kind"] == "learning"][untimed_lines:]
        result["rate"] = (last["step"] - first["step"]) / (last["time"] - first["time"])
        if judge is not None:
            result |= judge(import_module("tolman").load(folder, replay=False), 1000 + seed)
        if episodes:
            options = ("--episodes", episodes, "--seed", 1000 + seed, "--json")
            options += ("--env", arguments[0]) * (":" in arguments[0])
            score = json.loads(output_of(*tolman, "eval", folder, *options))
            result["score"] = score["mean"]
            result |= {"success_rate": score["success_rate"]} if "success_rate" in score else {}
    print(arguments[0], {key: value for key, value in result.items() if key != "curve"}, flush=True)
    return result


def run_peer(
    python: str, library: str, case: str, seed: int, threads: int, steps: int = 0
) -> Result:
    """With `steps`, a short trial. The peer's evaluation and exit are not timed."""
    flags = {"PJRT_NPROC": str(threads)}  # for SBX, which runs on JAX
    started = time.time()
    printed = output_of(
        python, "-m", "benchmarks.peer", library, case, seed, threads, steps, **flags
    )
    raw = json.loads(printed.splitlines()[-1])
    result = {key: raw[key] for key in ("score", "act_seconds", "warming_up") if key in raw}
    result |= {"seed": seed, "threads": threads, "steps": steps or PEER[case]["steps"]}
    result |= {"seconds": raw["finished"] - started, "learning": raw["finished"] - raw["started"]}
    ended = [(t - started, total) for t, total in raw.get("episodes", [])]
    result |= {"rate": result["steps"] / result["learning"], "solved": solved_at(ended)}
    print(library, case, result, flush=True)
    return result | {"curve": thin(ended)}


def solved_at(episodes: list[tuple[float, float]]) -> float | None:
    """When 20 successive training episodes of CartPole first average 475."""
    for stop in range(20, len(episodes) + 1):
        if sum(total for _, total in episodes[stop - 20 : stop]) >= 20 * 475:
            return episodes[stop - 1][0]
    return None


def best_threads(python: str, library: str, case: str) -> int:
    steps = PEER[case].get("learning_starts", 1500) * 2
    options = sorted({1, usable_cores()})
    return min(options, key=lambda n: run_peer(python, library, case, 0, n, steps)["learning"])


def thin(points: list[tuple[float, ...]], most: int = 40) -> list[list[float]]:
    """Means over stretches of equal length in the first coordinate."""
    groups: dict[int, list[tuple[float, ...]]] = {}
    for point in points:
        groups.setdefault(int(most * point[0] / points[-1][0]), []).append(point)
    return [[round(sum(c) / len(c), 2) for c in zip(*g, strict=True)] for g in groups.values()]
