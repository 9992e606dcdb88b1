"""Small tasks that each show one system at work. The command line takes them as module:factory."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces


class Numbers(gymnasium.Env[Any, Any]):
    """The demo of `brain`: three numbers from [k, k + 1), and 1 for action k. It never ends."""

    observation_space = spaces.Box(1, 4, (3,), np.float32)
    action_space = spaces.Discrete(3, start=1)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        return self._draw(), {}

    def step(self, action: int) -> Any:
        reward = float(action == self._k)
        return self._draw(), reward, False, False, {}

    def _draw(self) -> Any:
        self._k = self.np_random.integers(1, 4)
        return (self._k + self.np_random.random(3)).astype(np.float32)


class Drift(gymnasium.Env[Any, Any]):
    """A dot crosses a torus, and the fourth step pays 1 for naming its direction, of four.

    Each frame shows it at a uniformly random place, so from any one frame the best is 0.25.
    """

    observation_space = spaces.Box(0, 255, (8, 8, 1), np.uint8)
    action_space = spaces.Discrete(4)
    _MOVES = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._start, self._direction = (
            self.np_random.integers(8, size=2),
            self.np_random.integers(4),
        )
        self._age = 0
        return self._picture(), {}

    def step(self, action: int) -> Any:
        self._age += 1
        ended = self._age == 4
        return self._picture(), float(ended and action == self._direction), ended, False, {}

    def _picture(self) -> Any:
        picture = np.zeros((8, 8, 1), np.uint8)
        picture[tuple((self._start + self._age * self._MOVES[self._direction]) % 8)] = 255
        return picture


class Cue(gymnasium.Env[Any, Any]):
    """Shows one of four cues, then five blanks, and pays 1 for naming the cue at the last."""

    observation_space = spaces.Box(0, 1, (4,), np.float32)
    action_space = spaces.Discrete(4)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._cue, self._age = self.np_random.integers(4), 0
        return np.eye(4, dtype=np.float32)[self._cue], {}

    def step(self, action: int) -> Any:
        self._age += 1
        ended = self._age == 6
        return np.zeros(4, np.float32), float(ended and action == self._cue), ended, False, {}


class Chase(gymnasium.Env[Any, Any]):
    """The action moves a red spot by up to a tenth of the picture, and a green one stands still.

    Each step costs the distance between them. It never ends.
    """

    observation_space = spaces.Box(0, 255, (24, 24, 3), np.uint8)
    action_space = spaces.Box(-1, 1, (2,), np.float32)
    _PIXELS = np.moveaxis(np.indices((24, 24)), 0, -1)[:, :, None] / 23

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._spots = self.np_random.random((2, 2))
        return self._picture(), {}

    def step(self, action: Any) -> Any:
        self._spots[0] = np.clip(self._spots[0] + 0.1 * action, 0, 1)
        distance = float(np.linalg.norm(self._spots[0] - self._spots[1]))
        return self._picture(), -distance, False, False, {}

    def _picture(self) -> Any:
        spots = 255 * np.exp(-200 * np.square(self._PIXELS - self._spots).sum(-1))
        return np.pad(spots, [(0, 0), (0, 0), (0, 1)]).astype(np.uint8)


def numbers() -> gymnasium.Env[Any, Any]:
    """Cut into stretches of 100 steps, so that a return is a percentage."""
    return gymnasium.wrappers.TimeLimit(Numbers(), 100)


def chase() -> gymnasium.Env[Any, Any]:
    """Over 20 steps, going straight there scores about -1.2, and standing still -10.6."""
    return gymnasium.wrappers.TimeLimit(Chase(), 20)


def small_catch() -> gymnasium.Env[Any, Any]:
    return gymnasium.make("tolman/Catch-v0", size=6)


def unrewarded_catch() -> gymnasium.Env[Any, Any]:
    return gymnasium.wrappers.TransformReward(gymnasium.make("tolman/Catch-v0"), lambda _: 0.0)


def rendered_catch() -> gymnasium.Env[Any, Any]:
    """Catch on 5×5 cells, as its RGB rendering of 80×80 pixels."""
    env = gymnasium.make("tolman/Catch-v0", size=5, render_mode="rgb_array")
    return gymnasium.wrappers.AddRenderObservation(env)


def minatar_breakout() -> gymnasium.Env[Any, Any]:
    """With its sticky actions and all six actions, as in MinAtar's paper."""
    from minatar.gym import BaseEnv

    return gymnasium.wrappers.TimeLimit(BaseEnv("breakout"), 10_000)


class BitFlip(gymnasium.Env):
    """Flip one bit a step, until all match the goal (Andrychowicz et al., 2017)."""

    def __init__(self, bits: int = 30) -> None:
        keys = "observation", "achieved_goal", "desired_goal"
        self.observation_space = spaces.Dict({key: spaces.MultiBinary(bits) for key in keys})
        self.action_space, self._bits = spaces.Discrete(bits), bits

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, self._goal = self.np_random.integers(2, size=(2, self._bits), dtype=np.int8)
        self._age = 0
        return self._observation(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._state[action] ^= 1
        self._age += 1
        reward = self.compute_reward(self._state, self._goal, {})
        arrived = reward == 0
        return (
            self._observation(),
            reward,
            arrived,
            self._age == self._bits,
            {"is_success": arrived},
        )

    def compute_reward(self, achieved: Any, desired: Any, info: Any) -> float:
        return -float((achieved != desired).any())

    def _observation(self) -> dict[str, Any]:
        state = self._state.copy()
        return {"observation": state, "achieved_goal": state, "desired_goal": self._goal}


class Order(gymnasium.Env):
    """One step: which product, and how much. The best pays 1, but only near its own amount.

    The others pay less, over a wider range. The season moves the best, and the amounts.
    """

    observation_space = spaces.Box(0, 1, (1,))

    def __init__(self, products: int = 5) -> None:
        parts = {"product": spaces.Discrete(products), "amount": spaces.Box(0, 100, ())}
        self.action_space = spaces.Dict(parts)
        self._amounts = 10 + 70 * (np.arange(products) * 0.618 % 1)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._season = self.np_random.random(1, np.float32)
        return self._season, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        product, season = action["product"], float(self._season[0])
        height, width = (1, 10) if product == 3 * (season > 0.5) else (0.7, 25)
        miss = (action["amount"] - self._amounts[product] - 10 * season) / width
        return self._season, float(height * np.exp(-(miss**2))), True, False, {}


class Keys(gymnasium.Env[Any, Any]):
    """Walk to three keys in turn, anywhere on a 12×12 grid, in 60 steps. Only the last one pays."""

    observation_space = spaces.Box(0, 11, (5,), np.float32)
    action_space = spaces.Discrete(4)
    _MOVES = np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._place, *self._keys = self.np_random.integers(12, size=(4, 2))
        self._found = self._age = 0
        return self._shown(), {}

    def step(self, action: int) -> Any:
        self._place, self._age = (self._place + self._MOVES[action]).clip(0, 11), self._age + 1
        self._found += (self._place == self._keys[self._found]).all()
        is_done = bool(self._found == len(self._keys))
        return self._shown(), float(is_done), is_done, self._age == 60, {"is_success": is_done}

    def _shown(self) -> Any:
        return np.float32([*self._place, *self._keys[min(self._found, 2)], self._found])

    @staticmethod
    def solve(obs: Any) -> int:
        return int(np.abs(obs[:2] + Keys._MOVES - obs[2:4]).sum(1).argmin())
