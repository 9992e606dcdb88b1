"""Chooses the budget of steps that a number of minutes is likely to allow, and the agent for it.

The estimate is rough. It sizes the agent, and the trainer corrects it by the rate that it finds.
"""

import logging
import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr, jaxprs_in_params

from tolman.agent.choosing import for_env
from tolman.agent.core import Core
from tolman.agent.spec import AgentSpec
from tolman.envs.factory import EnvFactory
from tolman.maths import randomness
from tolman.process import own_cores
from tolman.training.deadline import Deadline
from tolman.training.probe import Probe, probe

_CALL_SECONDS, _UPDATE_SECONDS = 1.5e-4, 1.5e-4  # what does not depend on the network's size
_MULTIPLICATIONS_A_SECOND = 3e10
_PASSES_PER_SAMPLE = 5  # an update, in forward passes of the acting networks
_UPDATING_TO_ACTING = 1.5  # in time
_COMPILING_SECONDS = 4.0
_EVALUATION_SHARE = 0.02  # of the time, for each evaluation
_FEWEST_STEPS, _MOST_STEPS = 10, 10**11
# With these steps, and a reward that shows the way, PPO beats a replay agent in the same time.
_PPO_FEWEST_STEPS, _PPO_STEPS_AN_INPUT = 300_000, 25_000
_PPO_MOST_INPUTS = 64  # a larger body, such as Ant, only learns to stand still
_MIXER_MOST_STEPS = 3_000_000
_MEAN_THE_SAME_TO_PPO = {
    *("history", "past_actions", "action_repeat", "max_episode_steps", "gamma", "num_envs"),
    *("hidden", "env_processes", "log_every", "eval_every", "eval_episodes", "novelty"),
    "final_episodes",
}


def plan(
    spec: AgentSpec,
    env: EnvFactory,
    deadline: Deadline,
    given: Mapping[str, Any],
    workers: int = 0,
    is_default: bool = False,
) -> AgentSpec:
    """The agent that suits the time, with evaluations that take little of it.

    If the user has named no preset or algorithm, `spec` `is_default`, and another may replace it.
    """
    kept = {*given, *["num_envs"] * (env.fixed_count is not None)}
    kept |= env.atari.implied_settings().keys() if env.atari else set()
    if spec.settings.buffer == "replay" and "shorten_horizons" not in given:
        spec = spec.for_budget(spec.budget, kept, shorten_horizons=True)
        kept.add("shorten_horizons")
    seconds, found = max(deadline.training_seconds, 0), probe(spec, env)
    step_seconds = found.step_seconds / max(workers, 1)
    is_open = is_default and spec.preset in ("sac", "dqn") and given.keys() <= _MEAN_THE_SAME_TO_PPO
    is_open &= not spec.settings.relabellings
    spec = _fill(spec, seconds, step_seconds, kept)
    inputs = spec.situation.observation_size + spec.situation.action_size
    if is_open and spec.situation.is_grid_world:
        spec = _fill(for_env(env, "ppo", None, spec.seed, given), seconds, step_seconds, kept)
    elif is_open and found.has_dense_reward and inputs <= _PPO_MOST_INPUTS:
        ppo = _fill(for_env(env, "ppo", None, spec.seed, given), seconds, step_seconds, kept)
        if ppo.budget >= max(_PPO_FEWEST_STEPS, _PPO_STEPS_AN_INPUT * inputs):
            spec = ppo
    if is_default and _suits_mixer(spec, env, found, given):
        mixed = for_env(env, "vdn", None, spec.seed, {"communication_rounds": 1, **given})
        spec = _fill(mixed, seconds, step_seconds, {*kept, "communication_rounds"})
    spec, episode_seconds = spec.with_revisable_annealing(), step_seconds * spec.episode_limit
    if episode_seconds and "eval_episodes" not in given:
        affordable = max(int(_EVALUATION_SHARE * seconds / episode_seconds), 1)
        spec = spec.with_settings(eval_episodes=min(affordable, spec.settings.eval_episodes))
    logging.getLogger("tolman").info(f"Planned {spec.budget:,} steps of {spec.summary}.")
    return spec


def _suits_mixer(spec: AgentSpec, env: EnvFactory, found: Probe, given: Mapping[str, Any]) -> bool:
    """With few steps, and a common reward that shows the way, a team learns far more by replay."""
    is_open = spec.preset == "commnet" and given.keys() <= _MEAN_THE_SAME_TO_PPO
    is_slow = env.compiled is None and spec.budget <= _MIXER_MOST_STEPS
    is_guided = found.has_dense_reward and found.has_common_reward
    return is_open and is_slow and is_guided and not spec.situation.continuous


def _fill(spec: AgentSpec, seconds: float, step_seconds: float, kept: set[str]) -> AgentSpec:
    """Sized for the most steps that fit in the time. The settings named in `kept` stay."""
    multiplications: dict[object, int] = {}  # by network
    rarest = spec.for_budget(_MOST_STEPS, kept).settings.train_every
    overlaps = spec.atari is not None and spec.settings.buffer == "replay" and own_cores() > 1

    def fitted(steps: int) -> tuple[AgentSpec, float]:
        """For so many steps, and the seconds that they would take."""
        sized = spec.for_budget(steps, kept)
        settings = sized.settings
        network = settings.hidden, settings.network, settings.convs, settings.frame_size
        if network not in multiplications:
            multiplications[network] = _multiplications_to_act(sized)
        one_pass = multiplications[network] / _MULTIPLICATIONS_A_SECOND
        passes = _PASSES_PER_SAMPLE * (1 + getattr(settings, "batch_norm", False))
        update = _UPDATE_SECONDS + passes * settings.batch_size * one_pass
        acting = step_seconds + one_pass + _CALL_SECONDS / settings.num_envs
        if settings.buffer == "replay":  # where steps are cheap, new ones beat more updates
            every = round(settings.updates_per_round * update / (_UPDATING_TO_ACTING * acting))
            sized = sized.with_settings(train_every=max(min(every, rarest), settings.train_every))
        updates = max(steps - settings.delay, 0) * sized.settings.updates_per_step
        parts = steps * acting, updates * update
        return sized, max(parts) if overlaps else sum(parts)

    available = max(seconds - _COMPILING_SECONDS, seconds / 2)
    low = _FEWEST_STEPS
    while low < _MOST_STEPS and fitted(4 * low)[1] < available:
        low *= 4
    steps = max(n for n in range(low, 4 * low, low // 5) if n == low or fitted(n)[1] < available)
    return fitted(int(float(f"{steps:.2g}")))[0]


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
