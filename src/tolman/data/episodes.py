"""Logs as rows, in an agent's layout."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from gymnasium import Space, spaces

from tolman.data.logs import Logs
from tolman.errors import DataError, EnvError, UsageError
from tolman.experience import Percept, Row
from tolman.maths.trees import take
from tolman.spaces.layout import Layout

Read = TypeVar("Read")


class Episodes(NamedTuple):
    rows: Row  # [R]
    spans: Sequence[range]  # of each episode's

    def returns(self, gamma: float = 1) -> np.ndarray:
        rewards = (np.asarray(self.rows.reward[span.start + 1 : span.stop]) for span in self.spans)
        return np.array([each @ gamma ** np.arange(len(each)) for each in rewards])

    def dealt(self, streams: int) -> list[np.ndarray]:
        """The places of the rows for each of so many streams, none of which stays empty."""
        spans = [*self.spans] * -(-streams // len(self.spans))
        return [
            np.concatenate([np.arange(s.start, s.stop) for s in spans[n::streams]])
            for n in range(streams)
        ]


def episodes_of(logs: Logs, layout: Layout) -> Episodes:
    def percept_of(observations: Any, masks: Any = None) -> Percept:
        observations = _for_tuple(layout.space, observations)
        percept = layout.empty(len(jax.tree.leaves(observations)[0]))
        layout.write(percept, None, observations, masks)
        layout.check(percept, 0)
        return percept

    def action_of(actions: Any) -> Any:
        actions = jax.tree.map(lambda a: a.astype(np.int8) if a.dtype == bool else a, actions)
        actions = _for_tuple(layout.actions.space, actions)
        return layout.actions.from_env(actions, len(jax.tree.leaves(actions)[0]))

    ends = np.flatnonzero(logs.ended)
    try:
        now = _naming_the_row("action_masks", percept_of, logs.observations, logs.masks)
    except DataError:
        _naming_the_row("observations", percept_of, logs.observations)  # they may be the cause
        raise
    action = _naming_the_row("actions", action_of, logs.actions)
    allowed = np.take_along_axis(
        np.asarray(now.mask)[:, : action.discrete.shape[1]], action.discrete[..., None], 2
    )
    for row in np.flatnonzero(~allowed.all((1, 2)))[:1]:
        raise DataError(
            f"`actions` has {take(logs.actions, row)} in row {row}, which its mask forbids."
        )
    final, is_known = take(now, ends), logs.terminated[ends]
    if logs.final_observations is not None:
        final = _naming_the_row("next_observations", percept_of, logs.final_observations, rows=ends)
        is_known = np.ones(len(ends), bool)

    def with_finals(steps: np.ndarray, finals: Any) -> np.ndarray:
        return np.insert(steps, ends + 1, finals, axis=0)

    def led_to(steps: np.ndarray) -> np.ndarray:
        return np.roll(with_finals(steps, 0), 1, axis=0)

    observation, mask, _ = jax.tree.map(with_finals, now, final)
    none = np.zeros(len(logs.ended), bool)
    # Without its last observation, a truncated step teaches nothing: its end starts anew.
    first = with_finals(np.roll(logs.ended, 1), ~is_known)
    rewards = none.astype(np.float32) if logs.rewards is None else logs.rewards
    outcome: Any = *jax.tree.map(led_to, (action, rewards, none, logs.terminated)), first
    stops = (ends + np.arange(len(ends)) + 2).tolist()
    spans = list(map(range, [0, *stops], stops))
    return Episodes(Row(observation, mask, *outcome), spans)


def _for_tuple(space: Space[Any], arrays: Any) -> Any:
    """A Tuple of numbers may have been logged as the columns of one array."""
    is_table = (
        isinstance(space, spaces.Tuple) and isinstance(arrays, np.ndarray) and arrays.ndim > 1
    )
    return tuple(arrays.swapaxes(0, 1)) if is_table else arrays


def _naming_the_row(name: str, read: Callable[..., Read], *arrays: Any, rows: Any = None) -> Read:
    """`rows` are the user's numbers of these."""

    def error_in(part: slice) -> str:
        try:
            read(*take(arrays, part))
        except (EnvError, UsageError) as error:
            return str(error).removeprefix("At step 0 ")
        return ""

    try:
        return read(*arrays)
    except (EnvError, UsageError):
        count = len(jax.tree.leaves(arrays)[0])
    row = bisect_left(range(count), True, key=lambda last: bool(error_in(slice(last + 1))))
    number = row if rows is None else rows[row]
    raise DataError(f"`{name}` does not fit in row {number}: {error_in(slice(row, row + 1))}")
