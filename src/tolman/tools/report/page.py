"""Writes the report: one HTML file that loads nothing and runs nothing, or its curves alone."""

import base64
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

from tolman.errors import SettingError
from tolman.storage.files import write_atomically
from tolman.tools.report.figures import draw
from tolman.tools.report.runs import Group, Run, differing, read_groups

_PICTURES = (".png", ".svg", ".pdf")
_HEAD = """<!doctype html>
<html lang="en"><head><meta charset="utf-8"><title>Tolman report</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1d2330; background: #fff;
  max-width: 62rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
img { width: 100% }
.table { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: normal }
th, td { text-align: left; padding: .25rem 1.2rem .25rem 0; border-bottom: 1px solid #dde1e8 }
.finding { border-left: 4px solid #d9822b; background: #fdf5ec; padding: .5rem .8rem }
.note { color: #5b6475 }
</style></head><body><h1>Tolman report</h1>"""


def write_report(paths: Sequence[Path], out: Path) -> list[Run]:
    if (suffix := out.suffix.lower()) not in (".html", ".htm", *_PICTURES):
        raise SettingError(f"--out must end in .html, {', '.join(_PICTURES)}, but it is {out}.")
    groups, tasks = read_groups(paths), dict[str, list[Group]]()
    for group in groups:
        tasks.setdefault(group.runs[0].task, []).append(group)
    if suffix in _PICTURES:
        write_atomically(out, draw(list(tasks.values()), suffix[1:]))
    else:
        write_atomically(out, _page(groups, list(tasks.values())).encode(errors="replace"))
    return [run for group in groups for run in group.runs]


def _page(groups: list[Group], tasks: list[list[Group]]) -> str:
    runs = [(group, run) for group in groups for run in group.runs]
    head = "Run", "Group", "Seed", "Steps", "Seconds", "Last evaluation", "Best evaluation"
    parts = [_HEAD, _table(head, ((run.name, g.label, *_summary(run)) for g, run in runs))]
    parts.append("<h2>Diagnosis</h2>")
    parts += [
        f'<p class="finding"><b>{escape(run.name)}: {name}.</b> {escape(text)}</p>'
        for _, run in runs
        for name, text in run.findings
    ] or ["<p>No sign of trouble.</p>"]
    parts.append(
        '<h2>Curves</h2><p class="note">A line is the mean over seeds, and its band their range. '
        "Values should come near the real returns. They stay above where a time limit cuts "
        "episodes short, or where exploration costs reward.</p>"
    )
    for task in tasks:
        picture, name = base64.b64encode(draw([task], "svg")).decode(), task[0].runs[0].task
        parts.append(f'<img alt="{escape(name)}" src="data:image/svg+xml;base64,{picture}">')
    if names := differing(groups):
        rows = ((name, *(group.values.get(name, "") for group in groups)) for name in names)
        parts += ["<h2>Settings that differ</h2>", _table(["", *(g.label for g in groups)], rows)]
    shared = (pair for pair in groups[0].values.items() if pair[0] not in names)
    parts += ["<details><summary>Shared settings</summary>", _table(("Setting", "Value"), shared)]
    return "\n".join([*parts, "</details></body></html>\n"])


def _summary(run: Run) -> Iterable[object]:
    scores, total = run.column("evaluation", "mean"), run.config.steps or 0
    steps = f"{run.step:,}" + f" of {total:,}" * (run.step < total)
    evaluations = (f"{scores[-1]:.5g}", f"{scores.max():.5g}") if len(scores) else ("", "")
    return run.config.seed, steps, f"{run.seconds:,.0f}", *evaluations


def _table(head: Iterable[object], rows: Iterable[Iterable[object]]) -> str:
    def line(tag: str, cells: Iterable[object]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(str(cell))}</{tag}>' for cell in cells)}</tr>\n"

    body = "".join(line("td", row) for row in rows)
    return f'<div class="table"><table>{line("th", head)}{body}</table></div>'
