"""Readies a trained agent to go on, with other settings, another environment or new schedules."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax

from tolman.agent import checkpoints
from tolman.agent.agent import Agent
from tolman.agent.collectors import Collectors
from tolman.agent.runtime import Runtime
from tolman.agent.spec import AgentSpec
from tolman.algorithms import novelty
from tolman.buffers import allocation
from tolman.envs.factory import EnvFactory
from tolman.errors import SettingError
from tolman.maths.optimizers import own_optimizer
from tolman.presets import check_names
from tolman.settings.regimes import OffPolicySettings
from tolman.settings.values import validate
from tolman.stored_names import MisfitError, by_name, from_names, part_of
from tolman.training.deadline import Deadline
from tolman.training.planning import plan

# The weights would mean something else. Other changes to the network show in their shapes.
_BOUND_TO_WEIGHTS = {
    *("normalize", "history", "past_actions", "stacked", "motion", "grey", "crop", "frame_size"),
    *("channels", "actions", "network", "embed_above", "pretrained", "encoder", "predictor"),
    *("convs", "hidden", "actor_hidden", "activation", "layer_norm", "recurrent", "lstm_size"),
    *("after_lstm", "value_limit", "bounding", "normalize_rewards", "reward_scale"),
    *("categorical_grids", "max_entities", "goal_difference", "groups", "state_size", "mixer"),
}
_BOUND_TO_REPLAY = {"replay_size", "replacement", "prioritized", "compress_images", "action_repeat"}
_FOLLOW_THE_BUDGET = {"anneal_steps", "epsilon_steps", "warmup", "log_every", "eval_every"}
_MOST_EPSILON = 0.3  # at the start of new schedules

_logger = logging.getLogger("tolman")


def ready_to_go_on(
    agent: Agent,
    env: EnvFactory,
    steps: int,
    given: Mapping[str, Any],
    restart: bool | None,
    deadline: Deadline | None,
    workers: int,
    *,
    has_data: bool,
) -> tuple[int, bool]:
    """Changes `agent` for `steps` more, and says how.

    Gives those steps, which a deadline revises, and whether its schedules start anew.
    """
    old, before, now = agent._runtime, agent._runtime.trained_on, env.description
    differences = [
        f"{name} from {before.get(name, 'unset')} to {now.get(name, 'unset')}"
        for name in sorted({*(before or ()), *now})
        if before and before.get(name) != now.get(name)
    ]
    spec, asked = _with_settings(replace(old.spec, has_goals=env.goals is not None), given)
    changed = [
        name for name in asked if getattr(old.settings, name) != getattr(spec.settings, name)
    ]
    changed += ["optimizer"] * (
        spec.optimizer is not old.spec.optimizer and "optimizer" not in changed
    )
    if (
        env.goals
        and spec.layout.goal_pairs
        and not (agent.steps or spec.settings.relabellings or "hindsight" in given)
    ):
        _logger.warning(
            "This agent was made without hindsight. An off-policy one takes hindsight=true."
        )
    is_anew = bool(differences) or spec.settings.novelty > old.settings.novelty  # lest it be over
    if restarts := is_anew if restart is None else restart:
        kept = asked if differences else [*asked, "replay_size"]
        spec = _rescheduled(spec, env, steps, kept, deadline, workers)
        spec, steps = replace(spec, schedule_start=agent.steps), spec.budget
    if not (changed or differences or restarts or has_data):
        has_fallen = old.settings.annealed_at(old.clock.scheduled) == 1
        if has_fallen and old.settings.learning_rate_end < 1 and restart is None:
            old.warnings.once("schedules", f"Going on from step {agent.steps:,}. {_going_on(old)}")
        return steps, False
    new = _with_state_of(old, spec, changed)
    words = [f"The environment has changed: {', '.join(differences)}."] * bool(differences)
    words += [f"{name} is now {getattr(spec.settings, name)}." for name in changed]
    is_stale = bool(
        has_data or (differences and restarts) or _BOUND_TO_REPLAY.intersection(changed)
    )
    if old.buffer is not None and spec.settings.buffer == "replay":
        agent._collectors.end_episodes()
        keeps = not is_stale and _hand_over_replay(old, new)
        words.append("The replay buffer is kept." if keeps else "The replay buffer starts empty.")
    if restarts:
        words.append(f"The schedules start anew, for {steps:,} steps{_rate_of(new)}.")
    rounds = steps // spec.settings.train_every
    if (
        restarts
        and differences
        and (state := new.core.algorithm._loosened(new.get_state(), rounds))
    ):
        new.set_state(state)
        words.append("The policy explores more again, and its statistics follow the new data.")
    words += [_going_on(new)] * (not restarts)
    agent._adopt(Collectors(new))
    _logger.warning(f"Going on from step {agent.steps:,}. {' '.join(words)}")
    return steps, restarts


def _going_on(runtime: Runtime) -> str:
    return (
        f"The schedules go on{_rate_of(runtime)}; for new ones use --restart-schedules (in Python, "
        "restart_schedules=True)."
    )


def _rate_of(runtime: Runtime) -> str:
    is_own = runtime.settings.optimizer == "custom"
    return "" if is_own else f", at a learning rate of {runtime.clock.rates.learning_rate:.2g}"


def _with_settings(spec: AgentSpec, given: Mapping[str, Any]) -> tuple[AgentSpec, list[str]]:
    """Also gives the names of those that were asked for, or are implied."""
    schema, present = type(spec.settings), dict(spec.settings)
    values, optimizer = own_optimizer(given)
    for name in (name for name in ("network", "encoder") if callable(values.get(name))):
        values[name] = "custom"  # the agent has its weights already
    check_names(values, schema)
    settings = validate(schema, schema.layered(present, values))
    settings.check_suits(spec.situation)
    asked = [name for name, value in settings if name in values or value != present[name]]
    for name in sorted(_BOUND_TO_WEIGHTS.intersection(asked)):
        if getattr(settings, name) != present[name]:
            raise SettingError(
                f"A trained agent keeps its {name}={present[name]}, which its weights depend on. "
                "Leave that out, or train a new agent."
            )
    for name, needs in settings.without_effect(values, spec.situation):
        if (value := getattr(settings, name)) != present[name]:
            _logger.warning(f"The setting {name}={value} has no effect: it needs {needs}.")
    optimizer = (optimizer or spec.optimizer) if settings.optimizer == "custom" else None
    return replace(spec, settings=settings, optimizer=optimizer), asked


def _rescheduled(
    spec: AgentSpec,
    env: EnvFactory,
    steps: int,
    asked: list[str],
    deadline: Deadline | None,
    workers: int,
) -> AgentSpec:
    """What the preset scales to a budget is scaled anew, unless the user has chosen it.

    The horizons of an earlier run are never kept, since they were chosen for its length.
    """
    fixed = {*asked, *_BOUND_TO_WEIGHTS, "gamma", *["num_envs"] * (env.fixed_count is not None)}
    required = {n: v for n, v in spec.settings if n not in spec.settings.defaults()}
    usual = dict(spec.preset_settings(spec.budget, required))
    chosen = {name for name, value in spec.settings if value != usual[name]} - _FOLLOW_THE_BUDGET
    kept = {name: value for name, value in spec.settings if name in fixed | chosen}
    spec = replace(
        spec.with_settings(anneal_revisions=()), episode_limit=env.declared.episode_limit
    )
    kept["anneal_revisions"] = ()
    if isinstance(settings := spec.settings, OffPolicySettings):
        # A trained policy has found the rewards. What is left to learn lies near it.
        lower = max(min(settings.epsilon_start, _MOST_EPSILON), settings.epsilon_end)
        nearer: dict[str, Any] = {"epsilon_start": lower}
        if getattr(settings, "exploration", None) == "extended":
            nearer["exploration"] = "epsilon"
        nearer = {name: value for name, value in nearer.items() if name not in kept}
        spec, kept = spec.with_settings(**nearer), kept | nearer
    spec = spec.for_budget(steps, kept)
    return spec if deadline is None else plan(spec, env, deadline, kept, workers)


def _with_state_of(old: Runtime, spec: AgentSpec, changed: list[str]) -> Runtime:
    new = Runtime(spec)
    allocation.check_room(new.core.buffer(spec.layout.team_size), spec.settings)
    blank, learnt = by_name(shape := new.unpacked_state()), by_name(old.unpacked_state())
    # Target networks, optimisers and novelty may come and go. What was learnt has to fit.
    learnt = {n: a for n, a in learnt.items() if n in blank or not _is_auxiliary(n)}
    for name in filter(_is_auxiliary, blank):
        if name not in learnt or ("optimizer" in changed and checkpoints.is_optimizers(name)):
            online = learnt.get(name.replace(".target.", ".weights.", 1), blank[name])
            learnt[name] = blank[name] if checkpoints.is_optimizers(name) else online
    try:
        new.set_unpacked_state(from_names(shape, learnt))
    except MisfitError:
        raise SettingError(
            f"The agent's weights do not fit a change of {', '.join(changed)}. Leave out what "
            "shapes the network, or train a new agent."
        ) from None
    new.succeed(old)
    new.past_selves = old.past_selves * (spec.settings.novelty == old.settings.novelty)
    return new


def _is_auxiliary(name: str) -> bool:
    model, part = part_of(name)
    return part in ("optimizer", "target") or model == novelty.MODEL


def _hand_over_replay(old: Runtime, new: Runtime) -> bool:
    """Unless the new settings lay a buffer out otherwise."""
    assert old.buffer is not None
    buffers = [each.core.buffer(old.buffer.status.streams) for each in (old, new)]
    first, second = (jax.eval_shape(buffer.init) for buffer in buffers)
    if first != second or buffers[0].compresses != buffers[1].compresses:
        return False
    new.buffer, new.images, new.buffer_is_on_host = old.buffer, old.images, old.buffer_is_on_host
    new.data_streams, period = old.data_streams, new.settings.train_every
    new.clock.next_round = -(-old.clock.next_round // period) * period
    return True
