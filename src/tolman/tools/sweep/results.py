"""Sums a sweep up: a mean and an interval for each variant, and the best one's config."""

import json
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from tolman.estimates import interval
from tolman.presets.run_config import RunConfig
from tolman.storage.files import read_json, write_atomically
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
        return interval(self.finished) if len(self.finished) > 1 else None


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


def read_results(folder: Path) -> list[Result]:
    """Empty unless it is the folder of a sweep that has concluded."""
    if not ((file := folder / "results.json").is_file() and (folder / "sweep.json").is_file()):
        return []
    return read_json(file, list[Result], "The sweep's command writes it anew.")


def rows_of(results: list[Result]) -> list[tuple[str, str, str, str]]:
    """Under their heading."""
    rows = [("Variant", "Mean", "95% interval", "Scores by seed")]
    for result in results:
        mean = "" if result.mean is None else f"{result.mean:.5g}"
        reach = "{:.5g} to {:.5g}".format(*result.interval) if result.interval else ""
        scores = ", ".join("failed" if s is None else f"{s:.4g}" for s in result.scores)
        rows.append((describe(result.variant), mean, reach, scores))
    return rows


def remarks_on(results: list[Result]) -> list[str]:
    if len(results) < 2:
        return []
    first, second = results[0].interval, results[1].interval
    overlap = first is None or (second is not None and first[0] <= second[1])
    return ["These seeds do not tell the first two apart."] * overlap
