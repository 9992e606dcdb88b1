"""Starts a private Ray, or joins a cluster, and leaves nothing behind."""

import logging
import os
import secrets
import signal
import socket
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psutil

from tolman import __version__
from tolman.cluster import user_files
from tolman.errors import ClusterError, SettingError
from tolman.machine import free_memory
from tolman.settings.values import read_count
from tolman.signals import Signals

_WORKER_BYTES = 250 * 10**6  # the least that a process with JAX and Ray takes
_OBJECT_STORE_BYTES = 2**29  # Ray's own default is 30% of the machine; what exceeds it spills
_PROBE_SECONDS, _JOIN_SECONDS = 5, 18
_HOMES = "HOME", "USERPROFILE"  # Python on Windows reads only the second
_BEYOND_LOOPBACK = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"  # on any system, despite its name


@dataclass(frozen=True)
class Placement:
    """Where a run's environments step. With neither workers nor a cluster, in this process."""

    workers: int = 0
    cluster: str | None = None

    @staticmethod
    def of(workers: object, cluster: object) -> "Placement":
        if cluster is not None and not (isinstance(cluster, str) and cluster.strip()):
            raise SettingError(f"cluster takes an address, HOST:PORT, not {cluster!r}.")
        return Placement(read_count("workers", workers, minimum=0), cluster and cluster.strip())

    def __bool__(self) -> bool:
        return bool(self.workers or self.cluster)


@dataclass(frozen=True)
class ProcessContext:
    """What a process of a private Ray needs, to see the user's files as this one does."""

    folder: str
    path: list[str]
    homes: dict[str, str | None]

    def enter(self) -> None:
        os.chdir(self.folder)
        sys.path.extend(entry for entry in self.path if entry not in sys.path)
        _set_variables(self.homes)


def enter_process(version: str, context: ProcessContext | None) -> None:
    """The first act of any process that Ray runs for Tolman."""
    if version != __version__:
        raise ClusterError(
            f"A node of the cluster has Tolman {__version__}, but this is {version}. "
            "Install the same version everywhere."
        )
    if context is not None:
        context.enter()
    os.environ["PJRT_NPROC"] = "1"  # Ray has set one CPU aside for it
    os.environ["JAX_PLATFORMS"] = "cpu"  # each process would reserve most of a GPU


@dataclass(frozen=True)
class Cluster:
    ray: Any
    context: ProcessContext | None  # None if the workers may be on other machines

    @property
    def free_cpus(self) -> int:
        return int(self.ray.available_resources().get("CPU", 0))

    def name_for(self, env: str) -> str:
        """The name under which the workers find an environment."""
        return env if self.context else user_files.shipped_name(env)


@contextmanager
def connected(placement: Placement, arguments: Iterable[object]) -> Iterator[Cluster]:
    """A Ray that the caller has already started is used as it is, and left running.

    Those of `arguments` that are relative paths go to a cluster with the user's code.
    """
    here = ProcessContext(
        str(Path.cwd()), list(sys.path), {name: os.environ.get(name) for name in _HOMES}
    )
    if (ray := sys.modules.get("ray")) is not None and ray.is_initialized():
        if placement.cluster not in (None, "auto", ray.get_runtime_context().gcs_address):
            raise ClusterError("This process is connected to Ray already: leave `cluster` out.")
        yield Cluster(ray, here if len(ray.nodes()) == 1 else None)
    elif placement.cluster is None:
        with _private(placement.workers) as ray:
            yield Cluster(ray, here)
    else:
        with _joined(placement.cluster, arguments) as ray:
            yield Cluster(ray, None)


@contextmanager
def _private(workers: int) -> Iterator[Any]:
    if workers * _WORKER_BYTES > (free := free_memory()):
        raise SettingError(
            f"workers={workers:,} needs at least {workers * _WORKER_BYTES / 1e9:,.1f} GB of "
            f"memory, but {free / 1e9:.1f} GB are free."
        )
    with ExitStack() as stack:
        # Unless it finds this file, Ray asks cloud metadata addresses where it is running.
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tolman-ray-")))
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        token = home / ".ray" / "auth_token"
        token.parent.mkdir(0o700)
        token.touch(0o600)
        token.write_text(secrets.token_hex(32))
        usual = os.environ.get(_BEYOND_LOOPBACK, str(sys.platform == "linux"))
        stack.enter_context(_variables(**{_BEYOND_LOOPBACK: "0"}))
        ray = stack.enter_context(_imported())
        constants = ray._private.ray_constants  # read at import, which may have been earlier
        stack.callback(setattr, constants, "ENABLE_RAY_CLUSTER", usual.lower() in ("1", "true"))
        constants.ENABLE_RAY_CLUSTER = False
        # This Ray's access token lives in that home, and Ray would remember it beyond the run.
        forget_token = ray._raylet.AuthenticationTokenLoader.instance().reset_cache
        forget_token()
        stack.callback(forget_token)
        with (
            _variables(**dict.fromkeys(_HOMES, str(home))),
            _heeding_signals(),
            _shut_down_by(stack, ray),
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings("ignore", r"os\.fork")  # JAX's, though Ray's children only exec
            ray.init(
                address="local",
                include_dashboard=False,
                num_cpus=workers,
                num_gpus=0,
                object_store_memory=_OBJECT_STORE_BYTES,
                logging_level=logging.ERROR,
            )
        yield ray


@contextmanager
def _joined(address: str, arguments: Iterable[object]) -> Iterator[Any]:
    _check_reachable(address)
    with _imported() as ray, tempfile.TemporaryDirectory(prefix="tolman-ray-") as staging:
        has_files = user_files.gather(Path(staging), arguments)
        runtime_env = {"working_dir": staging} if has_files else None
        joining: Future[None] = Future()

        def join() -> None:
            try:
                ray.init(address, runtime_env=runtime_env, logging_level=logging.ERROR)
                joining.set_result(None)
            except Exception as error:
                joining.set_exception(error)

        # Ray retries for many minutes where something other than Ray listens.
        threading.Thread(target=join, daemon=True).start()
        try:
            joining.result(_JOIN_SECONDS)
        except Exception as error:
            silent = f"no Ray answered in {_JOIN_SECONDS} s. Give the head's port, usually 6379"
            cause = str(error).strip().rstrip(".") or silent
            raise ClusterError(f"Cannot join the Ray cluster at {address}: {cause}.") from None
        try:
            yield ray
        finally:
            ray.shutdown()


def _check_reachable(address: str) -> None:
    if address == "auto":
        return
    host = port = None
    with suppress(ValueError):
        parts = urlsplit(address if address.startswith("ray://") else f"//{address}")
        host, port = parts.hostname, parts.port
    if not host or not port:
        raise SettingError(f"cluster takes HOST:PORT, ray://HOST:PORT or auto, not '{address}'.")
    try:
        socket.create_connection((host, port), _PROBE_SECONDS).close()
    except (OSError, UnicodeError) as error:
        raise ClusterError(
            f"Cannot reach a Ray cluster at {address}: {error}. Check the address, and that its "
            "head node is running."
        ) from None


@contextmanager
def _imported() -> Iterator[Any]:
    with _variables(RAY_USAGE_STATS_ENABLED="0"):
        try:
            import ray
        except ImportError as error:
            raise ClusterError(f"Workers need Ray: pip install 'tolman[ray]' ({error}).") from None
        yield ray


@contextmanager
def _shut_down_by(stack: ExitStack, ray: Any) -> Iterator[None]:
    """Ends what the block starts when `stack` closes. Ray itself does not wait for its workers."""
    before, started = set(psutil.Process().children()), set[psutil.Process]()

    def shut_down() -> None:
        processes = set(started)
        for process in started:
            with suppress(psutil.Error):
                processes.update(process.children(recursive=True))
        try:
            ray.shutdown()
        finally:
            for process in processes:
                with suppress(psutil.Error):
                    process.kill()
            psutil.wait_procs(list(started), timeout=5)

    stack.callback(shut_down)
    try:
        yield
    finally:
        started.update(set(psutil.Process().children()) - before)


@contextmanager
def _heeding_signals() -> Iterator[None]:
    """`ray.init` takes over SIGTERM for good, and forks: a fork's hooks swallow any exception."""
    handler, signals = signal.getsignal(signal.SIGTERM), Signals()
    try:
        with signals.deferred(), signals.at_once():
            yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
        signals.obey()


@contextmanager
def _variables(**values: str) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    _set_variables(values)
    try:
        yield
    finally:
        _set_variables(before)


def _set_variables(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
