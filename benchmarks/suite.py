"""The flagless command with a budget of minutes, beside the Zoo's tuned recipes.

The whole takes hours, so `python -m benchmarks.suite TASK SEED...` adds runs to the stored results,
and `python -m benchmarks.suite TASK` times the peer. Only those of `TASKS` have a peer.
"""

import argparse
import fcntl
import json
import sys
from collections.abc import Iterable, Iterator
from statistics import geometric_mean, median
from typing import NamedTuple

from benchmarks.cases import ZOO
from benchmarks.judges import JUDGES
from benchmarks.processes import PEERS, RESULTS, SB3, SUITES, Result, run_peer, run_tolman
from tolman.machine import usable_cores

SEEDS = 0, 1, 2
_TRIAL_UPDATES = 512  # whole rounds of every recipe


class Task(NamedTuple):
    minutes: float
    target: float
    published: float  # the Zoo's; for Humanoid, CleanRL's
    episodes: int = 100


TASKS = {
    "HalfCheetah-v5": Task(20, 9500, 9535, episodes=20),
    "Hopper-v5": Task(10, 2400, 2326, episodes=20),
    "Walker2d-v5": Task(15, 3900, 3863, episodes=20),
    "Ant-v5": Task(20, 4600, 4616, episodes=20),
    "Humanoid-v5": Task(20, 5000, 4996, episodes=20),
    "BipedalWalker-v3": Task(10, 298, 298, episodes=30),
    "LunarLanderContinuous-v3": Task(3, 260, 260),
    "MountainCarContinuous-v0": Task(1, 93, 94.7),
    "Pendulum-v1": Task(0.25, -165, -157, episodes=200),
    "LunarLander-v3": Task(2, 260, 154),
    "Acrobot-v1": Task(1, -78, -77),
}


class Command(NamedTuple):
    command: str
    minutes: float
    target: float | None
    episodes: int = 30
    figure: str = "score"


PIXELS = {
    "Pong": Command("ALE/Pong-v5", 7, 18),
    "Breakout": Command("ALE/Breakout-v5", 20, 60),
    "SpaceInvaders": Command("ALE/SpaceInvaders-v5", 20, 550),
    "Seaquest": Command("ALE/Seaquest-v5", 20, 1000),
    "CarRacing": Command("CarRacing-v3", 45, 500, episodes=10),
    "Pong-plain": Command("ALE/Pong-v5 --env-arg repeat_action_probability=0", 4, 18),
    "Pong-ppo": Command("ALE/Pong-v5 --preset ppo", 26, None),
    **{
        preset: Command(f"ALE/Breakout-v5 --preset {preset}", 120, 10)
        for preset in ("dqn-nips", "dqn-nature", "double-dueling", "dqn-graves")
    },
}
OTHER_KINDS = {  # these run in the environment that `make test-suites` sets up
    "FetchReach": Command("FetchReach-v4", 1, 0.98, 100, "success_rate"),
    "FetchPush": Command("FetchPush-v4", 30, 0.9, 100, "success_rate"),
    "parking": Command("parking-v0", 10, 0.9, 50, "success_rate"),
    "bits": Command("benchmarks.tasks:BitFlip", 2, 0.95, 200, "success_rate"),
    "DoorKey": Command("MiniGrid-DoorKey-5x5-v0", 1, 0.95, 200),
    "KeyCorridor": Command("MiniGrid-KeyCorridorS3R1-v0", 5, 0.9, 200),
    "GoToDoor": Command("MiniGrid-GoToDoor-5x5-v0", 5, 0.8, 200),
    "MinAtar": Command("pgx/minatar-breakout", 5, None, 50),
    "Order": Command("benchmarks.tasks:Order --preset sac", 1, 0.95, 500),
    "Order-ppo": Command("benchmarks.tasks:Order --preset ppo", 1, 0.95, 500),
}
GAMES = {  # these are scored by `JUDGES`
    "tic-tac-toe": Command("classic/tictactoe-v3", 2, 0, 0, "losses"),
    "connect-four": Command("classic/connect_four-v3", 15, 0.7, 0, "wins"),
    "kuhn": Command("benchmarks.poker:kuhn", 3, 0.02, 0, "exploitability"),
    "leduc": Command("benchmarks.poker:leduc", 15, 0.3, 0, "exploitability"),
}
_LISTENER = "mpe/simple_speaker_listener-v4"
TEAMS = {
    "spread": Command("mpe/simple_spread-v4", 5, 0, 0, "lead"),
    "listener": Command(_LISTENER, 3, 0.95, 0, "right_landmark"),
    **{
        f"listener-{preset}": Command(
            f"{_LISTENER} --preset {preset}", 3, None, 0, "right_landmark"
        )
        for preset in ("commnet", "mappo", "qmix")
    },
    "foraging": Command("Foraging-8x8-2p-2f-coop-v3", 10, 0.95, 0, "food"),
}
COMMANDS = PIXELS | OTHER_KINDS | GAMES | TEAMS
_LESS_IS_BETTER = "losses", "exploitability"
_ALSO = {"wins_random": "against random play", "team": "the team", "script": "the script"}


def run(name: str, seed: int, minutes: float | None = None) -> Result:
    task, command = (TASKS | COMMANDS)[name], COMMANDS[name].command if name in COMMANDS else name
    minutes = minutes or task.minutes
    arguments = [*command.split(), "--minutes", str(minutes)]
    python = SUITES if name in OTHER_KINDS else sys.executable
    result = run_tolman(
        arguments,
        seed,
        episodes=task.episodes,
        python=python,
        judge=JUDGES.get(name) or JUDGES.get(name.partition("-")[0]),
    )
    del result["solved"]  # which is about CartPole
    return result | {"cores": usable_cores(), "minutes": minutes}


def time_peer(python: str, env: str) -> Result:
    """The seconds that the whole recipe would take, at the rate of a trial after its warm-up."""
    recipe, trials = ZOO[env], []
    warmup = recipe["learning_starts"]
    for threads in sorted({1, usable_cores()}):
        trial = run_peer(python, SB3, env, 0, threads, warmup + _TRIAL_UPDATES)
        rate = _TRIAL_UPDATES / (trial["learning"] - trial["warming_up"])
        rest = recipe["steps"] - trial["steps"]
        trials.append({"threads": threads, "rate": rate, "seconds": trial["seconds"] + rest / rate})
    return min(trials, key=lambda trial: trial["seconds"])


def section(python: str) -> Result:
    peers = {env: time_peer(python, env) for env in TASKS}
    runs = {name: [run(name, seed) for seed in SEEDS] for name in TASKS | COMMANDS}
    return {"peers": peers, "runs": runs}


def is_met(task: Task, runs: list[Result]) -> bool:
    """By the median, with no seed more than 30% short."""
    scores = [run["score"] for run in runs]
    return median(scores) >= task.target and min(scores) >= task.target - 0.3 * abs(task.target)


def table(result: Result) -> Iterator[Iterable[object]]:
    ours = "Task", "Minutes", "Chosen", "Final scores", "Target"
    yield *ours, "Published score", "SB3's minutes, extrapolated", "Sooner"
    ratios = []
    for env, task in TASKS.items():
        if env not in result["runs"].keys() & result["peers"].keys():
            yield env, task.minutes, "not measured", *[""] * 5
            continue
        runs, theirs = result["runs"][env], result["peers"][env]["seconds"]
        sooner = "missed"
        if is_met(task, runs):
            ratios.append(theirs / median(run["seconds"] for run in runs))
            sooner = f"{ratios[-1]:.1f}×"
        presets = ", ".join(sorted({f"`{run['preset']}`" for run in runs}))
        chosen = f"{presets}, {median(run['steps'] for run in runs) / 1000:,.0f}k steps"
        scores = ", ".join(f"{run['score']:.{0 if task.target > 999 else 1}f}" for run in runs)
        yield (
            env,
            task.minutes,
            chosen,
            scores,
            task.target,
            task.published,
            f"{theirs / 60:.1f}",
            sooner,
        )
    counts = f"**{len(ratios)} met, {len(TASKS) - len(ratios)} not;** geometric mean of those met"
    yield counts, *[""] * 6, f"**{geometric_mean(ratios):.1f}×**" if ratios else ""


def command_table(result: Result, tasks: dict[str, Command]) -> Iterator[Iterable[object]]:
    yield "Name", "Task", "Target", "Minutes × cores, as run", "Chosen", "Final scores"
    for name, task in tasks.items():
        figure = f"{task.figure.removesuffix('_rate').replace('_', ' ')} " * (
            task.figure != "score"
        )
        target = (
            f"{figure}{task.target:g} in {task.minutes:g} min" if task.target is not None else ""
        )
        if not (runs := result["runs"].get(name)):
            yield name, f"`{task.command}`", target, "", "", "not measured"
            continue
        budgets = dict.fromkeys(f"{r.get('minutes', task.minutes):g} × {r['cores']}" for r in runs)
        chosen = f"`{runs[0]['preset']}`, {median(r['steps'] for r in runs) / 1000:,.0f}k steps"
        scores = ", ".join(f"{run[task.figure]:.4g}" for run in runs)
        sign, middle = (
            1 - 2 * (task.figure in _LESS_IS_BETTER),
            median(r[task.figure] for r in runs),
        )
        is_missed = task.target is not None and sign * middle < sign * task.target
        scores = f"**{scores}: missed**" if is_missed else scores
        for key, words in _ALSO.items():
            if key in runs[0]:
                scores += f"; {words} {', '.join(f'{run[key]:.4g}' for run in runs)}"
        yield name, f"`{task.command}`", target, ", ".join(budgets), chosen, scores


def _store(env: str, peer: Result | None = None, run: Result | None = None) -> None:
    """Locked, since a run on another core may end at the same moment."""
    with (RESULTS / "suite.json").open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        stored = json.loads(file.read() or '{"peers": {}, "runs": {}}')
        if peer:
            stored["peers"][env] = peer
        if run:
            by_seed = {each["seed"]: each for each in (*stored["runs"].get(env, ()), run)}
            stored["runs"][env] = [by_seed[seed] for seed in sorted(by_seed)]
        file.truncate(0)
        file.write(json.dumps(stored) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS | COMMANDS)
    parser.add_argument("seeds", nargs="*", type=int)
    parser.add_argument("--minutes", type=float, help="in place of the task's own budget")
    arguments = parser.parse_args()
    if arguments.task in COMMANDS and not arguments.seeds:
        parser.error("this task has no peer, so it needs seeds")
    for seed in arguments.seeds:
        _store(arguments.task, run=run(arguments.task, seed, arguments.minutes))
    if not arguments.seeds:
        _store(arguments.task, peer=time_peer(PEERS, arguments.task))
