"""Counts steps, in Python integers, and says what is due: updates, ε and the learning rate."""

from tolman.settings.families import QSettings, ReplaySettings
from tolman.settings.schema import Settings


class Clock:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.steps = 0
        self.next_round = 0
        self.epsilon_power = 1.0  # so that workers explore at different rates
        self.wait_for_warmup()

    def wait_for_warmup(self) -> None:
        """Puts learning off until an empty memory holds a warm-up, or a rollout."""
        settings = self._settings
        period = settings.train_every
        wait = max(settings.warmup, 1) if isinstance(settings, ReplaySettings) else period
        self.next_round = -(-(self.steps + wait) // period) * period

    def take_rounds(self) -> int:
        """How many rounds of updates have fallen due since the last call."""
        rounds = max((self.steps - self.next_round) // self._settings.train_every + 1, 0)
        self.next_round += rounds * self._settings.train_every
        return rounds

    def skip_round(self) -> None:
        """Moves the schedules on by a round that the caller has run, on data of their own."""
        self.steps += self._settings.train_every
        self.next_round += self._settings.train_every

    @property
    def epsilon(self) -> float:
        settings = self._settings
        if not isinstance(settings, ReplaySettings):
            return 0.0
        window = 0 if settings.past_actions == "none" else settings.history - 1
        if self.steps < max(settings.warmup, window):
            return 1.0
        if isinstance(settings, QSettings) and settings.exploration == "noisy":
            return 0.0
        progress = (self.steps - settings.warmup) / settings.epsilon_steps
        epsilon = _between(settings.epsilon_start, settings.epsilon_end, progress)
        return float(epsilon**self.epsilon_power)

    @property
    def learning_rate(self) -> float:
        settings = self._settings
        share = _between(1, settings.learning_rate_end, self._annealed)
        return settings.learning_rate * share / (1 + settings.learning_rate_decay * self.steps)

    @property
    def importance_exponent(self) -> float:
        if not isinstance(self._settings, ReplaySettings):
            return 0.0
        start, end = self._settings.importance_exponent, self._settings.importance_exponent_end
        return _between(start, end, self._annealed)

    @property
    def _annealed(self) -> float:
        return self.steps / self._settings.anneal_steps


def _between(start: float, end: float, progress: float) -> float:
    return end if progress >= 1 else start + (end - start) * progress
