"""A budget of wall time: how many steps it will come to, and when to stop."""

import time
from collections import deque

_REVISIONS = 20  # in a run
_SPARE_SECONDS, _SPARE_SHARE = 0.2, 0.005  # for the last line of metrics, and for closing
_EVALUATION_SECONDS, _EVALUATION_SHARE = 1.0, 0.04


class Deadline:
    def __init__(self, end: float) -> None:
        """`end` is a reading of `time.monotonic`."""
        self.end = end
        self.evaluation_seconds = self.save_seconds = 0.0
        """What the last of each took, and so must be kept in hand for the final ones."""
        self._whole = max(end - time.monotonic(), 0)
        self.longest_evaluation = max(_EVALUATION_SHARE * self._whole, _EVALUATION_SECONDS)
        self._marks: deque[tuple[float, int]] = deque(maxlen=4)

    @property
    def training_seconds(self) -> float:
        """Those that are left."""
        reserve = self.evaluation_seconds + self.save_seconds
        return self.end - time.monotonic() - reserve - _SPARE_SECONDS - _SPARE_SHARE * self._whole

    def revised_total(self, steps: int) -> int | None:
        """Now and then, the step that the recent rate leads to. Call it once learning has begun."""
        now, marks = time.monotonic(), self._marks
        if marks and (now - marks[-1][0] < self._whole / _REVISIONS or steps == marks[-1][1]):
            return None
        marks.append((now, steps))
        if len(marks) == 1:
            return None
        rate = (steps - marks[0][1]) / (now - marks[0][0])
        return steps + max(round(rate * self.training_seconds), 1)
