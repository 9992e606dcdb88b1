"""The cost of `tolman serve`. `python -m benchmarks.serving serve` prints JSON."""

import json
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import numpy as np

import tolman
from benchmarks.processes import ROOT, Result, output_of
from tolman.tools.serve.declarations import declared_spaces
from tolman.tools.serve.messages import read_request

CLIENT = ("node", ROOT / "examples" / "serve_client.js")
SERVER = (sys.executable, "-m", "tolman", "serve")


def serve() -> Result:
    """The example client's own report, and the time of the same calls from Python."""
    with tempfile.TemporaryDirectory() as scratch:
        log, cache = Path(scratch, "requests"), {"JAX_COMPILATION_CACHE_DIR": scratch}
        result = json.loads(output_of(*CLIENT, *SERVER, **cache))
        # A second run copies the requests, so that copying is no part of the timed one.
        output_of(*CLIENT, "bash", "-c", 'exec "$@" < <(tee "$0")', log, *SERVER, **cache)
        return result | {"python_seconds": in_python(log.read_bytes().splitlines())}


def in_python(lines: list[bytes]) -> Result:
    tolman.tune_process(cache=False)
    (_, declared), *requests = map(read_request, lines)
    agent = tolman.Agent(*declared_spaces(declared), steps=declared.steps, **declared.settings)
    times = {mode: defaultdict(list) for mode in ("learning", "frozen")}
    for op, request in requests:
        if op == "freeze":
            agent.learning = False
        elif op in ("act", "observe"):
            obs = None if request.obs is None else np.float32(request.obs)
            call, arguments = getattr(agent, op), dict(request) | {"obs": obs}
            started = time.perf_counter()
            call(**arguments)
            seconds = time.perf_counter() - started
            times["learning" if agent.learning else "frozen"][op].append(seconds)
    return {mode: {op: median(each) for op, each in ops.items()} for mode, ops in times.items()}


def table(result: Result) -> Iterator[tuple]:
    yield "Measure", "From Node, through `tolman serve`", "Beside"
    yield (
        f"Episodes won after {result['steps']:,} steps",
        f"{result['score']:.0%}",
        f"{result['chance']:.0%} by chance",
    )
    for mode, ops in result["round_trip_seconds"].items():
        for op, seconds in ops.items():
            direct = result["python_seconds"][mode][op]
            yield (
                f"Median `{op}`, {mode}",
                f"{seconds * 1e6:.0f} µs",
                f"{direct * 1e6:.0f} µs in Python",
            )


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]]()))
