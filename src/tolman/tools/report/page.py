"""Writes the report: one HTML file that loads nothing and runs nothing, or its curves alone."""

import base64
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path
from statistics import fmean

from tolman.envs.info import SUCCESS_KEYS, mean_of
from tolman.errors import SettingError
from tolman.estimates import standard_error, stated
from tolman.storage.files import write_atomically
from tolman.tools.diagnosis import TRENDS
from tolman.tools.report.figures import draw
from tolman.tools.report.runs import Group, Run, differing, read_groups
from tolman.tools.sweep.results import read_results, remarks_on, rows_of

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
.finding { border-left: 4px solid #7f9cc4; background: #f1f5fa; padding: .5rem .8rem }
.trouble { border-color: #d9822b; background: #fdf5ec }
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
        write_atomically(out, _page(groups, [*tasks.values()], paths).encode(errors="replace"))
    return [run for group in groups for run in group.runs]


def _page(groups: list[Group], tasks: list[list[Group]], sweeps: Sequence[Path]) -> str:
    runs = [(group, run) for group in groups for run in group.runs]
    head = "Run", "Group", "Seed", "Steps", "Seconds", "Last evaluation", "Best evaluation"
    parts = [_HEAD, _table(head, ((run.name, g.label, *_summary(run)) for g, run in runs))]
    for folder in sweeps:
        if results := read_results(folder):
            columns, *variants = rows_of(results)
            parts += [f"<h2>Sweep {escape(str(folder))}</h2>", _table(columns, variants)]
            parts += [f'<p class="note">{remark}</p>' for remark in remarks_on(results)]
    parts += [part for task in tasks for part in _beside_baselines(task, len(tasks) > 1)]
    parts.append("<h2>Diagnosis</h2>")
    parts += [
        f'<p class="finding {"" if name in TRENDS else "trouble"}"><b>{escape(run.name)}: {name}.'
        f"</b> {escape(text)}</p>"
        for _, run in runs
        for name, text in run.verdict
    ] or ["<p>No sign of trouble, but too few episodes to tell a trend.</p>"]
    parts.append(
        '<h2>Curves</h2><p class="note">A line is the mean over seeds, and its band their range. '
        "A run that has ended counts at its last value. "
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


def _beside_baselines(groups: list[Group], is_one_of_many: bool) -> list[str]:
    """The final policies and the baselines, each with the user's figures."""
    runs, rows = [run for group in groups for run in group.runs], []
    for group in groups:
        if lasts := [run.evaluations[-1] for run in group.runs if run.evaluations]:
            means = [line["mean"] for line in lasts]
            error = standard_error(means) if len(means) > 1 else lasts[0].get("standard_error")
            label = group.label + f", {len(means)} runs" * (len(means) > 1)
            info = mean_of([line.get("info", {}) for line in lasts])
            rows.append((label, stated(fmean(means), error), info))
    baselines = {name: each for run in runs for name, each in run.baselines.items()}
    rows += [(name, stated(b.mean, b.standard_error), b.info) for name, b in baselines.items()]
    firsts = [run.first_returns for run in runs if run.first_returns is not None]
    if firsts and "random" not in baselines:
        rows.append(("the first, near random episodes", f"{fmean(firsts):.4g}", {}))
    every = {name: 0 for *_, info in rows for name in info}
    success, names = ([n for n in every if (n in SUCCESS_KEYS) == leads] for leads in (True, False))

    def figures(info: dict[str, float], names: list[str], form: str) -> Iterable[str]:
        return (format(info[name], form) if name in info else "" for name in names)

    cells = [
        (label, *figures(info, success, ".1%"), mean, *figures(info, names, ".5g"))
        for label, mean, info in rows
    ]
    title = f"<h2>Policies{f' on {escape(runs[0].task)}' * is_one_of_many}</h2>"
    advice = '<p class="note">To add a rule of your own: tolman eval --baseline file.py:rule</p>'
    table = _table(("Policy", *["Success rate"] * len(success), "Return", *names), cells)
    return [title, table, advice * (not baselines)] if rows else []


def _summary(run: Run) -> Iterable[object]:
    total, lines = run.config.steps or 0, run.evaluations
    steps = f"{run.step:,}" + f" of {total:,}" * (run.step < total)
    shown = (lines[-1], max(lines, key=lambda line: line["mean"])) if lines else ()
    scores = [
        (f"{line['success_rate']:.0%} success, " if "success_rate" in line else "")
        + stated(line["mean"], line.get("standard_error"))
        for line in shown
    ] or ["", ""]
    return run.config.seed, steps, f"{run.seconds:,.0f}", *scores


def _table(head: Iterable[object], rows: Iterable[Iterable[object]]) -> str:
    def line(tag: str, cells: Iterable[object]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(str(cell))}</{tag}>' for cell in cells)}</tr>\n"

    body = "".join(line("td", row) for row in rows)
    return f'<div class="table"><table>{line("th", head)}{body}</table></div>'
