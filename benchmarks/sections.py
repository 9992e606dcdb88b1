"""The benchmark's sections. Each takes the peers' interpreter and gives its raw results."""

import json
import os
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from itertools import product

from benchmarks import loop, offline, suite
from benchmarks.cases import tolman_arguments
from benchmarks.learning import TASKS
from benchmarks.processes import (
    ROOT,
    SB3,
    SBX,
    Result,
    best_threads,
    output_of,
    run_peer,
    run_tolman,
)
from benchmarks.systems import SYSTEMS
from benchmarks.teams import CONTESTS

_TURNS = int(os.environ.get("TURNS", 3))  # of each side of a comparison


def inside(*call: str) -> Result:
    result: Result = json.loads(output_of(sys.executable, "-m", "benchmarks.inside", *call))
    print(*call, result, flush=True)
    return result


def compression(_: str) -> Result:
    """The steps a second in training, as compressed and plain runs take turns."""
    rates: Result = defaultdict(lambda: defaultdict(list))
    runs = {"atari-fast": 20_000, "dqn-nature": 2_000}
    as_in_a_long_run = {"atari-fast": ("train_every=8", "num_envs=32")}
    for (preset, steps), seed, choice in product(runs.items(), range(2), ("never", "always")):
        settings = f"compress_images={choice}", "warmup=500", "eval_every=0", "log_every=500"
        more = "replay_size=20k", *as_in_a_long_run.get(preset, ())
        options = [f"--set={setting}" for setting in (*settings, *more)]
        command = ["ALE/Breakout-v5", "--preset", preset, "--steps", str(steps), *options]
        # A compressed run compiles its update after the first line, and a plain one before.
        rates[preset][choice].append(run_tolman(command, seed, untimed_lines=1)["rate"])
    return {"rates": rates}


def same_settings(peers: str, case: str, libraries: list[str], **more: list[str]) -> Result:
    """A seed for each turn. The sides alternate, so that a slow spell of the machine hits all.

    `more` gives other runs of Tolman to take a turn, by the prefix of their results.
    """
    threads = {library: best_threads(peers, library, case) for library in libraries}
    result: Result = defaultdict(list)
    for seed in range(_TURNS):
        for library in libraries:
            result[library].append(run_peer(peers, library, case, seed, threads[library]))
        for prefix, arguments in {"": tolman_arguments(case), **more}.items():
            with tempfile.TemporaryDirectory() as cache:
                for name, episodes in (("cold", 100 if prefix else 0), ("warm", 0)):
                    run = run_tolman(arguments, seed, episodes=episodes, cache=cache)
                    result[prefix + name].append(run)
    return result


def cartpole(peers: str) -> Result:
    default = ["CartPole-v1", "--steps", "50k"]
    result = same_settings(peers, "zoo", [SB3, SBX], default_=default)
    result["default_cold"] += [
        run_tolman(default, seed, episodes=100) for seed in range(_TURNS, 10)
    ]
    return result


def small(peers: str) -> Result:
    return same_settings(peers, "small", [SB3]) | inside("act")


def nature(peers: str) -> Result:
    return same_settings(peers, "nature", [SB3]) | inside("nature_floor")


def ppo(peers: str) -> Result:
    default = ["CartPole-v1", "--steps", "100k", "--preset", "ppo"]
    return same_settings(peers, "ppo", [SB3], default_=default)


def rltools(peers: str) -> Result:
    result: Result = defaultdict(list)
    for seed in range(3):
        printed = output_of(peers, "-m", "benchmarks.rltools_peer", seed)
        result["rltools"].append(json.loads(printed.splitlines()[-1]))
        result["cold"].append(run_tolman(tolman_arguments("rltools"), seed, episodes=100))
    return result


def apart(module: str, *names: str) -> Callable[[str], Result]:
    return lambda _: json.loads(output_of(sys.executable, "-m", f"benchmarks.{module}", *names))


def on_ray(name: str) -> Callable[[str], Result]:
    command = ROOT / ".ci" / "loopback-only", sys.executable, "-m", "benchmarks.distributed", name
    return lambda _: json.loads(output_of(*command).splitlines()[-1])


SECTIONS: dict[str, Callable[[str], Result]] = {
    "suite": suite.section,
    "offline": offline.section,
    "cartpole": cartpole,
    "small": small,
    "nature": nature,
    "a2c": lambda peers: same_settings(peers, "a2c", [SB3]),
    "ppo": ppo,
    "ddpg": lambda peers: same_settings(peers, "ddpg", [SB3]),
    "sac": lambda peers: same_settings(peers, "sac", [SB3, SBX]),
    "rltools": rltools,
    "loop": loop.section,
    **{name: apart("learning", name) for name in TASKS},
    **{name: apart("teams", name) for name in CONTESTS},
    **{name: apart("systems", name) for name in SYSTEMS},
    "imitation": apart("imitating", "imitation"),
    "inventory": apart("inventory"),
    "trading": apart("trading", "trading"),
    "serve": apart("serving", "serve"),
    "workers": on_ray("workers"),
    "scaling": on_ray("scaling"),
    "compiled": lambda _: inside("compiled"),
    "memory": lambda _: {"games": {g: inside("memory", g) for g in ("pong", "breakout")}},
    "compression": compression,
    "faults": apart("faults"),
    "endurance": apart("endurance"),
}
