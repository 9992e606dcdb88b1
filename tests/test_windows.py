"""The branches for Windows, as far as another system can run them."""

import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tolman import paths
from tolman.storage import files

WINDOWS = SimpleNamespace(**vars(sys) | {"platform": "win32"})


def test_a_command_has_the_shells_own_quotes(monkeypatch):
    monkeypatch.setattr(paths, "sys", WINDOWS)
    words = ["tolman", r"runs\a", "my runs\\", "a&b", 'say "x"']
    assert paths.command_line(words) == r"""tolman runs\a "my runs\\" "a&b" "say \"x\"" """.strip()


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
