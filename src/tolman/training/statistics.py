"""Sums a loop's traces up into the lines of `metrics.jsonl`."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from tolman.agent.driver import diverged
from tolman.agent.engine import Engine
from tolman.experience import Tensor
from tolman.maths.returns import clip_rewards
from tolman.settings.schema import Settings
from tolman.storage.metrics import histogram
from tolman.training.trace import Trace


def _add_in_order(total: Tensor, terms: Tensor) -> Tensor:
    """A sum whose rounding does not depend on where the loop, by the clock, cut its traces."""
    return np.concatenate([total[None], terms]).cumsum(0)[-1].copy()


class Episodes:
    """One line for each episode that ends."""

    def __init__(self, copies: int, count: int, value_name: str, settings: Settings) -> None:
        self.count, self._value_name, self._settings = count, value_name, settings
        # Sums of reward, steps, value, loss, updates, members and discounted reward.
        self._open = np.zeros((7, copies))
        self._first_value = np.zeros(copies)

    def add(self, trace: Trace) -> Iterator[dict[str, Any]]:
        if trace.abandoned is not None:
            self._open[:, trace.abandoned] = 0
        each = np.empty((len(trace.step), *self._open.shape))
        each[:, 0], each[:, 1], each[:, 2] = trace.reward, 1, trace.value
        each[:, 3], each[:, 4] = trace.statistics[:, 0, :1], trace.statistics[:, 0, -1:]
        each[:, 5] = 0 if trace.joined is None else trace.joined
        each[:, 6] = self._discounted(trace)
        each = np.where(trace.active[:, None], each, 0)
        since, earned = np.zeros(len(self._first_value), int), trace.earned

        def extend(copy: int, stop: int) -> None:
            stretch = each[since[copy] : stop, :, copy]
            if not self._open[1, copy] and stretch[:, 1].any():
                self._first_value[copy] = stretch[stretch[:, 1].argmax(), 2]
            self._open[:, copy] = _add_in_order(self._open[:, copy], stretch)
            since[copy] = stop

        for index, copy in np.argwhere(trace.ended).tolist():
            extend(copy, index + 1)
            total, length, value, loss, updates, members, discounted = self._open[:, copy].tolist()
            self._open[:, copy] = 0
            self.count += 1
            yield {
                "kind": "episode",
                "step": int(trace.step[index]),
                "episode": self.count,
                "return": total / max(members, 1),
                "discounted_return": discounted / max(members, 1),
                "length": int(length),
                "epsilon": float(trace.epsilon[index]),
                "loss": loss / updates if updates else None,
                f"{self._value_name}_first": float(self._first_value[copy]),
                f"{self._value_name}_mean": value / length,
                **({} if earned is None else {"imitation_return": float(earned[index, copy])}),
            }
        for copy in np.flatnonzero(self._open[1] == 0).tolist():
            extend(copy, len(each))
        rest = np.where(np.arange(len(each))[:, None, None] >= since, each, 0)
        self._open = _add_in_order(self._open, rest)

    def _discounted(self, trace: Trace) -> Tensor:
        """The rewards [T, B] as the learner values them at their episode's start."""
        settings, played = self._settings, self._open[1] + trace.active.cumsum(0)
        age = played - 1
        age[1:] -= np.maximum.accumulate(np.where(trace.ended, played, 0))[:-1]
        discount = settings.gamma ** (np.maximum(age, 0) // settings.action_repeat)
        return discount * clip_rewards(trace.reward, settings.reward_clip, np)


class Interval:
    """One line for the learning since the last."""

    def __init__(self, engine: Engine, inspect: Callable[[], Any]) -> None:
        """`inspect` is the engine's, or stands in for it where the rollouts are elsewhere."""
        self._engine, self._inspect = engine, inspect
        self._totals = engine.system.no_statistics.astype(float)

    def add(self, trace: Trace) -> None:
        self._totals[0] = _add_in_order(self._totals[0], trace.statistics[:, 0])
        self._totals[1] = np.maximum(self._totals[1], trace.statistics[:, 1].max(0))
        if not np.isfinite(self._totals[0]).all():
            raise diverged(self._engine.clock.steps)

    def close(self) -> dict[str, Any]:
        clock, system = self._engine.clock, self._engine.system
        updates = int(self._totals[0, -1])
        record: dict[str, Any] = {
            "kind": "learning",
            "step": clock.steps,
            "updates": updates,
            "epsilon": clock.epsilon,
            "learning_rate": clock.learning_rate,
        }
        if np.isfinite(self._totals).all():
            columns = self._totals.T[:-1].tolist()
            for name, (total, highest) in zip(system.algorithm.statistics, columns, strict=True):
                record |= {f"{name}_mean": total / updates, f"{name}_max": highest}
            record |= self._insides()
        self._totals = system.no_statistics.astype(float)
        return record

    def _insides(self) -> dict[str, Any]:
        engine = self._engine
        (outputs, activations), learner = self._inspect(), engine.get_learner()
        record: dict[str, Any] = {name: a.mean(0).tolist() for name, a in outputs.items()}
        arrays = {f"activations/{name}": values for name, values in activations.items()}
        for part, model in learner.models.items():
            unpack = engine.system.algorithm.networks[part].packing.unpack
            prefix = f"{part}." if len(learner.models) > 1 else ""
            for kind, packed in (("weights", model.weights), ("gradients", model.gradient)):
                for path, leaf in jax.tree.leaves_with_path(unpack(packed)):
                    words = jax.tree_util.keystr(path, simple=True, separator=" ").split(" ")
                    name = ".".join(word for word in words if word not in ("encoder", "towers"))
                    arrays[f"{kind}/{prefix}{name}"] = leaf
        if not all(np.isfinite(values).all() for values in arrays.values()):
            raise diverged(engine.clock.steps)
        record["dead_units"] = {
            name: float(1 - values.reshape(-1, values.shape[-1]).any(0).mean())
            for name, values in activations.items()
        }
        record["histograms"] = {name: histogram(a) for name, a in arrays.items() if a.size}
        return record
