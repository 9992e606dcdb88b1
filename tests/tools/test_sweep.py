import json
import os
import signal
from contextlib import suppress
from pathlib import Path

import pytest

import tolman
from tolman.presets.run_config import RunConfig
from tolman.tools.sweep import running
from tolman.tools.sweep.plan import Plan, read_grid
from tolman.tools.sweep.results import Result, table

PAID = """
import os, gymnasium, numpy as np

class Paid(gymnasium.Env):
    "One step, which pays its action."
    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.float32([0]), {}

    def step(self, action):
        if os.path.exists("broken"):
            raise RuntimeError("out of order")
        return np.float32([0]), float(action), True, False, {}
"""
QUICK = ["--steps", "8", "--episodes", "2", "--set", "warmup=100", "--set", "eval_every=0"]
QUICK += ["--set", "hidden=4"]


def test_a_sweep_ranks_its_variants_and_goes_on_after_failures(run):
    Path("paid.py").write_text(PAID)
    command = "sweep", "paid.py:Paid", *QUICK, "--seeds", "1", "--out", "s", "--jobs", "1"
    run(*command, "--grid", "actions=0")
    first = Path("s/actions=0/seed-0/score.json")
    written = first.stat().st_mtime_ns
    Path("broken").touch()
    assert "To try them again" in run(*command, "--grid", "actions=0,1", status=1)
    assert "out of order" in Path("s/actions=1/seed-0/output.txt").read_text()
    Path("broken").unlink()

    printed = run(*command, "--grid", "actions=0,1")
    assert first.stat().st_mtime_ns == written
    ranking = json.loads(Path("s/results.json").read_text())
    assert [(r["variant"]["actions"], r["scores"]) for r in ranking] == [(1, [1]), (0, [0])]
    assert "tolman train paid.py:Paid --config s/best.toml" in printed
    assert RunConfig.read(Path("s/best.toml")).settings["actions"] == [1]
    assert tolman.load("s/actions=1/seed-0").steps == 8
    assert "Only its seeds and its grid" in run(*command, "--set", "gamma=0.5", status=2)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--grid", "gama=0.9,0.99"], "Did you mean 'gamma'"),
        (["--grid", "gamma=0.9,2"], "With gamma=2: "),
        (["--grid", "preset=dqn,ppo", "--set", "double=true"], "With preset=ppo: "),
        (["--grid", "gamma"], "key=value,value"),
        (["--grid", "seed=1,2"], "--seeds"),
        (["--grid", "gamma=0.9", "--set", "gamma=0.8"], "in the grid"),
        (["--seeds", "20000"], "at most 10,000"),
        (["--jobs", "2", "--workers", "2"], "--jobs is for local"),
    ],
)
def test_a_mistake_stops_a_sweep_before_its_first_run(run, words, message):
    assert message in run("sweep", "CartPole-v1", *words, status=2)
    assert not os.listdir()  # noqa: PTH208


def test_a_folder_that_holds_something_else_is_refused(run):
    Path("notes.txt").touch()
    assert "holds something else" in run("sweep", "CartPole-v1", "--out", ".", status=2)


def test_grid_values_and_their_folders():
    grid = read_grid(["hidden=[8, 8], 16,", "steps=1k,1000", "encoder=../a b,../a_b", "hidden=32"])
    assert grid == {"hidden": [[8, 8], 16, 32], "steps": [1000], "encoder": ["../a b", "../a_b"]}
    plan = Plan(RunConfig(), grid, 1, 1, Path("s"))
    folders = {plan.trials(variant)[0].folder for variant in plan.variants}
    assert len(folders) == 6
    assert {folder.parent.parent for folder in folders} == {Path("s")}


def test_the_interval_is_students():
    wide, near = Result({"gamma": 1}, [1, 2, 3, None]), Result({"gamma": 0}, [0, 0.1])
    assert wide.interval == pytest.approx((2 - 4.3027 / 3**0.5, 2 + 4.3027 / 3**0.5), abs=1e-3)
    assert "1, 2, 3, failed" in table([wide, near])
    assert "do not tell" in table([wide, near])
    assert "do not tell" not in table([Result({}, [9, 9.1]), near])


def test_a_ctrl_c_that_is_swallowed_at_the_start_still_stops_a_sweep(run, monkeypatch):
    def swallowing(_):
        with suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(running, "_check_variants", swallowing)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert "To go on" in run("sweep", "CartPole-v1", *QUICK, "--out", "s", status=130)
    finally:
        signal.signal(signal.SIGINT, before)
    assert not list(Path("s").glob("**/output.txt"))
