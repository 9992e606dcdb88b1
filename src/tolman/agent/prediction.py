"""The frozen policy on any number of observations, which belong to no episode."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tolman.agent.collector import Collector
from tolman.agent.runtime import Runtime
from tolman.errors import EnvError, UsageError
from tolman.experience import Action, Percept
from tolman.maths.randomness import Purpose
from tolman.maths.trees import bytes_of, take

_LARGEST_CALL, _BYTES_A_CALL = 1024, 2**24


class BatchPolicy:
    """Each size of call is compiled anew, so batches are padded to a power of two."""

    def __init__(self, runtime: Runtime) -> None:
        settings, self._layout = runtime.settings, runtime.spec.layout
        has_history = settings.history > 1 and not settings.stacked
        if self._layout.is_team or runtime.spec.groups or settings.recurrent or has_history:
            raise UsageError(
                "A team, or an agent with a `history` or an LSTM, needs to follow its episodes. "
                "Use `act`, or `batch.act` for several at once."
            )
        self._runtime, self._collectors = runtime, dict[int, Collector]()
        size = bytes_of(self._layout.empty(1))
        self._largest = min(_LARGEST_CALL, 1 << max(_BYTES_A_CALL // size, 1).bit_length() - 1)

    def actions(self, obs: Any, mask: Any, *, sample: bool) -> Any:
        found = [self._layout.actions.blank(0)]
        for collector, percept, count in self._calls(obs, mask):
            collector.end_episodes(np.ones(collector.streams, bool))
            chosen = collector.act(percept, has_mask=mask is not None, sample=sample)
            found.append(take(chosen, np.arange(count)))
        return self._layout.actions.to_env(Action(*map(np.concatenate, zip(*found, strict=True))))

    def probabilities(self, obs: Any, mask: Any) -> np.ndarray:
        """[N, branches, actions]."""
        found = [each.probabilities(percept)[:n] for each, percept, n in self._calls(obs, mask)]
        return np.concatenate([np.zeros((0, *self._layout.actions.all_legal.shape)), *found])

    def _calls(self, obs: Any, mask: Any) -> Iterator[tuple[Collector, Percept, int]]:
        whole = self._read(obs, mask)
        for start in range(0, total := len(whole.mask), self._largest):
            count = min(self._largest, total - start)
            if (size := 1 << (count - 1).bit_length()) not in self._collectors:
                entropy = self._runtime.spec.seed, Purpose.PREDICTION, size, *self._runtime.lineage
                self._collectors[size] = Collector(self._runtime, size, entropy)
            yield self._collectors[size], take(whole, start + np.arange(size) % count), count

    def _read(self, obs: Any, mask: Any) -> Percept:
        layout = self._layout
        if isinstance(obs, list):
            masks = [None] * len(obs) if mask is None else mask
            if not hasattr(masks, "__len__") or len(masks) != len(obs):
                raise UsageError(f"mask needs an entry for each of the {len(obs)} observations.")
            percept = layout.empty(len(obs))
            for index, own in enumerate(zip(obs, masks, strict=True)):
                layout.write(percept, index, *own)
            return percept
        advice = "`predict` takes a list of observations, or arrays that lead with their number."
        try:
            percept = layout.empty(layout.count(obs))
            if len(percept.mask):
                layout.write(percept, None, obs, mask)
        except (EnvError, LookupError, TypeError) as error:
            raise EnvError(f"{advice} {error}") from None
        return percept
