"""Where a run ends: at a count of steps, at a deadline, or as soon as it reaches a return."""

from tolman.agent.clock import NEVER
from tolman.agent.runtime import Runtime
from tolman.training.deadline import Deadline


class Budget:
    def __init__(self, runtime: Runtime, total: int, deadline: Deadline | None) -> None:
        """With a `deadline`, the `total` of steps is only an estimate."""
        self.total, self.deadline, self.is_time_up = total, deadline, False
        self._runtime, self._first_round = runtime, runtime.clock.next_round

    @property
    def end(self) -> int:
        return self.total if self.deadline is None else NEVER

    @property
    def is_spent(self) -> bool:
        return self._runtime.clock.steps >= self.end

    @property
    def next_pause(self) -> int:
        """Towards a deadline the stretches shorten, so that none runs far over it."""
        if self.deadline is None:
            return self.total
        steps = self._runtime.clock.steps
        return steps + max((self.total - steps) // 2, steps // 200, 1)

    def end_now(self) -> None:
        self.total, self.deadline = self._runtime.clock.steps, None

    def keep_time(self) -> None:
        """Revises the total by the clock on the wall, and ends the run when its time is up."""
        if self.deadline is None:
            return
        clock, settings = self._runtime.clock, self._runtime.settings
        if self.deadline.training_seconds <= 0 and clock.steps:
            self.is_time_up = True
            self.end_now()
            return
        has_learnt = clock.next_round >= self._first_round + 3 * settings.train_every
        if has_learnt and (total := self.deadline.revised_total(clock.steps)):
            self.total = total
            if settings.anneal_revisions and settings.annealed_at(clock.scheduled) < 1:
                self._runtime.revise_annealing(total)
        self.total = max(self.total, clock.steps + 1)
