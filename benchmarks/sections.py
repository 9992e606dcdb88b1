"""The benchmark's sections. Each takes the peers' interpreter and gives its raw results."""

import json
import sys
import tempfile
from collections.abc import Callable

from benchmarks.cases import tolman_arguments
from benchmarks.processes import Result, best_threads, output_of, run_peer, run_tolman

SB3, SBX = "stable_baselines3", "sbx"
NO_STICKY = ["--env-arg", "repeat_action_probability=0"]
VECTOR_TASKS = {
    "Acrobot-v1": "100k",
    "MountainCar-v0": "120k",
    "LunarLander-v3": "100k",
}


def inside(name: str) -> Result:
    result: Result = json.loads(output_of(sys.executable, "-m", "benchmarks.inside", name))
    print(name, result, flush=True)
    return result


def same_settings(peers: str, case: str, libraries: list[str], episodes: int = 0) -> Result:
    """Three seeds, the sides taking turns, so that a slow spell of the machine hits all."""
    threads = {library: best_threads(peers, library, case) for library in libraries}
    result: Result = {name: [] for name in (*libraries, "cold", "warm")}
    for seed in range(3):
        for library in libraries:
            result[library].append(run_peer(peers, library, case, seed, threads[library]))
        for name, run in cold_and_warm(tolman_arguments(case), seed, episodes).items():
            result[name].append(run)
    return result


def cold_and_warm(arguments: list[str], seed: int, episodes: int) -> Result:
    with tempfile.TemporaryDirectory() as cache:
        cold = run_tolman(arguments, seed, episodes=episodes, cache=cache)
        return {"cold": cold, "warm": run_tolman(arguments, seed, cache=cache)}


def cartpole(peers: str) -> Result:
    result = same_settings(peers, "zoo", [SB3, SBX], episodes=100)
    runs = [cold_and_warm(["CartPole-v1", "--steps", "50k"], seed, 100) for seed in range(10)]
    return result | {f"default_{name}": [run[name] for run in runs] for name in ("cold", "warm")}


def small(peers: str) -> Result:
    return same_settings(peers, "small", [SB3]) | inside("act")


def nature(peers: str) -> Result:
    return same_settings(peers, "nature", [SB3]) | inside("nature_floor")


def defaults(_: str) -> Result:
    return {
        env: [run_tolman([env, "--steps", steps], seed, episodes=100) for seed in range(5)]
        for env, steps in VECTOR_TASKS.items()
    }


def atari(arguments: list[str], seeds: int) -> Callable[[str], Result]:
    return lambda _: {"runs": [run_tolman(arguments, seed, episodes=30) for seed in range(seeds)]}


SECTIONS: dict[str, Callable[[str], Result]] = {
    "cartpole": cartpole,
    "small": small,
    "nature": nature,
    "defaults": defaults,
    "compiled": lambda _: inside("compiled"),
    "memory": lambda _: inside("memory"),
    "pong": atari(["ALE/Pong-v5", *NO_STICKY], 3),
    "pong-sticky": atari(["ALE/Pong-v5"], 1),
    "breakout": atari(["ALE/Breakout-v5", *NO_STICKY, "--steps", "700k"], 1),
}
