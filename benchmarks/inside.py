"""Measurements from inside one process. `python -m benchmarks.inside NAME` prints JSON."""

import itertools
import json
import resource
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import ale_py
import gymnasium
import jax
import numpy as np

import tolman

_RECORDED = 5_000


def seconds(call: Callable[[], object], number: int) -> float:
    call()
    return median(timeit.repeat(call, number=number, repeat=9)) / number


def peak_bytes() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def act() -> dict[str, float]:
    agent = tolman.train("CartPole-v1", steps=1000)
    obs = np.zeros(4, np.float32)
    return {"act_seconds": seconds(lambda: agent.act(obs), 500)}


def memory(game: str) -> dict[str, float]:
    """Fills a replay buffer of 1M frames through the public calls, with a game's, over and over."""
    num_envs, size = 250, 1_000_000
    games = ale_py.AtariVectorEnv(game, num_envs=1, stack_num=1)
    games.reset(seed=0)
    actions = np.random.default_rng(0).integers(games.single_action_space.n, size=(_RECORDED, 1))
    frames = np.reshape([games.step(action)[0] for action in actions], (-1, num_envs, 84, 84))
    spaces = gymnasium.spaces.Box(0, 255, (84, 84), np.uint8), games.single_action_space
    settings = {"warmup": 2 * size, "num_envs": num_envs, "train_every": num_envs}
    settings |= {"convs": [(1, 12, 12)], "hidden": [1]}  # so that acting takes no time
    agent = tolman.Agent(*spaces, preset="dqn-nature", **settings)
    recorded = itertools.cycle(frames)

    def step() -> None:
        agent.batch.act(next(recorded))
        agent.batch.observe(None, 0.0)

    step()
    result: dict[str, float] = {"empty_bytes": peak_bytes()}
    while agent.steps < size + 5 * num_envs:
        step()
    result["full_bytes"] = peak_bytes()
    with tempfile.TemporaryDirectory() as folder:
        for name in ("first_save_seconds", "next_save_seconds"):
            started = time.perf_counter()
            agent.save(folder)
            result[name] = time.perf_counter() - started
            result.setdefault("file_bytes", sum(f.stat().st_size for f in Path(folder).iterdir()))
            step()
    return result | {"peak_bytes": peak_bytes()}


def nature_floor() -> dict[str, float]:
    """One Nature update, beside the time that its products would take at a big product's rate."""
    products = [20 * 20 * 256 * 32, 9 * 9 * 512 * 64, 7 * 7 * 576 * 64, 3136 * 512]
    # Two forward passes and two products backward; the first layer needs no input gradient.
    operations = 2 * 32 * (4 * sum(products) - products[0])
    square, multiply = jax.numpy.ones((1024, 1024)), jax.jit(lambda a: a @ a)
    rate = 2 * 1024**3 / seconds(lambda: multiply(square).block_until_ready(), 5)
    settings = {"optimizer": "adam", "momentum": 0, "max_grad_norm": 10, "replay_size": 1000}
    runtime = tolman.train(
        "ALE/Pong-v5", preset="dqn-nature", steps=300, warmup=300, **settings
    )._runtime

    def update() -> None:
        jax.block_until_ready(runtime.learn(1))

    return {"rate": rate, "floor_seconds": operations / rate, "update_seconds": seconds(update, 10)}


def compiled() -> dict[str, Any]:
    """Steps a second of each loop: the median of the last three quarters of a run."""
    task = gymnasium.make("tolman/CartPole-v0").unwrapped.compiled  # type: ignore[attr-defined]
    loops = {
        "compiled": "tolman/CartPole-v0",
        "host": "CartPole-v1",
        "adapter": lambda: gymnasium.Wrapper(task.to_gymnasium()),
    }
    light = {"hidden": (32, 32), "num_envs": 16, "batch_size": 32, "train_every": 16}
    result: dict[str, Any] = {}
    for name, settings in {"light": light, "default": {}}.items():
        for loop, env in loops.items():
            marks: list[tuple[float, int]] = []

            def mark(event: tolman.Event, marks: list[tuple[float, int]] = marks) -> None:
                if event.kind == "learning":
                    marks.append((time.perf_counter(), event.step))

            steps = 400_000 if (name, loop) == ("light", "compiled") else 50_000
            tolman.train(
                env, steps=steps, callback=mark, eval_every=0, log_every=steps // 4, **settings
            )
            times, counts = np.diff(marks, axis=0).T
            result[f"{name}_{loop}"] = float(np.median(counts / times))
    return result


if __name__ == "__main__":
    tolman.tune_process(cache=False)
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
