"""What a little random play tells of an environment with several agents."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from threading import Timer

import jax
import numpy as np

from tolman.envs.factory import EnvFactory
from tolman.envs.multi_agent import state_of
from tolman.envs.vector import StepResult, VectorEnvs
from tolman.experience import Action, AnyArray

_LARGEST_STATE, _SILENT_SECONDS = 4096, 10
_WORD = "Playing some hundreds of steps at random, to choose settings for this environment."
# It counts steps and not seconds, so that a slower machine comes to the same answer.
_MOST_STEPS, _ENOUGH_PAYMENTS = 300, 10
_GAMES, _OPENING, _CHOICES, _ENOUGH_REPEATS = 60, 12, 3, 20


def has_opposed_rewards(env: EnvFactory) -> bool:
    """Whether what some members win, the others lose."""
    payments = 0
    with _one_copy(env) as envs:
        for _, reward, *_ in _random_play(envs):
            if not abs(reward.sum()) <= 1e-6 * np.abs(reward).sum():
                return False
            if (payments := payments + bool(reward.any())) == _ENOUGH_PAYMENTS:
                break
    return payments > 0


def fixed_length(env: EnvFactory) -> int:
    """That of two episodes in a row, if it is the same, and so probably a time limit; else 0."""
    with _one_copy(env) as envs:
        steps = enumerate(_random_play(envs), 1)
        ends = [*islice((step for step, result in steps if result.ended[0]), 2)]
    return ends[0] if len(ends) == 2 and ends[1] == 2 * ends[0] else 0


def state_size(env: EnvFactory) -> int:
    """The numbers in a team's `state()`; 0 if it has none, or a picture."""
    if env.team is None or env.compiled is not None:
        return 0
    with _one_copy(env) as envs:
        envs.reset([0])
        size = state_of(env.example).size
    return size * (size <= _LARGEST_STATE)


def has_perfect_information(game: EnvFactory) -> bool:
    """Whether what a player sees and does decides all that follows: no chance, nothing hidden.

    Then no strategy needs to be mixed. Openings are played from few moves, so that they repeat.
    """
    rng = np.random.default_rng(0)
    outcomes, repeats = dict[bytes, bytes](), 0
    with _one_copy(game) as games:
        for seed in range(_GAMES):
            for cause, effect in _opening(games, seed, rng):
                repeats += cause in outcomes
                if outcomes.setdefault(cause, effect) != effect:
                    return False
    return repeats >= _ENOUGH_REPEATS


@contextmanager
def _one_copy(env: EnvFactory) -> Iterator[VectorEnvs]:
    (word := Timer(_SILENT_SECONDS, logging.getLogger("tolman").warning, [_WORD])).start()
    try:
        with env.parallel(env.plain_layout(), 1, None) as envs:
            yield envs
    finally:
        word.cancel()


def _random_play(envs: VectorEnvs) -> Iterator[StepResult]:
    rng = np.random.default_rng(0)
    envs.reset([0])
    for _ in range(_MOST_STEPS):
        yield envs.step_at_random(rng)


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
