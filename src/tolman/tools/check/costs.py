"""Estimates a run's time, by timing a little of it."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax

from tolman.agent.blueprint import Blueprint
from tolman.agent.engine import Engine
from tolman.agent.loops import Loops
from tolman.agent.programs import programs_for
from tolman.envs.source import Source
from tolman.training.choice import local_loop
from tolman.training.host_loop import HostLoop

_TIMING_SECONDS = 1.0
_TRIAL_REPLAY = 2000


class Costs(NamedTuple):
    memory_bytes: int  # of the replay or the rollouts
    network_bytes: int  # with targets, gradients and the optimiser's state
    seconds: float


def estimate(source: Source, blueprint: Blueprint) -> Costs:
    """Without evaluations, whose length depends on what is learnt."""
    started, settings, budget = time.monotonic(), blueprint.settings, blueprint.budget
    programs = programs_for(blueprint)
    memory = programs.system.ring(settings.num_envs * blueprint.layout.seats).nbytes
    if not programs.system.is_on_policy:
        small = min(getattr(settings, "replay_size", 0), _TRIAL_REPLAY)
        blueprint = replace(blueprint, settings=settings.model_copy(update={"replay_size": small}))
    engine = Engine(blueprint)
    clock, learning_steps = engine.clock, max(budget - engine.clock.next_round, 0)

    def seconds_a_step(work: Callable[[], object]) -> float:
        """Its first call compiles."""
        nonlocal started
        work()
        jax.block_until_ready(engine.learner)
        since, step = time.monotonic(), clock.steps
        while time.monotonic() - since < _TIMING_SECONDS:
            work()
            jax.block_until_ready(engine.learner)
        started += (spent := time.monotonic() - since)
        return spent / (clock.steps - step)

    def learn_a_round() -> None:
        assert engine.memory is not None
        if (ledger := engine.memory.ledger).waiting is not None:  # else the rollout is used up
            ledger = ledger._replace(waiting=ledger.waiting + settings.train_every)
            engine.memory = engine.memory._replace(ledger=ledger)
        clock.next_round = clock.steps = clock.steps + settings.train_every
        engine.learn()

    with local_loop(Loops(engine), source, 2**62) as loop:
        clock.next_round = 2**62 if isinstance(loop, HostLoop) else 1  # or it is timed apart
        loop.start(0)
        seconds = budget * seconds_a_step(lambda: loop.advance(2**62))
        if isinstance(loop, HostLoop):
            seconds += learning_steps * seconds_a_step(learn_a_round)
    return Costs(memory, programs.learner.nbytes, seconds + time.monotonic() - started)
