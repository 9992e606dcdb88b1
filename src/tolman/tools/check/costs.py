"""Estimates a run's time, by timing a little of it."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

import jax

from tolman.agent.clock import NEVER
from tolman.agent.collectors import Collectors
from tolman.agent.jitted import jitted_core
from tolman.agent.pipeline import Pipeline
from tolman.agent.runtime import Runtime
from tolman.agent.spec import AgentSpec
from tolman.cluster.connection import Placement
from tolman.envs.factory import EnvFactory
from tolman.process import own_cores
from tolman.training.host_loop import HostLoop
from tolman.training.trainer import open_loop

_TIMING_SECONDS = 1.0
_TRIAL_BUFFER_SIZE = 2000


class Costs(NamedTuple):
    buffer_bytes: int
    network_bytes: int  # with targets, gradients and the optimiser's state
    seconds: float


def estimate(factory: EnvFactory, spec: AgentSpec) -> Costs:
    """Without evaluations, whose length depends on what is learnt."""
    started, settings, budget = time.perf_counter(), spec.settings, spec.budget
    jitted = jitted_core(spec)
    buffer = jitted.core.buffer(settings.num_envs * spec.layout.team_size)
    if buffer.reuses_steps:  # then its size makes no difference to the time
        size = getattr(settings, settings.size_setting)
        spec = spec.with_settings(
            **{settings.size_setting: min(size, _TRIAL_BUFFER_SIZE)},
            compress_images="always" if buffer.compresses else "never",
        )
    runtime = Runtime(spec)
    clock, learning_steps = runtime.clock, max(budget - runtime.clock.next_round, 0)

    def seconds_a_step(work: Callable[[], object]) -> float:
        """Its first call compiles."""
        nonlocal started
        work()
        jax.block_until_ready(runtime.state)
        since, step = time.perf_counter(), clock.steps
        while time.perf_counter() - since < _TIMING_SECONDS:
            work()
            jax.block_until_ready(runtime.state)
        started += (spent := time.perf_counter() - since)
        return spent / (clock.steps - step)

    def learn_a_round() -> None:
        assert runtime.buffer is not None
        if (unused := (status := runtime.buffer.status).unused) is not None:  # else it is used up
            status = status._replace(unused=unused + settings.train_every)
            runtime.buffer = runtime.buffer._replace(status=status)
        clock.skip_round()
        runtime.learn(1)

    with ExitStack() as owned:
        clock.next_round = 2 * NEVER  # on the host, learning is timed apart
        loop = open_loop(Collectors(runtime), factory, NEVER, Placement(), owned)
        clock.next_round = clock.next_round if isinstance(loop, HostLoop) else 1
        loop.start(0)
        seconds = budget * seconds_a_step(lambda: loop.advance(NEVER))
        if isinstance(loop, HostLoop):
            learning = learning_steps * seconds_a_step(learn_a_round)
            overlaps = buffer.reuses_steps and Pipeline.suits(runtime) and own_cores() > 1
            seconds = max(seconds, learning) if overlaps else seconds + learning
    return Costs(buffer.nbytes, jitted.state.nbytes, seconds + time.perf_counter() - started)
