"""`fit` and demonstrations. `python -m benchmarks.offline TASK SEED...` adds to the stored results.

Tolman's own agents make the data, from a seed of their own. It is kept in runs/logs.
"""

import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import gymnasium
import numpy as np

import tolman
from benchmarks.processes import RESULTS, ROOT, Result, output_of
from benchmarks.tasks import Keys

SEEDS, _DATA_SEED, _EPISODES = (0, 1, 2), 50, 20
D3RLPY = ".venv-d3rlpy/bin/python"
_NAMES = "observations", "actions", "rewards", "terminations", "truncations", "next_observations"


class Logger(gymnasium.Wrapper):
    def __init__(self, env: Any) -> None:
        super().__init__(gymnasium.make(env) if isinstance(env, str) else env())
        self.steps: list[tuple[Any, ...]] = []

    def reset(self, **arguments: Any) -> Any:
        self._obs, info = self.env.reset(**arguments)
        return self._obs, info

    def step(self, action: Any) -> Any:
        obs, *outcome, _ = result = self.env.step(action)
        self.steps.append((self._obs, np.copy(action), *outcome, obs))
        self._obs = obs
        return result

    def logs(self, score: float) -> dict[str, Any]:
        columns = map(np.array, zip(*self.steps, strict=True))
        return dict(zip(_NAMES, columns, strict=True)) | {"score": score}


def replay(env: Any) -> dict[str, Any]:
    loggers: list[Logger] = []

    def logged() -> Logger:
        loggers.append(Logger(env))
        return loggers[-1]

    settings = {"preset": "ppo", "steps": 300_000, "env_processes": 1}
    agent, whole = tolman.train(logged, seed=_DATA_SEED, **settings), Logger(env)
    whole.steps = [step for logger in loggers for step in logger.steps]
    return whole.logs(tolman.evaluate(agent, env, episodes=_EPISODES).mean)


def played(policy: Any, episodes: int, env: Any) -> dict[str, Any]:
    score = tolman.evaluate(policy, logger := Logger(env), episodes=episodes, seed=_DATA_SEED)
    return logger.logs(score.mean)


def at_random(env: Any) -> dict[str, Any]:
    logs = played("random", 1100, env)
    return {name: logs[name][:20_000] for name in _NAMES} | {"score": logs["score"]}


def by_expert(env: Any) -> dict[str, Any]:
    logs = played(tolman.train(env, preset="ppo", steps=800_000, seed=_DATA_SEED), 100, env)
    return {name: array for name, array in logs.items() if name != "rewards"}


class Task(NamedTuple):
    env: Any
    title: str
    make: Callable[[Any], dict[str, Any]]
    target: str


_BEATS = "1.5 × cloning, and the agent's"
TASKS = {
    "Hopper": Task("Hopper-v5", "Hopper: all 300,000 steps of a run of `ppo`", replay, _BEATS),
    "Walker2d": Task("Walker2d-v5", "Walker2d: likewise", replay, _BEATS),
    "CartPole": Task("CartPole-v1", "CartPole: 20,000 random steps", at_random, "400"),
    "LunarLander": Task(
        "LunarLander-v3",
        "LunarLander: 100 expert episodes, no rewards",
        by_expert,
        "90% of the expert",
    ),
    "Keys": Task(
        Keys, "Keys: `train` with 20 demonstrations", lambda env: played(Keys.solve, 20, env), "0.9"
    ),
}


def logs_of(name: str) -> Any:
    if not (path := ROOT / "runs" / "logs" / f"{name}.npz").exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, **TASKS[name].make(TASKS[name].env))
    return path


def run(name: str, seed: int) -> Result:
    env, path, found = TASKS[name].env, logs_of(name), {}

    def score(agent: Any, **more: Any) -> float:
        return tolman.evaluate(
            agent, env, episodes=_EPISODES * (1 + 4 * (name in _QUICK)), seed=1000 + seed, **more
        ).mean

    def note(event: tolman.Event) -> None:
        found.update({"estimate": event.metrics["value"]} if "value" in event.metrics else {})

    started = time.time()
    if name == "Keys":
        agent = tolman.train(env, data=path, seed=seed)
    else:
        agent = tolman.fit(path, seed=seed, callback=note)
    found |= {
        "seed": seed,
        "steps": agent.steps,
        "seconds": time.time() - started,
        "score": score(agent),
    }
    if "estimate" in found:
        tolman.evaluate(agent, logger := Logger(env), episodes=_EPISODES, seed=1000 + seed)
        found["discounted"] = _discounted(logger.logs(0), agent.settings.gamma) / _EPISODES
    if name == "Keys":
        found["beside"] = score(tolman.train(env, seed=seed))
    elif TASKS[name].make is replay:
        found["beside"] = score(tolman.fit(path, preset="bc", seed=seed))
    print(name, found, flush=True)
    return found | {"data_score": float(np.load(path)["score"])}


_QUICK = "CartPole", "LunarLander", "Keys"


def _discounted(logs: dict[str, Any], gamma: float) -> float:
    """Summed over the episodes."""
    ends = np.flatnonzero(logs["terminations"] | logs["truncations"]) + 1
    return sum(each @ gamma ** np.arange(len(each)) for each in np.split(logs["rewards"], ends))


def run_peer(name: str) -> Result:
    printed = output_of(D3RLPY, "-m", "benchmarks.d3rlpy_peer", logs_of(name), TASKS[name].env)
    return json.loads(printed.splitlines()[-1])


def section(_: str) -> Result:
    runs = {name: [run(name, seed) for seed in SEEDS] for name in TASKS}
    return {"runs": runs, "peer": run_peer("Hopper")}


def table(result: Result) -> Iterator[Iterable[object]]:
    yield (
        "Data",
        "Its policy's score",
        "Target",
        "Seconds",
        "Final scores",
        "Cloned, or without the data",
        "Estimated / true discounted return",
    )
    for name, runs in result["runs"].items():

        def each(*keys: str, runs: list[Result] = runs) -> str:
            rows = (run for run in runs if keys[0] in run)
            return ", ".join(" / ".join(f"{run[key]:.4g}" for key in keys) for run in rows)

        task, seconds = TASKS[name], f"{np.median([run['seconds'] for run in runs]):.0f}"
        yield (
            task.title,
            f"{runs[0]['data_score']:.4g}",
            task.target,
            seconds,
            each("score"),
            each("beside"),
            each("estimate", "discounted"),
        )
    if peer := result.get("peer"):
        title = f"Hopper, by d3rlpy's IQL, {peer['updates']:,} updates"
        yield title, "", "", f"{peer['seconds']:.0f}", f"{peer['score']:.4g}", "", ""


if __name__ == "__main__":
    tolman.tune_process(cache=False)
    (task, *seeds), file = sys.argv[1:], RESULTS / "offline.json"
    new = {int(seed): run(task, int(seed)) for seed in seeds}
    peer = {} if seeds else {"peer": run_peer(task)}
    stored = json.loads(file.read_text()) if file.exists() else {"runs": {}}
    by_seed = {each["seed"]: each for each in stored["runs"].get(task, ())} | new
    stored["runs"] |= {task: [by_seed[seed] for seed in sorted(by_seed)]} if by_seed else {}
    file.write_text(json.dumps(stored | peer) + "\n")
