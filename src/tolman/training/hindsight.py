"""Hindsight experience replay (Andrychowicz et al., 2017), with goals from later in the episode.

When an episode ends, its steps are recorded again as short imagined episodes, each with one goal.
The rewards come from the environment's own Python, which needs each step's `info`, and the buffer
holds ordinary rows: n-step returns, priorities, checkpoints and workers need no special case.
"""

from collections import deque
from contextlib import suppress
from copy import deepcopy
from typing import Any

import jax
import numpy as np

from tolman.agent.collector import Collector
from tolman.agent.runtime import Runtime
from tolman.envs.goals import Goals
from tolman.envs.info import SUCCESS_KEYS
from tolman.envs.vector import StepResult
from tolman.experience import ACHIEVED, DESIRED, Observation, Row
from tolman.maths.randomness import Purpose
from tolman.maths.trees import take

LONGEST_RECALL = 1000  # the last steps of an episode that are relabelled
_STRETCH = 8  # steps that share a goal


class Hindsight:
    def __init__(self, runtime: Runtime, collector: Collector, goals: Goals) -> None:
        settings = runtime.settings
        self._runtime, self._collector, self._layout = runtime, collector, runtime.spec.layout
        self._goals: Goals | None = goals
        # What an agent remembers has to begin where the episode did.
        self._stretch = LONGEST_RECALL if settings.recurrent or settings.history > 1 else _STRETCH
        self._rng = np.random.default_rng(
            [runtime.spec.seed, Purpose.HINDSIGHT, runtime.clock.steps]
        )
        self._open: list[deque[tuple[Row, Any]]] = [  # rows of all streams, and this one's infos
            deque(maxlen=LONGEST_RECALL + 1) for _ in range(collector.streams)
        ]
        self._goes_on_at_goal = False

    def forget(self) -> None:
        for episode in self._open:
            episode.clear()

    def before_step(self, active: np.ndarray) -> None:
        """Once the collector has chosen."""
        if starting := [e for e, acts in zip(self._open, active, strict=True) if acts and not e]:
            row = jax.tree.map(np.array, self._collector.row)
            for episode in starting:
                episode.append((row, None))

    def after_step(self, result: StepResult, infos: list[Any], active: np.ndarray) -> None:
        """Once the collector has been told the `result`."""
        (observation, mask, _), reward, terminated, ended = result
        news: Any = {"observation": observation, "mask": mask, "terminated": terminated}
        row = jax.tree.map(np.array, self._collector.row._replace(reward=reward, **news))
        imagined = {}
        for stream in np.flatnonzero(active).tolist():
            (episode := self._open[stream]).append((row, _kept(infos[stream])))
            if ended[stream]:
                imagined[stream] = self._imagine(episode, stream)
                episode.clear()
        self._collector.record_episodes({n: rows for n, rows in imagined.items() if rows})

    def _imagine(self, episode: deque[tuple[Row, Any]], stream: int) -> Row | None:
        if self._goals is None:
            return None
        steps, infos = zip(*episode, strict=True)
        rows = jax.tree.map(lambda *each: np.array([part[stream] for part in each]), *steps)
        try:
            return self._relabelled(rows, infos, self._goals)
        except Exception as error:  # whatever the environment's code raises
            self._goals = None
            self._runtime.warnings.once(
                "hindsight",
                "This run goes on without hindsight, since the environment failed to judge another "
                f"goal: {error!r}. compute_reward(achieved_goal, desired_goal, info) must give one "
                "finite number, and compute_terminated, if there is one, a flag.",
            )
            return None

    def _relabelled(self, rows: Row, infos: tuple[Any, ...], goals: Goals) -> Row | None:
        """Imagined episodes, end to end, from the rows [T + 1] of a real one."""
        achieved, desired = (
            self._layout.read_back(rows.observation, k) for k in (ACHIEVED, DESIRED)
        )
        real = take(achieved, np.s_[1:]), take(desired, np.s_[1:]), infos[1:]
        computed = goals.reward(*real)
        if not jax.tree.all(jax.tree.map(lambda goal: (goal == goal[0]).all(), desired)):
            # A step may pay for one goal, and already show the next.
            earlier = take(desired, np.s_[:-1])
            of_earlier = goals.reward(real[0], earlier, real[2])
            is_earlier = np.abs(rows.reward[1:] - of_earlier) < np.abs(rows.reward[1:] - computed)
            computed = np.where(is_earlier, of_earlier, computed)
            real = real[0], take(desired, np.arange(1, len(infos)) - is_earlier), real[2]
        # What does not depend on the goal, such as the cost of a crash, is kept.
        other_reward = np.append(0, rows.reward[1:] - computed)
        other_ends = np.append(
            False, rows.terminated[1:] & ~self._ends_by_goal(real, computed, rows)
        )
        self._check_agrees(other_reward, computed)

        time, goal_time, first = self._plan(self._worthy_goals(achieved, infos, goals))
        if not len(time):
            return None
        then, goal = time[~first], take(achieved, goal_time[~first])
        steps = take(achieved, then), goal, [infos[index] for index in then.tolist()]
        reward, terminated = np.zeros(len(time), np.float32), np.zeros(len(time), bool)
        reward[~first] = (of_goal := goals.reward(*steps)) + other_reward[then]
        if not np.isfinite(reward).all():
            raise ValueError(f"a reward is {reward[~np.isfinite(reward)][0]}")
        arrived: Any = goals.terminated(*steps)
        if arrived is None:
            # Where every step pays, an end is a loss, so it is not assumed.
            may_end = not self._goes_on_at_goal and computed.min() <= 0
            arrived = may_end and of_goal >= goals.reward(goal, *steps[1:])
        terminated[~first] = arrived | other_ends[then]

        imagined = take(rows, time)._replace(reward=reward, terminated=terminated, first=first)
        self._set_goals(imagined.observation, take(rows.observation, goal_time))
        ends = terminated.cumsum() - terminated  # before each row
        return take(imagined, ends == np.maximum.accumulate(ends * first))

    def _ends_by_goal(self, real: tuple[Any, ...], computed: np.ndarray, rows: Row) -> np.ndarray:
        """bool [T]. Without `compute_terminated`, it also notes if episodes go on at the goal."""
        assert self._goals is not None
        if (said := self._goals.terminated(*real)) is not None:
            return said
        _, desired, infos = real
        succeeded = [any(np.any(info.get(key)) for key in SUCCESS_KEYS) for info in infos]
        arrived: np.ndarray = succeeded | (computed >= self._goals.reward(desired, desired, infos))
        self._goes_on_at_goal |= bool((arrived & ~np.asarray(rows.terminated[1:])).any())
        return arrived

    def _check_agrees(self, other_reward: np.ndarray, computed: np.ndarray) -> None:
        if len(computed) > _STRETCH and np.median(np.abs(other_reward)) > np.abs(computed).max():
            self._runtime.warnings.once(
                "goal reward",
                "The rewards of `step` are far from those of `compute_reward`. Hindsight takes the "
                "difference to be the same for any goal. If it is not, as under a wrapper that "
                "scales rewards, make the two agree, or set hindsight=false.",
            )

    def _worthy_goals(self, achieved: Any, infos: tuple[Any, ...], goals: Goals) -> np.ndarray:
        """bool [T]: the achievements that the episode did not start with.

        Where an object seldom moves, the others would fill the buffer with idle success.
        """
        later, start = take(achieved, np.s_[1:]), take(achieved, np.zeros(len(infos) - 1, int))
        return goals.reward(start, later, infos[1:]) < goals.reward(later, later, infos[1:])

    def _plan(self, is_worthy: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each imagined row: its real row, that of its goal, and whether it is a first."""
        steps, passes = len(is_worthy), self._runtime.settings.relabellings
        shift = self._rng.integers(_STRETCH, size=(passes, 1)) * (self._stretch == _STRETCH)
        is_start = (np.arange(steps) + shift) % self._stretch == 0
        is_start[:, 0] = True
        place, start = np.flatnonzero(is_start), np.nonzero(is_start)[1]
        goal = self._rng.integers(start + 1, steps + 1)
        rows = (np.diff(place, append=is_start.size) + 1) * is_worthy[goal - 1]
        age = np.arange(rows.sum()) - np.repeat(rows.cumsum() - rows, rows)
        return np.repeat(start, rows) + age, np.repeat(goal, rows), age == 0

    def _set_goals(self, observation: Observation, source: Observation) -> None:
        for achieved, desired in self._layout.goal_pairs:
            if isinstance(achieved.place, int) and isinstance(desired.place, int):
                observation.images[desired.place][:] = source.images[achieved.place]
            else:
                observation.vector[:, desired.place] = source.vector[:, achieved.place]


def _kept(info: Any) -> Any:
    """An environment may write to the same dict, or the same arrays, at its next step."""
    kept = dict(info or {})
    for key, value in kept.items():
        if isinstance(value, np.ndarray | list | dict):
            with suppress(Exception):
                kept[key] = deepcopy(value)
    return kept
