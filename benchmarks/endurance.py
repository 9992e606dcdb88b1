"""Long runs: their memory, their speed, and what their checkpoints cost. It prints JSON."""

import json
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import psutil

import tolman
from benchmarks.processes import Result, output_of
from tolman.training.checkpointer import Checkpointer

RUNS: dict[str, tuple[str, dict[str, Any]]] = {
    "`dqn`, CartPole-v1": ("CartPole-v1", {"steps": 500_000, "replay_size": 50_000}),
    "`ppo`, CartPole-v1": ("CartPole-v1", {"steps": 1_000_000, "preset": "ppo"}),
    "`dqn`, compiled CartPole": ("tolman/CartPole-v0", {"steps": 2_000_000, "replay_size": 50_000}),
    "`atari-fast`, Pong": ("ALE/Pong-v5", {"steps": 120_000, "replay_size": 20_000}),
    "`dqn-nature`, Pong, 1M frames": (
        "ALE/Pong-v5",
        {"steps": 1_500_000, "preset": "dqn-nature", "num_envs": 16, "train_every": 1024}
        | {"compress_images": "never"},
    ),
}
_PARTS = 10


def one_run(name: str) -> Result:
    env, settings = RUNS[name]
    saves, marks, save = [], [], Checkpointer.save

    def timed(*arguments: Any) -> None:
        started = time.monotonic()
        save(*arguments)
        saves.append((started, time.monotonic()))

    def mark(event: tolman.Event) -> None:
        if event.kind == "learning":
            marks.append((time.monotonic(), event.step, psutil.Process().memory_info().rss))

    Checkpointer.save = timed  # type: ignore[method-assign]
    tolman.tune_process(cache=False)
    with tempfile.TemporaryDirectory() as folder:
        started, period = time.monotonic(), settings["steps"] // _PARTS
        every = {"log_every": period, "eval_every": 0 if env.startswith("ALE") else period}
        tolman.train(env, out=folder, callback=mark, **every, **settings)
    seconds, steps, resident = np.array(marks).T
    return {
        "steps": settings["steps"],
        "rates": (np.diff(steps) / np.diff(seconds)).tolist(),
        "resident": resident.tolist(),
        "saving": float(np.diff(saves).sum() / (saves[-1][1] - started)),
        "longest_gap": float(np.diff([end for _, end in saves]).max()),
    }


def table(result: Result) -> Iterator[tuple[object, ...]]:
    yield "Run", "Steps", "Memory, MB", "Steps/s", "Time spent saving", "Longest between saves"
    for name, run in result["runs"].items():
        rates = (np.median(run["rates"][part]) for part in np.s_[:3, 3:6, 6:])
        yield (
            name,
            f"{run['steps']:,}",
            ", ".join(f"{run['resident'][part] / 1e6:,.0f}" for part in (2, 5, 9)),
            "; ".join(f"{rate:,.0f}" for rate in rates),
            f"{run['saving']:.1%}",
            f"{run['longest_gap']:.0f} s",
        )


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(one_run(sys.argv[1])))
    else:
        command = sys.executable, "-m", "benchmarks.endurance"
        print(json.dumps({"runs": {name: json.loads(output_of(*command, name)) for name in RUNS}}))
