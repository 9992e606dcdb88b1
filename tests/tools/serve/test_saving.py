import io
import json
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from probes import LINE, assert_identical, plain, posix, scrambled, set_state, whole_state
from serve_probes import (
    ACT,
    DECLARE,
    OBSERVE,
    PAIR,
    ask,
    declared,
    line,
    refused,
    run,
    script,
    state,
)

import tolman
from tolman.agent import checkpoints
from tolman.storage import save_schedule
from tolman.tools.serve import server
from tolman.tools.serve.session import Session


@pytest.fixture(autouse=True)
def no_periodic_saves(monkeypatch):
    monkeypatch.setattr(save_schedule, "_FIRST_WAIT", 3600)


def test_a_diverged_agent_is_reported_and_not_kept(tmp_path):
    session = declared(tmp_path)
    session.keep()
    broken = scrambled(session.served.agent)
    broken.models["q"].weights.arrays[0][:] = np.nan
    set_state(session.served.agent, broken)
    ask(session, {"op": "reset"})  # so that there is something to keep
    for request in ({"op": "values", "obs": [1]}, ACT, {"op": "quit"}):
        refused(session, request, "diverged", "no longer finite")
    assert ask(session, {"op": "load"}, {"op": "values", "obs": [1]}) == {"values": [0, 0]}


@pytest.mark.parametrize("stop", [41, 42])
def test_saving_and_loading_equals_never_having_stopped(stop, tmp_path):
    requests, clean = list(script(40)), declared()
    ask(clean, *requests)
    run(DECLARE, *requests[:stop], folder=tmp_path)
    assert all(r["ok"] for r in run({"op": "load"}, *requests[stop:], folder=tmp_path))
    assert_identical(whole_state(tolman.load(tmp_path)), state(clean))


def test_an_earlier_agent_is_resumed_and_never_overwritten(tmp_path):
    home, other = tmp_path / "home", str(tmp_path / "other")
    saving = {"op": "save", "path": other}
    first, *_ = run(DECLARE, saving, *script(5), ACT, {"op": "freeze"}, folder=home)
    assert first["resumed"] is False
    before = (home / "tolman.json").read_bytes()
    session = Session(home)
    for request, cause in [
        (DECLARE | {"action_space": PAIR | {"n": 3}}, "action_space Discrete(2), not Discrete(3)"),
        (DECLARE | {"settings": {"hidden": [9]}}, "hidden (8,), not (9,)"),
        (DECLARE | {"preset": "ppo", "settings": {"clip": 0.1}}, "preset dqn, not ppo"),
        (DECLARE | {"seed": 1}, "seed 0, not 1"),
        ({"op": "load", "path": other}, "would overwrite"),
        ({"op": "load", "replay": False}, "would lose its replay"),
    ]:
        refused(session, request, "conflict", cause)
    ask(session, {"op": "quit"})
    assert (home / "tolman.json").read_bytes() == before

    again, *rest = run(DECLARE, ACT, OBSERVE, {"op": "quit"}, folder=home)
    assert (again["resumed"], again["steps"], again["learning"]) == (True, 5, True)
    assert all(reply["ok"] for reply in rest)
    assert tolman.load(home).steps == 6

    (home / "tolman.json").write_text("{")
    with pytest.raises(tolman.StorageError, match="damaged"):
        run(DECLARE, folder=home)
    assert (home / "tolman.json").read_text() == "{"


@pytest.mark.parametrize("lost", ["tolman.json", "state-*"])
def test_a_damaged_home_goes_on_from_its_previous_checkpoint(tmp_path, lost):
    for _ in range(2):
        run(DECLARE, *script(5), folder=tmp_path)
    next(tmp_path.glob(lost)).unlink()
    session = Session(tmp_path)
    refused(session, DECLARE, "storage", f"open {tmp_path / 'previous'} instead")
    ask(session, {"op": "load", "path": str(tmp_path / "previous")}, ACT, OBSERVE, {"op": "quit"})
    assert [tolman.load(tmp_path / part).steps for part in ("", "previous")] == [6, 5]


def test_a_failed_load_or_quit_keeps_the_agent(tmp_path):
    tolman.Agent(LINE, spaces.Discrete(3), **plain()).save(tmp_path / "other")
    session = declared(Path(__file__, "home"))
    ask(session, *script(3))
    before = state(session)
    refused(session, {"op": "load", "path": str(tmp_path / "other")}, "conflict", "action_space")
    refused(session, {"op": "quit"}, "storage", "Cannot make")
    assert not session.has_quit
    assert_identical(state(session), before)


def test_a_folder_that_cannot_be_used_is_refused_at_the_start(tmp_path):
    with pytest.raises(tolman.StorageError, match="Cannot write to"):
        run(folder=Path(__file__, "home"))
    with server._claimed(tmp_path), pytest.raises(tolman.StorageError, match="Another process"):
        run(folder=tmp_path)


def test_it_saves_when_the_client_stops_reading(tmp_path):
    class Closing(io.BytesIO):
        def flush(self):
            if self.getvalue().count(b"\n") == 3:
                raise BrokenPipeError

    requests = io.BytesIO(b"".join(map(line, [DECLARE, *script(5)])))
    assert server.serve(requests, Closing(), tmp_path) == 0
    assert tolman.load(tmp_path).steps == 1


def test_it_saves_while_the_client_is_silent(tmp_path, monkeypatch):
    saved, save, found = threading.Event(), checkpoints.save, []

    def noted(collectors, path, **options):
        size = save(collectors, path, **options)
        if collectors.runtime.clock.steps:
            saved.set()
        return size

    class Pausing(io.BytesIO):
        def readline(self, size):
            if not (text := super().readline(size)) and saved.wait(60):
                found.append(tolman.load(tmp_path).steps)
            return text

    monkeypatch.setattr(save_schedule, "_FIRST_WAIT", 0.01)
    monkeypatch.setattr(checkpoints, "save", noted)
    server.serve(Pausing(b"".join(map(line, [DECLARE, ACT, OBSERVE]))), io.BytesIO(), tmp_path)
    assert found == [1]


def test_an_idle_server_stays_ready_to_save_and_a_failing_one_slows_down():
    timing = save_schedule.SaveSchedule()
    timing.measure(Session().keep)
    assert timing.wait == 3600
    with pytest.raises(tolman.StorageError):
        timing.measure(declared(Path(__file__, "home")).keep)
    assert timing.wait == 30


def test_a_signal_waits_for_the_request_in_hand(tmp_path, monkeypatch):
    observe = tolman.Agent.observe

    def interrupted(*arguments, **options):
        signal.raise_signal(signal.SIGTERM)
        observe(*arguments, **options)

    monkeypatch.setattr(tolman.Agent, "observe", interrupted)
    requests, replies = io.BytesIO(b"".join(map(line, [DECLARE, *script(5)]))), io.BytesIO()
    assert server.serve(requests, replies, tmp_path) == 128 + signal.SIGTERM
    assert (replies.getvalue().count(b"\n"), tolman.load(tmp_path).steps) == (3, 1)


@posix
def test_the_command_keeps_stdout_to_itself_and_saves_on_sigterm(tmp_path):
    noisy = (
        "import os, tolman, tolman.cli.app as app\n"
        "tolman.tune_process = lambda: (print('from Python'), os.write(1, b'from C'))\n"
        "app.main()"
    )
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", noisy, "serve", tmp_path], **pipes) as process:
        for request in (DECLARE, ACT, OBSERVE):
            process.stdin.write(line(request))
            process.stdin.flush()
            assert json.loads(process.stdout.readline())["ok"]
        process.terminate()
        assert process.wait(60) == 128 + signal.SIGTERM
        assert process.stdout.read() == b""
        assert sorted(re.findall(rb"from (C|Python)", process.stderr.read())) == [b"C", b"Python"]
    assert tolman.load(tmp_path).steps == 1
