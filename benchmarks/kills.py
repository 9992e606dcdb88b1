"""Kills `tolman train` and `tolman resume` at random moments, and audits what they leave."""

import json
import multiprocessing
import os
import random
import sys
import time
from collections import Counter
from itertools import pairwise
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from tolman.cli.app import main
from tolman.storage import save_schedule
from tolman.storage.checkpoint import MANIFEST, read_manifest
from tolman.training import checkpointer

RUNS = [
    ["CartPole-v1", "--set", "prioritized=true", "--set", "warmup=200"],
    ["CartPole-v1", "--preset", "a2c"],
    ["Pendulum-v1", "--set", "warmup=200"],
    ["tolman/CartPole-v0", "--set", "warmup=200"],
]
LOG_EVERY = 320
_COMMON = ["--steps", "100M", "--set", f"log_every={LOG_EVERY}", "--set", "eval_every=1600"]
_SHARE_IN_START_UP = 0.1
_PATIENCE = 120  # seconds


def _command(words: list[str], pipe: Connection) -> None:
    """The command, but saving as often as it can, and telling when it does."""
    save_schedule._FIRST_WAIT = save_schedule._LONGEST_WAIT = 0
    save_schedule._LEAST_WAIT_PER_SAVE = 0

    def telling(name: str) -> None:
        method = getattr(checkpointer.Checkpointer, name)

        def told(self: Any, collectors: Any, *rest: Any, **keywords: Any) -> None:
            pipe.send((name, collectors.runtime.clock.steps))
            method(self, collectors, *rest, **keywords)
            pipe.send(("done", collectors.runtime.clock.steps))

        setattr(checkpointer.Checkpointer, name, told)

    telling("open")
    telling("save")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    sys.argv = ["tolman", *words]
    main()


def _run(words: list[str], rng: random.Random | None) -> list[tuple[str, int]]:
    """What the command told before it was killed, or without `rng` before it ended."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "tolman.training.resuming"])  # it halves each start
    ours, theirs = context.Pipe(duplex=False)
    child = context.Process(target=_command, args=(words, theirs))
    child.start()
    theirs.close()
    told = []
    try:
        if rng is not None:
            saves = 0 if rng.random() < _SHARE_IN_START_UP else rng.randint(2, 12)
            while len(told) < 2 * saves and ours.poll(_PATIENCE):
                told.append(ours.recv())
            time.sleep(rng.uniform(0, 0.2 if saves else 2))
            child.kill()
        while True:
            told.append(ours.recv())
    except EOFError:
        child.join()
    if child.exitcode != (0 if rng is None else -9):
        raise RuntimeError(f"`tolman {' '.join(words)}` ended with status {child.exitcode}.")
    return told


def audit(path: Path) -> Counter[str]:
    """The faults of a log. Episodes are numbered, and each `LOG_EVERY` steps have one line."""
    found, lines = Counter[str](), []
    for text in path.read_bytes().splitlines(keepends=True) if path.exists() else ():
        try:
            lines.append(json.loads(text if text.endswith(b"\n") else b""))
        except ValueError:
            found["torn"] += 1
    found["out_of_order"] = sum(a["step"] > b["step"] for a, b in pairwise(lines))
    episodes = [line["episode"] for line in lines if line["kind"] == "episode"]
    stretches = [line["step"] // LOG_EVERY for line in lines if line["kind"] == "learning"]
    for numbers in (episodes, stretches):
        found["twice"] += len(numbers) - len(set(numbers))
        found["missing"] += max(numbers, default=0) - len(set(numbers))
    return found


def kill_repeatedly(folder: Path, arguments: list[str], kills: int, seed: int) -> Counter[str]:
    rng, counts, complete = random.Random(seed), Counter[str](), 0

    def check_start(told: list[tuple[str, int]]) -> None:
        counts["wrong_start"] += bool(told) and told[0] != ("open", complete)

    for _ in range(kills):
        is_started = (folder / "config.toml").exists()
        start = ["train", *arguments, *_COMMON, "--out", str(folder)]
        check_start(told := _run(["resume", str(folder)] if is_started else start, rng))
        counts["kills"] += 1
        counts["in_start_up" if len(told) < 2 else "in_save"] += len(told) < 2 or len(told) % 2
        # It must be the last save that ended, or the one that was under way.
        allowed = [complete, *(step for _, step in told)][-1 - len(told) % 2 :]
        if (folder / "last" / MANIFEST).exists():
            complete = read_manifest(folder / "last")["steps"]
        counts["wrong_start"] += complete not in allowed
        counts.update(audit(folder / "metrics.jsonl"))
    total = (complete // LOG_EVERY + 2) * LOG_EVERY
    check_start(_run(["resume", str(folder), "--steps", str(total)], None))
    counts.update(audit(folder / "metrics.jsonl"))
    counts["steps"] += read_manifest(folder / "last")["steps"]
    return counts
