"""Starts a run that learns from logs."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike
from typing import Any

from tolman.agent.agent import Agent
from tolman.agent.choosing import for_env
from tolman.agent.collectors import Collectors
from tolman.agent.filling import with_data
from tolman.agent.own_code import with_own_code
from tolman.agent.runtime import Runtime
from tolman.agent.spec import AgentSpec
from tolman.algorithms.base import Algorithm
from tolman.cluster.connection import Placement
from tolman.data.episodes import episodes_of
from tolman.data.guessing import guess_spaces
from tolman.data.logs import Logs
from tolman.data.sources import read_logs, source_of
from tolman.envs.factory import EnvFactory
from tolman.errors import DataError, SettingError
from tolman.process import start_of_call, tune_for_training
from tolman.settings.values import read_count
from tolman.storage.run_folder import Progress
from tolman.training.deadline import Deadline
from tolman.training.events import Callbacks, listed
from tolman.training.offline.estimate import split
from tolman.training.offline.loop import NoEnv, OfflineLoop
from tolman.training.starting import NewFolder, config_of, read_limits, with_bar
from tolman.training.trainer import Trainer

_FEWEST_UPDATES, _MOST_UPDATES, _ROWS_AN_UPDATE = 20_000, 100_000, 8
_UPDATES_A_MINUTE = 20_000  # a first guess, which the clock corrects
_ROOM_ONLINE = 100_000  # rows, before training on would overwrite the data


def fit(
    data: Any,
    *,
    preset: str | None = None,
    updates: int | float | str | None = None,
    minutes: float | None = None,
    seed: int = 0,
    out: str | PathLike[str] | None = None,
    env: Any = None,
    env_args: Mapping[str, Any] | None = None,
    callback: Callbacks = None,
    progress_bar: bool | None = None,
    algorithm: type[Algorithm] | str | None = None,
    **settings: Any,
) -> Agent:
    """Learns a policy from logged steps, for so many `updates` or `minutes`. Returns it frozen.

    `data` is a Minari data set (the object, its id or its folder), or a mapping or `.npz` of flat
    arrays: `observations`, `actions`, `rewards`, `terminations`, `truncations`, and
    `next_observations` if there are any. The preset is `iql`, or without rewards `bc`.
    An `env` gives the spaces and is evaluated on, but nothing is learnt from it.
    """
    started = start_of_call()
    tune_for_training()
    if "steps" in settings or (updates is not None and minutes is not None):
        raise SettingError("The budget of `fit` is one of `updates` and `minutes`.")
    settings["algorithm"] = algorithm
    minutes, seed = read_limits(None, minutes, None)[0], read_count("seed", seed, minimum=0)
    folder = None if out is None else NewFolder(out)
    callbacks, logs = listed(callback), read_logs(data)
    if updates is None:
        usual = min(max(len(logs.ended) // _ROWS_AN_UPDATE, _FEWEST_UPDATES), _MOST_UPDATES)
        updates = usual if minutes is None else max(round(minutes * _UPDATES_A_MINUTE), 1)
    total = read_count("updates", updates)
    where = NoEnv(logs.spaces or guess_spaces(logs)) if env is None else env
    with EnvFactory(where, env_args) as factory, ExitStack() as stack:
        spec = _choose(factory, logs, preset, total, seed, with_own_code(settings))
        spec = replace(spec, has_guessed_spaces=env is None and logs.spaces is None)
        spec = spec if minutes is None else spec.with_revisable_annealing()
        learnt_from, held_out = split(episodes_of(logs, spec.layout))
        runtime = with_data(Runtime.fresh(spec), learnt_from, 1, room=_ROOM_ONLINE)
        agent = Agent._around(Collectors(runtime))
        progress = Progress(seconds_left=minutes and 60 * minutes)
        deadline = None if minutes is None else Deadline(started + 60 * minutes)
        saver, claim = None, lambda: None
        if folder is not None:
            own = {"offline": True, "data": source_of(data), "minutes": minutes}
            config = config_of(runtime.spec, factory, total, seed).model_copy(update=own)
            saver, claim = folder.checkpointer(config, settings, agent, progress, stack)
        watching = with_bar(callbacks, progress_bar, stack), progress, deadline
        loop = OfflineLoop(runtime, factory, total, held_out)
        Trainer(agent, factory, total, seed, saver, *watching).run(Placement(), claim, loop)
    return agent


def _choose(
    env: EnvFactory, logs: Logs, preset: str | None, total: int, seed: int, given: Mapping[str, Any]
) -> AgentSpec:
    if env.team is not None:
        raise SettingError("`fit` learns from the steps of a single agent, and `env` has several.")
    has_rewards = logs.rewards is not None and bool(logs.rewards.any())
    if preset is None and given.get("algorithm") is None:
        preset = "iql" if has_rewards else "bc"
    spec = for_env(env, preset, total, seed, given, needs_replay=True)
    if not (has_rewards or spec.settings.for_going_online()):
        raise DataError(
            f"The data has no `rewards` but 0, so only `bc` can learn, not {spec.preset}."
        )
    changes: dict[str, Any] = {"train_every": 1, "num_envs": 1}
    for name in (name for name in changes if name in given and getattr(spec.settings, name) != 1):
        raise SettingError(f"`fit` takes no steps in an environment: leave `{name}` out.")
    if hasattr(spec.settings, "fitted_q") and "fitted_q" not in given:
        changes["fitted_q"] = has_rewards
    return spec.with_settings(**changes)
