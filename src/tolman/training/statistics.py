"""Sums a loop's traces up into the lines of `metrics.jsonl`."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from tolman.agent.driver import diverged
from tolman.agent.engine import Engine
from tolman.agent.system import NO_STATISTICS
from tolman.algorithms.q_learning import STATISTICS
from tolman.experience import Tensor
from tolman.storage.metrics import histogram
from tolman.training.trace import Trace


def _add_in_order(total: Tensor, terms: Tensor) -> Tensor:
    """A sum whose rounding does not depend on where the loop, by the clock, cut its traces."""
    return np.concatenate([total[None], terms]).cumsum(0)[-1].copy()


class Episodes:
    """One line for each episode that ends."""

    def __init__(self, copies: int, count: int) -> None:
        self.count = count
        self._open = np.zeros((5, copies))  # sums of reward, steps, best Q, loss and updates
        self._first_value = np.zeros(copies)

    def add(self, trace: Trace) -> Iterator[dict[str, Any]]:
        each = np.empty((len(trace.step), *self._open.shape))
        each[:, 0], each[:, 1], each[:, 2] = trace.reward, 1, trace.value
        each[:, 3], each[:, 4] = trace.statistics[:, 0, :1], trace.updates[:, None]
        each = np.where(trace.active[:, None], each, 0)
        since = np.zeros(len(self._first_value), int)

        def extend(copy: int, stop: int) -> None:
            stretch = each[since[copy] : stop, :, copy]
            if not self._open[1, copy] and stretch[:, 1].any():
                self._first_value[copy] = stretch[stretch[:, 1].argmax(), 2]
            self._open[:, copy] = _add_in_order(self._open[:, copy], stretch)
            since[copy] = stop

        for index, copy in np.argwhere(trace.ended).tolist():
            extend(copy, index + 1)
            total, length, value, loss, updates = self._open[:, copy].tolist()
            self._open[:, copy] = 0
            self.count += 1
            yield {
                "kind": "episode",
                "step": int(trace.step[index]),
                "episode": self.count,
                "return": total,
                "length": int(length),
                "epsilon": float(trace.epsilon[index]),
                "loss": loss / updates if updates else None,
                "q_first": float(self._first_value[copy]),
                "q_mean": value / length,
            }
        for copy in np.flatnonzero(self._open[1] == 0).tolist():
            extend(copy, len(each))
        rest = np.where(np.arange(len(each))[:, None, None] >= since, each, 0)
        self._open = _add_in_order(self._open, rest)


class Interval:
    """One line for the learning since the last."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._updates = 0
        self._totals = NO_STATISTICS.astype(float)

    def add(self, trace: Trace) -> None:
        self._updates += int(trace.updates.sum())
        self._totals[0] = _add_in_order(self._totals[0], trace.statistics[:, 0])
        self._totals[1] = np.maximum(self._totals[1], trace.statistics[:, 1].max(0))
        if not np.isfinite(self._totals[0]).all():
            raise diverged(self._engine.clock.steps)

    def close(self) -> dict[str, Any]:
        clock = self._engine.clock
        record: dict[str, Any] = {
            "kind": "learning",
            "step": clock.steps,
            "updates": self._updates,
            "epsilon": clock.epsilon,
            "learning_rate": clock.learning_rate,
        }
        if np.isfinite(self._totals).all():
            for name, (total, highest) in zip(STATISTICS, self._totals.T.tolist(), strict=True):
                record |= {f"{name}_mean": total / self._updates, f"{name}_max": highest}
            record |= self._insides()
        self._updates, self._totals = 0, NO_STATISTICS.astype(float)
        return record

    def _insides(self) -> dict[str, Any]:
        engine = self._engine
        seen, learner = engine.inspect(), engine.get_learner()
        real = engine.system.layout.actions.all_legal
        q = seen["q"].mean(0)[real]
        record: dict[str, Any] = {"q_per_action": q.tolist()}
        if "state_value" in seen:
            value = float(seen["state_value"].mean())
            record |= {"state_value": value, "advantage_per_action": (q - value).tolist()}
        arrays = {f"activations/{name}": values for name, values in seen["activations"].items()}
        for kind, packed in (("weights", learner.weights), ("gradients", learner.gradient)):
            for path, leaf in jax.tree.leaves_with_path(
                engine.system.algorithm.packing.unpack(packed)
            ):
                name = jax.tree_util.keystr(path, simple=True, separator=".")
                arrays[f"{kind}/{name.removeprefix('encoder.')}"] = leaf
        if not all(np.isfinite(values).all() for values in arrays.values()):
            raise diverged(engine.clock.steps)
        record["dead_units"] = {
            name: float(1 - values.reshape(-1, values.shape[-1]).any(0).mean())
            for name, values in seen["activations"].items()
        }
        record["histograms"] = {name: histogram(a) for name, a in arrays.items() if a.size}
        return record
