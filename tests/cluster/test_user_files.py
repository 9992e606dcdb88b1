import sys
import types

import numpy as np

import tolman
from tolman.cluster import user_files


def test_which_files_go_to_a_cluster(tmp_path, monkeypatch, caplog):
    own = ["env.py", "assets/map.txt", "later.py"]
    kept = [".secret", "venv/pyvenv.cfg", "runs/a/.lock", "runs/a/config.toml"]
    for name in [*(f"code/{name}" for name in own + kept), "data/prices.csv", "data/other.csv"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("x")
    module = types.ModuleType("env")
    module.__file__ = str(tmp_path / "code" / "env.py")
    monkeypatch.chdir(tmp_path)

    def gathered(name):
        (staging := tmp_path / name).mkdir()
        with monkeypatch.context() as patch:
            patch.setattr(sys, "modules", {"env": module, "numpy": np, "tolman": tolman})
            user_files.gather(staging, ["data/prices.csv", ".", "..", "", "x" * 5000, 3])
        return {p.relative_to(staging).as_posix() for p in staging.rglob("*") if p.is_file()}

    assert gathered("all") == {*own, "data/prices.csv"}
    monkeypatch.setattr(user_files, "_MOST_FILES", 2)
    assert gathered("few") == {"env.py", "later.py", "data/prices.csv"}
    assert "only its Python code" in caplog.text
