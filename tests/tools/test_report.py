import base64
import io
import json
import re
import shutil
import sys
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image
from probes import Counter, plain

import tolman
from tolman.tools.report import figures
from tolman.tools.report.figures import on_one_grid, smooth
from tolman.tools.report.runs import read_groups

NASTY = "<img src=x onerror=alert(1)> $\\frac$ & 'é'"
FOLDER = "$a$ & 'é'" if sys.platform == "win32" else NASTY


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Two seeds of one variant, and one of another."""
    folder = tmp_path_factory.mktemp("runs")
    for name, seed, rate in (("a", 0, 0.01), ("b", 1, 0.01), (FOLDER, 0, 0.02)):
        settings = plain(steps=300, gamma=0.5, learning_rate=rate, eval_every=150, log_every=20)
        tolman.train(
            lambda note: Counter(),
            env_args={"note": NASTY},
            seed=seed,
            out=folder / name,
            **settings,
        )
    return folder


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.text, self.links = "", []
        self.feed(text)

    def handle_data(self, data):
        self.text += data

    def handle_starttag(self, tag, attributes):
        assert tag != "script"
        self.links += [value for name, value in attributes if name in ("src", "href")]


def test_the_page_is_whole_and_names_stay_text(run, runs):
    assert "no better than random" in run("report", str(runs), "--out", "new/report.html")
    page = Page(Path("new/report.html").read_text("utf-8"))
    assert str(runs / FOLDER) in page.text
    assert "no better than random" in page.text
    assert re.search(r"Settings that differ.*\nlearning_rate0.020.01\n\nShared", page.text, re.S)
    (picture,) = page.links
    svg = base64.b64decode(picture.removeprefix("data:image/svg+xml;base64,"))
    assert not [e for e in ElementTree.parse(io.BytesIO(svg)).iter() if e.tag.endswith("img")]


def test_seeds_are_grouped_and_real_returns_are_discounted(runs):
    groups = read_groups([runs / "a", runs])
    labels = [(group.label, len(group.runs)) for group in groups]
    assert labels == [("dqn learning_rate=0.01", 2), ("dqn learning_rate=0.02", 1)]
    assert set(groups[0].runs[0].column("episode", "discounted_return")) == {1 + 2 / 2 + 3 / 4}


def test_a_checkpoint_stands_for_its_run(runs):
    (group,) = read_groups([runs / "a" / "previous", runs / "a" / "last"])
    assert [run.name for run in group.runs] == [str(runs / "a")]


@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_run_in_progress(run, runs, kept):
    metrics = Path(shutil.copytree(runs / "a", "going"), "metrics.jsonl")
    text = metrics.read_text()
    metrics.write_text(text[: int(kept * len(text))].rstrip("\n"))
    run("report", "going", "--out", "curves.png")
    with Image.open("curves.png") as picture:
        assert picture.width > 900
    run("report", "going")
    assert " of 300" in Path("going/report.html").read_text("utf-8")


def test_mistakes(run, runs):
    assert "does not exist" in run("report", "absent", status=2)
    assert "holds no run" in run("report", ".", status=2)
    assert "must end in .html" in run("report", str(runs), "--out", "x.doc", status=2)
    Path(shutil.copytree(runs / "a", "a"), "metrics.jsonl").write_text(json.dumps([1]) + "\n")
    assert "Line 1 of" in run("report", "a", status=2)


def test_smoothing_keeps_a_line_straight():
    x, y = smooth(np.arange(1000.0), np.where(np.arange(1000) % 7, 2 * np.arange(1000.0), np.nan))
    assert len(x) == 80
    np.testing.assert_allclose(y, 2 * x)


def test_a_run_that_ends_sooner_makes_no_collapse():
    quick, slow = (np.linspace(1, seconds, 20) for seconds in (10, 33))
    _, each = on_one_grid([(quick, np.linspace(0, 500, 20)), (slow + 9, np.linspace(0, 500, 20))])
    assert (np.diff(each.mean(0)) >= 0).all()


def test_a_poor_start_does_not_flatten_the_rest():
    axes = Figure().subplots()
    axes.plot([-14_000, -3000, -900, -780, -720, -697, -700])
    figures._close_in(axes, [-684])
    low, high = axes.get_ylim()
    assert -900 < low < -780 < -684 < high < -600


def test_runs_that_were_evaluated_differently_are_no_seeds_of_one(tmp_path):
    for seed, more in enumerate([{}, {}, {"eval_env_args": {"length": 2}}]):
        tolman.train(Counter, seed=seed, out=tmp_path / str(seed), **plain(steps=10), **more)
    assert sorted(len(group.runs) for group in read_groups([tmp_path])) == [1, 2]
