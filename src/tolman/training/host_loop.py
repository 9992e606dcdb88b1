"""The training loop for environments that run in Python."""

import time
from contextlib import ExitStack

import numpy as np

from tolman.agent.collectors import Collectors
from tolman.envs.factory import EnvFactory
from tolman.experience import AnyArray
from tolman.training.loop import Loop
from tolman.training.step_log import StepLog, env_seeds, within_budget

_LONGEST_STRETCH = 0.2  # seconds


class HostLoop(Loop):
    def __init__(
        self, collectors: Collectors, env: EnvFactory, total: int, owned: ExitStack
    ) -> None:
        """`owned` closes the environments."""
        spec, settings = collectors.runtime.spec, collectors.runtime.settings
        options = settings.max_episode_steps, settings.life_loss, settings.env_processes
        self._envs = owned.enter_context(
            env.parallel(spec.layout, settings.num_envs, spec.atari, *options)
        )
        super().__init__(collectors.runtime, env, self._envs.num_envs, total)
        self.collector = collectors.start_recording(self._envs.streams)
        self._metrics: AnyArray = self.runtime.core.no_metrics

    def start(self, seed: int) -> None:
        if self.runtime.clock.next_round <= self.total:
            self.runtime.compile_learning()
        self._envs.reset(env_seeds(self._envs.streams, seed, 3, self.runtime.clock.steps))

    def advance(self, until: int) -> StepLog:
        envs, collector, clock = self._envs, self.collector, self.runtime.clock
        deadline, steps = time.monotonic() + _LONGEST_STRETCH, []
        while True:
            active = within_budget(envs.ready, self.total - clock.steps, envs.layout.team_size)
            epsilon = clock.epsilon
            chosen = collector.choose(envs.percept, active)
            joined = collector.joined
            team = () if joined is None else (np.array(collector.row.alive), joined)
            _, reward, _, ended = result = envs.step(chosen, active, self._learn)
            collector.add_step(*result, active)
            value = collector.value.copy()
            steps.append((clock.steps, epsilon, self._metrics, active, value, reward, ended, *team))
            if clock.steps >= until or np.count_nonzero(ended) or time.monotonic() > deadline:
                log = StepLog(*(np.array(column) for column in zip(*steps, strict=True)))
                if collector.bonus_return is None:
                    return log
                return log._replace(bonus_return=log.ended * np.array(collector.bonus_return))

    def _learn(self) -> None:
        self._metrics = self.runtime.learn()
