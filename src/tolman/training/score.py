"""The result of an evaluation, and how sure it is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tolman.envs.info import VIEWS, EpisodeInfo, mean_of, success_rate
from tolman.errors import UsageError
from tolman.estimates import interval, standard_error, stated


class Difference(NamedTuple):
    """Between two policies' returns, episode by episode."""

    mean: float
    standard_error: float
    interval: tuple[float, float]
    """Student's, at 95%."""


@dataclass(frozen=True)
class Score:
    """The raw return and the length of each episode. A team's return is its members' mean."""

    returns: NDArray[np.float64]
    lengths: NDArray[np.int64]
    baselines: dict[str, float] = field(default_factory=dict)
    """The returns of simple policies, by name, where the environment declares them."""
    _infos: Sequence[EpisodeInfo] = ()

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Score)
            and np.array_equal(self.returns, other.returns)
            and np.array_equal(self.lengths, other.lengths)
        )

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def std(self) -> float:
        """The spread of single episodes."""
        return float(self.returns.std())

    @property
    def standard_error(self) -> float:
        """Of the mean; NaN for one episode."""
        return standard_error(self.returns.tolist())

    @property
    def info(self) -> dict[str, float]:
        """Each number in the environment's `info`, summed over an episode: the mean of those."""
        return self._view("info")

    @property
    def info_mean(self) -> dict[str, float]:
        """Likewise, each one's mean over an episode's steps."""
        return self._view("info_mean")

    @property
    def info_last(self) -> dict[str, float]:
        """Likewise, each one's last value in an episode."""
        return self._view("info_last")

    @property
    def success_rate(self) -> float | None:
        """The share of episodes whose last `is_success` or `success` was true; None without one."""
        return success_rate([info.views()["info_last"] for info in self._infos])

    def compare(self, baseline: "Score") -> Difference:
        """This score less another, which was taken with the same `episodes` and `seed`."""
        if not isinstance(baseline, Score) or len(baseline.returns) != len(self.returns):
            raise UsageError(f"compare takes a Score of as many episodes, not {baseline!r:.200}.")
        gains = (self.returns - baseline.returns).tolist()
        return Difference(self.mean - baseline.mean, standard_error(gains), interval(gains))

    def _view(self, name: str) -> dict[str, float]:
        return mean_of([info.views()[name] for info in self._infos])

    def __repr__(self) -> str:
        beside = "".join(f"; {name} {value:.6g}" for name, value in self.baselines.items())
        return f"<tolman.Score {stated(self.mean, self.standard_error, len(self.returns))}{beside}>"


def joined(scores: Sequence[Score]) -> Score:
    return replace(
        scores[0],
        returns=np.concatenate([score.returns for score in scores]),
        lengths=np.concatenate([score.lengths for score in scores]),
        _infos=[info for score in scores for info in score._infos],
    )


def summary_of(score: Score) -> dict[str, Any]:
    """For JSON: what the log and `eval` both give, without what this score lacks."""
    error = score.standard_error
    found = {name: getattr(score, name) for name in ("success_rate", "baselines", *VIEWS)}
    own = {name: value for name, value in found.items() if value not in (None, {})}
    return {"mean": score.mean, "standard_error": None if math.isnan(error) else error} | own
