"""What the trainer needs of a training loop: in Python, compiled, or on workers."""

from abc import ABC, abstractmethod
from typing import Any

from tolman.agent.runtime import Runtime
from tolman.envs.factory import EnvFactory
from tolman.experience import Batch
from tolman.training.playing import play
from tolman.training.score import Score
from tolman.training.step_log import StepLog


class Loop(ABC):
    survives_errors = True
    """Whether the agent is still in step with its clock after an error from outside."""

    def __init__(self, runtime: Runtime, env: EnvFactory, num_envs: int, total: int) -> None:
        """The loop never takes the agent beyond a `total` of steps."""
        self.runtime, self.env, self.num_envs, self.total = runtime, env, num_envs, total

    @abstractmethod
    def start(self, seed: int) -> None: ...

    @abstractmethod
    def advance(self, until: int) -> StepLog:
        """Steps and learns towards the count `until`, and returns within about a second."""

    def finish(self, log: StepLog) -> None:  # noqa: B027
        """The budget ends with this `log`: makes any updates that it has put off, and adds them."""

    def evaluate(
        self, episodes: int, entropy: tuple[int, ...], limit: int, seconds: float
    ) -> Score:
        return play(self.runtime, self.env, episodes, entropy, limit, seconds)

    def recent_batches(self) -> list[Batch]:
        return self.runtime.recent_batches()

    def figures(self) -> dict[str, float]:
        """Its own, for the log, since the last call."""
        return {}

    def conclusions(self) -> list[dict[str, Any]]:
        """Lines for the log of a run that has had its budget."""
        return []
