import inspect
import json
import os
import subprocess
import sys
import time

import pytest
from probes import assert_identical, whole_state

import tolman
from tolman.cli.opening import run_folder
from tolman.presets.run_config import ARGUMENTS
from tolman.shell import command_line

SMALL = ["--steps", "0.3k", "--set", "hidden=8", "--set", "batch_size=8"]


def test_train_reproduce_resume_and_eval(run, tmp_path):
    printed = run("train", "CartPole-v1", *SMALL, "--seed", "3", "--env-arg", "max_episode_steps=7")
    (folder,) = (tmp_path / "runs").iterdir()
    assert f"tolman eval runs{os.sep}{folder.name}" in printed
    run("train", "--config", str(folder / "config.toml"), "--out", "même chose")
    assert_identical(whole_state(tolman.load("même chose")), whole_state(tolman.load(folder)))
    assert "already" in run("resume", "même chose")
    assert command_line(["tolman", "eval", "même chose"]) in run(
        "resume", "même chose", "--steps", "400"
    )
    result = json.loads(run("eval", "même chose", "--episodes", "10", "--json"))
    assert (result["mean"], result["returns"], result["steps"]) == (7, [7] * 10, 400)
    assert "Score: 7 ± 0" in run("eval", "même chose", "--episodes", "10", "--best")


def test_every_count_may_be_abbreviated(run, tmp_path):
    run("train", "CartPole-v1", *SMALL, "--seed", "1e3", "--workers", "0k", "--out", "run")
    assert "seed = 1000\n" in (tmp_path / "run" / "config.toml").read_text()
    assert "over 10 episodes" in run("eval", "run", "--episodes", "0.01k", "--seed", "1_000")
    assert "whole number" in run("eval", "run", "--episodes", "1,000", status=2)
    assert "at most 3,000" in run("watch", "run", "--steps", "1M", status=2)


def test_commands_that_start_together_get_a_folder_each(run, tmp_path, monkeypatch):
    monkeypatch.setattr(time, "strftime", lambda _: "now")
    with run_folder(None, "a b") as first, run_folder(None, "a b") as second:
        assert (first.name, second.name) == ("a-b-now", "a-b-now-2")
    assert not list(tmp_path.iterdir())


def test_a_run_never_imports_the_code_that_it_names(run, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import gymnasium, pathlib\n"
        "pathlib.Path('imported').touch()\n"
        "def make(limit): return gymnasium.make('CartPole-v1', max_episode_steps=limit)\n"
    )
    printed = run("train", "mine.py:make", *SMALL, "--env-arg", "limit=5", "--out", "run")
    assert "tolman eval run --env mine.py:make" in printed
    (tmp_path / "imported").unlink()
    assert "--env" in run("eval", "run", status=2)
    assert "--env" in run("resume", "run", "--steps", "1k", status=2)
    assert "ENV" in run("train", "--config", "run/config.toml", status=2)
    assert not (tmp_path / "imported").exists()
    assert "Score: 5 " in run("eval", "run", "--env", "mine.py:make", "--episodes", "10")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["train", "CartPole-v7"], "Did you mean 'CartPole-v"),
        (["train", "CartPole-v1", "--set", "gama=1"], "Did you mean 'gamma'"),
        (["train", "CartPole-v1", "--set", "seed=1"], "--seed"),
        (["train", "CartPole-v1", "--set", "gamma"], "key=value"),
        (["train", "CartPole-v1", "--steps", "lots"], "steps='lots'"),
        (["train", "CartPole-v1", "--config", "absent.toml"], "absent.toml"),
        (["eval", "absent"], "does not exist"),
        (["resume", "absent"], "does not exist"),
        (["presets", "dqm"], "Did you mean 'dqn'"),
    ],
)
def test_a_mistake_gets_one_line(run, tmp_path, words, message):
    (line,) = run(*words, status=2).splitlines()
    assert message in line
    assert not list(tmp_path.iterdir())


def python(*words):
    return subprocess.run([sys.executable, *words], capture_output=True, text=True, check=True)


@pytest.mark.parametrize("words", [["--help"], ["presets", "dqn"]])
def test_help_does_not_import_jax(words):
    result = python("-X", "importtime", "-m", "tolman", *words)
    assert "preset" in result.stdout
    assert "| tolman" in result.stderr
    assert "jax" not in result.stderr


def test_importing_changes_no_global_setting():
    python(
        "-c",
        "import jax, logging, os\n"
        "def look():\n"
        "    return dict(jax.config.values), logging.root.handlers[:], os.getenv('XLA_FLAGS')\n"
        "before = look()\n"
        "from tolman import *\n"
        "after = look()\n"
        "assert before[0].items() <= after[0].items() and before[1:] == after[1:]",
    )


def test_the_config_of_an_extended_run_still_scales_to_a_new_budget(run):
    run("train", "CartPole-v1", "--steps", "40", "--out", "a", "--set", "eval_every=0")
    run("resume", "a", "--steps", "60")
    run("train", "--config", "a/config.toml", "--steps", "80", "--out", "b")
    assert tolman.load("b").settings.anneal_steps == 80


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: tolman.train_seeds("CartPole-v1", seeds=3), r"range\(3\)"),
        (lambda: tolman.train_seeds("CartPole-v1", seeds="10"), r"range\(3\)"),
        (lambda: tolman.load(None), "path is needed"),
        (lambda: tolman.train("CartPole-v1", out=True), "path is needed"),
        (lambda: tolman.train("CartPole-v1", env_args="a=1"), "takes a dict"),
        (lambda: tolman.train("CartPole-v1", hidden="1,024"), "write 1024"),
    ],
)
def test_mistakes_in_python(mistake, cause):
    with pytest.raises(tolman.SettingError, match=cause):
        mistake()


@pytest.mark.parametrize("command", ["train", "fit"])
def test_no_argument_of_a_run_passes_for_a_setting(run, command):
    names = inspect.signature(getattr(tolman, command)).parameters.keys() - {"settings"}
    for name in names:
        assert "Error: " in run(command, "CartPole-v1", "--set", f"{name}=1", status=2)
    assert names - {"updates"} <= ARGUMENTS  # to `train`, that is a setting


def test_nor_does_one_in_a_config(run, tmp_path):
    (tmp_path / "config.toml").write_text('out = "x"')
    assert "'out'" in run(
        "train", "CartPole-v1", "--from", "a", "--config", "config.toml", status=2
    )
