import io
import json
import re
import shutil
import signal
import subprocess
import sys
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from probes import LINE, PLAIN, TWO, Noise, assert_identical, plain, play, scrambled, whole_state

import tolman
from tolman.tools.serve import server
from tolman.tools.serve.declarations import declared_spaces
from tolman.tools.serve.messages import LONGEST_LINE, REQUESTS, RequestError, read_request
from tolman.tools.serve.session import Session
from tolman.tools.serve.values import mask_reader, reader_for

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "tolman", "serve"]
BOX, PAIR = {"type": "Box", "shape": [1]}, {"type": "Discrete", "n": 2}
SETTINGS = {name: value for name, value in PLAIN.items() if name not in ("preset", "steps")}
DECLARE = {
    "op": "declare",
    "observation_space": BOX,
    "action_space": PAIR,
    "steps": PLAIN["steps"],
    "settings": SETTINGS,
}
ACT, OBSERVE = {"op": "act", "obs": [0.5]}, {"op": "observe", "reward": 1}


def line(request):
    return request if isinstance(request, bytes) else json.dumps(request).encode() + b"\n"


def ask(session, *requests):
    for request in requests:
        reply = session.answer(line(request))
        assert reply.pop("ok"), reply
    return json.loads(json.dumps(reply, allow_nan=False))


def refused(session, request, kind, cause):
    reply = session.answer(line(request))
    assert (reply["ok"], reply.get("error")) == (False, kind), (request, reply)
    assert cause in reply["message"]


def declared(home=None, **changes):
    session = Session(home)
    ask(session, DECLARE | changes)
    return session


def state(session):
    return whole_state(session.served.agent)


def script(steps, *, with_obs=True):
    """The requests of `probes.play` on `Noise`, whose course no action changes."""
    env = Noise()
    obs, _ = env.reset(seed=0)
    for _ in range(steps):
        yield {"op": "act", "obs": obs.tolist()}
        obs, reward, terminated, truncated, _ = env.step(0)
        told = {"obs": obs.tolist()} if with_obs or terminated or truncated else {}
        yield OBSERVE | {"reward": reward, "terminated": terminated, "truncated": truncated} | told
        if terminated or truncated:
            obs, _ = env.reset()


def run(*requests, folder=None):
    replies = io.BytesIO()
    assert server.serve(io.BytesIO(b"".join(map(line, requests))), replies, folder) == 0
    return [json.loads(reply) for reply in replies.getvalue().splitlines()]


@pytest.mark.parametrize("with_obs", [True, False])
def test_it_trains_exactly_as_python_does(with_obs):
    agent, session = tolman.Agent(LINE, TWO, **plain()), declared()
    _, actions = play(agent, Noise(), 60)
    replies = [ask(session, request) for request in script(60, with_obs=with_obs)]
    assert replies == [reply for action in actions for reply in ({"action": action}, {})]
    assert ask(session, ACT) == {"action": agent.act([0.5])}
    assert_identical(state(session), whole_state(agent))
    assert ask(session, {"op": "values", "obs": [2]}) == {"values": agent.values([2]).tolist()}


NOT_REQUESTS = [
    (b"\n", "malformed", "not JSON"),
    (b'{"op":"reset"', "malformed", "not JSON"),
    (b'{"op":"reset"}{"op":"reset"}', "malformed", "trailing"),
    (b'{"op":"save","path":"\xff"}', "malformed", "UTF-8"),
    (b'{"op":"observe","reward":NaN}', "malformed", "NaN"),
    (b"[" * 100_000, "malformed", "recursion"),
    ([ACT], "malformed", "an array of 1"),
    ({"obs": [1]}, "invalid", "needs 'op'"),
    ({"op": "obsrve"}, "invalid", "Did you mean 'observe'?"),
    ({"op": "reset", "protocol": 2, "new": 1}, "version", "protocol 1, not 2"),
    ({"op": "quit", "save": False}, "invalid", 'unknown field, "save"'),
    ({"op": "act"}, "invalid", "lacks the field 'obs'"),
    (OBSERVE | {"terminal": True}, "invalid", "Did you mean 'terminated'?"),
    (OBSERVE | {"truncated": 1}, "invalid", "1 in 'truncated'"),
    *((OBSERVE | {"reward": bad}, "invalid", "'reward'") for bad in ("1", True, None, [1], 1e39)),
    (OBSERVE | {"reward": 10**400}, "invalid", "'reward'"),
    (b'{"op":"observe","reward":1e999}', "invalid", "finite"),
    ({"op": "save", "path": "a\0b"}, "invalid", "'path'"),
    ({"op": "load"}, "invalid", "needs a 'path'"),
    ({"op": "load", "path": f"{__file__}/agent"}, "storage", "does not exist"),
]
BAD_PERCEPTS = [
    *(({"obs": [bad]}, "obs[0] is") for bad in ("1", True, None, {}, 1e39, 10**400)),
    ({"obs": [1, 2]}, "shape [2], but needs shape [1]"),
    ({"obs": [[1], 2]}, "uneven rows"),
    ({"obs": [1], "mask": [0, False]}, "allows no action"),
    ({"obs": [1], "mask": [1, 1, 1]}, "mask has shape [3]"),
    ({"obs": [1], "mask": [1, 2]}, "mask[1] is 2"),
]
BAD_AT_ANY_TIME = [
    *NOT_REQUESTS,
    (DECLARE | {"seed": 1}, "order", "already"),
    ({"op": "values", "obs": ["1"]}, "invalid", "obs[0]"),
    ({"op": "save", "path": f"{__file__}/agent"}, "storage", "Cannot make"),
]
BAD_BEFORE = {
    "act": [
        (OBSERVE, "order", "'act' first"),
        (OBSERVE | {"action": 0}, "order", "'act' first"),
        *((ACT | fields, "invalid", cause) for fields, cause in BAD_PERCEPTS),
    ],
    "observe": [
        (OBSERVE | {"truncated": True}, "invalid", "final observation"),
        (OBSERVE | {"mask": [1, 0]}, "invalid", "belongs to an 'obs'"),
        *((OBSERVE | {"action": bad}, "invalid", "action is") for bad in (2, 0.5, "1", True)),
        *((OBSERVE | {"action": 1} | fields, "invalid", cause) for fields, cause in BAD_PERCEPTS),
    ],
}


def test_bad_requests_change_nothing():
    clean, session = declared(), Session()
    for bad in NOT_REQUESTS:
        refused(session, *bad)
    for request in (ACT, OBSERVE, {"op": "freeze"}, {"op": "save", "path": "x"}, {"op": "status"}):
        refused(session, request, "order", "'declare' or 'load' first")
    refused(session, DECLARE | {"preset": "dqm"}, "invalid", "Did you mean 'dqn'?")
    refused(session, DECLARE | {"settings": {"gama": 0.5}}, "invalid", "Did you mean 'gamma'?")
    refused(session, DECLARE | {"settings": {"members": ["a"]}}, "invalid", "Unknown setting")
    refused(session, DECLARE | {"action_space": BOX}, "invalid", "finite bounds")
    ask(session, DECLARE)
    for request in [*script(30), {"op": "freeze"}, *script(3), {"op": "unfreeze"}, *script(6)]:
        for bad in BAD_AT_ANY_TIME + BAD_BEFORE.get(request["op"], []):
            refused(session, *bad)
        if request["op"] == "observe" and session.served.agent.learning:
            refused(session, ACT, "order", "needs its 'observe'")
        assert ask(session, request) == ask(clean, request)
    assert_identical(state(session), state(clean))


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=5,
)


def objects(tag, names, fields, values=JSON):
    others = st.dictionaries(st.sampled_from(fields), values, max_size=3)
    return st.builds(lambda name, rest: rest | {tag: name}, st.sampled_from(names), others)


STEPS = objects(
    "op",
    [op for op in REQUESTS if op not in ("save", "load")],  # these would write anywhere
    ["obs", "mask", "action", "reward", "terminated", "truncated", "protocol"],
)
DAMAGED = st.builds(
    lambda request, name, value: request | {name: value},
    st.sampled_from([ACT, OBSERVE]),
    st.sampled_from(["obs", "mask", "action", "reward"]),
    JSON,
)


@settings(max_examples=40)
@given(st.lists(DAMAGED | STEPS | JSON | st.binary() | st.sampled_from([ACT, OBSERVE]), min_size=8))
def test_arbitrary_requests_are_done_or_change_nothing(requests):
    session, clean = declared(), declared()
    for request in requests:
        reply = session.answer(line(request))
        assert reply.get("error") != "internal", reply
        if reply["ok"] or reply["error"] == "diverged":
            assert clean.answer(line(request)) == reply
    assert_identical(state(session), state(clean))


def space_of(declaration):
    return declared_spaces(read_request(line(DECLARE | {"observation_space": declaration}))[1])[0]


@settings(max_examples=100)
@given(
    st.sampled_from([BOX, PAIR, {"type": "MultiDiscrete", "nvec": [2]}, {"type": "MultiBinary"}]),
    st.sampled_from(["type", "shape", "low", "high", "dtype", "n", "nvec", "start", "spaces"]),
    JSON,
)
def test_arbitrary_declarations_give_a_space_or_a_refusal(declaration, name, value):
    try:
        space = space_of(declaration | {name: value})
    except RequestError:
        return
    assert type(space).__name__ == declaration["type"]


@pytest.mark.parametrize(
    ("declaration", "space", "value", "outside", "cause"),
    [
        (
            {"type": "Box", "shape": [2, 2], "dtype": "uint8"},
            spaces.Box(0, 255, (2, 2), np.uint8),
            [0, 1, 2.0, 255],
            [[0, 1], [256, 3]],
            "obs[1][0] is 256, but must be a whole number from 0 to 255",
        ),
        (
            {"type": "Box", "shape": [2], "low": [None, -0.1], "high": 0.1},
            spaces.Box(np.float32([-np.inf, -0.1]), np.float32([0.1, 0.1])),
            [0.1, -0.1],
            [-5, -0.11],
            "obs[1] is -0.11, but must be a number from -0.1 to 0.1",
        ),
        (PAIR | {"n": 3.0, "start": -1}, spaces.Discrete(3, start=-1), -1, 2, "from -1 to 1"),
        (
            {"type": "MultiDiscrete", "nvec": [3, 2]},
            spaces.MultiDiscrete([3, 2]),
            [2, 1],
            [1, 2],
            "obs[1] is 2",
        ),
        ({"type": "MultiBinary", "n": 2}, spaces.MultiBinary(2), [True, 0], 1, "must be an array"),
        (
            {
                "type": "Dict",
                "spaces": {"pos": {"type": "Tuple", "spaces": [PAIR, BOX]}, "a": PAIR},
            },
            spaces.Dict(pos=spaces.Tuple([TWO, LINE]), a=TWO),
            {"a": 1, "pos": [0, 7]},
            {"a": 1, "poss": [0, 7]},
            "Did you mean 'pos'?",
        ),
    ],
)
def test_spaces_and_their_values(declaration, space, value, outside, cause):
    assert space_of(declaration) == space
    read = reader_for(space, "obs")
    assert space.contains(read(value))
    with pytest.raises(RequestError, match=re.escape(cause)):
        read(outside)


def test_flat_arrays_are_row_major_and_masks_may_come_by_branch():
    read = reader_for(spaces.Box(0, 9, (2, 3)), "obs")
    assert read([1, 2, 3, 4, 5, 6]).tolist() == [[1, 2, 3], [4, 5, 6]]
    read = mask_reader(spaces.MultiDiscrete([3, 2]))
    assert read([[0, 1, 0], [1, 0]]).tolist() == read([0, 1, 0, 1, 0]).tolist() == [0, 1, 0, 1, 0]


def nested(depth):
    return {"type": "Tuple", "spaces": [nested(depth - 1)]} if depth > 1 else PAIR


@pytest.mark.parametrize(
    ("declaration", "cause"),
    [
        (BOX | {"shape": [10**9, 10**9]}, "limit of 1,048,576"),
        (
            {"type": "Tuple", "spaces": [BOX | {"shape": [2**19]}] * 3},
            "observation_space[2] passes",
        ),
        ({"type": "Tuple", "spaces": [PAIR] * 256}, "256 spaces"),
        (nested(9), "8 levels"),
        (BOX | {"shape": [0]}, "0 in 'shape'"),
        (BOX | {"low": 1, "high": 0}, "'low' above"),
        (BOX | {"low": [0, 0]}, "low has shape [2]"),
        (BOX | {"dtype": "uint8", "low": -1}, "from 0 to 255"),
        (BOX | {"type": "box"}, "Did you mean 'Box'?"),
    ],
)
def test_bad_declarations(declaration, cause):
    refused(Session(), DECLARE | {"observation_space": declaration}, "invalid", cause)


def test_masks_overrides_and_freezing():
    session = declared()
    for allowed in (0, 1) * 4:
        assert ask(session, ACT | {"mask": [allowed == 0, allowed]}) == {"action": allowed}
        ask(session, OBSERVE | {"action": 1 - allowed})
        assert session.served.agent._loops.recorder.row.action.item() == 1 - allowed
    ask(session, ACT, OBSERVE | {"obs": [0], "mask": [0, 0], "terminated": True})
    ask(session, ACT, {"op": "reset"}, ACT, {"op": "freeze"}, OBSERVE, ACT, ACT, OBSERVE)
    status = {"protocol": 1, "preset": "dqn", "steps": 9, "learning": False, "epsilon": 0}
    assert ask(session, {"op": "status"}) == status
    assert ask(session, {"op": "unfreeze"}, ACT, OBSERVE, {"op": "status"})["steps"] == 10


def test_a_diverged_agent_is_reported_and_not_kept(tmp_path):
    session = declared(tmp_path)
    session.keep()
    learner = scrambled(session.served.agent)
    learner.models["q"].weights.arrays[0][:] = np.nan
    session.served.agent._engine.set_learner(learner)
    for request in ({"op": "values", "obs": [1]}, ACT, {"op": "quit"}):
        refused(session, request, "diverged", "no longer finite")
    assert ask(session, {"op": "load"}, {"op": "values", "obs": [1]}) == {"values": [0, 0]}


def test_each_line_gets_one_reply_and_a_long_one_is_not_held(tmp_path):
    status = b'{"op":"status"}'
    replies = run(b"\xef\xbb\xbf" + line(DECLARE), status + b"\r\n", b"\r\n", status)
    assert [reply.get("error") for reply in replies] == [None, None, "malformed", None]
    replies = run(
        *(status.ljust(LONGEST_LINE + extra) + b"\n" for extra in (0, 1)), {"op": "quit"}, ACT
    )
    assert [reply.get("error") for reply in replies] == ["order", "too_large", None]

    with (tmp_path / "input").open("w+b") as requests:
        requests.truncate(8 * LONGEST_LINE)
        replies = io.BytesIO()
        tracemalloc.start()
        server.serve(requests, replies, None)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert json.loads(replies.getvalue())["error"] == "too_large"
    assert peak < 3 * LONGEST_LINE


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
    assert run(DECLARE, folder=home)[0]["error"] == "storage"
    assert (home / "tolman.json").read_text() == "{"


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
    saved, save, found = threading.Event(), tolman.Agent.save, []

    def noted(agent, path):
        save(agent, path)
        if agent.steps:
            saved.set()

    class Pausing(io.BytesIO):
        def readline(self, size):
            if not (text := super().readline(size)) and saved.wait(60):
                found.append(tolman.load(tmp_path).steps)
            return text

    monkeypatch.setattr(server, "_SAVE_SECONDS", 0.01)
    monkeypatch.setattr(tolman.Agent, "save", noted)
    server.serve(Pausing(b"".join(map(line, [DECLARE, ACT, OBSERVE]))), io.BytesIO(), tmp_path)
    assert found == [1]


def test_a_signal_waits_for_the_request_in_hand(tmp_path, monkeypatch):
    observe = tolman.Agent.observe

    def interrupted(*arguments, **options):
        signal.raise_signal(signal.SIGTERM)
        observe(*arguments, **options)

    monkeypatch.setattr(tolman.Agent, "observe", interrupted)
    requests, replies = io.BytesIO(b"".join(map(line, [DECLARE, *script(5)]))), io.BytesIO()
    assert server.serve(requests, replies, tmp_path) == 128 + signal.SIGTERM
    assert (replies.getvalue().count(b"\n"), tolman.load(tmp_path).steps) == (3, 1)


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


@pytest.mark.slow
def test_the_conversation_in_the_manual():
    page = (ROOT / "docs" / "serve.md").read_bytes()
    requests, replies = (re.findall(rb"^%b (.*\n)" % mark, page, re.M) for mark in (b">", b"<"))
    assert len(requests) > 3
    assert run(*requests) == [json.loads(reply) for reply in replies]


@pytest.mark.slow
@pytest.mark.parametrize("preset", [None, "ppo"])
@pytest.mark.parametrize(
    "actions", [{"type": "MultiDiscrete", "nvec": [3, 2]}, BOX | {"low": -2, "high": 0.1}]
)
def test_other_spaces_and_families(preset, actions):
    parts = {"planes": {"type": "Box", "shape": [2, 5, 5], "dtype": "uint8", "high": 1}, "n": PAIR}
    session = declared(
        observation_space={"type": "Dict", "spaces": parts},
        action_space=actions,
        preset=preset,
        settings={},
    )
    agent, obs = session.served.agent, {"planes": [0, 1] * 25, "n": 1}
    for _ in range(5):
        action = ask(session, {"op": "act", "obs": obs})["action"]
        assert agent.action_space.contains(np.array(action, agent.action_space.dtype))
        ask(session, OBSERVE | {"action": action})
    values = ask(session, {"op": "values", "obs": obs})["values"]
    if preset is None and "nvec" in actions:
        assert [len(branch) for branch in values] == [3, 2]
    else:
        assert isinstance(values, float)


@pytest.mark.slow
@pytest.mark.skipif(shutil.which("node") is None, reason="needs Node")
def test_the_javascript_client_trains_through_it():
    client = ["node", ROOT / "examples" / "serve_client.js", *COMMAND]
    result = json.loads(subprocess.run(client, stdout=subprocess.PIPE, check=True).stdout)
    assert result["score"] > 0.8 > 0.3 > result["chance"]
