"""How long to wait between checkpoints: little at first, and more where a save is costly."""

import time
from collections.abc import Callable

_FIRST_WAIT, _LONGEST_WAIT = 2.0, 30.0  # seconds, which double
_LEAST_WAIT_PER_SAVE = 30  # times as long as the last save took, so that saving stays near 3%
_SLOWEST_DISK = 2e7  # bytes a second; a slower save was held up, as by Ctrl-Z


class SaveSchedule:
    def __init__(self) -> None:
        self.wait = self._usual_wait = _FIRST_WAIT
        """The seconds from the last save to the next."""

    def measure(self, save: Callable[[], int]) -> None:
        """Calls `save`, which gives the bytes that it wrote. One that fails counts as a save."""
        started, size = time.monotonic(), None
        try:
            size = save()
        finally:
            if size != 0:
                cost = min(time.monotonic() - started, 1 + (size or 0) / _SLOWEST_DISK)
                self._usual_wait = min(2 * self._usual_wait, _LONGEST_WAIT)
                self.wait = max(self._usual_wait, _LEAST_WAIT_PER_SAVE * cost)
