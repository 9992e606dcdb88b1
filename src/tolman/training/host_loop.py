"""The training loop for environments that run in Python."""

import time
from contextlib import AbstractContextManager

import numpy as np

from tolman.agent.engine import Engine
from tolman.agent.loops import Loops
from tolman.envs.copies import Copies
from tolman.envs.source import Source
from tolman.experience import Tensor
from tolman.training.trace import Trace, env_seeds, within_budget

_LONGEST_STRETCH = 0.2  # seconds


def training_copies(engine: Engine, source: Source) -> AbstractContextManager[Copies]:
    blueprint, settings = engine.blueprint, engine.settings
    return source.copies(
        blueprint.layout,
        settings.num_envs,
        blueprint.atari,
        limit=settings.max_episode_steps,
        life_loss=settings.life_loss,
    )


class HostLoop:
    def __init__(self, loops: Loops, copies: Copies, total: int) -> None:
        self._engine, self._copies, self.total = loops.engine, copies, total
        self.driver = loops.start_recording(copies.count)
        self.copies = copies.count // copies.layout.seats
        self._learnt: Tensor = None

    def start(self, seed: int) -> None:
        self._copies.reset(env_seeds(self._copies.count, seed, 3, self._engine.clock.steps))

    def advance(self, until: int) -> Trace:
        """Steps until the count reaches `until`, an episode ends, or a moment has passed."""
        copies, driver, clock = self._copies, self.driver, self._engine.clock
        deadline = time.monotonic() + _LONGEST_STRETCH
        steps = []
        while True:
            active = within_budget(copies.ready, self.total - clock.steps, copies.layout.seats)
            epsilon = clock.epsilon
            chosen = driver.act(copies.percept, active)
            team = () if driver.joined is None else (driver.row.alive.copy(), driver.joined)
            percept, reward, terminated, truncated, lost = copies.step(chosen, active, self._learn)
            ended = (terminated | truncated) & active
            terminated = terminated if lost is None else terminated | lost
            driver.observe(percept, reward, terminated, ended, active)
            value = driver.value.copy()
            steps.append((clock.steps, epsilon, self._learnt, active, value, reward, ended, *team))
            if clock.steps >= until or ended.any() or time.monotonic() > deadline:
                trace = Trace(*(np.array(column) for column in zip(*steps, strict=True)))
                if driver.earned is None:
                    return trace
                return trace._replace(earned=trace.ended * np.array(driver.earned))

    def _learn(self) -> None:
        self._learnt = self._engine.learn()
