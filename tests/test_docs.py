"""The manual is whole, and its examples run."""

import re
import shlex
from pathlib import Path

import pytest
import typer

from tolman.cli.app import app
from tolman.presets import preset_names

ROOT = Path(__file__).parent.parent
PAGES = {
    p: p.read_text("utf-8") for p in [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
}
QUICK = ("export.md-0", "sb3.md-0")
EXAMPLES = [
    pytest.param(code, id=name, marks=() if name in QUICK else pytest.mark.slow)
    for page, text in PAGES.items()
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", text, re.S))
    if (name := f"{page.name}-{number}") and page.name != "tutorial.md"
]


def test_one_table_has_a_result_for_every_preset():
    text = (ROOT / "docs" / "presets.md").read_text("utf-8")
    assert sorted(re.findall(r"^\| `([\w-]+)` \|.*steps: -?\d.* \|$", text, re.M)) == preset_names()


@pytest.mark.parametrize("code", EXAMPLES)
def test_example(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code, {})


@pytest.mark.slow
def test_the_tutorial_leads_from_its_own_code_to_an_order(run, tmp_path, capsys):
    text = PAGES[ROOT / "docs" / "tutorial.md"]
    *parts, deployed = re.findall(r"```python\n(.*?)```", text, re.S)
    assert all(part in (ROOT / "examples" / "inventory.py").read_text("utf-8") for part in parts)
    (tmp_path / "inventory.py").write_text("\n".join(parts))
    for line in re.findall(r"^tolman (.*)", text, re.M):
        run(*line.replace("--minutes 2", "--steps 500").split())
    exec(deployed, {})
    assert re.fullmatch(r"Order \d+\n", capsys.readouterr().out)


def test_every_command_shown_is_one_that_parses():
    commands, text = typer.main.get_command(app).commands, "".join(PAGES.values())
    scripts = "".join(re.findall(r"```sh\n(.*?)```", text, re.S)).replace("\\\n", "")
    lines = re.findall(r"^tolman (.*)", scripts, re.M)
    assert len(lines) > 20
    for name, *words in (shlex.split(line, comments=True) for line in lines):
        commands[name].make_context(name, words)


def test_every_link_leads_somewhere():
    for page, text in PAGES.items():
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = (page.parent / file).resolve() if file else page
            assert target.exists(), (page.name, file)
            headings = re.findall(r"^#+ (.*)", PAGES.get(target, ""), re.M)
            anchors = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
            assert not anchor or anchor in anchors, (page.name, file, anchor)
