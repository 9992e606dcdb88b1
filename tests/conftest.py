import gc
import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import hypothesis
import pytest

import tolman
from tolman.cli.app import main

# Compiling is most of the quick tests' time, and these cut it to a fifth.
QUICK_COMPILING = [
    "--xla_backend_optimization_level=0",
    "--xla_llvm_disable_expensive_passes=true",
    "--xla_cpu_parallel_codegen_split_count=1",
    "--xla_cpu_use_fusion_emitters=false",
]

hypothesis.settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=25, database=None
)
hypothesis.settings.load_profile("quick")


def known_to_xla(flags):
    """Those that this JAX has. One that it has dropped would abort the process."""
    command = [sys.executable, "-c", "import jaxlib.xla_client as xla; xla.CompileOptions()"]
    variables = os.environ | {"XLA_FLAGS": " ".join(flags)}
    complaint = subprocess.run(command, env=variables, capture_output=True, text=True).stderr
    return [flag for flag in flags if flag not in complaint]


def set_variables(config):
    """xdist's workers inherit them, and so do the commands that tests run."""
    flags = ["--xla_force_host_platform_device_count=2"]  # the second is an accelerator's host
    if "not slow" in config.option.markexpr:  # long runs are compiled as a user's are
        flags += known_to_xla(QUICK_COMPILING)
    os.environ["XLA_FLAGS"] = " ".join([*flags, os.environ.get("XLA_FLAGS", "")])
    os.environ.setdefault("PJRT_NPROC", "1")
    os.environ.setdefault("JAX_PLATFORMS", "cpu")
    os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
    # For the commands, which would otherwise write to the user's cache.
    cache = os.environ["JAX_COMPILATION_CACHE_DIR"] = tempfile.mkdtemp(prefix="tolman-compiled-")
    config.add_cleanup(partial(shutil.rmtree, cache, ignore_errors=True))


def pytest_configure(config):
    if not hasattr(config, "workerinput"):
        set_variables(config)
    tolman.tune_process(cache=False)
    import jax  # only now, since it reads the variables

    from tolman.agent import jitted

    jax.config.update("jax_enable_compilation_cache", False)  # it costs more than it saves here
    jitted._KEPT = 200  # tests share an agent's compiled code however far apart they run


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)


@pytest.fixture(autouse=True)
def room_for_compiled_code():
    """Each kernel maps memory, and XLA crashes at Linux's limit of 65,530 maps in a process."""
    if (maps := Path("/proc/self/maps")).exists() and maps.read_bytes().count(b"\n") > 40_000:
        sys.modules["tolman.agent.jitted"]._recent.clear()
        sys.modules["jax"].clear_caches()
        gc.collect()


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Runs a command in a new folder. Gives its output, or with a `status` its error."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tolman, "tune_process", lambda: None, raising=False)

    def run(*words, status=0):
        monkeypatch.setattr(sys, "argv", ["tolman", *words])
        with pytest.raises(SystemExit) as stopped:
            main()
        out, err = capsys.readouterr()
        assert stopped.value.code == status, err
        return err if status else out

    return run
