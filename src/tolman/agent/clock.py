"""Counts steps, in Python integers, and says what is due: updates, ε and the learning rate."""

from typing import Any, NamedTuple

from tolman.settings.regimes import AgentSettings

NEVER = 2**58  # a count of steps that no run reaches


class Rates(NamedTuple):
    """Where the schedules stand. They enter compiled code as one array."""

    learning_rate: Any
    importance_exponent: Any = 0
    novelty_weight: Any = 0
    annealed: Any = 0  # the share of the annealing that is done


class Clock:
    def __init__(self, settings: AgentSettings, start: int = 0) -> None:
        """The schedules `start` at that step."""
        self.settings, self.start = settings, start
        self.steps = self.next_round = 0
        self.epsilon_power = 1.0
        self.wait_for_warmup()

    def wait_for_warmup(self) -> None:
        """Puts learning off until an empty buffer holds a warm-up, or a rollout."""
        period = self.settings.train_every
        self.next_round = -(-(self.steps + max(self.settings.delay, 1)) // period) * period

    def take_rounds(self, steps: int | None = None) -> int:
        """How many rounds of updates have fallen due since the last call, by now or by `steps`."""
        steps = self.steps if steps is None else steps
        rounds = max((steps - self.next_round) // self.settings.train_every + 1, 0)
        self.next_round += rounds * self.settings.train_every
        return rounds

    def skip_round(self) -> None:
        """Moves the schedules on by a round that took no steps of the agent's own."""
        self.steps += self.settings.train_every
        self.next_round += self.settings.train_every

    @property
    def scheduled(self) -> int:
        return self.steps - self.start

    @property
    def epsilon(self) -> float:
        return self.settings.epsilon_at(self.scheduled, self.epsilon_power)

    @property
    def rates(self) -> Rates:
        settings, steps = self.settings, self.scheduled
        novelty = settings.novelty_weight_at(steps) if settings.novelty else 0.0
        rate, exponent = settings.learning_rate_at(steps), settings.importance_exponent_at(steps)
        return Rates(rate, exponent, novelty, settings.annealed_at(steps))
