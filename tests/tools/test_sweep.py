import json
import os
import signal
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

import tolman
from tolman.presets.run_config import RunConfig
from tolman.tools.sweep import running, search
from tolman.tools.sweep.plan import Plan, read_grid, variants_of
from tolman.tools.sweep.results import Result, remarks_on, rows_of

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
    assert f"tolman train paid.py:Paid --config s{os.sep}best.toml" in printed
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
    plan = Plan(RunConfig(), variants_of(grid), 1, 1, Path("s"))
    folders = {plan.trials(variant)[0].folder for variant in plan.variants}
    assert len(folders) == 6
    assert {folder.parent.parent for folder in folders} == {Path("s")}


def test_the_interval_is_students():
    wide, near = Result({"gamma": 1}, [1, 2, 3, None]), Result({"gamma": 0}, [0, 0.1])
    assert wide.interval == pytest.approx((2 - 4.3027 / 3**0.5, 2 + 4.3027 / 3**0.5), abs=1e-3)
    assert "1, 2, 3, failed" in str(rows_of([wide, near]))
    assert "do not tell" in str(remarks_on([wide, near]))
    assert "do not tell" not in str(remarks_on([Result({}, [9, 9.1]), near]))


def test_a_ctrl_c_that_is_swallowed_at_the_start_still_stops_a_sweep(run, monkeypatch):
    def swallowing(_):
        with suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(running, "check_variants", swallowing)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert "To go on" in run("sweep", "CartPole-v1", *QUICK, "--out", "s", status=130)
    finally:
        signal.signal(signal.SIGINT, before)
    assert not list(Path("s").glob("**/output.txt"))


def test_a_grid_varies_the_environments_arguments():
    base = RunConfig(env_args={"a": 1})
    plan = Plan(base, variants_of(read_grid(["env.gamma=5,7", "gamma=0.5"])), 1, 1, Path("s"))
    config = plan.trials(plan.variants[1])[0].config
    assert (config.env_args, config.settings) == ({"a": 1, "gamma": 7}, {"gamma": 0.5})


def test_a_search_prunes_finds_and_confirms_on_fresh_seeds(run, monkeypatch):
    """Its runs are stand-ins, which take 10 s of a made-up clock and score -|γ - 0.7|."""
    now, seeds = [time.monotonic()], []

    def pretend(trial, stop, threads):
        score = -abs(trial.config.settings.get("gamma", 0) - 0.7)
        trial.folder.mkdir(parents=True)
        scores = dict.fromkeys(("mean", "min", "max"), score)
        line = json.dumps({"kind": "evaluation", "step": 1, "time": 1, "cut": 0} | scores)
        (trial.folder / "metrics.jsonl").write_text(f"{line}\n" * 2)
        (trial.folder / "config.toml").write_text(trial.config.to_toml())
        seeds.append(trial.config.seed)
        is_stopped = trial.config.seed > 2 and stop.wait(0.1)
        now[0] += 10
        if not is_stopped:
            trial.score_file.write_text(json.dumps({"returns": [score]}))
        return "Stopped." if is_stopped else None

    monkeypatch.setattr(running.one, "run", pretend)
    monkeypatch.setattr(search, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(search, "_POLLING_SECONDS", 0.01)
    words = "sweep", "CartPole-v1", "--minutes", "5", "--jobs", "1", "--seeds", "2", "--out", "s"
    started, printed = now[0], run(*words, "--grid", "gamma=0.2:0.99")
    assert 280 <= now[0] - started <= 300
    assert ": pruned" in printed
    assert seeds[-4:] == [0, 0, 1, 1]
    assert min(seeds[:-4]) > 1
    assert RunConfig.read(Path("s/best.toml")).settings["gamma"] == pytest.approx(0.7, abs=0.05)
    run("report", "s")
    assert "95% interval" in Path("s/report.html").read_text("utf-8")
