"""Tiny environments with nested actions, goals, text, grids and sets."""

import gymnasium
import numpy as np
from gymnasium import spaces

MIXED = spaces.Dict(
    amount=spaces.Box(0, 10, (2,)),
    how=spaces.Tuple((spaces.Discrete(3, start=1), spaces.MultiBinary(1))),
)
RICH = spaces.Dict(
    board=spaces.Box(0, 255, (5, 5, 3), np.uint8),
    note=spaces.Text(9, charset="abc "),
    things=spaces.Sequence(spaces.Dict(kind=spaces.Discrete(2), place=spaces.Box(-1, 1, (2,)))),
)


class Sampled(gymnasium.Env):
    """Shows samples of `RICH`, and insists on actions of `MIXED` that its mask allows."""

    def __init__(self):
        self.observation_space, self.action_space = spaces.Dict(RICH.spaces), MIXED

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._age = 0
        return self._shown()

    def step(self, action):
        assert MIXED.contains(action)
        assert action["how"][0] != 2
        self._age += 1
        observation, info = self._shown()
        return observation, float(action["amount"][0]), False, self._age == 3, info

    def _shown(self):
        RICH.seed(int(self.np_random.integers(1000)))
        return RICH.sample(), {"action_mask": {"how": (np.int8([1, 0, 1]), None)}}


class Walker(gymnasium.Env):
    """Walks 1, 2, 3... towards a goal that it never reaches. The nth step also costs n / 100."""

    observation_space = spaces.Dict(
        {key: spaces.Box(0, 99, (1,)) for key in ("observation", "achieved_goal", "desired_goal")}
    )
    action_space = spaces.Discrete(2)

    def __init__(self, length=12, goal=99, crashes=False):
        self._length, self._goal, self._crashes, self._info = length, goal, crashes, {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._place = 0
        return self._observation(), {}

    def step(self, action):
        self._place += 1
        self._info["cost"] = self._place / 100  # the same dict at each step
        observation, is_over = self._observation(), self._place == self._length
        reward = Walker.compute_reward(self, self._place, self._goal, self._info)
        crashed = is_over and self._crashes
        return observation, reward - 5 * crashed, crashed, is_over, self._info

    def compute_reward(self, achieved, desired, info):
        return -float(np.any(achieved != desired)) - info["cost"]

    def _observation(self):
        here, goal = np.float32([self._place]), np.float32([self._goal])
        return {"observation": here, "achieved_goal": here, "desired_goal": goal}
