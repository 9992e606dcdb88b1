"""Apprentices with and without the predictor's reward. `python -m benchmarks.imitating`."""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import tolman
from benchmarks.processes import Result, output_of

CATCH = "tolman/Catch-v0"
EXPERT_STEPS = 20_000
LESSONS = {"No reward from the game": ("benchmarks.tasks:unrewarded_catch", 16_000)}
LESSONS |= {"The game's reward": (CATCH, 4_000)}


def score(agent: tolman.Agent, seed: int) -> float:
    return tolman.evaluate(agent, CATCH, episodes=200, seed=1000 + seed).mean


def compare(folder: Path, seed: int) -> Result:
    """Each seed has an expert, a recording and a predictor of its own."""
    expert, recording, predictor = (folder / name for name in ("expert", "recording", "predictor"))
    result = {"expert": score(tolman.train(CATCH, steps=EXPERT_STEPS, seed=seed, out=expert), seed)}
    for command, given, out in (
        ("record", expert, recording),
        ("fit-predictor", recording, predictor),
    ):
        output_of(sys.executable, "-m", "tolman", command, given, "--out", out, "--seed", seed)
    result |= json.loads((predictor / "tolman.json").read_text())["fit"]
    for side, teacher in {"with": {"predictor": predictor}, "without": {"encoder": expert}}.items():
        for name, (env, steps) in LESSONS.items():
            settings = {"preset": "imitation", "steps": steps, "seed": seed, "epsilon_frozen": 0}
            result[f"{name}, {side}"] = score(tolman.train(env, **settings, **teacher), seed)
    print(seed, result, file=sys.stderr, flush=True)
    return result


def table(result: Result) -> Iterator[tuple[object, ...]]:
    rows = {"The expert's score": "expert", "AUC: held-out expert play against random play": "auc"}
    for name, (_, steps) in LESSONS.items():
        for side in ("with", "without"):
            rows[f"{name}, {steps:,} steps, {side} the predictor's"] = f"{name}, {side}"
    yield "Measure", *(f"Seed {seed}" for seed in range(len(result["runs"])))
    for name, key in rows.items():
        yield name, *(f"{run[key]:.2f}" for run in result["runs"])


if __name__ == "__main__":
    tolman.tune_process(cache=False)
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps({"runs": [compare(Path(scratch, str(seed)), seed) for seed in range(3)]}))
