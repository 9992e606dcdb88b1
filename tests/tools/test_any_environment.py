"""Nested actions, goals, text, grids and sets, in each tool."""

import pytest
from any_probes import MIXED
from gymnasium import spaces
from serve_probes import ask, declared, refused

from tolman.tools.serve.values import reader_for

SMALL = "--set", "hidden=8", "--set", "num_envs=2"


@pytest.mark.slow
def test_the_commands_take_any_spaces(run, tmp_path):
    env = "any_probes:Sampled"
    assert "Preset: sac" in run("check", env, *SMALL)
    run("train", env, "--steps", "120", "--out", "run", *SMALL)
    assert "Score" in run("eval", "run", "--env", env, "--episodes", "2", "--csv", "steps.csv")
    assert "action.how.0" in (tmp_path / "steps.csv").read_text()
    run("watch", "run", "--env", env, "--out", "film.gif")
    assert (tmp_path / "film.gif").stat().st_size > 1000


@pytest.mark.slow
def test_success_leads_in_the_display_the_score_and_the_report(run, tmp_path):
    env = "benchmarks.tasks:BitFlip"
    shown = run("train", env, "--env-arg", "bits=3", "--steps", "300", "--out", "run", *SMALL)
    assert "of 300  success rate" in shown
    assert "Final policy: success rate" in shown
    assert run("eval", "run", "--env", env, "--episodes", "5").startswith("Success rate: ")
    run("report", "run")
    assert "<th>Policy</th><th>Success rate</th>" in (tmp_path / "run" / "report.html").read_text()


def test_a_client_can_declare_and_use_them():
    things = {"type": "Sequence", "space": {"type": "Box", "shape": [2]}, "stack": True}
    seen = {
        "things": things,
        "note": {"type": "Text", "max_length": 9},
        "mission": {"type": "AnyText"},
    }
    how = {
        "type": "Tuple",
        "spaces": [{"type": "Discrete", "n": 3, "start": 1}, {"type": "MultiBinary", "n": 1}],
    }
    parts = {"amount": {"type": "Box", "shape": [2], "low": 0, "high": 10}, "how": how}
    session = declared(
        observation_space={"type": "Dict", "spaces": seen},
        action_space={"type": "Dict", "spaces": parts},
        settings={"hidden": [8]},
    )
    obs, mask = {"things": [[1, 2]], "note": "a b", "mission": "go"}, {"how": [[0, 1, 0], None]}
    action = ask(session, {"op": "act", "obs": obs, "mask": mask})["action"]
    assert MIXED.contains(reader_for(MIXED, "")(action) | {"how": (2, action["how"][1])})
    assert action["how"][0] == 2
    ask(session, {"op": "observe", "reward": 1, "action": action, "obs": obs | {"things": []}})
    request = {"op": "predict", "obs": [obs] * 2, "mask": [mask] * 2, "probabilities": True}
    reply = ask(session, request)
    assert [each["how"][0] for each in reply["actions"]] == [2, 2]
    assert reply["probabilities"][1] == {"amount": None, "how": [[0, 1, 0], [[0.5, 0.5]]]}
    refused(session, {"op": "act", "obs": obs | {"note": 5}}, "invalid", "must be text")
    refused(session, {"op": "act", "obs": obs | {"things": 5}}, "invalid", "array of entities")
    assert isinstance(session.served.agent.observation_space["note"], spaces.Text)
