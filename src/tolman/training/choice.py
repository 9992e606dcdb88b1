"""Chooses the loop that runs an agent in an environment."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from tolman.agent.loops import Loops
from tolman.envs.source import Source
from tolman.settings.presets import is_asynchronous
from tolman.training.compiled_loop import CompiledLoop
from tolman.training.distributed.cluster import Placement
from tolman.training.distributed.loop import RayLoop, ray_loop
from tolman.training.host_loop import HostLoop, training_copies

Loop = HostLoop | CompiledLoop | RayLoop


@contextmanager
def loop_for(loops: Loops, source: Source, total: int, placement: Placement) -> Iterator[Loop]:
    if not placement and is_asynchronous(preset := loops.engine.blueprint.preset):
        logging.getLogger("tolman").warning(
            f"Without workers, '{preset}' is updating synchronously. For A3C itself, use "
            "--workers N (in Python, workers=N)."
        )
    arguments = loops, source, total
    with ray_loop(*arguments, placement) if placement else local_loop(*arguments) as loop:
        yield loop


@contextmanager
def local_loop(loops: Loops, source: Source, total: int) -> Iterator[HostLoop | CompiledLoop]:
    if source.compiled is not None and CompiledLoop.suits(loops.engine):
        yield CompiledLoop([loops], source.compiled, total)
    else:
        with training_copies(loops.engine, source) as copies:
            yield HostLoop(loops, copies, total)
