"""Runs one trial in a process of its own, so that no crash or leak reaches the others."""

import _thread
import json
import os
import pickle
import signal
import subprocess
import sys
import threading

import tolman
from tolman.code_names import OWN_PARTS, anchored, is_code_name
from tolman.errors import TolmanError
from tolman.storage.files import explaining, make_folder, write_atomically
from tolman.storage.run_folder import RunFolder
from tolman.subprocesses import OUT_OF_CTRL_C, WRITES_UTF_8
from tolman.tools.sweep.plan import Trial

_EVALUATION_SEED = 10**6  # plus the run's own


def run(trial: Trial, stop: threading.Event, threads: int | None = None) -> str | None:
    """Gives the cause if it fails. Closing its input, as a dying parent does too, interrupts it."""
    variables = os.environ | WRITES_UTF_8 | ({"PJRT_NPROC": str(threads)} if threads else {})
    make_folder(trial.folder)
    with explaining("write to", trial.folder):
        log = trial.log_file.open("ab")
    command = [sys.executable, "-P", "-m", __name__]
    pipes = {"stdin": subprocess.PIPE, "stdout": log.fileno(), "stderr": log.fileno()}
    # A terminal's Ctrl-C is to reach it once, from here, not twice.
    with log, subprocess.Popen(command, env=variables, **OUT_OF_CTRL_C, **pipes) as child:  # type: ignore[call-overload]
        pickle.dump(trial, child.stdin)
        child.stdin.flush()
        while child.poll() is None and not stop.wait(0.1):
            pass
    if not child.returncode:
        return None
    lines = trial.log_file.read_text("utf-8", "replace").strip().splitlines()
    has_raised = lines and child.returncode == 1
    return lines[-1] if has_raised else f"It ended with status {child.returncode}."


def _train_and_score(trial: Trial) -> None:
    config, folder = trial.config, RunFolder(trial.folder).anchored()
    env, score_file = anchored(str(config.env)), trial.score_file.absolute()
    tolman.tune_process()
    if folder.config.is_file():
        own = {k: v for k, v in config.settings.items() if k in OWN_PARTS and is_code_name(v)}
        own = {k.replace("learning_rate", "optimizer"): v for k, v in own.items()}
        agent = tolman.resume(folder.path, env=config.env, **own)
    else:
        arguments = config.model_dump(include={"preset", "steps", "seed"}) | config.settings
        agent = tolman.train(config.env, out=folder.path, env_args=config.env_args, **arguments)
    seed = _EVALUATION_SEED + config.seed
    score = tolman.evaluate(
        agent, env, episodes=trial.episodes, seed=seed, env_args=config.env_args
    )
    result = {"mean": score.mean, "returns": score.returns.tolist(), "steps": agent.steps}
    write_atomically(score_file, json.dumps(result).encode())


def _interrupt_at_end_of_input(pipe: int) -> None:
    os.read(pipe, 1)
    _thread.interrupt_main()


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits none
    given = pickle.load(sys.stdin.buffer)
    # On Windows, loading a library may query standard input, and wait behind a thread's read.
    pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    threading.Thread(target=_interrupt_at_end_of_input, args=[pipe], daemon=True).start()
    try:
        _train_and_score(given)
    except TolmanError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit("Stopped.")
