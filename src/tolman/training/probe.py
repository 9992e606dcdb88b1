"""What a moment of random play tells of an environment."""

import time
from typing import NamedTuple

import numpy as np

from tolman.agent.spec import AgentSpec
from tolman.envs.factory import EnvFactory
from tolman.maths.randomness import Purpose
from tolman.training.step_log import env_seeds

_SECONDS, _FEWEST_STEPS, _MOST_STEPS = 0.1, 3, 200
_HELD_STEPS = 8


class Probe(NamedTuple):
    step_seconds: float  # of one environment; 0 for a compiled one
    has_dense_reward: bool
    """Most steps' rewards tell of the state. A cost of the action alone shows no way to a goal."""
    has_common_reward: bool = False  # members differ less in their rewards than steps do


def probe(spec: AgentSpec, env: EnvFactory) -> Probe:
    rng, layout = np.random.default_rng(0), spec.layout_in(env)
    with env.parallel(layout, 1, spec.atari) as envs:
        envs.reset(env_seeds(envs.streams, spec.seed, Purpose.PROBING))
        seconds: list[float] = []
        rewards = []
        # The first step may have had to compile.
        while len(seconds) < (_MOST_STEPS if sum(seconds[1:]) < _SECONDS else _FEWEST_STEPS):
            if len(seconds) % _HELD_STEPS == 0:
                draw = rng.integers(2**32)
            # The same draw gives the same action, for as long as the mask allows it.
            action = layout.actions.at_random(envs.percept.mask, np.random.default_rng(draw))
            started = time.perf_counter()  # on Windows, `monotonic` may tick every 16 ms
            rewards.append(envs.step(action, envs.ready).reward)
            seconds.append(time.perf_counter() - started)
        step_seconds = 0.0 if env.compiled else float(np.median(seconds)) / envs.num_envs
    is_dense = np.mean(np.diff(rewards, axis=0) != 0) > 0.5
    is_common = np.var(rewards, axis=1).mean() < np.mean(rewards, axis=1).var() / 2
    return Probe(step_seconds, bool(is_dense), bool(is_common))
