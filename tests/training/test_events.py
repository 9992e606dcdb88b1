import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from probes import Shop, assert_identical, lines, plain, whole_state

import tolman

SHORT = plain(steps=60, eval_every=30)


def test_each_callback_hears_of_the_start_a_best_the_end_and_the_others_values(tmp_path):
    first, second = [], []

    def logging(event):
        first.append(event.kind)
        if event.kind == "evaluation":
            event.log({"twice": 2 * event.step}, lost=float("nan"))

    tolman.train(Shop, out=tmp_path, callback=[logging, second.append], **SHORT)
    kinds = [event.kind for event in second]
    assert (kinds[0], kinds[-1], first) == ("start", "end", [k for k in kinds if k != "custom"])
    assert [e.scalars for e in second if e.kind == "custom"] == [
        {"custom/twice": 60},
        {"custom/twice": 120},
    ]
    assert [line["twice"] for line in lines(tmp_path, "custom")] == [60, 120]
    assert [e.step for e in second if e.kind == "best"][-1] == tolman.load(
        tmp_path, best=True
    ).steps
    assert second[-1].metrics["mean"] == lines(tmp_path, "evaluation")[-1]["mean"]


def test_callbacks_that_answer_each_other_come_to_an_end():
    seen = []
    tolman.train(Shop, callback=[lambda e: e.log(a=1), lambda e: e.log(b=1), seen.append], **SHORT)
    assert [event.kind for event in seen[:6]] == ["start", *["custom"] * 4, "episode"]


@pytest.mark.parametrize("values", [{"step": 1}, {"x": "text"}, {"x": [1, 2]}, "x"])
def test_what_cannot_be_logged(values):
    with pytest.raises(tolman.UsageError, match="log takes"):
        tolman.train(Shop, callback=lambda event: event.log(values), **SHORT)


def test_a_callback_is_named_on_the_command_line(run):
    Path("mine.py").write_text("class Note:\n  def __call__(self, e):\n    e.log(mine=7)\n")
    words = "train", "CartPole-v1", "--steps", "50", "--out", "r", "--callback"
    assert "Cannot find the callback" in run(*words, "mine.py:Not", status=2)
    assert "mine 7" in run(*words, "mine.py:Note")


def test_a_terminal_gets_a_bar_which_changes_nothing(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    quiet = tolman.train(Shop, progress_bar=False, **SHORT)
    assert not terminal.getvalue()
    assert_identical(whole_state(tolman.train(Shop, **SHORT)), whole_state(quiet))
    assert "step 60 of 60" in terminal.getvalue()


@pytest.mark.cluster  # where no network can be reached
@pytest.mark.parametrize("tracker", ["wandb", "mlflow"])
def test_the_manuals_line_for_a_tracker(tracker, tmp_path):
    manual = (Path(__file__).parents[2] / "docs/python.md").read_text("utf-8")
    (callback,) = re.findall(rf"`(callback=lambda e: {tracker}\..*?)`", manual)
    begin, end = {
        "wandb": (
            "run = wandb.init(mode='offline')",
            "run.log({}, commit=True) or dict(run.summary)",
        ),
        "mlflow": ("run = mlflow.start_run()", "mlflow.get_run(run.info.run_id).data.metrics"),
    }[tracker]
    script = f"import json, tolman, {tracker}\n{begin}\n"
    script += f"tolman.train('CartPole-v1', steps=200, {callback})\nprint(json.dumps({end}))"
    quiet = {"WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
    files = {"MLFLOW_TRACKING_URI": (tmp_path / "m").as_uri(), "MLFLOW_ALLOW_FILE_STORE": "true"}
    variables = os.environ | quiet | files | {"HOME": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=variables)
    logged = json.loads(next(line for line in printed.splitlines() if line.startswith(b"{")))
    assert min(logged["episode/return"], logged["evaluation/mean"]) > 5


def test_a_class_is_called_with_each_event_unless_its_instance_was_meant():
    rows = []

    class Row:
        def __init__(self, event):
            rows.append(event.kind)

    class Logger:
        def __call__(self, event): ...

    tolman.train(Shop, callback=Row, **plain(steps=8, eval_every=0))
    assert "episode" in rows
    with pytest.raises(tolman.SettingError, match="a function of one Event"):
        tolman.train(Shop, callback=Logger)
