"""One run of Stable-Baselines3 or SBX, in their environment. Prints one JSON object."""

import json
import sys
import time
import timeit
from importlib import import_module
from typing import Any

import gymnasium
import numpy as np
import torch
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecFrameStack

from benchmarks.cases import PEER, ZOO


def run(library: str, case: str, seed: int, threads: int, steps: int) -> dict[str, Any]:
    torch.set_num_threads(threads)
    settings = dict(PEER[case])
    name, hidden, budget = (settings.pop(key) for key in ("env", "hidden", "steps"))
    agent = getattr(import_module(library), settings.pop("algorithm", "DQN"))
    if case == "ppo":  # the Zoo lets both fall linearly
        for key in ("learning_rate", "clip_range"):
            settings[key] = lambda left, start=settings[key]: left * start
    if case == "ddpg":
        settings["action_noise"] = NormalActionNoise(np.zeros(1), np.full(1, 0.1))
    env: Any
    if case == "nature":
        import_module("ale_py")
        env = VecFrameStack(make_atari_env("PongNoFrameskip-v4", seed=seed), 4)
        model = agent("CnnPolicy", env, seed=seed, **settings)
    else:
        env = make_vec_env(name, settings.pop("n_envs", 1), seed=seed)
        policy = {"net_arch": hidden, **settings.pop("policy_kwargs", {})}
        model = agent("MlpPolicy", env, seed=seed, policy_kwargs=policy, **settings)
    started = time.time()
    result: dict[str, Any] = {"started": started, "warming_up": 0}

    def note_warm_up(*_: object) -> bool:
        if model.num_timesteps <= settings["learning_starts"]:
            result["warming_up"] = time.time() - started
        return True

    model.learn(steps or budget, callback=note_warm_up if case in ZOO else None)
    result["finished"] = time.time()
    if case != "nature" and not steps:
        result["episodes"] = sorted(
            (monitor.t_start + seconds, total)
            for monitor in env.envs
            for seconds, total in zip(monitor.episode_times, monitor.episode_returns, strict=True)
        )
        obs = env.reset()[0]
        calls = timeit.repeat(lambda: model.predict(obs, deterministic=True), number=500, repeat=9)
        result["act_seconds"] = sorted(calls)[4] / 500
        if case in ("zoo", "ppo"):
            result["score"] = evaluate_policy(model, Monitor(gymnasium.make(name)), 100)[0]
    return result


if __name__ == "__main__":
    print(json.dumps(run(sys.argv[1], sys.argv[2], *map(int, sys.argv[3:])), default=float))
