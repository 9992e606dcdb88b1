"""A lost-sales inventory problem (Zipkin, 2008), with the rules that a planner might use today.

tolman train examples/inventory.py:Inventory --minutes 2 --out runs/inventory
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

LARGEST_ORDER, DAYS = 15, 100


class Inventory(gymnasium.Env):
    """Each day: order, meet the demand from stock, and receive what was ordered earlier."""

    def __init__(
        self, demand: float = 5, lead_time: int = 4, holding_cost: float = 1, penalty: float = 9
    ) -> None:
        self.demand, self.lead_time = demand, lead_time
        self.holding_cost, self.penalty = holding_cost, penalty
        self.action_space = spaces.Discrete(LARGEST_ORDER + 1)
        self.observation_space = spaces.Dict(
            on_hand=spaces.Box(0, np.inf, (1,)),
            on_order=spaces.Box(0, LARGEST_ORDER, (lead_time - 1,)),
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, ...]:
        super().reset(seed=seed)
        usual = min(round(self.demand), LARGEST_ORDER)
        self.day, self.on_hand, self.on_order = 0, 2 * usual, [usual] * (self.lead_time - 1)
        return self.observation(), {}

    def step(self, action: int) -> tuple[Any, ...]:
        demand = int(self.np_random.poisson(self.demand))
        left, lost = max(self.on_hand - demand, 0), max(demand - self.on_hand, 0)
        arrived, *self.on_order = *self.on_order, int(action)
        self.day, self.on_hand = self.day + 1, left + arrived
        costs = {"holding_cost": self.holding_cost * left, "shortage_cost": self.penalty * lost}
        return self.observation(), -sum(costs.values()), False, self.day == DAYS, costs

    def observation(self) -> dict[str, np.ndarray]:
        return {
            "on_hand": np.array([self.on_hand], np.float32),
            "on_order": np.array(self.on_order, np.float32),
        }


def base_stock(obs: dict[str, np.ndarray], level: int = 28, cap: int = LARGEST_ORDER) -> int:
    """Orders what brings the stock, on hand and on order, up to a level."""
    return int(np.clip(level - obs["on_hand"].sum() - obs["on_order"].sum(), 0, cap))


def capped_base_stock(obs: dict[str, np.ndarray]) -> int:
    """Never orders much at once, which is close to the best that can be done (Xin, 2021)."""
    return base_stock(obs, level=29, cap=5)
