"""Runs with workers. Ray gets a network of loopback alone, through `.ci/loopback-only`."""

import json
import sys
import time
from collections.abc import Iterator
from statistics import fmean, median
from typing import Any

import gymnasium

import tolman
from benchmarks.learning import Task, learn, short
from benchmarks.processes import Result

TWO = {"workers": 2}
LEARNING = [
    Task("CartPole-v1", 500_000, 475, "a3c", TWO, seeds=3),
    Task("benchmarks.tasks:Cue", 150_000, None, "a3c-lstm", TWO, seeds=3),
    Task("CartPole-v1", 50_000, 475, "dqn", TWO, seeds=3),
]
CEILINGS = [
    ("CartPole-v1", "dqn", 100_000),
    ("Pendulum-v1", "td3", 200_000),
    ("CartPole-v1", "a3c", 500_000),
    ("ALE/Pong-v5", "atari-fast", 220_000),
]
_SECONDS = 12  # of each timing, once the run is under way


class Waiting(gymnasium.Wrapper[Any, Any, Any, Any]):
    def step(self, action: Any) -> Any:
        time.sleep(0.01)
        return super().step(action)


def waiting() -> gymnasium.Env[Any, Any]:
    return Waiting(gymnasium.make("CartPole-v1"))


def throughput(env: str, preset: str, steps: int, workers: int, every: int) -> Result:
    """From the third line of statistics that has updates, by when all is compiled."""
    seen: list[tuple[float, float, int, float]] = []

    def note(event: tolman.Event) -> None:
        if event.kind == "learning" and event.metrics["updates"]:
            size = event.metrics["bytes_per_step"]
            seen.append((time.monotonic(), time.process_time(), event.step, size))
            if len(seen) > 4 and seen[-1][0] - seen[2][0] > _SECONDS:
                event.stop()

    settings = {"eval_every": 0, "log_every": every} | ({} if preset == "a3c" else {"warmup": 256})
    tolman.train(env, preset=preset, steps=steps, workers=workers, callback=note, **settings)
    seconds, busy, played = (seen[-1][column] - seen[2][column] for column in range(3))
    size = fmean(line[3] for line in seen[3:])
    result = {"rate": played / seconds, "ceiling": played / busy, "bytes_per_step": size}
    print(env, preset, workers, result, file=sys.stderr, flush=True)
    return result


def learning_table(result: Result) -> Iterator[tuple[object, ...]]:
    yield "Preset", "Task", "Steps", "Median", "Final scores"
    for task, runs in zip(LEARNING, result["tasks"], strict=True):
        scores = [run["score"] for run in runs]
        each = ", ".join(f"{score:.4g}" for score in scores)
        yield f"`{task.preset}`", short(task.env), f"{task.steps:,}", f"{median(scores):.4g}", each


def scaling_table(result: Result) -> Iterator[tuple[object, ...]]:
    yield "Preset", "One worker, steps/s", "Eight workers", "Ratio"
    for preset, (one, eight) in result["waiting"].items():
        ratio = f"{eight['rate'] / one['rate']:.1f}×"
        yield f"`{preset}`", f"{one['rate']:.0f}", f"{eight['rate']:.0f}", ratio


def ceiling_table(result: Result) -> Iterator[tuple[object, ...]]:
    yield "Preset", "Task", "Steps/s with two workers", "The learner's ceiling", "Bytes a step"
    for (env, preset, _), run in zip(CEILINGS, result["ceilings"], strict=True):
        yield f"`{preset}`", env, *(f"{run[k]:,.0f}" for k in ("rate", "ceiling", "bytes_per_step"))


if __name__ == "__main__":
    tolman.tune_process()
    results: Result = {}
    if sys.argv[1] == "workers":
        results["tasks"] = [[learn(task, seed) for seed in range(task.seeds)] for task in LEARNING]
    else:
        slow = "benchmarks.distributed:waiting"
        results["waiting"] = {
            preset: [throughput(slow, preset, 100_000, n, 256 * n) for n in (1, 8)]
            for preset in ("dqn", "a3c")
        }
        results["ceilings"] = [throughput(*case, 2, 4096) for case in CEILINGS]
    print(json.dumps(results))
