"""The inventory example: the default beside two rules, and fine-tuning beside a new agent."""

import json
from collections.abc import Iterable, Iterator
from functools import partial

import tolman
from benchmarks.processes import Result
from examples.inventory import Inventory, base_stock, capped_base_stock

SEEDS, EPISODES = (0, 1, 2), 1000
BUSIER, FURTHER_STEPS = {"demand": 7}, 40_000


def score(policy: object, **env_args: float) -> float:
    return tolman.evaluate(policy, Inventory, episodes=EPISODES, seed=1000, env_args=env_args).mean


def measure(seed: int) -> dict[str, float]:
    train = partial(tolman.train, Inventory, seed=seed)
    busier = partial(train, steps=FURTHER_STEPS, env_args=BUSIER)
    found = {"Demand 7: a new agent": score(busier(), **BUSIER)}
    for name, agent in {"`--minutes 2`": train(minutes=2), "the default budget": train()}.items():
        found[f"Demand 5: `{agent.preset}`, {name}"] = score(agent)
        found[f"Demand 7: `{agent.preset}`, fine-tuned"] = score(busier(agent=agent), **BUSIER)
    return found


def table(result: Result) -> Iterator[Iterable[object]]:
    yield "Policy", "Final scores"
    for name, scores in sorted(result["scores"].items()):
        yield name, ", ".join(f"{each:.1f}" for each in scores)


if __name__ == "__main__":
    tolman.tune_process(cache=False)
    scores = {
        "Demand 5: the base-stock rule": [score(base_stock)],
        "Demand 5: the capped rule": [score(capped_base_stock)],
        "Demand 7: the capped rule": [score(partial(base_stock, level=40, cap=7), **BUSIER)],
    }
    for seed in SEEDS:
        for name, value in measure(seed).items():
            scores.setdefault(name, []).append(value)
    print(json.dumps({"scores": scores}))
