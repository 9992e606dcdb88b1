"""Starts runs on an environment."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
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
from tolman.data.sources import read_logs, source_of
from tolman.envs.factory import EnvFactory
from tolman.errors import DataError, SettingError, TolmanError
from tolman.process import start_of_call, tune_for_training
from tolman.settings.values import read_count, read_flag
from tolman.storage.run_folder import Progress
from tolman.training.compiled_loop import CompiledLoop
from tolman.training.deadline import Deadline
from tolman.training.evaluator import settle_sampling
from tolman.training.events import Callbacks, listed
from tolman.training.fine_tuning import ready_to_go_on
from tolman.training.opponents import Opponent, name_of, seat_opponent
from tolman.training.planning import plan
from tolman.training.starting import (
    NewFolder,
    config_of,
    move_into,
    open_eval_env,
    read_limits,
    with_bar,
)
from tolman.training.trainer import Trainer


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
        if agent is None:
            raise SettingError("restart_schedules is for a trained `agent`, which goes on.")
        restart_schedules = read_flag("restart_schedules", restart_schedules)
    given_code = settings | {"algorithm": algorithm}
    callbacks, settings = listed(callback), with_own_code(given_code)
    own_algorithm = settings.pop("algorithm")
    seed = read_count("seed", seed, minimum=0)
    folder = None if out is None else NewFolder(out)
    logs = None if data is None else read_logs(data)
    if logs is not None and logs.rewards is None:
        raise DataError(
            "Demonstrations need `rewards`. Without them, `fit` a policy and train that."
        )
    with EnvFactory(env, env_args) as factory, ExitStack() as stack:
        judged_on = open_eval_env(stack, env, factory, eval_env, eval_env_args)
        seat_opponent(opponent, factory)
        further, parent = None if steps is None else read_count("steps", steps), dict[str, Any]()
        if agent is None:
            settings = settings if data is None else {"action_repeat": 1} | settings
            given = settings | {"algorithm": own_algorithm}
            spec = for_env(factory, preset, steps, seed, given, needs_replay=data is not None)
            _check_learns_online(spec)
            if deadline is not None:
                is_default = preset is None and algorithm is None and data is None
                spec = plan(spec, factory, deadline, settings, placement.workers, is_default)
            agent, further = _fresh(spec), spec.budget
            move_into(agent, factory, judged_on)
        elif _name_of(own_algorithm) not in (None, _name_of(agent._spec.algorithm)):
            raise SettingError("An agent keeps its algorithm: with `agent`, leave out `algorithm`.")
        elif preset not in (None, agent.preset):
            raise SettingError("An agent keeps its preset: with `agent`, leave out `preset`.")
        else:
            move_into(agent, factory, judged_on)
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
        if folder is None:
            Trainer(agent, factory, total, seed, None, *watching).run(placement)
            return agent
        config = config_of(agent._spec, factory, total, seed, placement.workers)
        evaluated = {"eval_env": eval_env if isinstance(eval_env, str | None) else "custom"}
        evaluated |= {"opponent": name_of(opponent), "data": source_of(data)}
        arguments = {"minutes": minutes, "until": until, "eval_env_args": dict(eval_env_args or {})}
        config = config.model_copy(update=arguments | evaluated | parent)
        again = {"env": env, "cluster": cluster, "eval_env": eval_env} | given_code
        saver, claim = folder.checkpointer(config, again, agent, progress, stack)
        Trainer(agent, factory, total, seed, saver, *watching).run(placement, claim)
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
        _check_learns_online(spec)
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
            else:
                settle_sampling(agent._runtime, factory, seed)
    return agents


def _check_learns_online(spec: AgentSpec) -> None:
    if spec.settings.for_going_online():
        raise SettingError("This agent could only clone itself. `tolman fit` clones data.")


def _fresh(spec: AgentSpec) -> Agent:
    return Agent._around(Collectors(Runtime.fresh(spec)))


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
