"""Chooses the budget of steps that a number of minutes is likely to allow.

The estimate is rough. It sizes the agent, and the trainer corrects it by the rate that it finds.
"""

import logging
import math
import time
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr, jaxprs_in_params

from tolman.agent.core import Core
from tolman.agent.spec import AgentSpec
from tolman.envs.factory import EnvFactory
from tolman.experience import Action
from tolman.maths import randomness
from tolman.training.deadline import Deadline
from tolman.training.step_log import env_seeds

_TIMING_SECONDS = 0.1
_CALL_SECONDS, _UPDATE_SECONDS = 1.5e-4, 1.5e-4  # what does not depend on the network's size
_MULTIPLICATIONS_A_SECOND = 3e10
_PASSES_PER_SAMPLE = 5  # an update, in forward passes of the acting networks
_UPDATING_TO_ACTING = 1.5  # in time
_COMPILING_SECONDS = 4.0
_EVALUATION_SHARE = 0.02  # of the time, for each evaluation
_FEWEST_STEPS, _MOST_STEPS = 10, 10**11


def plan(
    spec: AgentSpec, env: EnvFactory, deadline: Deadline, given: Iterable[str], workers: int
) -> AgentSpec:
    """The agent that suits the time, with evaluations that take little of it."""
    given = {*given, *["num_envs"] * (env.fixed_count is not None)}
    seconds = max(deadline.training_seconds, 0)
    step_seconds = _step_seconds(spec, env) / max(workers, 1)
    multiplications: dict[tuple[int, ...], int] = {}

    rarest = spec.for_budget(_MOST_STEPS, given).settings.train_every

    def fitted(steps: int) -> tuple[AgentSpec, float]:
        """For so many steps, and the seconds that they would take."""
        sized = spec.for_budget(steps, given)
        settings = sized.settings
        if settings.hidden not in multiplications:
            multiplications[settings.hidden] = _multiplications_to_act(sized)
        one_pass = multiplications[settings.hidden] / _MULTIPLICATIONS_A_SECOND
        update = _UPDATE_SECONDS + _PASSES_PER_SAMPLE * settings.batch_size * one_pass
        acting = step_seconds + one_pass + _CALL_SECONDS / settings.num_envs
        if settings.buffer == "replay":  # where steps are cheap, new ones beat more updates
            every = round(settings.updates_per_round * update / (_UPDATING_TO_ACTING * acting))
            sized = sized.with_settings(train_every=max(min(every, rarest), settings.train_every))
        updates = max(steps - settings.delay, 0) * sized.settings.updates_per_step
        return sized, steps * acting + updates * update

    available = max(seconds - _COMPILING_SECONDS, seconds / 2)
    low = _FEWEST_STEPS
    while low < _MOST_STEPS and fitted(4 * low)[1] < available:
        low *= 4
    steps = max(n for n in range(low, 4 * low, low // 5) if n == low or fitted(n)[1] < available)
    spec, _ = fitted(int(float(f"{steps:.2g}")))
    settings, changes = spec.settings, dict[str, Any]()
    if settings.learning_rate_end < 1 and settings.anneal_steps == spec.budget:
        changes["anneal_revisions"] = ((0, spec.budget),)
    episode_seconds = step_seconds * spec.episode_limit
    if episode_seconds and "eval_episodes" not in given:
        affordable = int(_EVALUATION_SHARE * seconds / episode_seconds)
        changes["eval_episodes"] = min(max(affordable, 1), settings.eval_episodes)
    spec = spec.with_settings(**changes)
    logging.getLogger("tolman").info(f"Planned {spec.budget:,} steps of {spec.summary}.")
    return spec


def _step_seconds(spec: AgentSpec, env: EnvFactory) -> float:
    """What a step of one environment takes, under random actions."""
    if env.compiled is not None:
        return 0.0
    rng, action_spec = np.random.default_rng(0), spec.layout.actions.spec
    with env.parallel(spec.layout, 1, spec.atari) as envs:
        envs.reset(env_seeds(envs.streams, spec.seed, 7))
        times = [time.monotonic()]
        while times[-1] - times[0] < _TIMING_SECONDS or len(times) < 3:
            mask = envs.percept.mask[:, : len(action_spec.branches)]
            continuous = rng.uniform(-1, 1, (envs.streams, action_spec.dimensions))
            discrete = (mask * (1 + rng.random(mask.shape))).argmax(-1)
            envs.step(Action(discrete.astype(np.int32), continuous.astype(np.float32)), envs.ready)
            times.append(time.monotonic())
        return float(np.median(np.diff(times))) / envs.num_envs


def _multiplications_to_act(spec: AgentSpec) -> int:
    """In one environment, in the layers that are trained."""
    core, streams, key = Core(spec), spec.layout.team_size, randomness.make_key(0)
    actor = core.actor(streams, key, exploring=True)
    row = core.blank_row(core.layout.empty(streams))
    weights = core.transform.weights(spec.encoder.tensors if spec.encoder else None)
    _, row = jax.eval_shape(core.transform, weights, actor.transform, row)
    state = core.initial_state(np.random.default_rng(0))
    return _count_products(jax.make_jaxpr(core.policy)(state, actor, row, key).jaxpr)


def _count_products(jaxpr: Jaxpr) -> int:
    total = 0
    for step in jaxpr.eqns:
        shapes = [getattr(value.aval, "shape", ()) for value in (*step.outvars[:1], *step.invars)]
        if step.primitive.name == "dot_general":
            (summed, _), _ = step.params["dimension_numbers"]
            total += math.prod(shapes[0]) * math.prod(shapes[1][axis] for axis in summed)
        elif step.primitive.name == "conv_general_dilated":
            channels = shapes[2][step.params["dimension_numbers"].rhs_spec[0]]
            total += math.prod(shapes[0]) * math.prod(shapes[2]) // channels
        inner = max(map(_count_products, jaxprs_in_params(step.params)), default=0)
        total += inner * step.params.get("length", 1)
    return total
