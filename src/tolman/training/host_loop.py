"""The training loop for environments that run in Python."""

import time
from contextlib import ExitStack

import numpy as np

from tolman.agent.collectors import Collectors
from tolman.agent.pipeline import Pipeline
from tolman.envs.factory import EnvFactory
from tolman.experience import AnyArray, all_true, any_true
from tolman.maths.randomness import Purpose
from tolman.maths.summaries import accumulate
from tolman.training.hindsight import Hindsight
from tolman.training.loop import Loop
from tolman.training.step_log import StepLog, env_seeds, within_budget

LONGEST_STRETCH = 0.2  # seconds


class HostLoop(Loop):
    def __init__(
        self, collectors: Collectors, env: EnvFactory, total: int, owned: ExitStack
    ) -> None:
        """`owned` closes the environments."""
        spec, settings = collectors.runtime.spec, collectors.runtime.settings
        # A function as the opponent needs the observations as the game gave them.
        processes = 1 if callable(env.opponent) else settings.env_processes
        options = settings.max_episode_steps, settings.life_loss, processes
        layout = spec.layout_in(env) if env.is_game else spec.layout
        # Updates that run beside the steps would finish late, if they had to share their core.
        spare_cores = int(not settings.updates_before_acting)
        self._envs = owned.enter_context(
            env.parallel(layout, settings.num_envs, spec.atari, *options, spare_cores)
        )
        self._envs.is_learnt_from = True
        super().__init__(collectors.runtime, env, self._envs.num_envs, total)
        self.collector = collectors.start_recording(self._count_streams())
        self._hindsight = None
        if settings.relabellings and env.goals is not None:
            self._hindsight = Hindsight(self.runtime, self.collector, env.goals)
        self._metrics: AnyArray = self.runtime.core.no_metrics
        self._pipeline, self._learns = None, self.runtime.clock.next_round <= total
        if self._learns and Pipeline.suits(self.runtime):
            self._pipeline = self.collector.pipeline = Pipeline(
                self.runtime, self.collector.streams
            )
            owned.callback(self._pipeline.close)
            owned.callback(setattr, self.collector, "pipeline", None)

    def _count_streams(self) -> int:
        return self._envs.streams

    def start(self, seed: int) -> None:
        if self._learns:
            (self._pipeline or self.runtime).compile_learning()
        self._seed = seed
        self._start_episodes()

    def _start_episodes(self) -> None:
        seeds = env_seeds(
            self._envs.streams, self._seed, Purpose.TRAINING_EPISODES, self.runtime.clock.steps
        )
        self._envs.start_over(seeds)
        if self._hindsight is not None:
            self._hindsight.forget()

    def advance(self, until: int) -> StepLog:
        envs, collector, clock = self._envs, self.collector, self.runtime.clock
        deadline, steps = time.monotonic() + LONGEST_STRETCH, []
        abandoned = np.ones(envs.streams, bool) if envs.is_disturbed else None
        if abandoned is not None:  # as by an evaluation that a callback has made on them
            collector.end_episodes(abandoned)
            self._start_episodes()
        percept = envs.percept
        while True:
            active = within_budget(envs.ready, self.total - clock.steps, envs.layout.team_size)
            epsilon = clock.epsilon
            chosen = collector.choose(percept, active)
            joined = collector.joined
            team = () if joined is None else (np.array(collector.row.alive), joined)
            if self._hindsight is not None:
                self._hindsight.before_step(active)
            _, reward, _, ended = result = envs.step(chosen, active, self._learn)
            collector.add_step(*result, active)
            if self._hindsight is not None:
                self._hindsight.after_step(result, envs.given_infos, active)
            if clock.steps >= until and self._pipeline is not None:
                self._metrics = accumulate(self._metrics, self._pipeline.metrics(), np)
            value = collector.value.copy()
            steps.append((clock.steps, epsilon, self._metrics, active, value, reward, ended, *team))
            if clock.steps >= until or any_true(ended) or time.monotonic() > deadline:
                log = StepLog(*(np.array(column) for column in zip(*steps, strict=True)))
                log = log._replace(abandoned=abandoned)
                if any_true(ended) and any(envs.ended_infos):  # only the last step ends episodes
                    info = np.zeros((len(steps), envs.num_envs), object)
                    info[-1] = envs.ended_infos
                    log = log._replace(info=info)
                if collector.bonus_return is None:
                    return log
                return log._replace(bonus_return=log.ended * np.array(collector.bonus_return))
            percept = collector.latest if all_true(active) else envs.percept

    def finish(self, log: StepLog) -> None:
        if self._pipeline is not None:
            log.metrics[-1] = accumulate(log.metrics[-1], self._pipeline.finish(), np)

    def _learn(self) -> None:
        self._metrics = (self._pipeline or self.runtime).learn()
