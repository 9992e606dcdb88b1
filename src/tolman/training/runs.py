"""Starting and resuming runs."""

import logging
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from tolman.agent import checkpoints
from tolman.agent.agent import Agent
from tolman.agent.collectors import Collectors
from tolman.agent.filling import with_data
from tolman.agent.own_code import with_own_code
from tolman.agent.runtime import Runtime
from tolman.agent.spec import AgentSpec, for_env
from tolman.algorithms.base import Algorithm
from tolman.cluster.connection import Placement
from tolman.data.episodes import Episodes, episodes_of
from tolman.data.sources import read_logs, source_of
from tolman.envs.factory import EnvFactory
from tolman.envs.names import names_code
from tolman.errors import DataError, SettingError, SpaceError, StorageError, TolmanError
from tolman.maths.optimizers import UserOptimizer, lacks_optimizer
from tolman.networks.encoder import UserNetwork
from tolman.presets.run_config import RunConfig
from tolman.process import start_of_call, tune_for_training
from tolman.settings.values import read_count, read_flag, read_number
from tolman.spaces.descriptions import rebuild_spaces
from tolman.storage.checkpoint import read_manifest, restoring
from tolman.storage.run_folder import Progress, RunFolder, read_progress
from tolman.training.checkpointer import Checkpointer, budget_of
from tolman.training.compiled_loop import CompiledLoop
from tolman.training.deadline import Deadline
from tolman.training.events import Callback, Callbacks, listed
from tolman.training.fine_tuning import ready_to_go_on
from tolman.training.offline.estimate import split
from tolman.training.offline.loop import NoEnv, OfflineLoop
from tolman.training.opponents import Opponent, name_of, seat_opponent
from tolman.training.planning import plan
from tolman.training.progress_bar import ProgressBar, is_interactive
from tolman.training.trainer import Trainer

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
    callback: Callbacks = None,
    workers: int = 0,
    cluster: str | None = None,
    algorithm: type[Algorithm] | str | None = None,
    eval_env: Any = None,
    eval_env_args: Mapping[str, Any] | None = None,
    restart_schedules: bool | None = None,
    progress_bar: bool | None = None,
    opponent: Opponent = None,
    data: Any = None,
    **settings: Any,
) -> Agent:
    """Trains for `steps` environment steps or for `minutes`, and returns the final agent, frozen.

    It stops sooner once the frozen policy's mean return reaches `until`.
    `env` is a Gymnasium id, `module:Id-v0`, `file.py:factory`, `module:factory`, a function that
    makes an environment, or an instance. `out` is the run's folder; without it nothing is written.
    `agent` is trained `steps` further, with any settings that are given. Its schedules start anew
    if the environment has changed, or as `restart_schedules` says.
    `callback`, or each of a list, is given an `Event` for each line of metrics.
    Evaluations play `eval_env` with `eval_env_args`; those alone go over `env_args`, on `env`.
    A game is learnt by self-play, or against an `opponent`: an agent, a run's folder, a function of
    one observation, or "random".
    `data`, as `fit` takes it, gives demonstrations: half of each batch of an off-policy agent.
    A `progress_bar` shows by default in a terminal or a notebook.
    `workers` processes step the environment, on a private Ray or on the one at `cluster`.
    `algorithm` is a class of your own, or its `file.py:name`. Every other keyword is a setting.
    """
    started, placement = start_of_call(), Placement.of(workers, cluster)
    tune_for_training()
    minutes, until = read_limits(steps, minutes, until)
    deadline = None if minutes is None else Deadline(started + 60 * minutes)
    if agent is not None and not isinstance(agent, Agent):
        raise SettingError(f"agent takes an Agent, not {agent!r}. `tolman.load` opens one.")
    if restart_schedules is not None:
        restart_schedules = read_flag("restart_schedules", restart_schedules)
    given_code = settings | {"algorithm": algorithm}
    callbacks, settings = listed(callback), with_own_code(given_code)
    own_algorithm = settings.pop("algorithm")
    seed = read_count("seed", seed, minimum=0)
    named = None if out is None else RunFolder(out)
    if named is not None:
        named.check_unused()
    logs = None if data is None else read_logs(data)
    if logs is not None and logs.rewards is None:
        raise DataError(
            "Demonstrations need `rewards`. Without them, `fit` a policy and train that."
        )
    if logs is not None and placement:
        raise SettingError("Demonstrations cannot go with workers. Leave `workers` out.")
    folder = None if named is None else named.anchored()
    with EnvFactory(env, env_args) as factory, ExitStack() as stack:
        judged_on = _open_eval_env(stack, env, factory, eval_env, eval_env_args)
        seat_opponent(opponent, factory)
        further, parent = None if steps is None else read_count("steps", steps), dict[str, Any]()
        if agent is None:
            settings = settings if data is None else {"action_repeat": 1} | settings
            given = settings | {"algorithm": own_algorithm}
            spec = for_env(factory, preset, steps, seed, given, needs_replay=data is not None)
            if spec.settings.for_going_online():
                raise SettingError("This agent could only clone itself. `tolman fit` clones data.")
            if deadline is not None:
                is_default = preset is None and algorithm is None and data is None
                spec = plan(spec, factory, deadline, settings, placement.workers, is_default)
            agent, further = _fresh(spec), spec.budget
            _move_into(agent, factory, judged_on)
        elif _name_of(own_algorithm) not in (None, _name_of(agent._spec.algorithm)):
            raise SettingError("An agent keeps its algorithm: with `agent`, leave out `algorithm`.")
        elif preset not in (None, agent.preset):
            raise SettingError("An agent keeps its preset: with `agent`, leave out `preset`.")
        else:
            _move_into(agent, factory, judged_on)
            parent = {"parent": agent._source and str(agent._source), "parent_steps": agent.steps}
            changes = (
                agent.settings.for_going_online() | settings,
                restart_schedules,
                deadline,
                placement.workers,
            )
            stack.enter_context(_unless_refused(agent))
            further, restarts = ready_to_go_on(
                agent, factory, further or agent._spec.budget, *changes, has_data=logs is not None
            )
            parent["restart_schedules"] = restarts
        if logs is not None:
            streams = factory.fixed_count or agent.settings.num_envs
            episodes = episodes_of(logs, agent._spec.layout)
            agent._adopt(Collectors(with_data(agent._runtime, episodes, streams, streams)))
        agent._runtime.trained_on, total = factory.description, agent.steps + further
        progress = Progress(seconds_left=minutes and 60 * minutes, until=until)
        watching = with_bar(callbacks, progress_bar, stack), progress, deadline, judged_on
        if named is None or folder is None:
            Trainer(agent, factory, total, seed, None, *watching).run(placement)
            return agent
        config = config_of(agent._spec, factory, total, seed, placement.workers)
        evaluated = {"eval_env": eval_env if isinstance(eval_env, str | None) else "custom"}
        evaluated |= {"opponent": name_of(opponent), "data": source_of(data)}
        arguments = {"minutes": minutes, "until": until, "eval_env_args": dict(eval_env_args or {})}
        config = config.model_copy(update=arguments | evaluated | parent)
        again = {"env": env, "cluster": cluster, "eval_env": eval_env} | given_code
        saver = Checkpointer(folder, config, config.resume_command(named.path, again))
        claim = partial(claim_folder, stack, folder, saver, agent, progress)
        Trainer(agent, factory, total, seed, saver, *watching).run(placement, claim)
    return agent


def resume(
    folder: str | PathLike[str],
    *,
    steps: int | float | str | None = None,
    minutes: float | None = None,
    until: float | None = None,
    env: Any = None,
    callback: Callbacks = None,
    network: UserNetwork | str | None = None,
    encoder: UserNetwork | str | None = None,
    algorithm: type[Algorithm] | str | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    optimizer: UserOptimizer | str | None = None,
    eval_env: Any = None,
    progress_bar: bool | None = None,
    opponent: Opponent = None,
    data: Any = None,
) -> Agent:
    """Goes on from a run's last checkpoint, to its budget or to a new total, or `until`.

    Whatever is your own code, such as an environment or a network, must be passed again, and so
    must a `cluster`. The run keeps its number of `workers` unless given another, such as 0.
    A run of `fit` holds its `data`, and needs that again only for its last estimate.
    With the run's `previous` folder as `folder`, it goes on from the checkpoint before the last.
    """
    started = start_of_call()
    tune_for_training()
    minutes, until = read_limits(steps, minutes, until)
    own = {"network": network, "encoder": encoder, "algorithm": algorithm, "optimizer": optimizer}
    callbacks, again = (
        listed(callback),
        own | {"env": env, "cluster": cluster, "eval_env": eval_env},
    )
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
        if config.offline and env is None and (config.env is None or names_code(config.env)):
            with restoring(checkpoint):
                env = NoEnv(rebuild_spaces(read_manifest(checkpoint)))
        made_from, env_args = config.environment(env)
        with EnvFactory(made_from, env_args) as factory, ExitStack() as stack:
            judged_on = _open_eval_env(stack, made_from, factory, *config.evaluated_on(eval_env))
            offer = f"To go on from it: {config.resume_command(named.previous, again)}"
            with run.offering_previous(checkpoint, offer):
                progress = read_progress(checkpoint)
                agent = _reopen(checkpoint, checkpoint == run.previous, with_own_code(own))
                agent._source = run.path
            if progress.score is not None:  # it knows nothing of the log, which would be lost
                raise StorageError(f"{checkpoint} is a copy of a best checkpoint. {_NO_WAY_BACK}")
            if agent.settings.optimizer == "custom" and optimizer is None:
                raise lacks_optimizer()
            config.check_describes(agent.preset, agent.settings, run.config)
            seat_opponent(opponent := config.played_against(opponent), factory)
            _move_into(agent, factory, judged_on)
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
            if total > agent.steps or (
                progress.owes_evaluation and (judged_on or factory.can_copy)
            ):
                until = progress.until if until is None else until
                progress = progress.model_copy(update={"until": until})
                changes: dict[str, Any] = {"until": until, "workers": placement.workers or None}
                changes["opponent"] = name_of(opponent)
                changes["minutes"] = (minutes or config.minutes) if steps is None else None
                config = config.model_copy(update=changes | budget_of(agent._spec, total))
                is_last = checkpoint == run.last
                saver = Checkpointer(run, config, config.resume_command(named.path, again))
                watching = with_bar(callbacks, progress_bar, stack), progress, deadline, judged_on
                trainer = Trainer(agent, factory, total, config.seed, saver, *watching)
                reopen = partial(saver.open, agent._collectors, progress, is_last=is_last)
                loop = None
                if config.offline:
                    held_out = _held_out(config.data if data is None else data, agent, placement)
                    loop = OfflineLoop(agent._runtime, factory, total, held_out)
                trainer.run(placement, reopen, loop)
    return agent


def train_seeds(
    env: Any,
    *,
    seeds: Iterable[int],
    preset: str | None = None,
    steps: int | float | str | None = None,
    env_args: Mapping[str, Any] | None = None,
    algorithm: type[Algorithm] | str | None = None,
    **settings: Any,
) -> list[Agent]:
    """One frozen agent for each seed: all at once on a compiled environment, else in turn."""
    if isinstance(seeds, str) or not isinstance(seeds, Iterable):
        raise SettingError(f"seeds takes the seeds themselves, such as range(3), not {seeds!r}.")
    tune_for_training()
    seeds = [read_count("seed", seed, minimum=0) for seed in seeds]
    with EnvFactory(env, env_args) as factory:
        spec = for_env(
            factory, preset, steps, 0, with_own_code(settings | {"algorithm": algorithm})
        )
        agents = [_fresh(replace(spec, seed=seed)) for seed in seeds]
        total = spec.budget
        if agents and all(CompiledLoop.suits(a._runtime, factory) for a in agents):
            loop = CompiledLoop([agent._collectors for agent in agents], factory, total)
            loop.start(*seeds)
            while agents[0].steps < total:
                loop.advance(total)
            loop.unstack()
        for agent, seed in zip(agents, seeds, strict=True):
            agent.learning, agent._runtime.trained_on = False, factory.description
            if agent.steps < total:
                Trainer(agent, factory, total, seed).run(Placement())
    return agents


def claim_folder(
    stack: ExitStack, folder: RunFolder, saver: Checkpointer, agent: Agent, progress: Progress
) -> None:
    stack.enter_context(folder.locked())
    folder.check_unused()
    saver.open(agent._collectors, progress, is_last=False)
    agent._source = folder.path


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


def _held_out(data: Any, agent: Agent, placement: Placement) -> Episodes | None:
    if placement or agent._runtime.buffer is None:
        raise SettingError("A run of `fit` goes on from its own replay buffer, without workers.")
    try:
        return split(episodes_of(read_logs(data), agent._spec.layout))[1]
    except DataError:
        logging.getLogger("tolman").warning("Without its `data` again, the run makes no estimate.")
        return None


def _fresh(spec: AgentSpec) -> Agent:
    return Agent._around(Collectors(Runtime.fresh(spec)))


def read_limits(steps: object, minutes: object, until: object) -> tuple[float | None, float | None]:
    if steps is not None and minutes is not None:
        raise SettingError("`steps` and `minutes` are two kinds of budget: give one.")
    return (
        None if minutes is None else read_number("minutes", minutes, above=0),
        None if until is None else read_number("until", until),
    )


@contextmanager
def _unless_refused(agent: Agent) -> Iterator[None]:
    """A run that is refused before its first step leaves the agent as it was."""
    collectors, steps, trained_on = agent._collectors, agent.steps, agent._runtime.trained_on
    try:
        yield
    except TolmanError:
        if agent.steps == steps:
            agent._adopt(collectors)
            agent._runtime.trained_on = trained_on
        raise


def _name_of(algorithm: Any) -> str | None:
    """A file that is imported twice gives two classes."""
    return algorithm and str(getattr(algorithm, "__qualname__", algorithm))


def _open_eval_env(
    stack: ExitStack, env: Any, factory: EnvFactory, given: Any, arguments: Mapping[str, Any] | None
) -> EnvFactory | None:
    if not isinstance(arguments or {}, Mapping):
        raise SettingError(f"eval_env_args takes a dict, not {arguments!r:.100}.")
    if given is None and not arguments:
        return None
    arguments = arguments if given is not None else factory.env_args | dict(arguments or {})
    return stack.enter_context(EnvFactory(env if given is None else given, arguments))


def with_bar(callbacks: list[Callback], wanted: bool | None, stack: ExitStack) -> list[Callback]:
    if not (is_interactive(sys.stderr) if wanted is None else read_flag("progress_bar", wanted)):
        return callbacks
    stack.callback((bar := ProgressBar()).close)
    return [*callbacks, bar]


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


def _move_into(agent: Agent, factory: EnvFactory, eval_env: EnvFactory | None) -> None:
    spec = agent._spec
    if factory.opponent is not None and spec.team is not None and not spec.is_player:
        raise SettingError("A team trains in every seat, so it takes no `opponent`.")
    spec.enter(factory, factory.opponent)
    try:
        if eval_env is not None:
            spec.enter(eval_env, factory.opponent)
    except SpaceError as error:
        raise SpaceError(f"eval_env does not fit. {error}") from None
    agent._regroup(factory.team_in_training)
