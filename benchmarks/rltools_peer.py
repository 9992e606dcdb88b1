"""One run of RLtools' SAC at its defaults, in the peers' environment. Prints one JSON object.

It has a process of its own, since its MKL does not load beside PyTorch's.
"""

import json
import sys
import time

import gymnasium
import numpy as np
from rltools import SAC

from benchmarks.cases import PEER


def pendulum(seed: int) -> gymnasium.Env:
    env = gymnasium.wrappers.RescaleAction(gymnasium.make(PEER["rltools"]["env"]), -1, 1)
    env.reset(seed=seed)
    return env


if __name__ == "__main__":
    seed = int(sys.argv[1])
    sac = SAC(lambda: pendulum(seed), enable_evaluation=False, STEP_LIMIT=PEER["rltools"]["steps"])
    state, started = sac.State(seed), time.time()
    while not state.step():
        pass
    seconds, env, total = time.time() - started, pendulum(1000 + seed), 0.0
    for _ in range(100):
        (obs, _), ends = env.reset(), [False]
        while not any(ends):
            obs, reward, *ends, _ = env.step(np.array(state.action(obs), np.float32))
            total += reward
    print(json.dumps({"seed": seed, "learning": seconds, "score": total / 100}))
