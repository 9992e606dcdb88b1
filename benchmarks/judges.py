"""Figures of a trained player or team that an evaluation does not give."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib import import_module
from itertools import permutations
from statistics import fmean
from typing import Any

import numpy as np
import pettingzoo

import tolman
from benchmarks import poker
from benchmarks.processes import Result

_LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]
_GAMES = 400


def tic_tac_toe(agent: Any, seed: int) -> Result:
    """The games that it loses, of all that any opponent can lead it into, in either seat."""

    def is_won(marks: frozenset[int]) -> bool:
        return any(marks.issuperset(line) for line in _LINES)

    @cache
    def losses(own: frozenset[int], other: frozenset[int], has_turn: bool) -> int:
        free = [cell for cell in range(9) if cell not in own | other]
        if is_won(own) or is_won(other) or not free:
            return is_won(other)
        if not has_turn:
            return sum(losses(own, other | {cell}, True) for cell in free)
        planes = np.array([[cell in own, cell in other] for cell in range(9)], np.int8)
        obs = {"observation": planes.reshape(3, 3, 2), "action_mask": 1 - planes.max(1)}
        return losses(own | {int(agent.act(obs))}, other, False)

    return {"losses": sum(losses(frozenset(), frozenset(), first) for first in (True, False))}


def minimax(obs: Any, rng: np.random.Generator, plies: int = 4) -> int:
    """For Connect Four. It knows only wins and losses, and draws lots among equal moves."""
    bits = 1 << (7 * np.arange(7) + np.arange(6)[::-1, None])
    own, other = (int(bits[obs["observation"][..., side] > 0].sum()) for side in (0, 1))

    def values(own: int, other: int, depth: int) -> Iterator[tuple[int, int]]:
        for column in range(7):
            if not (taken := own | other) >> (7 * column + 5) & 1:
                new = own | (taken + (1 << 7 * column)) & ~taken & (63 << 7 * column)
                if any((pairs := new & new >> step) & pairs >> 2 * step for step in (1, 6, 7, 8)):
                    yield depth, column
                else:
                    replies = values(other, new, depth - 1) if depth > 1 else ()
                    yield -max((value for value, _ in replies), default=0), column

    return max(values(own, other, plies), key=lambda each: (each[0], rng.random()))[1]


def connect_four(agent: Any, seed: int) -> Result:
    """The shares of games that it wins."""
    play = partial(tolman.evaluate, agent, "classic/connect_four-v3", seed=seed)
    searching = partial(minimax, rng=np.random.default_rng(seed))
    scores = {"wins": play(episodes=_GAMES, opponent=searching), "wins_random": play(episodes=2000)}
    return {name: float((score.returns > 0).mean()) for name, score in scores.items()}


def exploitability(rules: poker.Rules, agent: Any, seed: int) -> Result:
    return {"exploitability": poker.exploitability(rules, agent.predict_probabilities)}


def _endings(
    name: str, policy: Callable[[Any, Any], Any], seed: int
) -> Iterator[tuple[Any, float]]:
    """Each episode's last world, and its return."""
    import_module("mpe2")
    env = pettingzoo.make("parallel", name)
    for episode in range(_GAMES):
        obs, total = env.reset(seed=seed * _GAMES + episode)[0], 0.0
        while env.agents:
            obs, rewards, *_ = env.step(policy(obs, env.unwrapped.world))
            total += fmean(rewards.values())
        yield env.unwrapped.world, total


def assigned(obs: Any, world: Any) -> dict[str, int]:
    """Each member steers to its landmark, under the assignment with the least distance in all."""
    gaps = np.array(
        [[m.state.p_pos - a.state.p_pos for m in world.landmarks] for a in world.agents]
    )
    distances = np.linalg.norm(gaps, axis=2)
    order = min(permutations(range(len(gaps))), key=lambda o: distances[range(len(o)), o].sum())
    pushes = np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]])
    # Where it would come to rest, after each push: its speed falls by a quarter at each step.
    return {
        agent.name: int(
            np.linalg.norm(0.4 * agent.state.p_vel + 0.2 * pushes - gap[goal], axis=1).argmin()
        )
        for agent, gap, goal in zip(world.agents, gaps, order, strict=True)
    }


def spread(agent: Any, seed: int) -> Result:
    """Its return beside the script's, on the same episodes."""
    policies = {"team": lambda obs, _: agent.act(obs), "script": assigned}
    found = {
        name: fmean(total for _, total in _endings("mpe/simple_spread-v4", policy, seed))
        for name, policy in policies.items()
    }
    return found | {"lead": found["team"] - found["script"]}


def listener(agent: Any, seed: int) -> Result:
    """The share of episodes in which the landmark nearest to it, at the end, is the right one."""

    def is_right(world: Any) -> bool:
        speaker, hearer = world.agents
        away = [np.linalg.norm(mark.state.p_pos - hearer.state.p_pos) for mark in world.landmarks]
        return world.landmarks[np.argmin(away)] is speaker.goal_b

    endings = _endings("mpe/simple_speaker_listener-v4", lambda obs, _: agent.act(obs), seed)
    return {"right_landmark": fmean(is_right(world) for world, _ in endings)}


def foraging(agent: Any, seed: int) -> Result:
    """The share of the food, by level: the sum of both members' returns."""
    score = tolman.evaluate(agent, "Foraging-8x8-2p-2f-coop-v3", episodes=_GAMES, seed=seed)
    return {"food": 2 * score.mean}


JUDGES: dict[str, Callable[[Any, int], Result]] = {
    "tic-tac-toe": tic_tac_toe,
    "connect-four": connect_four,
    "kuhn": partial(exploitability, poker.KUHN),
    "leduc": partial(exploitability, poker.LEDUC),
    "spread": spread,
    "listener": listener,
    "foraging": foraging,
}
