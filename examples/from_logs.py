"""Offline RL: a policy from the logs of a careless planner, which is better than that planner.

python examples/from_logs.py
"""

from typing import Any

import numpy as np
from inventory import LARGEST_ORDER, Inventory, base_stock

import tolman

rng = np.random.default_rng(0)
COLUMNS = "observations", "actions", "rewards", "terminations", "truncations"


def careless(obs: dict[str, np.ndarray]) -> int:
    """Follows the rule, but on three days in ten orders any amount."""
    return int(rng.integers(LARGEST_ORDER + 1)) if rng.random() < 0.3 else base_stock(obs)


def make_logs(episodes: int) -> dict[str, list[Any]]:
    """In real use these come from your records: a row for each step, in the order of time."""
    env, rows = Inventory(), []
    for seed in range(episodes):
        (obs, _), truncated = env.reset(seed=seed), False
        while not truncated:
            following, reward, terminated, truncated, _ = env.step(order := careless(obs))
            rows.append((obs, order, reward, terminated, truncated))
            obs = following
    return dict(zip(COLUMNS, map(list, zip(*rows, strict=True)), strict=True))


if __name__ == "__main__":
    agent = tolman.fit(make_logs(300))  # it never sees the environment
    for name, policy in {"The planner": careless, "The fitted policy": agent}.items():
        print(f"{name}: {tolman.evaluate(policy, Inventory).mean:.0f}")
