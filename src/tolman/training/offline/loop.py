"""The training loop that takes no steps: its clock counts updates."""

import logging
from typing import Any

import gymnasium
import numpy as np

from tolman.agent.runtime import Runtime
from tolman.data.episodes import Episodes
from tolman.envs.factory import EnvFactory
from tolman.spaces.descriptions import Spaces
from tolman.training.loop import Loop
from tolman.training.offline.estimate import estimate, in_words
from tolman.training.step_log import StepLog

_WORK_A_CALL, _MOST_UPDATES = 10**9, 50  # as in `JittedCore.work`


class NoEnv(gymnasium.Env[Any, Any]):
    """Stands where there is no environment. As an instance it has no copy to evaluate on."""

    def __init__(self, spaces: Spaces) -> None:
        self.observation_space, self.action_space = spaces


class OfflineLoop(Loop):
    def __init__(
        self, runtime: Runtime, env: EnvFactory, total: int, held_out: Episodes | None
    ) -> None:
        super().__init__(runtime, env, 1, total)
        self._held_out = held_out
        self._updates = min(max(_WORK_A_CALL // max(runtime.jitted.work, 1), 1), _MOST_UPDATES)

    def start(self, seed: int) -> None:
        self.runtime.compile_learning()

    def advance(self, until: int) -> StepLog:
        clock = self.runtime.clock
        end = min(until, (clock.steps // self._updates + 1) * self._updates)
        metrics = np.array(self.runtime.learn(end - clock.steps))
        clock.steps, clock.next_round = end, end + 1
        return StepLog.idle(end, 0, metrics, 1)

    def conclusions(self) -> list[dict[str, Any]]:
        if self._held_out is None or not self._held_out.spans:
            return []
        line = estimate(self.runtime, self._held_out)
        logging.getLogger("tolman").warning(in_words(line, self.runtime.settings.gamma))
        return [line]
