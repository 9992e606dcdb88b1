"""Runs a sweep's unfinished trials, several at a time, here or on Ray."""

import io
import os
import shutil
import tempfile
import threading
import zipfile
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import ExitStack, chdir
from dataclasses import replace
from functools import partial
from pathlib import Path

import tolman
from tolman.agent.choosing import for_env
from tolman.agent.own_code import with_own_code
from tolman.agent.spec import AgentSpec
from tolman.cluster.connection import Cluster, Placement, connected
from tolman.code_names import anchored, is_code_name
from tolman.envs.factory import EnvFactory
from tolman.errors import SettingError, TolmanError
from tolman.machine import usable_cores
from tolman.signals import Signals
from tolman.storage.files import explaining, make_folder
from tolman.storage.run_folder import RunFolder
from tolman.tools.sweep import trial as one
from tolman.tools.sweep.plan import Plan, Trial, describe
from tolman.tools.sweep.remote import run_on_node

_STOPPING_SECONDS = 60  # for a run on Ray to write its checkpoint

Report = Callable[[Trial, str | None], None]
"""Is given a trial that has ended, and what befell it if it has no score."""
Runner = Callable[[Trial, threading.Event], str | None]


def run_sweep(
    plan: Plan,
    jobs: int | None,
    placement: Placement,
    report: Report,
    signals: Signals,
) -> None:
    if jobs is not None and placement:
        raise SettingError("--jobs is for local processes. On Ray, --workers says how many run.")
    with signals.at_once(), ExitStack() as stack:
        check_variants(plan)
        stack.enter_context(RunFolder(plan.folder).locked())
        plan.claim_folder()
        by_seed = zip(*map(plan.trials, plan.variants), strict=True)
        waiting = [trial for trials in by_seed for trial in trials if trial.score is None]
        if not waiting:
            return
        runner: Runner
        if placement:
            cluster = stack.enter_context(connected(placement, _arguments(waiting)))
            runner, jobs = (
                partial(_run_on_ray, cluster),
                placement.workers or cluster.free_cpus or 1,
            )
        else:
            runner = local_runner(jobs := min(jobs or usable_cores(), len(waiting)))
        signals.check()
        pool, stop = ThreadPoolExecutor(jobs), threading.Event()
        try:
            running = {pool.submit(runner, trial, stop): trial for trial in waiting}
            while running:  # on Windows, Ctrl-C cannot end an unlimited wait
                for finished in wait(running, 0.2, FIRST_COMPLETED).done:
                    failure = finished.result()
                    report(running.pop(finished), failure and f"failed. {failure}")
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            stop.set()
            pool.shutdown()


def check_variants(plan: Plan) -> list[AgentSpec]:
    """So that a mistake stops the sweep before its first run. Gives each variant's agent."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the runs may share a GPU
    specs, factories = [], dict[str, EnvFactory]()
    with chdir(Path.cwd()), ExitStack() as stack:
        env = anchored(str(plan.base.env))
        for variant in plan.variants:
            config = plan.trials(variant)[0].config
            try:
                if (key := repr(config.env_args)) not in factories:
                    stack.close()  # there may be room for only one at a time
                    factories = {key: stack.enter_context(EnvFactory(env, config.env_args))}
                settings = with_own_code(config.settings)
                specs.append(for_env(factories[key], config.preset, config.steps, 0, settings))
            except TolmanError as error:
                which = f"With {describe(variant)}: " if variant else ""
                raise type(error)(f"{which}{error}") from None
    return specs


def local_runner(jobs: int) -> Runner:
    return partial(one.run, threads=1 if 2 * jobs > usable_cores() else None)


def _arguments(trials: list[Trial]) -> Iterator[object]:
    configs = [trial.config for trial in trials]
    values = (v for c in configs for v in (*c.env_args.values(), *c.settings.values()))
    yield from {value for value in values if isinstance(value, str)}


def _run_on_ray(cluster: Cluster, trial: Trial, stop: threading.Event) -> str | None:
    ray, env = cluster.ray, cluster.name_for(str(trial.config.env))
    given = trial.config.settings
    settings = {k: cluster.name_for(v) if is_code_name(v) else v for k, v in given.items()}
    sent = replace(trial, config=trial.config.model_copy(update={"env": env, "settings": settings}))
    task = ray.remote(num_cpus=1, scheduling_strategy="SPREAD")(run_on_node)
    call = task.remote(sent, tolman.__version__, cluster.context)
    while not ray.wait([call], timeout=0.2)[0]:
        if stop.is_set():
            ray.cancel(call)
            ray.wait([call], timeout=_STOPPING_SECONDS)
            return "Stopped."
    try:
        failure, archive = ray.get(call)
    except ray.exceptions.RayError as error:
        return str(error).strip().splitlines()[-1]
    if archive is not None:
        _unpack(archive, trial.folder)
    return None if failure is None else str(failure)


def _unpack(archive: bytes, folder: Path) -> None:
    """The score appears only with the whole run."""
    with explaining("write to", folder):
        make_folder(folder.parent)
        with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
            zipfile.ZipFile(io.BytesIO(archive)).extractall(Path(scratch, "run"))
            shutil.rmtree(folder, ignore_errors=True)
            Path(scratch, "run").rename(folder)
