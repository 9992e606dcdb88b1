"""Draws groups of runs: a line for the mean over seeds, and a band for their range."""

import io
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from tolman.tools.report.runs import Group, Run

_FEWEST_POINTS, _MOST_POINTS = 20, 80
_STYLE: Any = {
    "text.parse_math": False,  # a name may hold dollar signs
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "font.size": 9,
}


def draw(tasks: Sequence[Sequence[Group]], kind: str) -> bytes:
    """An image of a `kind` such as png, with four panels for each task."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        heights = [6.3 + 0.2 * ((len(groups) + 1) // 2) for groups in tasks]
        figure = Figure(figsize=(9.2, sum(heights)), layout="constrained")
        parts = figure.subfigures(len(tasks), squeeze=False, height_ratios=heights)[:, 0]
        for part, groups in zip(parts, tasks, strict=True):
            _draw_task(part, part.subplots(2, 2).ravel(), groups)
        figure.savefig(image := io.BytesIO(), format=kind, dpi=110)
    return image.getvalue()


def _draw_task(part: Any, panels: Any, groups: Sequence[Group]) -> None:
    by_step, by_time, loss, value = panels
    for index, group in enumerate(groups):
        colour, runs = _colour(index, len(groups)), group.runs
        for axes, x in ((by_step, "step"), (by_time, "time")):
            _curve(axes, runs, "episode", x, "return", colour)
            for run in runs:
                points = run.column("evaluation", x), run.column("evaluation", "mean")
                axes.plot(*points, "o", color=colour, markersize=3, alpha=0.7)
        _curve(loss, runs, "learning", "step", "loss_mean", colour)
        _curve(value, runs, "episode", "step", "discounted_return", colour)
        if group.values.get("critic") != "none":
            for name in ("q_first", "value_first"):
                _curve(value, runs, "episode", "step", name, colour, dashed=True)
    by_step.set_title("Return in training (dots: evaluations)")
    by_time.set(title="The same, against time", xlabel="seconds")
    loss.set_title("Loss")
    value.set_title("Expected (dashed) and real discounted return")
    low, high = loss.dataLim.intervaly
    if 0 < 30 * low < high:
        loss.set_yscale("log")
        loss.yaxis.set_major_formatter("{x:g}")
    for axes in (by_step, loss, value):
        axes.set_xlabel("steps")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    for axes in panels:
        axes.set_xlim(left=0)
        if not any(len(line.get_xdata()) for line in axes.lines):
            axes.set(xticks=[], yticks=[])
            axes.text(0.5, 0.5, "no data yet", ha="center", transform=axes.transAxes)
    lines = [Line2D([], [], color=_colour(index, len(groups))) for index in range(len(groups))]
    labels = [g.label + f", {len(g.runs)} runs" * (len(g.runs) > 1) for g in groups]
    part.legend(lines, labels, loc="outside lower center", ncols=2, frameon=False)
    part.suptitle(groups[0].runs[0].task[:100], fontsize="large", fontweight="bold")


def _colour(index: int, count: int) -> Any:
    return f"C{index}" if count <= 10 else matplotlib.colormaps["turbo"](index / (count - 1))


def _curve(
    axes: Any, runs: list[Run], kind: str, x: str, y: str, colour: Any, dashed: bool = False
) -> None:
    curves = [curve for run in runs if (curve := smooth(run.column(kind, x), run.column(kind, y)))]
    if not curves:
        return
    grid = np.unique(np.concatenate([xs for xs, _ in curves]))
    each = np.array([np.interp(grid, *curve, left=np.nan, right=np.nan) for curve in curves])
    marker = "." if len(grid) == 1 else ""
    axes.plot(grid, np.nanmean(each, 0), color=colour, ls="--" if dashed else "-", marker=marker)
    if len(curves) > 1 and not dashed:
        axes.fill_between(grid, np.nanmin(each, 0), np.nanmax(each, 0), fc=colour, alpha=0.18)


def smooth(x: Any, y: Any) -> tuple[Any, Any] | None:
    """The means of both over equal stretches of `x`; None without any finite `y`."""
    x, y = x[np.isfinite(y)], y[np.isfinite(y)]
    if not len(x):
        return None
    points = int(np.clip(len(x) // 8, _FEWEST_POINTS, _MOST_POINTS))
    stretch = np.minimum((x - x.min()) * points // (np.ptp(x) or 1), points - 1).astype(int)
    counts, xs, ys = (np.bincount(stretch, weights) for weights in (None, x, y))
    return xs[counts > 0] / counts[counts > 0], ys[counts > 0] / counts[counts > 0]
