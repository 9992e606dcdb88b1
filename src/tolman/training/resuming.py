"""Goes on with a run from its folder."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from tolman.agent import checkpoints
from tolman.agent.agent import Agent
from tolman.agent.own_code import with_own_code
from tolman.algorithms.base import Algorithm
from tolman.cluster.connection import Placement
from tolman.code_names import names_code
from tolman.data.episodes import Episodes, episodes_of
from tolman.data.sources import read_logs
from tolman.envs.factory import EnvFactory
from tolman.errors import DataError, SettingError, StorageError
from tolman.maths.optimizers import UserOptimizer, lacks_optimizer
from tolman.networks.encoder import UserNetwork
from tolman.presets.run_config import RunConfig
from tolman.process import start_of_call, tune_for_training
from tolman.settings.values import read_count
from tolman.spaces.descriptions import rebuild_spaces
from tolman.storage.checkpoint import read_manifest, restoring
from tolman.storage.run_folder import RunFolder, read_progress
from tolman.training.checkpointer import Checkpointer, budget_of
from tolman.training.deadline import Deadline
from tolman.training.events import Callbacks, listed
from tolman.training.offline.estimate import split
from tolman.training.offline.loop import NoEnv, OfflineLoop
from tolman.training.opponents import Opponent, name_of, seat_opponent
from tolman.training.starting import move_into, open_eval_env, read_limits, with_bar
from tolman.training.trainer import Trainer

_NO_WAY_BACK = "A run cannot go back to its best. Use train(env, agent=load(path, best=True))."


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
    callbacks = listed(callback)
    again = own | {"env": env, "cluster": cluster, "eval_env": eval_env}
    named = RunFolder.around(folder)
    named.check_is_run()
    run = named.anchored()
    if (given := RunFolder(folder).path.resolve()) == run.best.resolve():
        raise StorageError(_NO_WAY_BACK)
    checkpoint = run.previous if given == run.previous.resolve() else run.last
    with run.locked():
        config = RunConfig.read(run.config)
        if data is not None and not config.offline:
            raise SettingError(
                "`data` is for a run of `fit`. Demonstrations are kept in the checkpoint."
            )
        placement = Placement.of((config.workers or 0) if workers is None else workers, cluster)
        total = read_count("steps", config.steps if steps is None else steps)
        if config.offline and env is None and (config.env is None or names_code(config.env)):
            with restoring(checkpoint):
                env = NoEnv(rebuild_spaces(read_manifest(checkpoint)))
        made_from, env_args = config.environment(env)
        with EnvFactory(made_from, env_args) as factory, ExitStack() as stack:
            judged_on = open_eval_env(stack, made_from, factory, *config.evaluated_on(eval_env))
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
            move_into(agent, factory, judged_on)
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
                changes |= _other_environments(config, made_from, env_args, eval_env)
                if "env" in changes:
                    agent._runtime.trained_on = factory.description
                changes["minutes"] = (minutes or config.minutes) if steps is None else None
                config = config.model_copy(update=changes | budget_of(agent._spec, total))
                is_last = checkpoint == run.last
                saver = Checkpointer(run, config, config.resume_command(named.path, again))
                watching = with_bar(callbacks, progress_bar, stack), progress, deadline, judged_on
                trainer = Trainer(agent, factory, total, config.seed, saver, *watching)
                reopen = partial(saver.open, agent._collectors, progress, is_last=is_last)
                loop = None
                if config.offline:
                    held_out = _held_out(data, config.data, agent, placement)
                    loop = OfflineLoop(agent._runtime, factory, total, held_out)
                trainer.run(placement, reopen, loop)
    return agent


def _other_environments(
    config: RunConfig, env: Any, env_args: dict[str, Any], eval_env: Any
) -> dict[str, Any]:
    """Changes to the config, so that later commands play the ids that the run has now."""
    changes: dict[str, Any] = {"eval_env": eval_env} if isinstance(eval_env, str) else {}
    if not isinstance(env, str) or names_code(env) or config.is_of(env, env_args):
        return changes
    logging.getLogger("tolman").warning(
        f"The run was on {config.env}, and goes on with {env}. Its best score and its log now mix "
        "the two; `tolman train --from` would start a new run."
    )
    return changes | {"env": env, "env_args": env_args}


def _held_out(
    given: Any, stored: str | None, agent: Agent, placement: Placement
) -> Episodes | None:
    if placement or agent._runtime.buffer is None:
        raise SettingError("A run of `fit` goes on from its own replay buffer, without workers.")
    try:
        return split(
            episodes_of(read_logs(stored if given is None else given), agent._spec.layout)
        )[1]
    except DataError:
        if given is not None:
            raise
        logging.getLogger("tolman").warning("Without its `data` again, the run makes no estimate.")
        return None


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
