import os
import signal
import subprocess
import sys
from contextlib import suppress

import pytest
from probes import Counter, plain

import tolman
from tolman.cluster import connection


@pytest.mark.parametrize(
    ("env", "where", "message"),
    [
        (Counter(), {"workers": 2}, "not an instance"),
        (Counter, {"workers": -1}, "workers=-1"),
        (Counter, {"workers": 10**6}, "GB of memory"),
        (Counter, {"cluster": "head"}, "HOST:PORT"),
        (Counter, {"cluster": "head:port"}, "HOST:PORT"),
        (Counter, {"cluster": 6379}, "HOST:PORT"),
    ],
)
def test_mistakes_are_refused_before_ray_starts(env, where, message, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(tolman.TolmanError, match=message):
        tolman.train(env, out=tmp_path / "run", **where, **plain(num_envs=1))
    assert not (tmp_path / "run").exists()


def test_a_missing_ray_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(tolman.ClusterError, match=r"tolman\[ray\]"):
        tolman.train(Counter, workers=1, **plain())


def test_a_ctrl_c_that_is_swallowed_while_ray_starts_still_stops_the_run():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with (
        pytest.raises(KeyboardInterrupt),
        connection._heeding_signals(),
        suppress(KeyboardInterrupt),
    ):
        signal.raise_signal(signal.SIGINT)
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


@pytest.mark.cluster
def test_ray_has_the_private_names_that_keep_it_off_the_network():
    """In a process of its own, since Ray reads the variable when it is imported."""
    code = (
        "import ray\n"
        "ray._raylet.AuthenticationTokenLoader.instance().reset_cache()\n"
        "print(ray._private.ray_constants.ENABLE_RAY_CLUSTER)"
    )
    for value, expected in (("0", "False"), ("1", "True")):
        variables = os.environ | {connection._BEYOND_LOOPBACK: value}
        printed = subprocess.check_output([sys.executable, "-c", code], env=variables, text=True)
        assert printed.strip() == expected
