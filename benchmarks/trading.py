"""`trader` beside buy-and-hold, on held-out prices. `python -m benchmarks.trading trading`."""

import json
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.cbook import get_sample_data

import tolman
from benchmarks.processes import Result

MARKET = "tolman/Market-v0"
BARS = 2500


def cycle(rng: np.random.Generator) -> Any:
    """A wave of ±3% and 20 bars, on a random walk of 1% a bar."""
    return 0.03 * np.sin(2 * np.pi * np.arange(BARS) / 20) + rng.normal(0, 0.01, BARS).cumsum()


def momentum(rng: np.random.Generator) -> Any:
    """Each change is half the one before, plus noise of 1%."""
    return np.convolve(rng.normal(0, 0.01, BARS), 0.5 ** np.arange(50))[:BARS].cumsum()


def planted(file: Path, log_close: Any) -> dict[str, str]:
    days = np.datetime64("2000-01-01") + np.arange(BARS, dtype="timedelta64[D]")
    return written(file, {"date": days, "close": 100 * np.exp(log_close)})


def written(file: Path, columns: dict[str, Any]) -> dict[str, str]:
    rows = [columns, *zip(*columns.values(), strict=True)]
    file.write_text("\n".join(",".join(map(str, row)) for row in rows), encoding="utf-8")
    return {"prices": str(file)}


def series(folder: Path) -> dict[str, dict[str, str]]:
    """The `env_args` of each. The real ones are Matplotlib's sample data."""
    rng = np.random.default_rng(0)
    google = get_sample_data("goog.npz")["price_data"]
    stocks = str(get_sample_data("Stocks.csv", asfileobj=False))
    return {
        "Planted: a cycle in a random walk": planted(folder / "cycle.csv", cycle(rng)),
        "Planted: momentum": planted(folder / "momentum.csv", momentum(rng)),
        "Real: Google, daily, 2004-2008": written(
            folder / "google.csv", {name: google[name] for name in google.dtype.names}
        ),
        "Real: S&P 500, monthly, 1990-2022": {"prices": stocks, "column": "^GSPC"},
    }


def learn(env_args: dict[str, str], seed: int) -> Result:
    started = time.process_time()
    agent = tolman.train(MARKET, env_args=env_args, preset="trader", seed=seed)
    result = {"seed": seed, "steps": agent.steps, "seconds": time.process_time() - started}
    score = tolman.evaluate(agent, MARKET, env_args=env_args)
    result |= {"score": score.mean, "bars": int(score.lengths[0]), **score.baselines}
    print(Path(env_args["prices"]).name, result, file=sys.stderr, flush=True)
    return result


def table(result: Result) -> Iterator[tuple[object, ...]]:
    yield "Prices", "Held-out steps", "`trader`, % (seeds 0-2)", "Buy-and-hold, %", "CPU seconds"
    for name, runs in result["series"].items():
        scores = ", ".join(f"{run['score']:+.1f}" for run in runs)
        seconds = ", ".join(f"{run['seconds']:.0f}" for run in runs)
        yield name, runs[0]["bars"], scores, f"{runs[0]['buy-and-hold']:+.1f}", seconds


if __name__ == "__main__":
    tolman.tune_process(cache=False)
    with tempfile.TemporaryDirectory() as scratch:
        every = series(Path(scratch))
        results = {name: [learn(args, seed) for seed in range(3)] for name, args in every.items()}
    print(json.dumps({"series": results}))
