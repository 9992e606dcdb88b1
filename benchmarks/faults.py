"""Injects faults into real runs. `python -m benchmarks.faults [KILLS]` prints JSON.

It needs Linux, and `unshare` for a small disk of its own. It fails if a run is harmed.
"""

import json
import os
import random
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium

import tolman
from benchmarks.kills import RUNS, audit, kill_repeatedly
from benchmarks.processes import ROOT, Result
from tolman.storage.checkpoint import MANIFEST

TOLMAN = [sys.executable, "-m", "tolman"]
_ENV = "benchmarks.faults:Faulty"
_TRAIN = ["train", _ENV, "--steps", "100M", "--set", "num_envs=1", "--set", "log_every=320"]
_TRAIN += ["--set", "warmup=200", "--set", "normalize_rewards=false", "--set", "replay_size=1M"]
_HARMS = "wrong_start", "torn", "twice", "missing", "out_of_order"
_DAMAGES = 200


class Faulty(gymnasium.Wrapper):
    """CartPole, with the fault that the variable FAULT names, from step 10,000 on."""

    def __init__(self) -> None:
        super().__init__(gymnasium.make("CartPole-v1"))
        self._age = 0

    def step(self, action: Any) -> Any:
        self._age += 1
        fault = os.environ.get("FAULT") if self._age > 10_000 else None
        if fault == "raise":
            raise ConnectionError("the simulator has gone")
        observation, reward, *rest = super().step(action)
        return observation, 3e38 if fault == "nan" else reward, *rest


def _start(folder: Path, *before: str, fault: str = "") -> subprocess.Popen[str]:
    return subprocess.Popen(
        [*before, *TOLMAN, *_TRAIN, "--out", str(folder)],
        cwd=ROOT,
        env=os.environ | {"FAULT": fault},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )


def _outcome(process: subprocess.Popen[str], folder: Path, cause: str) -> Result:
    """Checks what the run said, and follows its advice."""
    said = process.communicate(timeout=900)[1]
    step = tolman.load(folder).steps
    advice, found, command = said.rpartition("To go on: ")
    if cause not in said or not found or f"saved at step {step:,}." not in advice:
        raise RuntimeError(f"At step {step:,}, and for {cause!r}, the run said: {said}")
    harms = audit(folder / "metrics.jsonl").total()
    more = ["--steps", str((step // 320 + 3) * 320)]
    subprocess.run([*TOLMAN, *shlex.split(command)[1:], *more], cwd=ROOT, check=True, stdout=2)
    harms += audit(folder / "metrics.jsonl").total()
    return {"status": process.returncode, "step": step, "cause": cause, "harms": harms}


def _under_way(folder: Path) -> subprocess.Popen[str]:
    process = _start(folder)
    while process.poll() is None and not (folder / "previous" / MANIFEST).exists():
        time.sleep(0.1)
    return process


def stops(scratch: Path) -> Iterator[tuple[str, Result]]:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits none
    for name, number in {"Ctrl-C": signal.SIGINT, "SIGTERM": signal.SIGTERM}.items():
        process = _under_way(folder := scratch / f"{name} à part")
        second = subprocess.run([*TOLMAN, "resume", str(folder)], capture_output=True, text=True)
        if second.returncode != 2 or "Another process" not in second.stderr:
            raise RuntimeError(f"A second process was not refused: {second.stderr}")
        process.send_signal(number)
        yield name, _outcome(process, folder, "Stopped.")
    for name, fault, cause in [
        ("The environment raises", "raise", "the simulator has gone"),
        ("The loss turns NaN", "nan", "no longer finite"),
    ]:
        yield name, _outcome(_start(scratch / fault, fault=fault), scratch / fault, cause)
    (disk := scratch / "disk").mkdir()
    on_small_disk = (
        'd=$0; mount -t tmpfs -o size=12m none "$d"; "$@"; s=$?; cp -r "$d/run" "$d.kept"; '
        'umount "$d"; mv "$d.kept" "$d/run"; exit $s'
    )
    process = _start(disk / "run", "unshare", "-rm", "sh", "-c", on_small_disk, str(disk))
    yield "A full disk", _outcome(process, disk / "run", "No space left on device")


def damages(run: Path, scratch: Path) -> Counter[str]:
    """Flips one bit of the last checkpoint, or cuts one of its files short."""
    rng, counts = random.Random(0), Counter[str]()
    for index in range(_DAMAGES):
        copy = Path(shutil.copytree(run, scratch / "copy"))
        file = rng.choice(sorted((copy / "last").iterdir()))
        data = bytearray(file.read_bytes())
        place = rng.randrange(len(data))
        data[place] ^= 1 << rng.randrange(8)
        file.write_bytes(data if index % 2 else data[:place])
        counts["tried"] += 1
        try:
            tolman.load(copy)
        except tolman.StorageError as error:
            counts["detected"] += 1
            counts["offered"] += str(copy / "previous") in str(error)
            counts["loaded"] += tolman.load(copy / "previous").steps > 0
        shutil.rmtree(copy)
    return counts


def measure(kills: int) -> Result:
    with tempfile.TemporaryDirectory() as name:
        scratch, counts = Path(name), Counter[str]()
        os.environ["XDG_CACHE_HOME"] = name  # compiled code is killed in the middle too
        for seed, arguments in enumerate(RUNS):
            folder = scratch / f"run {seed}"
            counts.update(kill_repeatedly(folder, arguments, kills // len(RUNS), seed))
        stopped = dict(stops(scratch))
        return {"kills": counts, "stops": stopped, "damages": damages(scratch / "raise", scratch)}


def is_harmless(result: Result) -> bool:
    harms = [result["kills"].get(name, 0) for name in _HARMS]
    harms += [stop["harms"] for stop in result["stops"].values()]
    return not any(harms) and set(result["damages"].values()) == {_DAMAGES}


def table(result: Result) -> Iterator[tuple[object, ...]]:
    kills, damaged = Counter(result["kills"]), Counter(result["damages"])
    yield "Fault", "Outcome"
    yield (
        f"SIGKILL, {kills['kills']} times: {kills['in_save']} during a save, "
        f"{kills['in_start_up']} during start-up",
        f"Resumed from anywhere but the last complete checkpoint: {kills['wrong_start']}. Lines "
        f"torn: {kills['torn']}; logged twice: {kills['twice']}; missing: {kills['missing']}; out "
        f"of order: {kills['out_of_order']}.",
    )
    for name, stop in result["stops"].items():
        yield (
            name,
            f'Status {stop["status"]}, "{stop["cause"].rstrip(".")}". The printed command went '
            f"on from step {stop['step']:,}. Faulty lines: {stop['harms']}.",
        )
    yield (
        f"One bit flipped or one file cut short, {damaged['tried']} times",
        f"Detected: {damaged['detected']}. The previous checkpoint was offered "
        f"{damaged['offered']} times, and loaded {damaged['loaded']} times.",
    )


if __name__ == "__main__":
    outcome = measure(int(sys.argv[1]) if len(sys.argv) > 1 else 200)
    print(json.dumps(outcome))
    sys.exit(0 if is_harmless(outcome) else f"A run was harmed: {outcome}")
