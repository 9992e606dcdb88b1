import os
import sys

# A second CPU device stands in for an accelerator's host. Compiling is most of the tests' time.
os.environ["XLA_FLAGS"] = (
    "--xla_force_host_platform_device_count=2 --xla_backend_optimization_level=0 "
    + os.environ.get("XLA_FLAGS", "")
)
os.environ.setdefault("PJRT_NPROC", "1")
os.environ.setdefault("JAX_PLATFORMS", "cpu")

import hypothesis
import pytest

import tolman
from tolman.cli.app import main

tolman.tune_process(cache=False)
hypothesis.settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=25, database=None
)
hypothesis.settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="session")
def private_compilation_cache(tmp_path_factory):
    """For the commands that tests run, which would otherwise write to the user's cache."""
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(tmp_path_factory.mktemp("compiled"))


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
