import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from probes import DIAL, LINE, TWO, Noise, Shop, bare, plain

import tolman
from examples.inventory import Inventory
from tolman.tools.serve import server

THREE = spaces.Discrete(3, start=5)


def leaning(actions=THREE, odds=(1, 2, 5)):
    agent = tolman.Agent(LINE, actions, **bare("ppo"))
    agent.set_weights({"policy.policy_head.bias": np.log(odds)})
    agent.learning = False
    return agent


def test_samples_follow_the_probabilities():
    agent, obs = leaning(), np.zeros((4000, 1), np.float32)
    assert agent.probabilities(obs[0]) == pytest.approx([1 / 8, 2 / 8, 5 / 8])
    assert agent.probabilities(obs[0], mask=[1, 1, 0]) == pytest.approx([1 / 3, 2 / 3, 0])
    assert {agent.act(obs[0]) for _ in range(50)} == {7} == set(agent.predict(obs))
    assert {agent.act(obs[0], sample=True, mask=[1, 1, 0]) for _ in range(50)} == {5, 6}
    shares = np.bincount(agent.predict(obs, sample=True) - 5) / len(obs)
    assert shares == pytest.approx([1 / 8, 2 / 8, 5 / 8], abs=0.03)


def test_probabilities_are_those_of_the_space():
    assert leaning(odds=(1, 3), actions=TWO).probabilities([0]) == pytest.approx([0.25, 0.75])
    first, second = leaning(spaces.MultiDiscrete([2, 3]), (1, 1, 9, 1, 1, 2)).probabilities([0])
    assert [*first, *second] == pytest.approx([0.5, 0.5, 0.25, 0.25, 0.5])
    greedy = tolman.Agent(LINE, THREE, **plain(actions=[7, 5], epsilon_frozen=0.2))
    assert greedy.probabilities([0]) == pytest.approx([0.1, 0, 0.9])
    with pytest.raises(tolman.UsageError, match="discrete"):
        tolman.Agent(LINE, DIAL, **bare("ppo")).probabilities([0])


@pytest.mark.parametrize("count", [0, 1, 5])
def test_a_batch_of_any_size_gets_what_each_would(count):
    space = spaces.Dict(a=LINE, b=TWO)
    agent = tolman.train(lambda: Noise(space), **plain(steps=100))
    each = [{"a": np.float32([3 * n - 6]), "b": n % 2} for n in range(count)]
    stacked = {key: np.array([obs[key] for obs in each]) for key in "ab"}
    wanted = [agent.act(obs) for obs in each]
    assert agent.predict(each).tolist() == agent.predict(stacked).tolist() == wanted
    assert agent.predict_probabilities(each).argmax(1).tolist() == wanted
    assert agent.predict(each, mask=[[0, 1]] * count).tolist() == [1] * count


def test_what_is_no_batch_and_an_agent_with_a_memory_are_refused():
    with pytest.raises(tolman.EnvError, match="list of observations"):
        leaning().predict(np.float32(1))
    with pytest.raises(tolman.UsageError, match="follow its episodes"):
        tolman.Agent(LINE, TWO, **plain(history=2)).predict([[0]])


def test_weights_are_copies_and_a_bad_one_changes_none():
    agent = tolman.Agent(LINE, TWO, **plain())
    agent.get_weights()["q.head.bias"][:] = 9
    with pytest.raises(tolman.UsageError, match=r"shape \(2, 8\)"):
        agent.set_weights({"q.head.bias": [1, 2], "q.head.weight": [1]})
    assert agent.values([0]).tolist() == [0, 0]
    agent.set_weights({"q.head.bias": [1, 2]})
    assert agent.values([0]).tolist() == [1, 2]


def test_a_run_is_served_frozen_and_left_as_it_is(tmp_path):
    tolman.train(Shop, out=tmp_path, **plain(steps=300))
    files = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    requests = [
        {"op": "act", "obs": [0], "sample": True},
        {"op": "probabilities", "obs": [0]},
        {"op": "predict", "obs": [[0], [1]], "mask": [None, [1, 0]], "probabilities": True},
        {"op": "predict", "obs": [[0], "x"]},
    ]
    sent, replies = "".join(json.dumps(each) + "\n" for each in requests), io.BytesIO()
    assert server.serve(io.BytesIO(sent.encode()), replies, tmp_path, best=True) == 0
    *good, bad = map(json.loads, replies.getvalue().splitlines())
    assert good == [
        {"ok": True, "action": 1},
        {"ok": True, "probabilities": [0, 1]},
        {"ok": True, "actions": [1, 0], "probabilities": [[0, 1], [1, 0]]},
    ]
    assert "entry 1" in bad["message"]
    assert files == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}


@pytest.mark.slow
def test_the_example_client(tmp_path):
    agent = tolman.train(Inventory, out=tmp_path, steps=500)
    client = Path(__file__).parents[2] / "examples/client.py"
    printed = subprocess.check_output([sys.executable, client, tmp_path], text=True)
    assert f"Order: {agent.act({'on_hand': [5], 'on_order': [5, 5, 5]})}\n" in printed


def test_each_frozen_copy_draws_for_itself_and_a_seed_fixes_them_all():
    def draws():
        agent, obs = leaning(), np.float32([0])
        agents = agent, (first := agent.frozen_copy()), agent.frozen_copy(), first.frozen_copy()
        acted = [tuple(each.act(obs, sample=True) for _ in range(30)) for each in agents]
        return acted + [tuple(each.predict([obs] * 30, sample=True)) for each in agents]

    assert len(set(found := draws())) == 8
    assert draws() == found


def test_the_name_of_the_scores_is_only_a_label():
    class Renamed(tolman.PolicyGradient):
        score_name = "chance"

    agent = tolman.Agent(LINE, TWO, algorithm=Renamed, **bare("ppo"))
    assert agent.probabilities(np.float32([0])) == pytest.approx([0.5, 0.5], abs=0.1)
