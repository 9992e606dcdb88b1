import io
import json
import re
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from probes import LINE, TWO, Noise, assert_identical, collectors_of, plain, play, whole_state
from serve_probes import (
    ACT,
    BOX,
    DECLARE,
    JSON,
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
from tolman.tools.serve import server
from tolman.tools.serve.messages import LONGEST_LINE, REQUESTS
from tolman.tools.serve.session import Session

ROOT = Path(__file__).parents[3]
COMMAND = [sys.executable, "-m", "tolman", "serve"]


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


def test_masks_overrides_and_freezing():
    session = declared()
    for allowed in (0, 1) * 4:
        assert ask(session, ACT | {"mask": [allowed == 0, allowed]}) == {"action": allowed}
        ask(session, OBSERVE | {"action": 1 - allowed})
        assert (
            collectors_of(session.served.agent).recorder.row.action.discrete.item() == 1 - allowed
        )
    ask(session, ACT, OBSERVE | {"obs": [0], "mask": [0, 0], "terminated": True})
    ask(session, ACT, {"op": "reset"}, ACT, {"op": "freeze"}, OBSERVE, ACT, ACT, OBSERVE)
    status = {"protocol": 1, "preset": "dqn", "steps": 9, "learning": False, "epsilon": 0}
    assert ask(session, {"op": "status"}) == status
    assert ask(session, {"op": "unfreeze"}, ACT, OBSERVE, {"op": "status"})["steps"] == 10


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
def test_other_spaces_and_algorithms(preset, actions):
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
