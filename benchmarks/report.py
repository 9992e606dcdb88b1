"""Writes the tables between the markers of docs/benchmarks.md, and the learning curves."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from operator import itemgetter
from statistics import median

from benchmarks import (
    curves,
    distributed,
    endurance,
    faults,
    imitating,
    inventory,
    loop,
    offline,
    serving,
    suite,
    trading,
)
from benchmarks.cases import PEER
from benchmarks.learning import TASKS, short
from benchmarks.processes import RESULTS, ROOT, SB3, SBX, Result
from benchmarks.systems import GREEDY, SYSTEMS
from benchmarks.teams import CONTESTS

PAGE, PRESETS = ROOT / "docs" / "benchmarks.md", ROOT / "docs" / "presets.md"
Row = Iterable[object]


def middle(runs: list[Result], key: str = "seconds") -> float:
    """A run that never got there counts as infinitely slow."""
    return float(median(math.inf if run[key] is None else run[key] for run in runs))


def scores(runs: list[Result]) -> str:
    return ", ".join(f"{run['score']:.4g}" for run in runs)


def _against_the_zoo(result: Result, peers: dict[str, str]) -> Iterator[Row]:
    yield "Agent", "Whole run, s", "Against SB3", "Seeds at 475 or more", "Final scores"
    sides = {name: [result[key]] for name, key in peers.items()}
    for name, timed in (
        sides | {"Tolman": [result["default_cold"], result["default_warm"]]}
    ).items():
        seconds = " / ".join(f"{middle(each):.1f}" for each in timed)
        ratio = " / ".join(f"{middle(result[SB3]) / middle(each):.1f}×" for each in timed)
        solved = sum(run["score"] >= 475 for run in timed[0])
        yield name, seconds, ratio, f"{solved} of {len(timed[0])}", scores(timed[0])


def cartpole(results: Result) -> Iterator[Row]:
    return _against_the_zoo(results["cartpole"], {"SB3, the Zoo's DQN": SB3, "SBX, the same": SBX})


def ppo(results: Result) -> Iterator[Row]:
    theirs, *ours = (
        middle(results["ppo"][k], "solved") for k in (SB3, "default_cold", "default_warm")
    )
    solved = " / ".join(f"{each:.1f} ({theirs / each:.1f}× sooner)" for each in ours)
    rows = _against_the_zoo(results["ppo"], {"SB3, the Zoo's PPO": SB3})
    for row, last in zip(rows, ["Solved after, s", f"{theirs:.1f}", solved], strict=True):
        yield *row, last


def throughput(results: Result) -> Iterator[Row]:
    yield "Work", "Peer", "Peer's steps/s", "Tolman's steps/s", "Ratio", "Target", "Once started"
    for work, section, peer, target in [
        ("DQN, CartPole, 64×64, batch 32, an update each step", "small", SB3, 8),
        ("DQN, CartPole, the Zoo's settings (256×256)", "cartpole", SB3, 3.5),
        ("The same", "cartpole", SBX, 1.6),
        ("DQN, Pong, Nature network, batch 32 every 4 steps", "nature", SB3, 1.8),
        ("A2C, CartPole, 8 envs × 5 steps", "a2c", SB3, 4),
        ("PPO, CartPole, 8 envs × 32 steps, 20 epochs", "ppo", SB3, 4),
        ("DDPG, Pendulum, 400×300, batch 256", "ddpg", SB3, 2),
        ("SAC, HalfCheetah, 256×256, batch 256", "sac", SB3, 3),
        ("The same", "sac", SBX, 1.5),
    ]:
        result = results[section]
        first = result[peer][0]
        theirs, *ours = (first["steps"] / middle(result[key]) for key in (peer, "cold", "warm"))
        name = "SBX" if peer == SBX else "SB3"
        yield (
            f"{work}; {len(result[peer])} × {first['steps']:,} steps",
            f"{name}, {first['threads']} thread{'s' * (first['threads'] > 1)}",
            f"{theirs:,.0f}",
            " / ".join(f"{rate:,.0f}" for rate in ours),
            " / ".join(f"{rate / theirs:.1f}×" for rate in ours),
            f"{target}×",
            f"{middle(result['warm'], 'rate') / middle(result[peer], 'rate'):.1f}×",
        )


def calls(results: Result) -> Iterator[Row]:
    ours, theirs = results["small"]["act_seconds"], middle(results["small"][SB3], "act_seconds")
    floor, update, rate = (
        results["nature"][k] for k in ("floor_seconds", "update_seconds", "rate")
    )
    yield "Call", "Tolman", "Beside it", "Ratio"
    predict = f"SB3's `predict`: {theirs * 1e6:.0f} µs"
    yield "Frozen `act`, CartPole", f"{ours * 1e6:.0f} µs", predict, f"{ours / theirs:.2f} of SB3's"
    products = f"its products at {rate / 1e9:.0f} GFLOP/s: {floor * 1e3:.1f} ms"
    yield "Nature update", f"{update * 1e3:.1f} ms", products, f"the floor is {floor / update:.0%}"
    runs, peers = results["rltools"]["cold"], results["rltools"]["rltools"]
    ours, theirs = 1 / middle(runs, "rate"), middle(peers, "learning") / PEER["rltools"]["steps"]
    yield (
        "A step of SAC, Pendulum, 64×64, batch 100",
        f"{ours * 1e6:.0f} µs; scores {scores(runs)}",
        f"RLtools: {theirs * 1e6:.0f} µs; scores {scores(peers)}",
        f"{theirs / ours:.2f}× as fast",
    )


def learning(results: Result) -> Iterator[Row]:
    return _final_scores(results, "defaults", "policies", "continuous", "recurrence")


def mujoco(results: Result) -> Iterator[Row]:
    return _final_scores(results, "mujoco")


def ablations(results: Result) -> Iterator[Row]:
    yield "Task", "Changed", "Final scores"
    for task, runs in zip(TASKS["ablations"], results["ablations"]["tasks"], strict=True):
        changed = ", ".join(f"`{name}={json.dumps(v)}`" for name, v in task.settings.items())
        title = "" if changed else f"{task.env}, `{task.preset}`, {task.steps:,} steps"
        yield title, changed or "Nothing", scores(runs)


def _final_scores(results: Result, *sections: str) -> Iterator[Row]:
    yield "Task", "Preset", "Steps", "Target", "Median", "Final scores"
    for section in sections:
        for task, runs in zip(TASKS[section], results[section]["tasks"], strict=True):
            preset = f"`{runs[0]['preset']}`{', recurrent' * ('recurrent' in task.settings)}"
            target = "" if task.target is None else task.target
            middling = f"{middle(runs, 'score'):.4g}"
            yield short(task.env), preset, f"{task.steps:,}", target, middling, scores(runs)


def hover(results: Result) -> Iterator[Row]:
    yield "Pilot", "Episodes of 10 that last 6,000 steps", "Mean return"
    pilots = {name: [run] for name, run in results["hover"]["pilots"].items()}
    for name, runs in {
        "`ddpg-inverting`, five seeds": results["hover"]["tasks"][0],
        **pilots,
    }.items():
        yield name, ", ".join(str(run["lengths"].count(6000)) for run in runs), scores(runs)


def teams(results: Result) -> Iterator[Row]:
    yield "Task", "Team", "Minutes", "Return for each member", "Outcome"

    def shares(runs: list[Result], share: Callable[[Result], float]) -> str:
        return ", ".join(f"{share(run):.0%}" for run in runs)

    for section, contest in CONTESTS.items():
        result = results[section]
        sides = {f"`{name}`": runs for name, runs in result["teams"].items()}
        sides |= {name: [run] for name, run in result["scripts"].items()}
        for index, (name, runs) in enumerate(sides.items()):
            minutes = ", ".join(f"{run['seconds'] / 60:.1f}" for run in runs if "seconds" in run)
            outcome = f"wins {shares(runs, itemgetter('won'))}" if "won" in runs[0] else ""
            if "through" in runs[0]:
                most = result["scripts"]["Flat out"]["through"]
                outcome = f"no collision {shares(runs, lambda run: 1 - run['collided'])}; "
                outcome += f"cars through {shares(runs, lambda r, most=most: r['through'] / most)}"
            yield "" if index else contest.title, name, minutes, scores(runs), outcome


def systems(results: Result) -> Iterator[Row]:
    yield "Preset", "Task", "Steps", "Changed settings", "Random", "Final scores", "CPU minutes"
    for section, tasks in SYSTEMS.items():
        found = zip(tasks, results[section]["tasks"], results[section]["random"], strict=True)
        for task, runs, random in found:
            changed = [f"`{k}={v}`" for k, v in task.settings.items() if k not in GREEDY]
            yield (
                f"`{task.preset}`",
                short(task.env),
                f"{runs[0]['steps']:,}",
                "scaled down" if "convs" in task.settings else ", ".join(changed),
                f"{random:.3g}",
                scores(runs),
                f"{middle(runs, 'cpu_seconds') / 60:.1f}",
            )


def deepest(results: Result) -> Iterator[Row]:
    losses, updates = results["resnet"]["deepest_losses"], (1, 5, 10, 20, 30)
    yield "Update", *updates
    yield "Loss", *(f"{losses[update - 1]:.3f}" for update in updates)


def headlines(results: Result) -> dict[str, str]:
    """For each preset, the median final score on one of its tasks."""
    found: dict[str, tuple[str, list[Result]]] = {
        "atari-fast": ("ALE/Pong-v5", results["suite"]["runs"]["Pong"]),
        **{
            name: ("ALE/Breakout-v5", runs)
            for name, runs in results["suite"]["runs"].items()
            if name == runs[0]["preset"]
        },
        "trader": next(iter(results["trading"]["series"].items())),
        **{name: ("Levers", runs) for name, runs in results["levers"]["teams"].items()},
    }
    for section, tasks in (TASKS | SYSTEMS).items():
        for task, runs in zip(tasks, results[section]["tasks"], strict=True):
            found.setdefault(runs[0]["preset"], (short(task.env), runs))
    for name, key in {"connect-four": "wins", "listener": "right_landmark"}.items():
        for row, runs in results["suite"]["runs"].items():
            if row.startswith(name):
                scores = [run | {"score": run[key]} for run in runs]
                found.setdefault(runs[0]["preset"], (f"{name}, {key.replace('_', ' ')}", scores))
    for preset, name in {"iql": "Hopper", "bc": "LunarLander"}.items():
        found[preset] = f"{name}'s logs", results["offline"]["runs"][name]
    lesson, (env, steps) = next(iter(imitating.LESSONS.items()))
    apprentices = results["imitation"]["runs"]
    found["imitation"] = (
        short(env),
        [{"steps": steps, "score": r[f"{lesson}, with"]} for r in apprentices],
    )
    return {
        preset: f"{task}, {runs[0]['steps']:,} steps: {_rounded(middle(runs, 'score')):g}"
        for preset, (task, runs) in found.items()
    }


def _rounded(number: float) -> float:
    return float(f"{number:.3g}")


def compiled(results: Result) -> Iterator[Row]:
    yield "Settings", "Compiled loop", "Host loop, same task", "Host loop, CartPole-v1"
    for name, key in [
        ("32×32, 16 envs, batch 32 every 16 steps", "light"),
        ("Defaults", "default"),
    ]:
        fast, *slow = (results["compiled"][f"{key}_{k}"] for k in ("compiled", "adapter", "host"))
        yield (
            name,
            f"{fast:,.0f}",
            *(f"{rate:,.0f} (compiled is {fast / rate:.1f}×)" for rate in slow),
        )


def memory(results: Result) -> Iterator[Row]:
    games, rates = results["memory"]["games"], results["compression"]["rates"]
    yield "Measure", *map(str.capitalize, games)
    sizes = {
        "Resident memory after the first step": "empty_bytes",
        "With 1M frames": "full_bytes",
        "Its peak, saves included": "peak_bytes",
        "The checkpoint": "file_bytes",
    }
    for name, key in sizes.items():
        yield name, *(f"{game[key] / 1e9:.2f} GB" for game in games.values())
    for name, key in {"The first save": "first", "The next, 250 steps later": "next"}.items():
        yield name, *(f"{game[f'{key}_save_seconds']:.1f} s" for game in games.values())
    for preset, by_choice in rates.items():
        on, off = (median(by_choice[choice]) for choice in ("always", "never"))
        yield f"Steps/s of `{preset}`, compressed and not", "", f"{on:,.0f} and {off:,.0f}"


def write() -> None:
    results = {file.stem: json.loads(file.read_text()) for file in RESULTS.glob("*.json")}
    text = PAGE.read_text(encoding="utf-8")
    own = cartpole, ppo, throughput, calls, learning, hover, teams, compiled, memory
    tables = {table.__name__: table(results) for table in (*own, mujoco, systems, deepest)}
    tables["ablations"], tables["parts"] = ablations(results), loop.parts_table(results["loop"])
    modules = {"imitation": imitating, "trading": trading, "serve": serving, "suite": suite}
    for name, module in (
        modules | {"loop": loop, "faults": faults, "endurance": endurance}
    ).items():
        tables[name] = module.table(results[name])
    tables["inventory"] = inventory.table(results["inventory"])
    tables["offline"] = offline.table(results["offline"])
    tables["pixels"] = suite.command_table(results["suite"], suite.PIXELS)
    tables["kinds"] = suite.command_table(results["suite"], suite.OTHER_KINDS)
    tables["games"] = suite.command_table(results["suite"], suite.GAMES)
    tables["team-suite"] = suite.command_table(results["suite"], suite.TEAMS)
    tables["workers"] = distributed.learning_table(results["workers"])
    tables["scaling"] = distributed.scaling_table(results["scaling"])
    tables["ceilings"] = distributed.ceiling_table(results["scaling"])
    for name, table in tables.items():
        head, *rows = (f"| {' | '.join(map(str, row))} |" for row in table)
        body = "\n".join([head, "|---" * (head.count(" | ") + 1) + "|", *rows])
        pattern = rf"(<!-- {name} -->\n).*?(<!-- end -->)"
        text = re.sub(pattern, rf"\g<1>{body}\n\g<2>", text, count=1, flags=re.DOTALL)
    PAGE.write_text(text, encoding="utf-8")
    text = PRESETS.read_text(encoding="utf-8")
    for preset, headline in headlines(results).items():
        row = rf"^(\| `{preset}` \|[^|]*\|[^|]*\|).*$"
        text = re.sub(row, rf"\g<1> {headline} |", text, count=1, flags=re.MULTILINE)
    PRESETS.write_text(text, encoding="utf-8")
    curves.draw(results, PAGE.parent)
