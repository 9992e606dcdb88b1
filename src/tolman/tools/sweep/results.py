"""Sums a sweep up: a mean and an interval for each variant, and the best one's config."""

import json
import math
from dataclasses import dataclass
from statistics import fmean, stdev

from scipy.special import stdtrit

from tolman.presets.run_config import RunConfig
from tolman.storage.files import write_atomically
from tolman.storage.run_folder import RunFolder
from tolman.tools.sweep.plan import Plan, Variant, describe


@dataclass(frozen=True)
class Result:
    variant: Variant
    scores: list[float | None]  # by seed; None for a run that failed

    @property
    def finished(self) -> list[float]:
        return [score for score in self.scores if score is not None]

    @property
    def mean(self) -> float | None:
        return fmean(self.finished) if self.finished else None

    @property
    def interval(self) -> tuple[float, float] | None:
        """Student's 95% interval for the mean over seeds."""
        scores = self.finished
        if len(scores) < 2:
            return None
        reach = float(stdtrit(len(scores) - 1, 0.975)) * stdev(scores) / math.sqrt(len(scores))
        return fmean(scores) - reach, fmean(scores) + reach


def conclude(plan: Plan) -> list[Result]:
    """Best first: by fewest failures, then by mean. Writes `results.json` and `best.toml`."""
    results = [Result(v, [trial.score for trial in plan.trials(v)]) for v in plan.variants]
    results.sort(key=lambda result: (-len(result.finished), -(result.mean or 0)))
    rows = [
        {"variant": r.variant, "mean": r.mean, "interval": r.interval, "scores": r.scores}
        for r in results
    ]
    write_atomically(plan.folder / "results.json", json.dumps(rows, default=str).encode())
    for trial in [t for t in plan.trials(results[0].variant) if t.score is not None][:1]:
        config = RunConfig.read(RunFolder(trial.folder).config)
        text = config.model_copy(update={"env": plan.base.env}).to_toml()
        write_atomically(plan.folder / "best.toml", text.encode())
    return results


def table(results: list[Result]) -> str:
    rows = [("Variant", "Mean", "95% interval", "Scores by seed")]
    for result in results:
        mean = "" if result.mean is None else f"{result.mean:.5g}"
        interval = "{:.5g} to {:.5g}".format(*result.interval) if result.interval else ""
        scores = ", ".join("failed" if s is None else f"{s:.4g}" for s in result.scores)
        rows.append((describe(result.variant), mean, interval, scores))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    if len(results) > 1:
        first, second = results[0].interval, results[1].interval
        if first is None or (second is not None and first[0] <= second[1]):
            lines.append("These seeds do not tell the first two apart.")
    return "\n".join(lines)
