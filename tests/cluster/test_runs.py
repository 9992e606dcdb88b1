"""Runs on Ray, as users start them. `make test-cluster` gives them a network of loopback alone."""

import json
import os
import re
import secrets
import signal
import socket
from pathlib import Path

import pytest
from cluster_probes import WALK, Command, lines, two_nodes, write_own_env

import tolman

pytestmark = pytest.mark.cluster


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Use `make test-cluster`."
    monkeypatch.chdir(tmp_path)
    write_own_env(tmp_path)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits none


@pytest.fixture
def own_ray(monkeypatch):
    """For a Ray that is not Tolman's to set up."""
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")


@pytest.fixture
def cluster(tmp_path, own_ray):
    with two_nodes(tmp_path / "home") as running:
        yield running


def assert_whole(folder, steps, lost=0):
    """Each episode of Walk has 7 steps that pay 2, and at most 6 of a stream's can be left open."""
    episodes = lines(folder, "episode")
    assert {(line["length"], line["return"]) for line in episodes} == {(7, 14)}
    assert 0 <= steps - 7 * len(episodes) <= 6 * (2 + lost)
    assert [line["step"] for line in episodes] == sorted(line["step"] for line in episodes)
    last = lines(folder, "evaluation")[-1]
    assert (last["step"], last["episodes"], last["mean"]) == (steps, 3, 14)
    assert tolman.load(folder, replay=False).steps == steps


def test_a3c_learns_to_remember_and_stays_on_loopback():
    trace = ["strace", "-f", "--seccomp-bpf", "-o", "calls", "-e", "trace=bind,connect,sendto"]
    env = f"{Path(__file__).parents[1] / 'probes.py'}:Recall"
    plan = "--preset", "a3c-lstm", "--steps", "30k", "--set", "hidden=32", "--set", "n_step=8"
    printed = Command("train", env, *plan, "--workers", 2, "--out", "r", before=trace).finish()
    assert not re.search("synchronously|Warning|token", printed)
    assert lines("r", "evaluation")[-1]["mean"] == 1
    learning = lines("r", "learning")
    assert max(line["staleness_max"] for line in learning) >= 1
    assert (learning[-1]["workers"], learning[-1]["step"]) == (2, 30_000)
    assert learning[-1]["dead_units"]
    calls = Path("calls").read_text()
    addresses = set(re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', calls))
    assert addresses
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert "htons(53)" not in calls


def test_ctrl_c_leaves_no_process_and_the_run_goes_on_with_or_without_workers():
    slow = "--env-arg", "pause=0.001", "--set", "warmup=50", "--set", "log_every=200"
    command = Command("train", *WALK, *slow, "--steps", "1M", "--workers", 2, "--out", "r")
    command.wait_until(lambda: lines("r", "learning"))
    assert len(command.descendants()) > 4
    os.killpg(command.process.pid, signal.SIGINT)
    assert "tolman resume r --env own/walk.py:Walk" in command.finish(130)
    steps = tolman.load("r").steps
    assert steps >= 200
    again = "resume", "r", "--env", WALK[0], "--steps"
    Command(*again, steps + 400).finish()
    assert lines("r", "learning")[-1]["workers"] == 2
    Command(*again, steps + 800, "--workers", 0).finish()
    assert "workers" not in lines("r", "learning")[-1]
    assert_whole("r", steps + 800, lost=4)


def test_a_script_trains_twice_and_keeps_its_environment_variables():
    Path("script.py").write_text(
        """
import os, signal, sys, gymnasium, tolman
sys.path.append("own")
from walk import Walk

class Mine(Walk):
    pass

gymnasium.register("Mine-v0", "__main__:Mine")
agent = tolman.Agent(Walk.observation_space, Walk.action_space, hidden=8, num_envs=2)
before = os.environ["HOME"], signal.getsignal(signal.SIGTERM)
for env in ("Mine-v0", lambda: Mine()):
    tolman.train(env, agent=agent, steps=50, workers=1)
assert agent.steps == 100
assert before == (os.environ["HOME"], signal.getsignal(signal.SIGTERM))
assert not [name for name in os.environ if name.startswith("RAY_ENABLE")]
"""
    )
    Command(python=["script.py"]).finish()


def test_ctrl_c_while_ray_starts_leaves_no_process():
    command = Command("train", *WALK, "--workers", 2, "--out", "r")
    command.wait_until(lambda: len(command.descendants()) > 2)
    os.killpg(command.process.pid, signal.SIGINT)
    command.finish(130)


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        ("raise", 1, ['walk.py", line', "in step", "ZeroDivisionError: the gearbox is jammed"]),
        ("nan", 2, ["Error: At step 1 the reward is nan"]),
        ("crash", 2, ["Error: Workers died 4 times"]),
    ],
)
def test_a_faulty_environment_stops_the_run(fault, status, words):
    printed = Command("train", *WALK, "--env-arg", f"fault={fault}", "--workers", 1).finish(status)
    assert [word for word in words if word not in printed] == []


def test_a_run_outlives_a_worker_and_then_a_node(cluster, tmp_path):
    (address, kill_second_node), marks = cluster, tmp_path / "marks"
    marks.mkdir()
    plan = "--env-arg", f"marks={marks}", "--env-arg", "pause=0.004", "--steps", 5600
    plan += "--set", "log_every=100", "--cluster", address, "--workers", 2
    command = Command("train", *WALK, *plan, "--out", "r")
    command.wait_until(lambda: lines("r", "learning"))
    assert not any(Path(mark.read_text()).is_relative_to(tmp_path) for mark in marks.iterdir())
    os.kill(int(next(marks.iterdir()).name), signal.SIGKILL)
    command.wait_until(lambda: len(list(marks.iterdir())) == 3)
    kill_second_node()
    printed = command.finish()
    assert printed.count("Another takes its place") >= 2
    assert lines("r", "learning")[-1]["workers"] == 1
    assert_whole("r", 5600, lost=3)


def test_a_cluster_that_is_not_there_is_named(own_ray):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        printed = Command("train", *WALK, "--cluster", address).finish(2)
        assert f"Error: Cannot join the Ray cluster at {address}: no Ray answered" in printed
    printed = Command("train", *WALK, "--cluster", address).finish(2)
    assert printed.startswith(f"Error: Cannot reach a Ray cluster at {address}")
    assert not Path("runs").exists()


def test_a_sweep_on_a_cluster_brings_its_runs_home(cluster):
    plan = "--steps", 140, "--seeds", 2, "--cluster", cluster[0], "--out", "s"
    Command("sweep", *WALK, *plan).finish()
    assert json.loads(Path("s/results.json").read_text())[0]["scores"] == [14, 14]
    assert 'env = "own/walk.py:Walk"' in Path("s/best.toml").read_text()
    assert_whole("s/defaults/seed-1", 140)


@pytest.mark.parametrize("where", ["--jobs", "--workers"])
def test_an_interrupted_sweep_goes_on_from_its_checkpoints(where):
    words = "sweep", *WALK, "--env-arg", "pause=0.002", "--steps", 2800, "--seeds", 1, "--out", "s"
    command, run = Command(*words, where, 1), "s/defaults/seed-0"
    command.wait_until(lambda: lines(run, "learning"))
    os.killpg(command.process.pid, signal.SIGINT)
    assert "Stopped. To go on: tolman sweep" in command.finish(130)
    assert 0 < tolman.load(run).steps < 2800
    before = lines(run, "episode")
    Command(*words).finish()
    assert lines(run, "episode")[: len(before)] == before
    assert_whole(run, 2800, lost=2)
