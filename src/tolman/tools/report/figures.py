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

from tolman.envs.info import SUCCESS_KEYS
from tolman.tools.report.runs import Group, Run

_FEWEST_POINTS, _MOST_POINTS = 20, 80
_MOST_OWN = 8  # of the user's figures; the table has them all
_STYLE: Any = {
    "text.parse_math": False,  # a name may hold dollar signs
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "font.size": 9,
}


def draw(tasks: Sequence[Sequence[Group]], kind: str) -> bytes:
    """An image of a `kind` such as png, with the panels of each task."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        rows = [3 + (len(_own_figures(groups)) + 1) // 2 for groups in tasks]
        heights = [2.7 * n + 0.9 + 0.1 * len(groups) for n, groups in zip(rows, tasks, strict=True)]
        figure = Figure(figsize=(9.2, sum(heights)), layout="constrained")
        parts = figure.subfigures(len(tasks), squeeze=False, height_ratios=heights)[:, 0]
        for part, groups in zip(parts, tasks, strict=True):
            _draw_task(part, groups)
        figure.savefig(image := io.BytesIO(), format=kind, dpi=110)
    return image.getvalue()


def _own_figures(groups: Sequence[Group]) -> list[tuple[str, str]]:
    every = {key: 0 for group in groups for run in group.runs for key in run.figures}
    return sorted(every, key=lambda key: not _is_success(*key))[:_MOST_OWN]


def _is_success(kind: str, name: str) -> bool:
    return kind == "episode" and name in SUCCESS_KEYS


def _draw_task(part: Any, groups: Sequence[Group]) -> None:
    own = _own_figures(groups)
    grid = part.add_gridspec(3 + (len(own) + 1) // 2, 2)
    places = [grid[0, :], *(grid[place] for place in range(2, 6 + len(own)))]
    if own and _is_success(*own[0]):  # it takes the lead, and the others move up by one
        places[:6] = *places[1:6], places[0]
    close, whole, by_time, loss, value, *others = panels = [*map(part.add_subplot, places)]
    for index, group in enumerate(groups):
        colour, runs = _colour(index, len(groups)), group.runs
        for axes, x in ((close, "step"), (whole, "step"), (by_time, "time")):
            _curve(axes, runs, "episode", x, "return", colour)
            _dots(axes, runs, x, "mean", colour)
        _curve(loss, runs, "learning", "step", "loss_mean", colour)
        _curve(value, runs, "episode", "step", "discounted_return", colour)
        if group.values.get("critic") != "none":
            for name in ("q_first", "value_first"):
                _curve(value, runs, "episode", "step", name, colour, dashed=True)
        for axes, (kind, name) in zip(others, own, strict=True):
            _curve(axes, runs, kind, f"step of {name}", f"value of {name}", colour)
            _dots(axes, runs * (kind == "episode"), f"step of {name}", f"value of {name}", colour)
            title = name[:50] + ", an episode's sum" * (kind == "episode")
            axes.set_title("Success rate (dots: evaluations)" if _is_success(kind, name) else title)
    baselines = {k: v.mean for g in groups for run in g.runs for k, v in run.baselines.items()}
    for axes in (
        by_time,
        value,
        *(a for a, key in zip(others, own, strict=True) if not _is_success(*key)),
    ):
        _close_in(axes)
    _close_in(close, [mean for name, mean in baselines.items() if name != "random"])
    for axes in (close, whole):
        _mark(axes, baselines, is_named=axes is close)
    close.set_title("Return in training (dots: evaluations), in the range that matters")
    whole.set_title("The same, in its whole range")
    by_time.set(title="Against time", xlabel="seconds")
    loss.set_title("Loss")
    value.set_title("Expected (dashed) and real discounted return")
    low, high = loss.dataLim.intervaly
    if 0 < 30 * low < high:
        loss.set_yscale("log")
        loss.yaxis.set_major_formatter("{x:g}")
    first = min(run.config.parent_steps or 0 for group in groups for run in group.runs)
    for axes in panels:
        axes.set_xlim(left=0 if axes is by_time else first)
        if axes is not by_time:
            axes.set_xlabel("steps")
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        if not any(len(line.get_xdata()) for line in axes.lines):
            axes.set(xticks=[], yticks=[])
            axes.text(0.5, 0.5, "no data yet", ha="center", transform=axes.transAxes)
    lines = [Line2D([], [], color=_colour(index, len(groups))) for index in range(len(groups))]
    labels = [g.label + f", {len(g.runs)} runs" * (len(g.runs) > 1) for g in groups]
    part.legend(lines, labels, loc="outside lower center", ncols=2, frameon=False)
    part.suptitle(groups[0].runs[0].task[:100], fontsize="large", fontweight="bold")


def _close_in(axes: Any, levels: Sequence[float] = ()) -> None:
    """To the second half of each line, and the `levels`, if a poor start would flatten those."""
    lines = [xy for line in axes.lines if len(xy := line.get_xydata())]
    late = [xy[xy[:, 0] >= (xy[0, 0] + xy[-1, 0]) / 2, 1] for xy in lines]
    if not late:
        return
    values = np.concatenate([*late, levels])
    (low, high), (least, most) = (values.min(), values.max()), axes.dataLim.intervaly
    room = max(high - low, 0.02 * abs(high)) / 2 or (most - least) / 2
    least, most = max(min(least, low), low - room), min(max(most, high), high + room)
    if least < most:
        axes.set_ylim(least - (most - least) / 20, most + (most - least) / 20)


def _mark(axes: Any, baselines: dict[str, float], *, is_named: bool) -> None:
    low, high = axes.get_ylim()
    for name, mean in baselines.items():
        if is_named and not low <= mean <= high:
            continue
        axes.axhline(mean, color="0.35", ls=":", lw=1.2)
        if is_named:
            text, place = f"{name.rpartition(':')[2][-40:]} {mean:.4g}", ("axes fraction", "data")
            axes.annotate(text, (0.005, mean), xycoords=place, color="0.25", va="bottom")


def _dots(axes: Any, runs: list[Run], x: str, y: str, colour: Any) -> None:
    for run in runs:
        points = run.column("evaluation", x), run.column("evaluation", y)
        axes.plot(*points, "o", color=colour, markersize=3, alpha=0.7)


def _colour(index: int, count: int) -> Any:
    return f"C{index}" if count <= 10 else matplotlib.colormaps["turbo"](index / (count - 1))


def _curve(
    axes: Any, runs: list[Run], kind: str, x: str, y: str, colour: Any, dashed: bool = False
) -> None:
    curves = [curve for run in runs if (curve := smooth(run.column(kind, x), run.column(kind, y)))]
    if not curves:
        return
    grid, each = on_one_grid(curves)
    marker = "." if len(grid) == 1 else ""
    axes.plot(grid, each.mean(0), color=colour, ls="--" if dashed else "-", marker=marker)
    if len(curves) > 1 and not dashed:
        axes.fill_between(grid, each.min(0), each.max(0), fc=colour, alpha=0.18)


def on_one_grid(curves: Sequence[tuple[Any, Any]]) -> tuple[Any, Any]:
    """[points], and [curves, points]. Each holds its ends, so that none makes the mean jump."""
    grid = np.unique(np.concatenate([xs for xs, _ in curves]))
    return grid, np.array([np.interp(grid, *curve) for curve in curves])


def smooth(x: Any, y: Any) -> tuple[Any, Any] | None:
    """The means of both over equal stretches of `x`; None without any finite `y`."""
    x, y = x[np.isfinite(y)], y[np.isfinite(y)]
    if not len(x):
        return None
    points = int(np.clip(len(x) // 8, _FEWEST_POINTS, _MOST_POINTS))
    stretch = np.minimum((x - x.min()) * points // (np.ptp(x) or 1), points - 1).astype(int)
    counts, xs, ys = (np.bincount(stretch, weights) for weights in (None, x, y))
    return xs[counts > 0] / counts[counts > 0], ys[counts > 0] / counts[counts > 0]
