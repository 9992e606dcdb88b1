"""Runs commands and clusters for the tests on Ray, and watches their processes."""

import json
import os
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

OWN_ENV = """
import os, pathlib, time, gymnasium, numpy as np
from neighbour import LENGTH

class Walk(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 99, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, marks="", fault="", pause=0):
        self.marks, self.fault, self.pause = marks, fault, pause
        self.pay = float(pathlib.Path(__file__).with_name("pay.txt").read_text())

    def reset(self, *, seed=None, options=None):
        self.age = 0
        if self.marks:
            pathlib.Path(self.marks, str(os.getpid())).write_text(__file__)
        return np.float32([0]), {}

    def step(self, action):
        if self.fault == "raise":
            raise ZeroDivisionError("the gearbox is jammed")
        if self.fault == "crash":
            os._exit(1)
        time.sleep(self.pause)
        self.age += 1
        pay = np.nan if self.fault == "nan" else self.pay
        return np.float32([self.age]), pay, self.age == LENGTH, False, {}
"""
TWO_NODES = """
import sys
from ray.cluster_utils import Cluster

cluster = Cluster()
cluster.add_node(num_cpus=1, include_dashboard=False)
second = cluster.add_node(num_cpus=2)
print("address", cluster.address, flush=True)
for _ in sys.stdin:
    cluster.remove_node(second, allow_graceful=False)
    print("removed", flush=True)
cluster.shutdown()
"""
WALK = ["own/walk.py:Walk", "--set", "hidden=8", "--set", "num_envs=2", "--set", "eval_episodes=3"]


def write_own_env(folder):
    (folder / "own").mkdir()
    for name, text in {"walk.py": OWN_ENV, "neighbour.py": "LENGTH = 7", "pay.txt": "2"}.items():
        (folder / "own" / name).write_text(text)


class Command:
    """Every process that descends from it inherits a mark, by which it can be found."""

    def __init__(self, *words, before=(), python=("-m", "tolman")):
        self.mark = uuid.uuid4().hex
        self.log = Path(f".{self.mark}.log").resolve()
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*before, sys.executable, "-P", *python, *map(str, words)],
                env=os.environ | {"COMMAND_MARK": self.mark, "SPT_NOENV": "1"},
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def descendants(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                found += [process] * (process.environ().get("COMMAND_MARK") == self.mark)
        return found

    def wait_until(self, condition):
        deadline = time.monotonic() + 240
        while not condition():
            assert self.process.poll() is None, self.log.read_text()
            assert time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.05)

    def finish(self, status=0):
        try:
            self.process.wait(400)
            assert self.process.returncode == status, self.log.read_text()
            assert not [process.cmdline() for process in self.descendants()]
        finally:
            for process in self.descendants():
                process.kill()
        return self.log.read_text()


def lines(folder, kind):
    path = Path(folder, "metrics.jsonl")
    whole = path.read_text().split("\n")[:-1] if path.exists() else []
    return [line for line in map(json.loads, whole) if line["kind"] == kind]


@contextmanager
def two_nodes(home):
    """Gives the address, and a function that kills the second node. They know no user's file."""
    home.mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    variables = os.environ | {"HOME": str(home)}
    with subprocess.Popen([sys.executable, "-c", TWO_NODES], cwd=home, env=variables, **pipes) as p:

        def answer(word):
            return next(line for line in p.stdout if line.startswith(word)).split()[-1]

        def kill_second():
            print(file=p.stdin, flush=True)
            answer("removed")

        try:
            yield answer("address"), kill_second
        finally:
            p.communicate()
