"""Final scores over several seeds. `python -m benchmarks.learning SECTION`."""

import json
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np

import tolman
from benchmarks.processes import Result, thin

HOVER = "tolman/Hover-v0"
POSITION_ONLY = "popgym:popgym-PositionOnlyCartPoleEasy-v0"
# Means of ten seeds after 100,000 steps on the v4 tasks, from the results published with SimbaV2.
PUBLISHED_SAC = {"HalfCheetah-v5": 6156, "Hopper-v5": 1103, "Walker2d-v5": 690}
PUBLISHED_SAC |= {"Ant-v5": 747, "Humanoid-v5": 632}
ABLATIONS: dict[tuple[str, int, str], list[dict[str, Any]]] = {
    ("HalfCheetah-v5", 25_000, "sac"): [
        {"batch_norm": False},
        {"unit_weights": False},
        {"n_step": 3},
        {"hidden": 2 * [64], "actor_hidden": 2 * [64]},
        {"temperature": 1},
    ],
    ("MountainCarContinuous-v0", 10_000, "sac"): [{"exploration": "epsilon"}],
    ("Reacher-v5", 10_000, "sac"): [{"gamma": 0.99}],
    ("Acrobot-v1", 400_000, "dqn"): [{"n_step": 5}],
}


class Task(NamedTuple):
    env: str
    steps: int | None
    target: float | None
    preset: str | None = None
    settings: Mapping[str, Any] = {}
    episodes: int = 100
    seeds: int = 5


TASKS = {
    "defaults": [
        Task("Acrobot-v1", 100_000, -85),
        Task("MountainCar-v0", 120_000, -105),
        Task("LunarLander-v3", 100_000, 155),
    ],
    "policies": [
        Task("CartPole-v1", 100_000, 475, "ppo"),
        Task("CartPole-v1", 500_000, 475, "a2c"),
        Task("CartPole-v1", 1_000_000, 450, "reinforce"),
    ],
    "continuous": [
        Task("Pendulum-v1", 20_000, -165, "td3", episodes=200),
        Task("LunarLanderContinuous-v3", 300_000, 200, "td3"),
        Task("Pendulum-v1", 10_000, -165, episodes=200, seeds=3),
        Task("MountainCarContinuous-v0", 10_000, 93, seeds=3),
        Task("LunarLanderContinuous-v3", 60_000, 200, seeds=3),
    ],
    "mujoco": [
        Task(env, 100_000, score, episodes=20, seeds=1) for env, score in PUBLISHED_SAC.items()
    ],
    "ablations": [
        Task(env, steps, None, preset, settings, episodes=20 if "v5" in env else 100, seeds=2)
        for (env, steps, preset), changes in ABLATIONS.items()
        for settings in ({}, *changes)
    ],
    "recurrence": [
        Task(
            POSITION_ONLY,
            100_000,
            0.9 if recurrent else None,
            preset,
            {"recurrent": True} if recurrent else {},
        )
        for preset in ("dqn", "ppo")
        for recurrent in (True, False)
    ],
    "hover": [Task(HOVER, None, None, "ddpg-inverting", episodes=10)],
}
PILOTS: dict[str, Callable[[Any], Any]] = {
    "A PD controller": lambda obs: (3 * obs[:2] + 2.5 * obs[3:5]) * [-1, 1],
    "Doing nothing": lambda _: np.zeros(2),
}


def short(env: str) -> str:
    return env.rpartition(":")[2].removeprefix("popgym-")


def learn(task: Task, seed: int) -> Result:
    curve: list[tuple[float, ...]] = []

    def note(event: tolman.Event) -> None:
        if event.kind == "episode":
            curve.append((event.step, event.metrics["return"]))

    settings = {"preset": task.preset, "eval_every": 0, **task.settings}
    agent = tolman.train(task.env, steps=task.steps, seed=seed, callback=note, **settings)
    score = tolman.evaluate(agent, task.env, episodes=task.episodes, seed=1000 + seed)
    result = {"seed": seed, "preset": agent.preset, "steps": agent.steps, "score": score.mean}
    if task.env == HOVER:
        result["lengths"] = score.lengths.tolist()
    print(task.env, task.settings, result, file=sys.stderr, flush=True)
    return result | {"curve": thin(curve)}


def fly(pilot: Callable[[Any], Any], episodes: int = 10) -> Result:
    env, total, lengths = gymnasium.make(HOVER), 0.0, [0] * episodes
    for episode in range(episodes):
        (obs, _), ends = env.reset(seed=episode), [False]
        while not any(ends):
            obs, reward, *ends, _ = env.step(np.clip(pilot(obs), -1, 1).astype(np.float32))
            total += float(reward)
            lengths[episode] += 1
    return {"score": total / episodes, "lengths": lengths}


if __name__ == "__main__":
    tolman.tune_process(cache=False)
    section = sys.argv[1]
    runs = [[learn(task, seed) for seed in range(task.seeds)] for task in TASKS[section]]
    results: Result = {"tasks": runs}
    if section == "hover":
        results["pilots"] = {name: fly(pilot) for name, pilot in PILOTS.items()}
    print(json.dumps(results))
