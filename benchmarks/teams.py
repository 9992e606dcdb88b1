"""`commnet` beside `independent`, and beside scripts. `python -m benchmarks.teams SECTION`."""

import json
import sys
import time
from collections.abc import Callable
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import pettingzoo

import tolman
from benchmarks.processes import Result, thin

SEEDS = {"commnet": range(3), "independent": range(1)}
Policy = Callable[[dict[str, Any]], dict[str, Any]]
_rng = np.random.default_rng(0)


def nearest_foe(obs: Any) -> int:
    enemies = obs[5:].reshape(9, 7)[4:]
    return int(np.where(enemies[:, 2] > 0, enemies[:, 1], np.inf).argmin())


class Contest(NamedTuple):
    title: str
    env: str
    env_args: dict[str, Any]
    episodes: int
    scripts: dict[str, Callable[[Any], int]]


RANDOM = {"Random": lambda _: int(_rng.integers(5))}
FLAT_OUT = {"Flat out": lambda _: 1}
TRAFFIC = "tolman/TrafficJunction-v0"
CONTESTS = {
    "levers": Contest("Levers", "tolman/Levers-v0", {}, 5000, RANDOM),
    "traffic": Contest("Traffic junction, easy", TRAFFIC, {}, 500, FLAT_OUT),
    "traffic-medium": Contest(
        "Traffic junction, medium", TRAFFIC, {"level": "medium"}, 200, FLAT_OUT
    ),
    "skirmish": Contest("Skirmish", "tolman/Skirmish-v0", {}, 300, {"Nearest foe": nearest_foe}),
}


def play(contest: Contest, policy: Policy, seed: int) -> Result:
    """Means over episodes: of the return for each member, and of the last step's `info`."""
    env, outcomes = pettingzoo.make("parallel", contest.env, **contest.env_args), []
    for episode in range(contest.episodes):
        obs, _ = env.reset(seed=1000 + seed if episode == 0 else None)
        members, total = set(), 0.0
        while env.agents:
            members |= set(env.agents)
            obs, rewards, _, _, infos = env.step(policy({name: obs[name] for name in env.agents}))
            total += sum(rewards.values())
        outcomes.append({"score": total / len(members), **next(iter(infos.values()))})
    names = outcomes[0].keys() - {"action_mask"}
    return {name: fmean(outcome[name] for outcome in outcomes) for name in sorted(names)}


def learn(contest: Contest, preset: str, seed: int, **settings: Any) -> Result:
    curve: list[tuple[float, ...]] = []

    def note(event: tolman.Event) -> None:
        if event.kind == "episode":
            curve.append((event.step, event.metrics["return"]))

    started = time.time()
    agent = tolman.train(
        contest.env, env_args=contest.env_args, preset=preset, seed=seed, callback=note, **settings
    )
    result = {"seed": seed, "steps": agent.steps, "seconds": time.time() - started}
    result |= play(contest, agent.act, seed)
    print(contest.title, preset, result, file=sys.stderr, flush=True)
    return result | {"curve": thin(curve)}


def everyone(script: Callable[[Any], int], obs: dict[str, Any]) -> dict[str, int]:
    return {name: script(seen) for name, seen in obs.items()}


if __name__ == "__main__":
    tolman.tune_process(cache=False)
    chosen = CONTESTS[sys.argv[1]]
    teams = {name: [learn(chosen, name, seed) for seed in seeds] for name, seeds in SEEDS.items()}
    scripts = {name: play(chosen, partial(everyone, s), 0) for name, s in chosen.scripts.items()}
    print(json.dumps({"teams": teams, "scripts": scripts}))
