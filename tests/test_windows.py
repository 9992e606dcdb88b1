"""The branches for Windows, as far as another system can run them."""

import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import tolman
from tolman import paths, shell
from tolman.presets.run_config import RunConfig
from tolman.settings import values
from tolman.storage import files
from tolman.tools.sweep import plan

WINDOWS = SimpleNamespace(**vars(sys) | {"platform": "win32"})


def test_a_command_has_the_shells_own_quotes(monkeypatch):
    monkeypatch.setattr(shell, "sys", WINDOWS)
    words = ["tolman", r"runs\a", "my runs\\", "a&b", 'say "x"']
    assert shell.command_line(words) == r"""tolman runs\a "my runs\\" "a&b" "say \"x\"" """.strip()


@pytest.mark.parametrize("refusals", [3, 99])
def test_a_write_waits_for_a_reader_but_not_for_ever(refusals, monkeypatch, tmp_path):
    replace, waits = Path.replace, []

    def refusing(source, target):
        if len(waits) < refusals:
            raise PermissionError(13, "Access is denied")
        return replace(source, target)

    monkeypatch.setattr(files, "sys", WINDOWS)
    monkeypatch.setattr(files, "time", SimpleNamespace(sleep=waits.append))
    monkeypatch.setattr(Path, "replace", refusing)
    if refusals == 3:
        files.write_atomically(tmp_path / "file", b"new")
        assert (tmp_path / "file").read_bytes() == b"new"
    else:
        with pytest.raises(files.StorageError, match="Access is denied"):
            files.write_atomically(tmp_path / "file", b"new")
        assert sum(waits) > 10


def test_backslashes_in_a_value_are_a_paths(monkeypatch):
    monkeypatch.setattr(values, "sys", WINDOWS)
    read = values.read_assignments([r"a='C:\temp\new.csv'", r"b=['data\train.csv']"], "--env-arg")
    assert read == {"a": r"C:\temp\new.csv", "b": [r"data\train.csv"]}


def test_only_a_lone_tilde_is_a_home(monkeypatch):
    monkeypatch.setattr(paths, "sys", WINDOWS)
    assert paths.user_path("~root") == Path("~root")
    assert paths.user_path("~/runs") == Path.home() / "runs"


def test_a_drive_is_no_module():
    with pytest.raises(tolman.EnvError, match=r"env\.py:factory"):
        tolman.train(r"C:\work\env.py")


def test_variants_that_would_share_a_folder_are_refused(monkeypatch, tmp_path):
    monkeypatch.setattr(plan, "sys", WINDOWS)
    with pytest.raises(tolman.SettingError, match="share a folder"):
        plan.Plan(RunConfig(), [{"env.ticker": "abc"}, {"env.ticker": "ABC"}], 1, 1, tmp_path)
