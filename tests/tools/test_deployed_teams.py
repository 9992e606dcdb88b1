"""Teams and players, exported and served."""

import json

import numpy as np
import onnxruntime
import pytest
from game_probes import SMALL as FOR_GAMES
from game_probes import Hands
from gymnasium import spaces
from probes import DIAL, LINE, TWO, scrambled
from serve_probes import ask, declared, refused
from team_probes import SMALL, Assorted

import tolman
from tolman.tools.serve.session import Session

PICTURE = spaces.Box(0, 255, (12, 12, 1), np.uint8)
UNLIKE = {"arm": (LINE, DIAL), "eye": (PICTURE, spaces.Discrete(3)), "ear": (TWO, TWO)}
UNEQUAL = {"a": (LINE, TWO), "b": (spaces.Box(0, 1, (3,)), spaces.Discrete(4))}


def team(members, **settings):
    env = Assorted(**members)
    agent = tolman.Agent(env.observation_space, env.action_space, members=[*members], **settings)
    scrambled(agent)
    agent.learning = False
    return agent, env


@pytest.mark.parametrize(
    ("members", "settings"),
    [
        (UNEQUAL, SMALL | {"preset": "commnet", "groups": "none", "recurrent": True}),
        pytest.param(UNLIKE, SMALL | {"preset": "mappo", "state_size": 2}, marks=pytest.mark.slow),
        pytest.param(UNEQUAL, {"preset": "qmix", "hidden": 8}, marks=pytest.mark.slow),
    ],
)
def test_an_exported_team_has_ports_for_each_member(members, settings, tmp_path):
    agent, env = team(members, **settings)
    ports = tolman.export(agent, tmp_path / "team.onnx")
    session, obs = onnxruntime.InferenceSession(tmp_path / "team.onnx"), env.reset()[0]
    given = {f"{name}.observation": seen for name, seen in obs.items()} | {"alive": 1, "state": 0}
    feed = {n: np.full((1, *shape), given[n], dtype) for n, shape, dtype in ports["inputs"]}
    found = session.run([f"{name}.action" for name in members], feed)
    for theirs, ours in zip(found, agent.act(obs).values(), strict=True):
        assert theirs[0] == pytest.approx(ours, abs=1e-4)


def test_an_exported_player_says_that_it_samples(tmp_path, caplog):
    tolman.export(tolman.train(Hands, steps=16, **FOR_GAMES), tmp_path / "player.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "player.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["samples"])
    assert session.run(["scores"], {"observation": np.float32([[0]])})[0].sum() == pytest.approx(1)
    assert "draw the action" in caplog.text


def test_a_served_team_takes_objects_by_member():
    session = Session(run=team(UNEQUAL, **SMALL)[0])
    assert ask(session, {"op": "status"})["members"] == ["a", "b"]
    obs = {"a": [0], "b": [0, 1, 0]}
    act = {"op": "act", "obs": obs, "mask": {"a": [0, 1], "b": [0, 0, 0, 1]}}
    assert ask(session, act)["action"] == {"a": 1, "b": 3}
    assert list(ask(session, {"op": "values", "obs": obs})["values"]) == ["a", "b"]
    refused(session, act | {"obs": [0]}, "invalid", "must be an object by member: a, b")
    refused(session, act | {"obs": {"c": [0]}}, "invalid", "unknown member")
    refused(session, act | {"obs": obs | {"b": [0]}}, "invalid", "obs.b has shape [1]")
    refused(session, act | {"mask": {"a": [0, 0]}}, "invalid", "allows no action")


def test_a_client_can_declare_and_train_a_team():
    session, obs = declared(members=["m0", "m1"], settings={"hidden": [8]}), {"m0": [0], "m1": [1]}
    ask(session, {"op": "act", "obs": obs})
    outcome = {"op": "observe", "obs": obs, "reward": {"m0": 1, "m1": 2}}
    refused(session, outcome | {"reward": {"m0": 1}}, "invalid", "'m1' has acted")
    ask(session, outcome | {"terminated": {"m1": True}, "action": {"m0": 1}})
    assert list(ask(session, {"op": "act", "obs": obs})["action"]) == ["m0"]
    assert ask(session, {"op": "status"})["steps"] == 1


def test_a_served_player_takes_one_observation_and_samples():
    session = Session(run=tolman.train(Hands, steps=16, **FOR_GAMES))
    assert {ask(session, {"op": "act", "obs": [0]})["action"] for _ in range(40)} == {0, 1, 2}
    refused(session, {"op": "observe", "obs": [0], "reward": {"left": 1}}, "invalid", "by member")
