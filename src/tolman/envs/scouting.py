"""What a little random play tells of an environment with several agents."""

import time
from collections.abc import Iterator

import jax
import numpy as np

from tolman.envs.vector import StepResult, VectorEnvs
from tolman.experience import Action, AnyArray

_MOST_SECONDS = 3.0
_MOST_STEPS, _ENOUGH_PAYMENTS = 300, 10
_GAMES, _OPENING, _CHOICES, _ENOUGH_REPEATS = 60, 12, 3, 20


def has_opposed_rewards(envs: VectorEnvs) -> bool:
    """Whether what some members win, the others lose."""
    rng, payments, end = np.random.default_rng(0), 0, time.monotonic() + _MOST_SECONDS
    envs.reset([0])
    for _ in range(_MOST_STEPS):
        reward = envs.step(envs.layout.actions.at_random(envs.percept.mask, rng), envs.ready).reward
        if not abs(reward.sum()) <= 1e-6 * np.abs(reward).sum():
            return False
        payments += bool(reward.any())
        if payments == _ENOUGH_PAYMENTS or time.monotonic() > end:
            break
    return payments > 0


def fixed_length(envs: VectorEnvs) -> int:
    """That of two episodes in a row, if it is the same, and so probably a time limit; else 0."""
    rng, ends, end = np.random.default_rng(0), [0], time.monotonic() + _MOST_SECONDS
    envs.reset([0])
    for step in range(1, _MOST_STEPS):
        if envs.step(envs.layout.actions.at_random(envs.percept.mask, rng), envs.ready).ended[0]:
            ends.append(step)
        if len(ends) == 3 or time.monotonic() > end:
            break
    return ends[1] if len(ends) == 3 and ends[2] == 2 * ends[1] else 0


def has_perfect_information(games: VectorEnvs) -> bool:
    """Whether what a player sees and does decides all that follows: no chance, nothing hidden.

    Then no strategy needs to be mixed. Openings are played from few moves, so that they repeat.
    """
    rng, end = np.random.default_rng(0), time.monotonic() + _MOST_SECONDS
    outcomes, repeats = dict[bytes, bytes](), 0
    for seed in range(_GAMES):
        for cause, effect in _opening(games, seed, rng):
            repeats += cause in outcomes
            if outcomes.setdefault(cause, effect) != effect:
                return False
        if time.monotonic() > end:
            break
    return repeats >= _ENOUGH_REPEATS


def _opening(
    games: VectorEnvs, seed: int, rng: np.random.Generator
) -> Iterator[tuple[bytes, bytes]]:
    def seen() -> bytes:
        alive = np.asarray(games.percept.alive)
        return _bytes([alive, *(part[alive] for part in jax.tree.leaves(games.percept))])

    games.restarts = False
    games.reset([seed])
    for _ in range(_OPENING):
        before, mask = seen(), np.asarray(games.percept.mask)
        discrete, continuous = games.layout.actions.at_random(
            mask & (mask.cumsum(2) <= _CHOICES), rng
        )
        chosen = Action(discrete, continuous.round())
        move = _bytes([part[np.asarray(games.percept.alive)] for part in chosen])
        result: StepResult = games.step(chosen, games.ready)
        yield before + move, seen() + _bytes([result.reward])
        if result.ended.any():
            return


def _bytes(arrays: list[AnyArray]) -> bytes:
    return b"".join(array.tobytes() for array in arrays)
