"""A client for the tests of `tolman serve`."""

import io
import json

from hypothesis import strategies as st
from probes import PLAIN, Noise, whole_state

from tolman.tools.serve import server
from tolman.tools.serve.session import Session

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


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=5,
)
