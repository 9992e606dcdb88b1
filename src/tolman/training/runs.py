"""Starting and resuming runs."""

import inspect
import logging
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from tolman.agent import loading
from tolman.agent.agent import Agent
from tolman.agent.blueprint import Blueprint, for_source
from tolman.agent.loops import Loops
from tolman.envs.names import names_code
from tolman.envs.source import Source
from tolman.errors import EnvError, SettingError, StorageError
from tolman.networks.encoder import UserNetwork
from tolman.settings.run_config import RunConfig
from tolman.settings.values import read_count
from tolman.storage.run_folder import Progress, RunFolder, read_progress
from tolman.training.compiled_loop import CompiledLoop
from tolman.training.distributed.cluster import Placement
from tolman.training.keeper import Keeper, resume_command
from tolman.training.supervisor import Callback, Supervisor

_NO_WAY_BACK = "A run cannot go back to its best. Use train(env, agent=load(path, best=True))."


def train(
    env: Any,
    *,
    preset: str | None = None,
    steps: int | float | str | None = None,
    seed: int = 0,
    out: str | PathLike[str] | None = None,
    agent: Agent | None = None,
    env_args: Mapping[str, Any] | None = None,
    callback: Callback | None = None,
    workers: int = 0,
    cluster: str | None = None,
    **settings: Any,
) -> Agent:
    """Trains for `steps` environment steps, and returns the final agent, frozen.

    `env` is a Gymnasium id, `module:Id-v0`, `file.py:factory`, `module:factory`, a function that
    makes an environment, or an instance. `out` is the run's folder; without it nothing is written.
    `agent` is trained `steps` further. `callback` is given an `Event` for each line of metrics.
    `workers` processes step the environment, on a private Ray or on the one at `cluster`.
    Every other keyword is a setting.
    """
    placement = Placement.of(workers, cluster)
    if agent is not None and not isinstance(agent, Agent):
        raise SettingError(f"agent takes an Agent, not {agent!r}. `tolman.load` opens one.")
    _check_callback(callback)
    seed = read_count("seed", seed, minimum=0)
    named = None if out is None else RunFolder(out)
    if named is not None:
        named.check_unused()
        folder = named.anchored()
    with Source(env, env_args) as source, ExitStack() as stack:
        if agent is None:
            agent = Agent._around(Loops.fresh(for_source(source, preset, steps, seed, settings)))
        elif settings or preset not in (None, agent.preset):
            given = ", ".join(settings or ["preset"])
            raise SettingError(f"An agent keeps its settings: with `agent`, leave out {given}.")
        else:
            _move_into(agent, source)
        further = agent._blueprint.budget if steps is None else read_count("steps", steps)
        total = agent.steps + further
        if named is None:
            Supervisor(agent, source, total, seed, None, callback).run(placement)
            return agent
        config = config_of(agent._blueprint, source, total, seed, placement.workers)
        keeper = Keeper(folder, config, _how_to_resume(named.path, config, env, cluster))

        def claim_folder() -> None:
            stack.enter_context(folder.locked())
            folder.check_unused()
            keeper.open(agent._loops, Progress(), is_last=False)

        Supervisor(agent, source, total, seed, keeper, callback).run(placement, claim_folder)
    return agent


def resume(
    folder: str | PathLike[str],
    *,
    steps: int | float | str | None = None,
    env: Any = None,
    callback: Callback | None = None,
    network: UserNetwork | None = None,
    encoder: UserNetwork | None = None,
    workers: int | None = None,
    cluster: str | None = None,
) -> Agent:
    """Goes on from a run's last checkpoint, to its budget or to a new total of `steps`.

    An environment, a network or an encoder that is your own code must be passed again, and so
    must a `cluster`. The run keeps its number of `workers` unless given another, which may be 0.
    With the run's `previous` folder as `folder`, it goes on from the checkpoint before the last.
    """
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
        with Source(*environment_of(config, env)) as source:
            offer = f"To go on from it: {_how_to_resume(named.previous, config, env, cluster)}"
            with run.offering_previous(checkpoint, offer):
                progress = read_progress(checkpoint)
                agent = _reopen(checkpoint, checkpoint == run.previous, network, encoder)
            if progress.score is not None:  # it knows nothing of the log, which would be lost
                raise StorageError(f"{checkpoint} is a copy of a best checkpoint. {_NO_WAY_BACK}")
            config.check_describes(agent.preset, agent.settings, run.config)
            _move_into(agent, source)
            if total < agent.steps:
                raise SettingError(
                    f"steps is the run's total, and {total:,} is less than the {agent.steps:,} "
                    "that it has done."
                )
            if total > agent.steps or (progress.owes_evaluation and source.can_copy):
                changes = {"steps": total, "workers": placement.workers or None}
                changes["scaled_for"] = _scaled_for(agent._blueprint, total)
                config = config.model_copy(update=changes)
                keeper = Keeper(run, config, _how_to_resume(named.path, config, env, cluster))
                Supervisor(agent, source, total, config.seed, keeper, callback, progress).run(
                    placement,
                    partial(keeper.open, agent._loops, progress, is_last=checkpoint == run.last),
                )
    return agent


def train_seeds(
    env: Any,
    *,
    seeds: Iterable[int],
    preset: str | None = None,
    steps: int | float | str | None = None,
    env_args: Mapping[str, Any] | None = None,
    **settings: Any,
) -> list[Agent]:
    """One frozen agent for each seed: all at once on a compiled environment, else in turn."""
    if isinstance(seeds, str) or not isinstance(seeds, Iterable):
        raise SettingError(f"seeds takes the seeds themselves, such as range(3), not {seeds!r}.")
    seeds = [read_count("seed", seed, minimum=0) for seed in seeds]
    with Source(env, env_args) as source:
        blueprint = for_source(source, preset, steps, 0, settings)
        agents = [Agent._around(Loops.fresh(replace(blueprint, seed=seed))) for seed in seeds]
        total = blueprint.budget
        if source.compiled and agents and all(CompiledLoop.suits(a._engine) for a in agents):
            loop = CompiledLoop([agent._loops for agent in agents], source.compiled, total)
            loop.start(*seeds)
            while agents[0].steps < total:
                loop.advance(total)
            loop.part()
        for agent, seed in zip(agents, seeds, strict=True):
            agent.learning = False
            if agent.steps < total:
                Supervisor(agent, source, total, seed).run(Placement())
    return agents


def config_of(
    blueprint: Blueprint, source: Source, steps: int, seed: int, workers: int = 0
) -> RunConfig:
    return RunConfig(
        env=source.name,
        preset=blueprint.preset,
        steps=steps,
        seed=seed,
        workers=workers or None,
        situation=str(blueprint.situation),
        scaled_for=_scaled_for(blueprint, steps),
        env_args=source.env_args,
        settings=blueprint.settings.model_dump(),
    )


def _scaled_for(blueprint: Blueprint, steps: int) -> int | None:
    return None if blueprint.budget == steps else blueprint.budget


def _check_callback(callback: object) -> None:
    if callback is not None and not callable(callback):
        raise SettingError(f"callback must be a function of one Event, not {callback!r}.")


def _how_to_resume(path: Path, config: RunConfig, env: Any, cluster: str | None) -> str:
    is_in_config = isinstance(env, str) and env == config.env and not names_code(env)
    own = [name for name in ("network", "encoder") if config.settings.get(name) == "custom"]
    own += ["env"] * config.loses_env_args
    return resume_command(path, None if is_in_config else env, own, cluster)


def _reopen(
    checkpoint: Path, is_fallback: bool, network: UserNetwork | None, encoder: UserNetwork | None
) -> Agent:
    """The last two checkpoints share most of their replay, and so its damage."""
    load = partial(loading.load, checkpoint, network=network, encoder=encoder)
    try:
        return Agent._around(load(replay=True))
    except loading.ReplayDamageError:
        if not is_fallback:
            raise
    logging.getLogger("tolman").warning(
        f"The replay in {checkpoint} is damaged too, so the agent fills a new one before it learns."
    )
    return Agent._around(load(replay=False))


def _move_into(agent: Agent, source: Source) -> None:
    source.check_fits(agent._blueprint.layout, agent._blueprint.atari)
    agent._regroup(source.team_in_training)


def _takes_stored_args(env: Any, config: RunConfig) -> bool:
    """Another id does not, nor an instance, nor a function that has no place for them."""
    if isinstance(env, str):
        return config.env in (None, env) or (names_code(env) and names_code(config.env or ""))
    try:
        inspect.signature(env).bind(**config.env_args)
    except (TypeError, ValueError):
        return False
    return True


def environment_of(config: RunConfig, given: Any) -> tuple[Any, dict[str, Any]]:
    """A stored run's environment and its arguments. A file never chooses code to import."""
    if given is not None:
        return given, config.env_args if _takes_stored_args(given, config) else {}
    if config.env is None or names_code(config.env):
        was = f" It was {config.env}." if config.env else ""
        raise EnvError(
            "This run's environment is your own code, which Tolman never runs on a file's word. "
            f"Give it again: --env ENV on the command line, env=... in Python.{was}"
        )
    return config.env, config.env_args
