"""The manual is whole, and its examples run."""

import re
from pathlib import Path

import pytest

from tolman.settings.presets import preset_names

ROOT = Path(__file__).parent.parent
EXAMPLES = {
    f"{page.name}-{number}": code
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S))
}


def test_one_table_has_a_result_for_every_preset():
    text = (ROOT / "docs" / "presets.md").read_text("utf-8")
    assert sorted(re.findall(r"^\| `([\w-]+)` \|.*steps: -?\d.* \|$", text, re.M)) == preset_names()


@pytest.mark.slow
@pytest.mark.parametrize("name", EXAMPLES)
def test_example(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(EXAMPLES[name], {})
