"""Starting and resuming runs."""

import inspect
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from tolman.agent.agent import Agent, load
from tolman.agent.blueprint import Blueprint, for_source
from tolman.agent.loops import Loops
from tolman.envs.names import names_code
from tolman.envs.source import Source
from tolman.errors import EnvError, SettingError, StorageError
from tolman.networks.encoder import UserNetwork
from tolman.settings.run_config import RunConfig
from tolman.settings.values import read_count
from tolman.storage.checkpoint import read_manifest, write_atomically
from tolman.storage.run_folder import RunFolder
from tolman.training.compiled_loop import CompiledLoop
from tolman.training.distributed.cluster import Placement
from tolman.training.supervisor import Callback, Supervisor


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
    if callback is not None and not callable(callback):
        raise SettingError(f"callback must be a function of one Event, not {callback!r}.")
    seed = read_count("seed", seed, minimum=0)
    folder = None if out is None else RunFolder(Path(out))
    if folder is not None:
        folder.check_unused()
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
        config = config_of(agent._blueprint, source, total, seed, placement.workers)

        def claim_folder() -> None:
            if folder is not None:
                stack.enter_context(folder.locked())
                folder.check_unused()
                write_atomically(folder.config, config.to_toml().encode())

        Supervisor(agent, source, total, seed, folder, callback, placement).run(claim_folder)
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
    """
    run = RunFolder(Path(folder))
    run.check_is_run()
    with run.locked():
        config = RunConfig.read(run.config)
        placement = Placement.of((config.workers or 0) if workers is None else workers, cluster)
        progress = read_manifest(run.last)["run"]
        if progress is None:
            raise StorageError(f"{run.last} was replaced by `save`. Use train(env, agent=...).")
        with Source(*environment_of(config, env)) as source:
            agent = load(run.last, network=network, encoder=encoder)
            _move_into(agent, source)
            total = read_count("steps", config.steps if steps is None else steps)
            if total < agent.steps:
                raise SettingError(
                    f"steps is the run's total, and {total:,} is less than the {agent.steps:,} "
                    "that it has done."
                )
            if total > agent.steps:
                changes = {"steps": total, "workers": placement.workers or None}
                text = config.model_copy(update=changes).to_toml().encode()
                Supervisor(
                    agent, source, total, config.seed, run, callback, placement, progress
                ).run(lambda: write_atomically(run.config, text))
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
                Supervisor(agent, source, total, seed, None, None, Placement()).run()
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
        env_args=source.env_args,
        settings=blueprint.settings.model_dump(),
    )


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
