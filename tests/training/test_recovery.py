"""A run survives whatever stops it."""

import errno
import gc
import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from functools import partial
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from probes import (
    LINE,
    TWO,
    Counter,
    Noise,
    assert_identical,
    bare,
    collectors_of,
    lines,
    plain,
    play,
    posix,
    runtime_of,
    set_state,
    slow,
    state_of,
    whole_state,
)

import tolman
from tolman import process
from tolman.agent import checkpoints
from tolman.buffers import pieces
from tolman.shell import command_line
from tolman.signals import Insisted, repeating_swallowed_ctrl_c
from tolman.storage import save_schedule
from tolman.storage.metrics import MetricsLog
from tolman.storage.run_folder import RunFolder
from tolman.training import checkpointer

NOISE = "probes:Noise"


@pytest.fixture
def always_due(monkeypatch):
    monkeypatch.setattr(checkpointer.Checkpointer, "is_due", True)


HANG_UP = signal.SIGBREAK if sys.platform == "win32" else signal.SIGHUP


@pytest.fixture
def default_handlers():
    """A test runner in the background has Ctrl-C ignored, and one under nohup SIGHUP."""
    wanted = {signal.SIGINT: signal.default_int_handler, HANG_UP: signal.SIG_DFL}
    wanted[signal.SIGTERM] = signal.SIG_DFL
    before = {number: signal.signal(number, handler) for number, handler in wanted.items()}
    yield
    assert {number: signal.signal(number, old) for number, old in before.items()} == wanted


def assert_whole(folder, total):
    steps = [line["step"] for line in lines(folder)]
    assert steps == sorted(steps)
    assert steps[-1] == total == tolman.load(folder).steps
    episodes = [line["episode"] for line in lines(folder, "episode")]
    assert episodes == list(range(1, len(episodes) + 1))
    learning = [line["step"] for line in lines(folder, "learning")]
    assert len(set(learning)) == len(learning)


def before_each_write(monkeypatch, action):
    for name in ("replace", "unlink", "link", "fsync", "mkdir"):
        original = getattr(os, name)

        def hooked(*arguments, original=original, name=name, **keywords):
            action(name)
            return original(*arguments, **keywords)

        monkeypatch.setattr(os, name, hooked)


def test_a_kill_at_any_write_leaves_a_run_that_goes_on(tmp_path, monkeypatch, always_due):
    run, copies, settings = tmp_path / "run", [], plain(steps=8, log_every=4, eval_every=0)

    def snapshot(_):
        if run.exists() and None not in copies:
            copies.append(None)
            copies[-1] = shutil.copytree(
                run, tmp_path / str(len(copies)), ignore=shutil.ignore_patterns(".lock")
            )

    with monkeypatch.context() as patch:
        before_each_write(patch, snapshot)
        tolman.train(Counter, out=run, **settings)
    monkeypatch.undo()
    monkeypatch.setattr(os, "fsync", lambda _: None)
    distinct = {frozenset(f.relative_to(c) for f in c.rglob("*")): c for c in copies}
    starts = []
    for copy in distinct.values():
        if (copy / "config.toml").exists():
            starts.append(tolman.load(copy).steps)
            if (copy / "previous" / "tolman.json").exists():
                assert tolman.load(copy / "previous").steps <= starts[-1]
            tolman.resume(copy, env=Counter, steps=12)
        else:
            tolman.train(Counter, out=copy, **settings | {"steps": 12})
        assert_whole(copy, 12)
    assert len(starts) > 20
    assert set(starts) >= {0, 4, 8}


@posix
def test_a_file_is_synced_before_it_is_named_and_its_name_after(tmp_path, monkeypatch):
    agent, calls = tolman.Agent(LINE, TWO, **plain()), []
    before_each_write(monkeypatch, calls.append)
    agent.save(tmp_path)
    order = [call for call in calls if call in ("fsync", "replace")]
    assert order == 2 * ["fsync", "replace", "fsync"]


@pytest.mark.parametrize("spare", range(0, 9, 2))
def test_a_full_disk_spares_the_checkpoint_and_leaves_no_litter(tmp_path, monkeypatch, spare):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 600)
    saved = whole_state(tolman.train(Noise, out=tmp_path, **plain(steps=60, eval_every=0)))
    files, written, replace = set((tmp_path / "last").iterdir()), count(), os.replace

    def failing(source, target):
        if next(written) > spare:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        replace(source, target)

    monkeypatch.setattr(os, "replace", failing)
    with pytest.raises(tolman.StorageError, match="No space left") as caught:
        tolman.resume(tmp_path, env=NOISE, steps=400)
    monkeypatch.setattr(os, "replace", replace)
    assert "saved at step 60." in caught.value.__notes__[0]
    assert set((tmp_path / "last").iterdir()) == files
    assert_identical(whole_state(tolman.load(tmp_path)), saved)
    tolman.resume(tmp_path, env=NOISE)
    assert_whole(tmp_path, 400)


def test_a_line_is_written_whole_or_not_at_all(tmp_path):
    log, record = MetricsLog(RunFolder(tmp_path), 0, 0), {"kind": "episode", "step": 1, "time": 0}
    log.write(record)
    file, room = log._lines, [5]

    def write(data):
        if not room:
            raise OSError(errno.ENOSPC, "No space left on device")
        return file.write(data[: room.pop()])

    log._lines = SimpleNamespace(write=write, truncate=file.truncate, close=file.close)
    with pytest.raises(tolman.StorageError, match=r"metrics\.jsonl: No space left"):
        log.write(record)
    log.close()
    assert lines(tmp_path) == [record]


def test_a_log_that_an_editor_has_rewritten_is_cut_at_a_line(tmp_path):
    tolman.train(Noise, out=tmp_path, **plain(steps=100))
    log = tmp_path / "metrics.jsonl"
    log.write_bytes(log.read_bytes().replace(b"\n", b"\r\n"))
    tolman.resume(tmp_path, env=Noise, steps=200)
    assert_whole(tmp_path, 200)


@pytest.mark.parametrize(
    ("number", "ending", "status"),
    [
        (signal.SIGINT, KeyboardInterrupt, ()),
        (signal.SIGTERM, SystemExit, (143,)),
        (HANG_UP, SystemExit, (128 + HANG_UP,)),
    ],
)
def test_a_signal_saves(tmp_path, caplog, default_handlers, number, ending, status):
    def interrupt(event):
        if event.kind == "evaluation":
            signal.raise_signal(number)

    folder = tmp_path / "été 1"
    with pytest.raises(ending) as caught:
        tolman.train(NOISE, out=folder, callback=interrupt, **plain())
    assert caught.value.args == status
    assert tolman.load(folder).steps == 500
    command = command_line(["tolman", "resume", str(folder), "--env", NOISE])
    assert caplog.messages == [f"Stopped. The run is saved at step 500. To go on: {command}"]


def test_a_signal_does_not_wait_for_an_evaluation(tmp_path, default_handlers):
    made = count()

    class Stuck(Noise):
        def __init__(self):
            super().__init__()
            self.is_for_evaluation = next(made) >= 2

        def step(self, action):
            if self.is_for_evaluation:
                signal.raise_signal(signal.SIGTERM)
                pytest.fail("The evaluation went on.")
            return super().step(action)

    with pytest.raises(SystemExit):
        tolman.train(Stuck, out=tmp_path, **plain())
    assert tolman.load(tmp_path).steps == 500


def test_resume_makes_up_a_final_evaluation_that_was_cut_short(tmp_path, default_handlers):
    def interrupt(event):
        if event.kind == "learning":
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(SystemExit):
        tolman.train(Noise, out=tmp_path, callback=interrupt, **plain(steps=40))
    assert not lines(tmp_path, "evaluation")
    for _ in range(2):
        tolman.resume(tmp_path, env=Noise)
    assert [line["step"] for line in lines(tmp_path, "evaluation")] == [40]
    assert tolman.load(tmp_path, best=True).steps == 40
    assert_whole(tmp_path, 40)


@pytest.mark.parametrize(
    ("number", "error", "ending"),
    [(signal.SIGINT, KeyboardInterrupt, KeyboardInterrupt), (signal.SIGTERM, EOFError, SystemExit)],
)
def test_a_signal_that_ends_a_simulator_too(tmp_path, default_handlers, number, error, ending):
    """As a terminal's does to the processes of an AsyncVectorEnv."""
    calls = count()

    class Remote(Noise):
        def step(self, action):
            if next(calls) == 101:
                signal.raise_signal(number)
                raise error
            return super().step(action)

        def close(self):
            raise BrokenPipeError

    with pytest.raises(ending):
        tolman.train(Remote, out=tmp_path, **plain())
    assert tolman.load(tmp_path).steps == 100


@pytest.mark.filterwarnings("ignore:.*fork")
@posix
def test_a_forked_simulator_ends_when_it_is_told_to(tmp_path, default_handlers):
    statuses = []

    def fork(event):
        arguments = {"target": signal.raise_signal, "args": [signal.SIGTERM]}
        (child := multiprocessing.get_context("fork").Process(**arguments)).start()
        child.join()
        statuses.append(child.exitcode)
        event.stop()

    tolman.train(Noise, out=tmp_path, callback=fork, **plain())
    assert set(statuses) == {-signal.SIGTERM}


def interrupt_at(moment, action):
    """Sends a Ctrl-C as `action` makes or ends its `moment`th call. False if it has fewer."""
    moments = count()

    def profile(*_):
        if next(moments) == moment:
            sys.setprofile(None)
            signal.raise_signal(signal.SIGINT)

    gc.disable()  # its hooks swallow interrupts, which the next test is about
    try:
        sys.setprofile(profile)
        action()
        moment = None
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
        gc.enable()
    return False


@pytest.mark.parametrize("preset", ["dqn", slow("a2c")])
def test_an_agent_survives_ctrl_c_at_any_moment(tmp_path, default_handlers, preset):
    settings = plain() if preset == "dqn" else bare(preset, num_envs=1, n_step=1, train_every=1)
    agent = tolman.Agent(LINE, TWO, **settings)

    def episode():
        agent.reset()
        for ends in (False, True):
            agent.act([0.5])
            agent.observe([0.5], 1, ends)

    for _ in range(30):
        episode()
    moment, before = 0, agent.steps
    while interrupt_at(moment, episode):
        moment += 1
        episode()
    assert moment > 100
    assert agent.steps > before + 2 * moment
    agent.save(tmp_path)
    assert_identical(whole_state(agent), whole_state(tolman.load(tmp_path)))


def test_ctrl_c_waits_for_the_step_in_hand_even_without_a_folder(default_handlers):
    agent, finished = tolman.Agent(LINE, TWO, **plain()), []

    def interrupt(event):
        if not finished:
            signal.raise_signal(signal.SIGINT)
            finished.append(event.step)

    with pytest.raises(KeyboardInterrupt):
        tolman.train(Noise, agent=agent, steps=100_000, callback=interrupt)
    assert finished[0] <= agent.steps < 100_000
    before, agent.learning = agent.steps, True
    play(agent, Noise(), 20)
    assert agent.steps == before + 20


def test_a_ctrl_c_that_a_hook_swallows_comes_again(default_handlers):
    class Swallower:
        def __del__(self):
            raise KeyboardInterrupt

    def wait():
        Swallower()
        for _ in range(1000):
            time.sleep(0.01)

    with pytest.raises(KeyboardInterrupt), repeating_swallowed_ctrl_c():
        wait()


def test_a_run_goes_on_when_nobody_reads_its_output(tmp_path):
    words = ["train", "CartPole-v1", "--steps", "90", "--out", tmp_path, "--set", "eval_every=0"]
    words += ["--set", "hidden=8"]
    with subprocess.Popen(
        [sys.executable, "-m", "tolman", *words], stdout=subprocess.PIPE
    ) as child:
        child.stdout.close()
    assert (child.returncode, tolman.load(tmp_path).steps) == (0, 90)


def test_a_best_checkpoint_in_the_place_of_the_last_is_refused(tmp_path):
    tolman.train(Noise, out=tmp_path, **plain(steps=40))
    shutil.copytree(tmp_path / "best", tmp_path / "last", dirs_exist_ok=True)
    log = lines(tmp_path)
    with pytest.raises(tolman.StorageError, match="cannot go back"):
        tolman.resume(tmp_path, env=Noise, steps=80)
    assert lines(tmp_path) == log


def test_a_second_ctrl_c_does_not_wait(tmp_path, default_handlers):
    def interrupt(_):
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)
        pytest.fail("It waited.")

    with pytest.raises(KeyboardInterrupt) as caught:
        tolman.train(Noise, out=tmp_path, callback=interrupt, **plain())
    assert tolman.load(tmp_path).steps == 0
    assert caught.value.__notes__[0].endswith(f"tolman.resume({str(tmp_path)!r}, env=...)")


@posix
def test_the_command_is_refused_a_second_time_and_saves_on_sigterm(tmp_path, run):
    words = ["train", "CartPole-v1", "--steps", "1G", "--out", "run", "--set", "hidden=8"]
    words += ["--set", "replay_size=1k", "--set", "warmup=1G"]
    with subprocess.Popen(
        [sys.executable, "-m", "tolman", *words], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as child:
        while child.poll() is None and not (tmp_path / "run/previous/tolman.json").exists():
            time.sleep(0.1)
        refusal = run("resume", "run", status=2)
        child.terminate()
        said = child.stderr.read().decode()
    assert "Another process" in refusal
    step = tolman.load("run").steps
    assert (child.returncode, step > 0) == (143, True)
    assert said.endswith(f"saved at step {step:,}. To go on: tolman resume run\n")


@pytest.mark.parametrize("error", [ConnectionError, SystemExit])
def test_an_environment_that_raises_loses_no_step(tmp_path, error):
    calls = count()

    class Crashing(Noise):
        def step(self, action):
            if next(calls) == 101:
                raise error("the simulator has gone")
            return super().step(action)

    with pytest.raises(error, match="simulator") as caught:
        tolman.train(Crashing, out=tmp_path, **plain())
    assert "saved at step 100." in caught.value.__notes__[0]
    tolman.resume(tmp_path, env=Noise, steps=200)
    assert_whole(tmp_path, 200)


def test_a_loss_that_turns_nan_is_not_saved(tmp_path, always_due):
    calls = count()

    class Huge(Noise):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            return observation, 3e38 if next(calls) > 100 else reward, *rest

    with pytest.raises(tolman.DivergenceError, match="no longer finite") as caught:
        tolman.train(Huge, out=tmp_path, **plain())
    kept = tolman.load(tmp_path)
    assert kept.steps > 50
    assert f"saved at step {kept.steps}." in caught.value.__notes__[0]
    assert all(np.isfinite(array).all() for array in whole_state(kept))


def test_a_nan_beside_the_weights_is_not_saved(tmp_path):
    agent = tolman.Agent(LINE, TWO, **plain())
    state = state_of(agent)
    state.models["q"].optimizer.moments.nu.arrays[0][0] = np.nan
    set_state(agent, state)
    with pytest.raises(tolman.DivergenceError):
        agent.save(tmp_path)


def cut_short(file):
    os.truncate(file, file.stat().st_size // 2)


def flip_a_bit(file):
    with file.open("r+b") as opened:
        place = opened.seek(-9, os.SEEK_END)
        byte = opened.read(1)[0]
        opened.seek(place)
        opened.write(bytes([byte ^ 1]))


@pytest.mark.parametrize("damage", [cut_short, flip_a_bit, Path.unlink])
@pytest.mark.parametrize("pattern", ["tolman.json", "state-*", "replay-*"])
def test_the_previous_checkpoint_is_offered(run, tmp_path, always_due, pattern, damage):
    folder = tmp_path / "run"
    tolman.train(NOISE, out=folder, **plain(steps=40))
    earlier = tolman.load(folder / "previous").steps
    for file in folder.glob(f"last/{pattern}"):
        damage(file)
    with pytest.raises(tolman.StorageError, match=rf"of step {earlier}, .*run.previous"):
        tolman.load(folder)
    _, command = run("resume", "run", "--env", NOISE, status=2).split("To go on from it: ")
    assert (0 < earlier < 40, command) == (
        True,
        f"tolman resume run{os.sep}previous --env {NOISE}\n",
    )
    assert f"after {earlier} steps" in run(
        "eval", "run/previous", "--env", NOISE, "--episodes", "2"
    )
    run(*command.split()[1:])
    assert_whole(folder, 40)


@pytest.mark.parametrize("has_links", [True, False])
def test_damage_that_both_checkpoints_share_costs_only_the_replay(
    tmp_path, monkeypatch, caplog, always_due, has_links
):
    def no_links(*_):
        raise PermissionError

    monkeypatch.setattr(pieces, "PIECE_BYTES", 600)
    monkeypatch.setattr(os, "link", os.link if has_links else no_links)
    tolman.train(Noise, out=tmp_path, **plain(steps=100))
    oldest = json.loads((tmp_path / "last/tolman.json").read_bytes())["replay"]["pieces"][0]
    flip_a_bit(tmp_path / "last" / oldest["file"])
    with pytest.raises(tolman.StorageError, match="replay=False"):
        tolman.load(tmp_path)
    tolman.resume(tmp_path / "previous", env=Noise)
    assert ("fills a new one" in caplog.text) == has_links
    assert_whole(tmp_path, 100)


def test_each_checkpoint_has_an_encoder_of_its_own(tmp_path, always_due):
    tolman.Agent(LINE, TWO, **plain()).save(expert := tmp_path / "expert")
    tolman.train(
        Noise, out=tmp_path / "run", encoder=expert, **plain(steps=12, eval_every=0, log_every=4)
    )
    flip_a_bit(*tmp_path.glob("run/last/encoder-*"))
    with pytest.raises(tolman.StorageError, match="has a sound agent"):
        tolman.load(tmp_path / "run/last")
    assert tolman.load(tmp_path / "run/previous").steps > 0
    flip_a_bit(*tmp_path.glob("run/previous/encoder-*"))
    with pytest.raises(tolman.StorageError, match=r"checksum does not match\.$"):
        tolman.load(tmp_path / "run")


def test_what_users_do_to_a_run_folder(run, tmp_path):
    agent = tolman.train(NOISE, out="run", **plain(steps=40))
    (tmp_path / "link").symlink_to(tmp_path / "run/best", True)
    for inside in ("run/last", "run/previous", "link"):
        with pytest.raises(tolman.StorageError, match="run's folder"):
            agent.save(inside)
    with (tmp_path / "run/metrics.jsonl").open("r+") as log:
        log.write("z")
    assert "Trained dqn to 60" in run("resume", "run/", "--env", NOISE, "--steps", "60")
    config = tmp_path / "run/config.toml"
    config.write_text(config.read_text().replace("gamma = 0.99", "gamma = 0.5"))
    assert "gamma=0.5, but a run keeps" in run("resume", "run", "--env", NOISE, status=2)
    config.write_text("workers = 0\n" + config.read_text().replace('"dqn"', '"ppo"'))
    assert "preset=ppo, but a run keeps" in run("resume", "run", "--env", NOISE, status=2)
    config.unlink()
    assert "has lost its config.toml" in run("resume", "run", status=2)
    assert "resume" not in run("train", NOISE, "--out", "run", status=2)


@pytest.mark.parametrize(
    ("env", "env_args", "advice"),
    [
        ("CartPole-v1", {}, "tolman resume ./-x"),
        ("CartPole-v1", {"sutton_barto_reward": np.ones(1)}, "tolman.resume('-x', env=...)"),
    ],
)
def test_a_callback_that_raises_loses_no_step(run, env, env_args, advice):
    def mistaken(event):
        if event.step:
            tolman.evaluate(event.agent, "CartPol-v1")

    with pytest.raises(tolman.EnvError) as caught:
        tolman.train(env, env_args=env_args, out="-x", callback=mistaken, **plain())
    assert (step := tolman.load("-x").steps) > 0
    assert caught.value.__notes__ == [f"The run is saved at step {step}. To go on: {advice}"]


def test_a_save_does_not_keep_a_file_that_has_been_damaged(tmp_path):
    agent = tolman.Agent(LINE, TWO, **plain())
    play(agent, Noise(), 40)
    agent.save(tmp_path)
    for file in tmp_path.glob("replay-*"):
        cut_short(file)
    agent.save(tmp_path)
    assert_identical(whole_state(tolman.load(tmp_path)), whole_state(agent))


def test_a_reader_survives_a_save_in_the_meantime(tmp_path, monkeypatch):
    agent, read = tolman.Agent(LINE, TWO, **plain()), checkpoints.read_arrays
    agent.save(tmp_path)

    def too_late(*arguments):
        if not agent.steps:
            play(agent, Noise(), 5)
            agent.save(tmp_path)
        return read(*arguments)

    monkeypatch.setattr(checkpoints, "read_arrays", too_late)
    assert tolman.load(tmp_path).steps == 5


def test_a_best_that_is_newer_than_the_last_checkpoint_is_kept(tmp_path):
    def die(event):
        if event.kind == "evaluation":
            raise Insisted

    with pytest.raises(KeyboardInterrupt):
        tolman.train(partial(Counter, 9), out=tmp_path, callback=die, **plain(steps=40))
    best = whole_state(tolman.load(tmp_path, best=True))
    tolman.resume(tmp_path, env=partial(Counter, 2))
    assert_identical(whole_state(tolman.load(tmp_path, best=True)), best)


@pytest.mark.parametrize(
    ("cost", "size", "waits"),
    [(0, 1, [2, 4, 8, 16, 30, 30]), (10, 1e9, [2, 300, 300]), (3600, 1, [2, 31, 31])],
    ids=["small", "large", "held up"],
)
def test_saves_come_early_and_often_unless_they_are_large(tmp_path, monkeypatch, cost, size, waits):
    clock, found = SimpleNamespace(now=0.0), []

    def save(*_, **__):
        clock.now += cost
        return size

    for module in (checkpointer, save_schedule):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(checkpoints, "save", save)
    kept = checkpointer.Checkpointer(RunFolder(tmp_path), checkpointer.RunConfig(), "")
    collectors = collectors_of(tolman.Agent(LINE, TWO, **plain()))
    kept.open(collectors, checkpointer.Progress(), is_last=False)
    for _ in waits:
        since = clock.now
        while not kept.is_due:
            clock.now += 1
        found.append(clock.now - since)
        kept.save(collectors, checkpointer.Progress())
    kept.close()
    assert found == waits


@pytest.mark.parametrize(
    ("env", "start"),
    [(NOISE, 2**31 - 50), (NOISE, 2**32 - 50), slow("tolman/CartPole-v0", 2**31 - 50)],
)
def test_counters_hold_beyond_32_bits(tmp_path, env, start):
    agent = tolman.train(env, **plain(steps=20, log_every=20, eval_every=0))
    clock = runtime_of(agent).clock
    clock.steps, clock.next_round = start, start + 4
    tolman.train(env, agent=agent, out=tmp_path, steps=100)
    tolman.resume(tmp_path, env=env, steps=start + 200)
    assert_whole(tmp_path, start + 200)
    assert sum(line["updates"] for line in lines(tmp_path, "learning")) == 49


def test_a_ring_stays_full_beyond_its_last_lap():
    agent = tolman.Agent(LINE, TWO, **plain())
    play(agent, Noise(), 420)
    runtime = runtime_of(agent)
    cursors = np.int32([[398], [2**31 - 1]])
    runtime.buffer = runtime.buffer._replace(status=runtime.buffer.status._replace(cursors=cursors))
    play(agent, Noise(), 5)
    assert runtime.buffer.status.cursors[1, 0] == 1


def test_compiled_code_that_a_kill_left_unstamped_is_dropped(tmp_path):
    for name in ("jit_a-1-cache", "jit_a-1-atime", "jit_b-2-cache"):
        (tmp_path / name).touch()
    process._drop_torn_entries(tmp_path)
    assert {file.name for file in tmp_path.iterdir()} == {"jit_a-1-cache", "jit_a-1-atime"}


@pytest.mark.parametrize(
    ("number", "ending"), [(signal.SIGTERM, SystemExit), (signal.SIGINT, KeyboardInterrupt)]
)
@posix
def test_a_signal_does_not_wait_for_a_hung_environment(
    tmp_path, default_handlers, monkeypatch, number, ending
):
    class Hanging(Counter):
        steps = 0

        def step(self, action):
            self.steps += 1
            if self.steps > 20:
                signal.raise_signal(number)
                threading.Event().wait(60)
                pytest.fail("It waited.")
            return super().step(action)

        def close(self):
            assert threading.current_thread().daemon

    monkeypatch.setattr("tolman.signals._HUNG_SECONDS", 0.05)
    with pytest.raises(ending):
        tolman.train(Hanging, out=tmp_path, **plain())
    assert tolman.load(tmp_path).steps == 40


def test_a_run_that_goes_on_with_another_id_says_so_and_records_it(tmp_path, caplog):
    tolman.train("tolman/CartPole-v0", out=tmp_path, **plain(steps=10, eval_every=0))
    tolman.resume(tmp_path, steps=12, env="CartPole-v1")
    assert "was on tolman/CartPole-v0, and goes on with CartPole-v1" in caplog.text
    assert 'env = "CartPole-v1"' in (tmp_path / "config.toml").read_text("utf-8")
    tolman.train("CartPole-v1", agent=tolman.load(tmp_path), steps=2)
    assert "environment has changed" not in caplog.text
