"""Paths mean what they meant when they were given, or are refused by name."""

import os
from pathlib import Path

import pytest
from probes import Noise, plain, posix

import tolman

WANDERER = """
import os, gymnasium

os.chdir(os.path.dirname(__file__))

def make():
    return gymnasium.make("CartPole-v1")
"""
ENV = "my sim/env.py:make"
QUICK = ["--steps", "40", "--set", "warmup=100", "--set", "hidden=4", "--set", "eval_episodes=1"]


def test_an_environment_that_changes_the_working_directory(run, tmp_path):
    Path("my sim").mkdir()
    Path("my sim/env.py").write_text(WANDERER)
    for command in [
        ("train", ENV, *QUICK, "--out", "run"),
        ("resume", "run", "--env", ENV, "--steps", "60"),
        ("watch", "run", "--env", ENV, "--steps", "2"),
        ("record", "run", "--env", ENV, "--steps", "100", "--out", "play"),
        ("sweep", ENV, *QUICK, "--seeds", "1", "--episodes", "1", "--out", "sweep"),
    ]:
        run(*command)
        os.chdir(tmp_path)
    assert tolman.load("run").steps == 60
    assert all(Path(f).is_file() for f in ("run/watch.gif", "play/tolman.json", "sweep/best.toml"))
    assert {file.name for file in Path("my sim").iterdir()} <= {"env.py", "__pycache__"}


def test_a_tilde_that_is_no_home_is_part_of_the_name(run, tmp_path):
    assert "does not exist" in run("eval", "~no-such-user", status=2)
    tolman.train(Noise, out="~no-such-user/run", **plain(steps=8))
    assert tolman.load(tmp_path / "~no-such-user/run").steps == 8


@pytest.mark.parametrize(
    "command", ["train CartPole-v1 --out", "train --config", "resume", "eval", "report", "export"]
)
@posix
def test_a_name_that_is_too_long(run, command):
    assert "too long" in run(*command.split(), 300 * "x", status=2)


def test_a_name_that_no_config_can_hold(run):
    with pytest.raises(tolman.SettingError, match="in UTF-8"):
        tolman.train(lambda map: Noise(), env_args={"map": "caf\udce9"}, out="run", **plain())
    assert not Path("run").exists()
