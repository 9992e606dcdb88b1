"""The other presets at work, beside random play. `python -m benchmarks.systems SECTION`."""

import json
import sys
import time
from statistics import fmean

import numpy as np

import tolman
from benchmarks.learning import Task, learn
from benchmarks.processes import Result
from tolman.envs.factory import EnvFactory

OWN = "benchmarks.tasks"
GREEDY = {"epsilon_frozen": 0}
# The classic agents for Atari, with their horizons and convolutions scaled down to Catch.
SCALED = GREEDY | {"convs": [(16, 3, 1)], "warmup": 500, "epsilon_steps": 5000}
SCALED |= {"replay_size": 10_000}
SHALLOW = {"network": "resnet18", "frame_size": 32, "train_every": 8, "learning_rate": 3e-4}


def three(env: str, steps: int | None, preset: str, **settings: object) -> Task:
    return Task(env, steps, None, preset, settings, seeds=3)


SYSTEMS = {
    "brain": [
        Task(f"{OWN}:numbers", 5_000, 90, "brain"),
        three("tolman/Forage-v0", None, "brain"),
    ],
    "minatar": [three(f"{OWN}:minatar_breakout", 700_000, "dqn")._replace(target=10)],
    "field": [three(f"{OWN}:minatar_breakout", 200_000, "field")],
    "features": [three(f"{OWN}:rendered_catch", 4_000, "features", **GREEDY)],
    "resnet": [three(f"{OWN}:rendered_catch", 4_000, "resnet", **SHALLOW, **GREEDY)],
    "convlstm": [
        three(f"{OWN}:Drift", 10_000, "convlstm", **GREEDY),
        three(f"{OWN}:Drift", 10_000, "convlstm", history=1, **GREEDY)._replace(seeds=1),
    ],
    "classics": [
        three(f"{OWN}:small_catch", 20_000, "dqn-nips", **SCALED),
        *(
            three(f"{OWN}:small_catch", 20_000, preset, target_every=250, **SCALED)
            for preset in ("dqn-nature", "double-dueling", "dqn-graves")
        ),
        three("CartPole-v1", 50_000, "rainbow"),
        three("Pendulum-v1", 20_000, "ddpg"),
    ],
    "chase": [three(f"{OWN}:chase", 10_000, "drq")],
    "clamp": [Task("CartPole-v0", 50_000, 195, "dqn-clamp")],
    "a3c": [
        three("tolman/CartPole-v0", 300_000, "a3c"),
        three(f"{OWN}:Cue", 200_000, "a3c-lstm"),
    ],
}


def at_random(env: str, episodes: int = 200) -> float:
    with EnvFactory(env) as factory:
        game, returns = factory.example, [0.0] * episodes
        game.action_space.seed(0)
        for episode in range(episodes):
            game.reset(seed=episode)
            ends = [False]
            while not any(ends):
                _, reward, *ends, _ = game.step(game.action_space.sample())
                returns[episode] += float(reward)
    return fmean(returns)


def deepest_losses(updates: int = 30) -> list[float]:
    """ResNet-152 on one batch of 16 rendered steps of random play that ended their episodes."""
    with EnvFactory(f"{OWN}:rendered_catch") as factory:
        game, rows = factory.example, []
        game.action_space.seed(0)
        obs, _ = game.reset(seed=0)
        while len(rows) < 16:
            action = game.action_space.sample()
            following, reward, ended, *_ = game.step(action)
            rows += [(obs, action, reward, following, ended)] * ended
            obs = game.reset()[0] if ended else following
    spaces = game.observation_space, game.action_space
    agent = tolman.Agent(*spaces, preset="resnet", frame_size=32, replay_size=100)
    return [agent.learn(*map(np.array, zip(*rows, strict=True))) for _ in range(updates)]


def timed(task: Task, seed: int) -> Result:
    started = time.process_time()
    result = learn(task, seed)
    del result["curve"]
    return result | {"cpu_seconds": time.process_time() - started}


if __name__ == "__main__":
    tolman.tune_process(cache=False)
    tasks = SYSTEMS[sys.argv[1]]
    results: Result = {
        "tasks": [[timed(task, seed) for seed in range(task.seeds)] for task in tasks],
        "random": [at_random(task.env) for task in tasks],
    }
    if sys.argv[1] == "resnet":
        results["deepest_losses"] = deepest_losses()
    print(json.dumps(results))
