"""The host loop: its start, its time by part, slow simulators and large categories.

Each measurement has a process of its own: `python -m benchmarks.loop NAME` prints its JSON.
"""

import json
import os
import resource
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from statistics import median
from typing import Any

import gymnasium
import numpy as np

import tolman
from benchmarks.cases import tolman_arguments
from benchmarks.processes import Result, output_of, run_tolman

_DEFAULT = ["CartPole-v1", "--steps", "50k"]
_SCRIPT = "import sys, tolman; tolman.train('CartPole-v1', steps=50_000, out=sys.argv[1])"
_PARTS = {"small": 12_000, "zoo": 12_000, "ppo": 30_000, "sac": 1000}  # steps
_SIZES = [(100, 4), (10_000, 4), (1_000_000, 4), (100, 10_000)]


class Busy(gymnasium.Wrapper):
    """CartPole, with 5 ms of computing in each step."""

    def __init__(self) -> None:
        super().__init__(gymnasium.make("CartPole-v1"))

    def step(self, action: Any) -> Any:
        end = time.thread_time() + 0.005
        while time.thread_time() < end:
            pass
        return super().step(action)


class Lookup(gymnasium.Env):
    """One step: each of 100 ids, scattered over the space, has a right action among the first 4."""

    def __init__(self, values: int, actions: int) -> None:
        self.observation_space = gymnasium.spaces.Discrete(values)
        self.action_space = gymnasium.spaces.Discrete(actions)
        self._ids, self._index = np.random.default_rng(0).choice(values, 100, replace=False), 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._index = self.np_random.integers(100)
        return int(self._ids[self._index]), {}

    def step(self, action: Any) -> Any:
        return 0, float(action == self._index % 4), True, False, {}


def _command(arguments: list[str]) -> None:
    from tolman.cli.app import app

    with tempfile.TemporaryDirectory() as folder:
        app(["train", *arguments, "--out", f"{folder}/run"], standalone_mode=False)


def first_update() -> None:
    tolman.tune_process()
    from tolman.agent.runtime import Runtime

    catch_up = Runtime.catch_up

    def then_exit(runtime: Runtime, chunks: Any, rounds: int, rates: Any) -> Any:
        metrics = catch_up(runtime, chunks, rounds, rates)
        if rounds:
            print(time.time(), flush=True)
            os._exit(0)
        return metrics

    Runtime.catch_up = then_exit
    _command(_DEFAULT)


def parts(case: str) -> Result:
    """Microseconds for each step, over the second half of a run."""
    tolman.tune_process(cache=False)
    from tolman.agent.pipeline import Pipeline
    from tolman.agent.runtime import Runtime
    from tolman.training.host_loop import HostLoop

    seconds, steps = Counter[str](), _PARTS[case]

    def clock(owner: Any, name: str, part: str) -> None:
        function = getattr(owner, name)

        def timed(*arguments: Any) -> Any:
            started, result = time.perf_counter(), function(*arguments)
            seconds[part] += time.perf_counter() - started
            return result

        setattr(owner, name, timed)

    def from_halfway(loop: HostLoop, until: int, advance: Callable = HostLoop.advance) -> Any:
        if "from" not in seconds and loop.runtime.clock.steps >= steps // 2:
            seconds.clear()
            seconds["from"] = loop.runtime.clock.steps
        return advance(loop, until)

    HostLoop.advance = from_halfway
    clock(HostLoop, "advance", "all")
    clock(gymnasium.wrappers.TimeLimit, "step", "simulator")
    clock(Pipeline, "_choose", "acting")
    clock(Pipeline, "wait", "waiting")
    clock(Pipeline, "_learn_now", "waiting")
    clock(Runtime, "catch_up", "learning")
    arguments = tolman_arguments(case)
    arguments[2] = str(steps)
    _command([*arguments, "--set", f"log_every={steps // 10}"])
    counted = steps - seconds.pop("from")
    return {part: 1e6 * total / counted for part, total in seconds.items()}


def _rate(env: Any, steps: int, **settings: Any) -> tuple[tolman.Agent, float]:
    """Steps a second, over the last three fifths of a run."""
    tolman.tune_process(cache=False)
    marks = []

    def mark(event: tolman.Event) -> None:
        if event.kind == "learning":
            marks.append((event.step, time.perf_counter()))

    mark.only_watches = True
    settings |= {"eval_every": 0, "log_every": steps // 5}
    agent = tolman.train(env, steps=steps, callback=mark, **settings)
    return agent, float(np.divide(*np.subtract(marks[-1], marks[1])))


def slow(processes: str) -> float:
    return _rate(Busy, 4000, num_envs=16, train_every=8, env_processes=int(processes))[1]


def large(values: str, actions: str) -> Result:
    sizes = {"values": int(values), "actions": int(actions)}
    agent, rate = _rate(Lookup, 2000, env_args=sizes)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return {
        "rate": rate,
        "peak": peak,
        "score": tolman.evaluate(agent, Lookup, env_args=sizes).mean,
    }


def _apart(*words: object, **environment: str) -> Any:
    printed = output_of(sys.executable, "-m", "benchmarks.loop", *words, **environment)
    return json.loads(printed.splitlines()[-1])


def _starts() -> Iterator[Result]:
    for seed in range(3):
        result = {"command": run_tolman(_DEFAULT, seed)["seconds"]}
        with tempfile.TemporaryDirectory() as folder:
            for name in ("cold", "cached"):
                started = time.time()
                result[name] = _apart("first_update", JAX_COMPILATION_CACHE_DIR=folder) - started
            started = time.time()
            output_of(sys.executable, "-c", _SCRIPT, f"{folder}/run")
        yield result | {"script": time.time() - started}


def section(_: str) -> Result:
    return {
        "starts": list(_starts()),
        "slow": [_apart("slow", processes) for processes in (1, 0)],
        "parts": {case: _apart("parts", case) for case in _PARTS},
        "large": [_apart("large", *sizes) for sizes in _SIZES],
    }


def table(result: Result) -> Iterator[Iterable[object]]:
    cold, cached, command, script = (
        median(run[key] for run in result["starts"])
        for key in ("cold", "cached", "command", "script")
    )
    alone, spread = result["slow"]
    yield "Measure", "Result"
    yield "From the command to the first update, CartPole", f"{cold:.1f} s / {cached:.1f} s"
    yield "That run of 50k steps: as a script; as the command", f"{script:.1f} s; {command:.1f} s"
    rates = f"{spread:.0f} steps/s, {spread / alone:.2f}× one process"
    yield "16 environments that compute for 5 ms a step, once spread", rates
    for (values, actions), run in zip(_SIZES, result["large"], strict=True):
        yield (
            f"`Discrete({values:_})` observations, {actions:,} actions, an update each step",
            f"{1000 / run['rate']:.1f} ms a step, {run['peak'] / 1e9:.1f} GB, "
            f"{run['score']:.0%} right after 2,000 steps",
        )


def parts_table(result: Result) -> Iterator[Iterable[object]]:
    own = "Simulator", "Call to act", "Tolman's Python", "Waiting for updates"
    yield "µs a step", "In all", *own, "Updates, on either core"
    names = "DQN 64×64", "DQN 256×256", "PPO", "SAC 256×256"
    for name, part in zip(names, result["parts"].values(), strict=True):
        python = part["all"] - part["simulator"] - part["acting"] - part["waiting"]
        columns = part["all"], part["simulator"], part["acting"], python, part["waiting"]
        yield name, *(f"{each:,.0f}" for each in (*columns, part["learning"]))


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
