"""d3rlpy's IQL at its defaults, on an `.npz` of logs. It runs in an environment of its own."""

import json
import sys
import time

import d3rlpy
import gymnasium
import numpy as np

UPDATES = 20_000

if __name__ == "__main__":
    started, logs = time.time(), np.load(sys.argv[1])
    jumps = (logs["next_observations"] != np.roll(logs["observations"], -1, 0)).any(1)
    cut = jumps & ~logs["terminations"]
    steps = (logs[name].astype(np.float32) for name in ("observations", "actions", "rewards"))
    dataset = d3rlpy.dataset.MDPDataset(*steps, logs["terminations"], cut)
    d3rlpy.seed(0)
    scalers = {
        "observation_scaler": d3rlpy.preprocessing.StandardObservationScaler(),
        "reward_scaler": d3rlpy.preprocessing.ReturnBasedRewardScaler(multiplier=1000.0),
    }
    iql = d3rlpy.algos.IQLConfig(**scalers).create()
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    iql.fit(dataset, UPDATES, UPDATES, **quiet)
    seconds = time.time() - started
    score = d3rlpy.metrics.evaluate_qlearning_with_environment(iql, gymnasium.make(sys.argv[2]), 20)
    print(json.dumps({"updates": UPDATES, "seconds": seconds, "score": score}))
