"""Tells the user of an observation or a reward that is out of all proportion to earlier ones."""

import math

import numpy as np

from tolman.errors import EnvError, Warnings
from tolman.experience import AnyArray
from tolman.maths.returns import WIDEST_REWARD_GAP
from tolman.spaces.layout import Layout

_LARGEST_REWARD = float(np.finfo(np.float32).max)
_WIDEST_OBSERVATION_GAP = 100
_FEWEST_CALLS = 100  # before the largest so far means something


class Outliers:
    """Compares the norms of whole batches, which are the cheapest to find at every step."""

    def __init__(self, layout: Layout, warnings: Warnings) -> None:
        self._reals = [field for field, _ in layout.leaves if field.kind == "real"]
        self._warnings, self._calls = warnings, 0
        self._largest_reward = self._largest_observation = 0.0

    def check_reward(self, reward: np.ndarray, step: int) -> None:
        """Raises unless all of [B] are finite."""
        self._calls += 1
        if (size := math.hypot(*reward.tolist())) <= self._largest_reward:
            return
        for bad in reward[~(np.abs(reward) <= _LARGEST_REWARD)]:
            raise EnvError(
                f"At step {step:,} the reward is {bad}. "
                "The environment must give numbers that are finite in float32."
            )
        if self._stands_out(size, WIDEST_REWARD_GAP * self._largest_reward):
            self._warnings.once(
                "reward outlier",
                f"At step {step:,} the reward is {max(reward, key=abs):.6g}, over "
                f"{WIDEST_REWARD_GAP:,} times any before. If that outlier is a fault, correct the "
                "environment. While such rewards are rare, normalize_rewards=true clips them.",
            )
        self._largest_reward = min(size, _LARGEST_REWARD)

    def check_observation(self, vector: AnyArray, step: int) -> None:
        if (size := math.sqrt(np.vdot(vector, vector))) <= self._largest_observation:
            return
        limit, self._largest_observation = _WIDEST_OBSERVATION_GAP * self._largest_observation, size
        for field in self._reals:
            values = np.asarray(vector[:, field.place])
            if self._stands_out(abs(value := float(values.flat[np.abs(values).argmax()])), limit):
                self._warnings.once(
                    "observation outlier",
                    f"At step {step:,} {field.name} holds {value:.6g}, over "
                    f"{_WIDEST_OBSERVATION_GAP} times any number before. If that outlier is a "
                    "fault, correct the environment. With normalize=true it does no harm.",
                )

    def _stands_out(self, size: float, limit: float) -> bool:
        return self._calls > _FEWEST_CALLS and size > limit > 0
