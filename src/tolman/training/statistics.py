"""Sums a loop's step logs up into the lines of `metrics.jsonl`."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from tolman.errors import diverged
from tolman.maths.returns import clip_rewards
from tolman.settings.schema import Settings
from tolman.storage.metrics import histogram
from tolman.stored_names import by_name
from tolman.training.loop import Loop
from tolman.training.step_log import StepLog


def _add_in_order(total: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """A sum whose rounding does not depend on where the loop, by the clock, cut its logs."""
    return np.array(np.concatenate([total[None], terms]).cumsum(0)[-1])


class EpisodeLogger:
    """One line for each episode that ends."""

    def __init__(self, num_envs: int, count: int, value_name: str, settings: Settings) -> None:
        self.count, self._value_name, self._settings = count, value_name, settings
        # Sums of reward, steps, value, loss, updates, members and discounted reward.
        self._open = np.zeros((7, num_envs))
        self._first_value = np.zeros(num_envs)

    def add(self, log: StepLog) -> Iterator[dict[str, Any]]:
        if log.abandoned is not None:
            self._open[:, log.abandoned] = 0
        each = np.empty((len(log.step), *self._open.shape))
        each[:, 0], each[:, 1], each[:, 2] = log.reward, 1, log.value
        each[:, 3], each[:, 4] = log.metrics[:, 0, :1], log.metrics[:, 0, -1:]
        each[:, 5] = 0 if log.joined is None else log.joined
        each[:, 6] = self._discounted(log)
        each = np.where(log.active[:, None], each, 0)
        since = np.zeros(len(self._first_value), int)

        def extend(env: int, stop: int) -> None:
            stretch = each[since[env] : stop, :, env]
            if not self._open[1, env] and stretch[:, 1].any():
                self._first_value[env] = stretch[stretch[:, 1].argmax(), 2]
            self._open[:, env] = _add_in_order(self._open[:, env], stretch)
            since[env] = stop

        for index, env in np.argwhere(log.ended).tolist():
            extend(env, index + 1)
            total, length, value, loss, updates, members, discounted = self._open[:, env].tolist()
            self._open[:, env] = 0
            self.count += 1
            record = {
                "kind": "episode",
                "step": int(log.step[index]),
                "episode": self.count,
                "return": total / max(members, 1),
                "discounted_return": discounted / max(members, 1),
                "length": int(length),
                "epsilon": float(log.epsilon[index]),
                "loss": loss / updates if updates else None,
                f"{self._value_name}_first": float(self._first_value[env]),
                f"{self._value_name}_mean": value / length,
            }
            if log.bonus_return is not None:
                record["imitation_return"] = float(log.bonus_return[index, env])
            if log.info is not None and log.info[index, env]:
                record |= log.info[index, env].views()
            yield record
        for env in np.flatnonzero(self._open[1] == 0).tolist():
            extend(env, len(each))
        rest = np.where(np.arange(len(each))[:, None, None] >= since, each, 0)
        self._open = _add_in_order(self._open, rest)

    def _discounted(self, log: StepLog) -> np.ndarray:
        """The rewards [T, B] as the learner values them at their episode's start."""
        settings, played = self._settings, self._open[1] + log.active.cumsum(0)
        age = played - 1
        age[1:] -= np.maximum.accumulate(np.where(log.ended, played, 0))[:-1]
        discount = settings.gamma ** (np.maximum(age, 0) // settings.action_repeat)
        return np.asarray(discount * clip_rewards(log.reward, settings.reward_clip))


class LearningLogger:
    """One line for the learning since the last."""

    def __init__(self, loop: Loop) -> None:
        self._loop, self._runtime = loop, loop.runtime
        self._totals = loop.runtime.core.no_metrics.astype(float)

    def add(self, log: StepLog) -> None:
        self._totals[0] = _add_in_order(self._totals[0], log.metrics[:, 0])
        self._totals[1] = np.maximum(self._totals[1], log.metrics[:, 1].max(0))
        if not np.isfinite(self._totals[0]).all():
            raise diverged(self._runtime.clock.steps)

    def close(self) -> dict[str, Any]:
        clock, core = self._runtime.clock, self._runtime.core
        updates = int(self._totals[0, -1])
        record: dict[str, Any] = {
            "kind": "learning",
            "step": clock.steps,
            "updates": updates,
            "epsilon": clock.epsilon,
            "learning_rate": None if self._runtime.spec.optimizer else clock.rates.learning_rate,
        }
        if np.isfinite(self._totals).all():
            columns = self._totals.T[:-1].tolist()
            for name, (total, highest) in zip(core.metrics, columns, strict=True):
                record |= {f"{name}_mean": total / updates, f"{name}_max": highest}
            record |= self._inspect_networks()
        self._totals = core.no_metrics.astype(float)
        return record | self._loop.figures()

    def _inspect_networks(self) -> dict[str, Any]:
        runtime, state = self._runtime, self._runtime.get_state()
        seen = [
            runtime.jitted.inspect(runtime.state, batch) for batch in self._loop.recent_batches()
        ]
        outputs = jax.tree.map(lambda *parts: np.concatenate(parts), *(each[0] for each in seen))
        activations = jax.tree.map(lambda *a: np.concatenate(a, -1).T, *(each[1] for each in seen))
        record: dict[str, Any] = {name: a.mean(0).tolist() for name, a in outputs.items()}
        arrays = {f"activations/{name}": values for name, values in activations.items()}
        for part, model in runtime.core.models.items():
            own, prefix = model.unpacked(state.models[part]), f"{part}." * (len(state.models) > 1)
            for kind, network in (("weights", own.weights), ("gradients", own.gradient)):
                for path, leaf in by_name(network).items():
                    words = (word for word in path.split(".") if word not in ("encoder", "towers"))
                    arrays[f"{kind}/{prefix}{'.'.join(words)}"] = leaf
        if not all(np.isfinite(values).all() for values in arrays.values()):
            raise diverged(runtime.clock.steps)
        record["dead_units"] = {
            name: float(1 - values.reshape(-1, values.shape[-1]).any(0).mean())
            for name, values in activations.items()
        }
        record["histograms"] = {name: histogram(a) for name, a in arrays.items() if a.size}
        return record
