"""Starting and resuming runs."""

import logging
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from tolman.agent import checkpoints
from tolman.agent.agent import Agent
from tolman.agent.collectors import Collectors
from tolman.agent.runtime import Runtime
from tolman.agent.spec import AgentSpec, for_env
from tolman.algorithms.base import Algorithm
from tolman.cluster.connection import Placement
from tolman.envs.factory import EnvFactory
from tolman.errors import SettingError, StorageError
from tolman.networks.encoder import UserNetwork
from tolman.presets.run_config import RunConfig
from tolman.process import start_of_call, tune_for_training
from tolman.settings.values import read_count, read_number
from tolman.storage.run_folder import Progress, RunFolder, read_progress
from tolman.training.checkpointer import Checkpointer, budget_of
from tolman.training.compiled_loop import CompiledLoop
from tolman.training.deadline import Deadline
from tolman.training.planning import plan
from tolman.training.trainer import Callback, Trainer

_NO_WAY_BACK = "A run cannot go back to its best. Use train(env, agent=load(path, best=True))."


def train(
    env: Any,
    *,
    preset: str | None = None,
    steps: int | float | str | None = None,
    minutes: float | None = None,
    until: float | None = None,
    seed: int = 0,
    out: str | PathLike[str] | None = None,
    agent: Agent | None = None,
    env_args: Mapping[str, Any] | None = None,
    callback: Callback | None = None,
    workers: int = 0,
    cluster: str | None = None,
    algorithm: type[Algorithm] | None = None,
    **settings: Any,
) -> Agent:
    """Trains for `steps` environment steps or for `minutes`, and returns the final agent, frozen.

    It stops sooner once the frozen policy's mean return reaches `until`.
    `env` is a Gymnasium id, `module:Id-v0`, `file.py:factory`, `module:factory`, a function that
    makes an environment, or an instance. `out` is the run's folder; without it nothing is written.
    `agent` is trained `steps` further. `callback` is given an `Event` for each line of metrics.
    `workers` processes step the environment, on a private Ray or on the one at `cluster`.
    `algorithm` is a class of your own. Every other keyword is a setting.
    """
    started, placement = start_of_call(), Placement.of(workers, cluster)
    tune_for_training()
    minutes, until = _read_limits(steps, minutes, until)
    deadline = None if minutes is None else Deadline(started + 60 * minutes)
    if agent is not None and not isinstance(agent, Agent):
        raise SettingError(f"agent takes an Agent, not {agent!r}. `tolman.load` opens one.")
    _check_callback(callback)
    seed = read_count("seed", seed, minimum=0)
    named = None if out is None else RunFolder(out)
    if named is not None:
        named.check_unused()
        folder = named.anchored()
    with EnvFactory(env, env_args) as factory, ExitStack() as stack:
        if agent is None:
            given = settings | {"algorithm": algorithm}
            spec = for_env(factory, preset, steps, seed, given)
            if deadline is not None:
                is_default = preset is None and algorithm is None
                spec = plan(spec, factory, deadline, settings, placement.workers, is_default)
            agent = _fresh(spec)
        elif algorithm not in (None, agent._spec.algorithm):
            raise SettingError("An agent keeps its algorithm: with `agent`, leave out `algorithm`.")
        elif settings or preset not in (None, agent.preset):
            names = ", ".join(settings or ["preset"])
            raise SettingError(f"An agent keeps its settings: with `agent`, leave out {names}.")
        else:
            _move_into(agent, factory)
        further = agent._spec.budget if steps is None else read_count("steps", steps)
        total = agent.steps + further
        progress = Progress(seconds_left=minutes and 60 * minutes, until=until)
        if named is None:
            Trainer(agent, factory, total, seed, None, callback, progress, deadline).run(placement)
            return agent
        config = config_of(agent._spec, factory, total, seed, placement.workers)
        config = config.model_copy(update={"minutes": minutes, "until": until})
        saver = Checkpointer(folder, config, config.resume_command(named.path, env, cluster))

        def claim_folder() -> None:
            stack.enter_context(folder.locked())
            folder.check_unused()
            saver.open(agent._collectors, progress, is_last=False)

        trainer = Trainer(agent, factory, total, seed, saver, callback, progress, deadline)
        trainer.run(placement, claim_folder)
    return agent


def resume(
    folder: str | PathLike[str],
    *,
    steps: int | float | str | None = None,
    minutes: float | None = None,
    until: float | None = None,
    env: Any = None,
    callback: Callback | None = None,
    network: UserNetwork | None = None,
    encoder: UserNetwork | None = None,
    algorithm: type[Algorithm] | None = None,
    workers: int | None = None,
    cluster: str | None = None,
) -> Agent:
    """Goes on from a run's last checkpoint, to its budget or to a new total, or `until`.

    An environment, network, encoder or algorithm that is your own code must be passed again, and
    so must a `cluster`. The run keeps its number of `workers` unless given another, such as 0.
    With the run's `previous` folder as `folder`, it goes on from the checkpoint before the last.
    """
    started = start_of_call()
    tune_for_training()
    minutes, until = _read_limits(steps, minutes, until)
    _check_callback(callback)
    named = RunFolder.around(folder)
    named.check_is_run()
    run = named.anchored()
    if (given := RunFolder(folder).path.resolve()) == run.best.resolve():
        raise StorageError(_NO_WAY_BACK)
    checkpoint = run.previous if given == run.previous.resolve() else run.last
    with run.locked():
        config = RunConfig.read(run.config)
        placement = Placement.of((config.workers or 0) if workers is None else workers, cluster)
        total = read_count("steps", config.steps if steps is None else steps)
        with EnvFactory(*config.environment(env)) as factory:
            offer = f"To go on from it: {config.resume_command(named.previous, env, cluster)}"
            with run.offering_previous(checkpoint, offer):
                progress = read_progress(checkpoint)
                own = {"network": network, "encoder": encoder, "algorithm": algorithm}
                agent = _reopen(checkpoint, checkpoint == run.previous, own)
            if progress.score is not None:  # it knows nothing of the log, which would be lost
                raise StorageError(f"{checkpoint} is a copy of a best checkpoint. {_NO_WAY_BACK}")
            config.check_describes(agent.preset, agent.settings, run.config)
            _move_into(agent, factory)
            left = progress.seconds_left if minutes is None else 60 * minutes - progress.seconds
            deadline = None if left is None or steps is not None else Deadline(started + left)
            if minutes is not None and 60 * minutes <= progress.seconds:
                raise SettingError(
                    f"minutes is the run's total, and it has had {progress.seconds / 60:.3g}."
                )
            if deadline is not None:
                total = max(total, agent.steps + 1)
            if total < agent.steps:
                raise SettingError(
                    f"steps is the run's total, and {total:,} is less than the {agent.steps:,} "
                    "that it has done."
                )
            if total > agent.steps or (progress.owes_evaluation and factory.can_copy):
                until = progress.until if until is None else until
                progress = progress.model_copy(update={"until": until})
                changes = {"until": until, "workers": placement.workers or None}
                changes["minutes"] = (minutes or config.minutes) if steps is None else None
                config = config.model_copy(update=changes | budget_of(agent._spec, total))
                is_last = checkpoint == run.last
                saver = Checkpointer(run, config, config.resume_command(named.path, env, cluster))
                trainer = Trainer(
                    agent, factory, total, config.seed, saver, callback, progress, deadline
                )
                reopen = partial(saver.open, agent._collectors, progress, is_last=is_last)
                trainer.run(placement, reopen)
    return agent


def train_seeds(
    env: Any,
    *,
    seeds: Iterable[int],
    preset: str | None = None,
    steps: int | float | str | None = None,
    env_args: Mapping[str, Any] | None = None,
    algorithm: type[Algorithm] | None = None,
    **settings: Any,
) -> list[Agent]:
    """One frozen agent for each seed: all at once on a compiled environment, else in turn."""
    if isinstance(seeds, str) or not isinstance(seeds, Iterable):
        raise SettingError(f"seeds takes the seeds themselves, such as range(3), not {seeds!r}.")
    tune_for_training()
    seeds = [read_count("seed", seed, minimum=0) for seed in seeds]
    with EnvFactory(env, env_args) as factory:
        spec = for_env(factory, preset, steps, 0, settings | {"algorithm": algorithm})
        agents = [_fresh(replace(spec, seed=seed)) for seed in seeds]
        total = spec.budget
        if agents and all(CompiledLoop.suits(a._runtime, factory) for a in agents):
            loop = CompiledLoop([agent._collectors for agent in agents], factory, total)
            loop.start(*seeds)
            while agents[0].steps < total:
                loop.advance(total)
            loop.unstack()
        for agent, seed in zip(agents, seeds, strict=True):
            agent.learning = False
            if agent.steps < total:
                Trainer(agent, factory, total, seed).run(Placement())
    return agents


def config_of(
    spec: AgentSpec, factory: EnvFactory, steps: int, seed: int, workers: int = 0
) -> RunConfig:
    return RunConfig(
        env=factory.name,
        preset=spec.preset,
        algorithm=spec.algorithm.__name__ if "algorithm" in spec.own_code else None,
        seed=seed,
        workers=workers or None,
        situation=str(spec.situation),
        sizes=spec.situation.sizes,
        env_args=factory.env_args,
        **budget_of(spec, steps),
    )


def _fresh(spec: AgentSpec) -> Agent:
    return Agent._around(Collectors(Runtime.fresh(spec)))


def _read_limits(
    steps: object, minutes: object, until: object
) -> tuple[float | None, float | None]:
    if steps is not None and minutes is not None:
        raise SettingError("`steps` and `minutes` are two kinds of budget: give one.")
    return (
        None if minutes is None else read_number("minutes", minutes, above=0),
        None if until is None else read_number("until", until),
    )


def _check_callback(callback: object) -> None:
    if callback is not None and not callable(callback):
        raise SettingError(f"callback must be a function of one Event, not {callback!r}.")


def _reopen(checkpoint: Path, is_fallback: bool, own_code: Mapping[str, Any]) -> Agent:
    """The last two checkpoints share most of their replay buffer, and so its damage."""
    load = partial(checkpoints.load, checkpoint, own_code)
    try:
        return Agent._around(load(replay=True))
    except checkpoints.ReplayDamageError:
        if not is_fallback:
            raise
    logging.getLogger("tolman").warning(
        f"The replay buffer in {checkpoint} is damaged too, so the agent fills a new one."
    )
    return Agent._around(load(replay=False))


def _move_into(agent: Agent, factory: EnvFactory) -> None:
    factory.check_fits(agent._spec.layout, agent._spec.atari)
    agent._regroup(factory.team_in_training)
