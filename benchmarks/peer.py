"""One run of Stable-Baselines3 or SBX, in their environment. Prints one JSON object."""

import json
import sys
import time
import timeit
from importlib import import_module
from typing import Any

import gymnasium
import torch
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecFrameStack

from benchmarks.cases import PEER


def run(library: str, case: str, seed: int, threads: int, steps: int) -> dict[str, Any]:
    torch.set_num_threads(threads)
    settings = dict(PEER[case])
    name, hidden, budget = (settings.pop(key) for key in ("env", "hidden", "steps"))
    dqn = import_module(library).DQN
    env: Any
    if case == "nature":
        import_module("ale_py")
        env = VecFrameStack(make_atari_env("PongNoFrameskip-v4", seed=seed), 4)
        model = dqn("CnnPolicy", env, seed=seed, **settings)
    else:
        env = Monitor(gymnasium.make(name))
        model = dqn("MlpPolicy", env, seed=seed, policy_kwargs={"net_arch": hidden}, **settings)
    started = time.time()
    model.learn(steps or budget)
    result: dict[str, Any] = {"started": started, "finished": time.time()}
    if case != "nature" and not steps:
        times = [env.t_start + seconds for seconds in env.get_episode_times()]
        result["episodes"] = list(zip(times, env.get_episode_rewards(), strict=True))
        obs, _ = env.reset()
        calls = timeit.repeat(lambda: model.predict(obs, deterministic=True), number=500, repeat=9)
        result["act_seconds"] = sorted(calls)[4] / 500
        if case == "zoo":
            result["score"] = evaluate_policy(model, Monitor(gymnasium.make(name)), 100)[0]
    return result


if __name__ == "__main__":
    print(json.dumps(run(sys.argv[1], sys.argv[2], *map(int, sys.argv[3:])), default=float))
