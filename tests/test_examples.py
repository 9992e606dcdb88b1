"""The scripts in examples/ run, and its two algorithms get every loop, file and tool."""

import ast
import copy
import json
import runpy
from pathlib import Path

import gymnasium
import jax
import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_array_equal
from probes import DIAL, LINE, TWO, Noise, Table, assert_identical, lines, play, whole_state

import tolman
from examples.impala import Impala
from examples.munchausen_dqn import MunchausenDQN

SMALL = {"hidden": (16,), "num_envs": 2, "steps": 60, "eval_every": 30, "eval_episodes": 2}
OWN = {
    MunchausenDQN: SMALL | {"temperature": 0.05, "batch_size": 16, "warmup": 40, "train_every": 2},
    Impala: SMALL | {"passes": 2, "train_every": 16},
}
EXAMPLES = Path(__file__).parents[1] / "examples"
# A NamedTuple's, and PettingZoo's.
OTHERS_NAMES = "_replace", "_cumulative_rewards", "_was_dead_step", "_accumulate_rewards"
both = pytest.mark.parametrize("algorithm", list(OWN))


class Chain(Table):
    """Stopping pays 1 at once. Going on three times pays 4, and stopping on the way nothing."""

    def __init__(self):
        super().__init__([[(None, 1), (1, 0)], [(None, 0), (2, 0)], [(None, 0), (None, 4)]])


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda p: p.name)
def test_an_example_uses_only_public_names(path):
    nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
    imported = [each.name for n in nodes if isinstance(n, ast.Import) for each in n.names]
    imported += [n.module for n in nodes if isinstance(n, ast.ImportFrom)]
    assert {name for name in imported if name.startswith("tolman")} <= {"tolman"}
    for node in (node for node in nodes if isinstance(node, ast.Attribute)):
        assert node.attr in OTHERS_NAMES or not node.attr.startswith("_")
        assert getattr(node.value, "id", "") != "tolman" or node.attr in tolman.__all__


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "has_learnt"),
    [
        ("nim", lambda perfect, random: perfect == 1 and random > 0.8),
        ("from_logs", lambda planner, fitted: fitted > planner + 100),
        ("own_loop", lambda degrees: degrees < 0.5),
    ],
)
def test_a_script_learns(name, has_learnt, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    printed = capsys.readouterr().out.splitlines()
    assert has_learnt(*(float(line.rpartition(": ")[2]) for line in printed)), printed


@both
def test_it_learns_and_is_saved_reported_and_exported(algorithm, tmp_path, run):
    settings = OWN[algorithm] | {"steps": 3000, "eval_every": 1500}
    agent = tolman.train(Chain, algorithm=algorithm, out=tmp_path / "run", **settings)
    assert lines(tmp_path / "run", "evaluation")[-1]["mean"] == 4
    last = lines(tmp_path / "run", "learning")[-1]
    assert all(np.isfinite(last[f"{name}_mean"]) for name in algorithm.metrics)

    run("report", "run")
    assert algorithm.__name__ in (tmp_path / "run/report.html").read_text("utf-8")
    assert f"your own {algorithm.__name__}" in run("export", "run", status=2)
    assert "from Python" in run("train", "--config", "run/config.toml", status=2)

    loaded = tolman.load(tmp_path / "run", algorithm=algorithm)
    assert loaded.settings == agent.settings
    assert_identical(whole_state(loaded), whole_state(agent))
    tolman.export(loaded, tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    (actions,) = session.run(["action"], {"observation": np.float32([[0], [1], [2]])})
    assert actions.tolist() == [1, 1, 1]


@pytest.mark.slow
@both
def test_it_goes_on_exactly_in_the_users_loop_and_in_a_run(algorithm, tmp_path):
    agent, env = tolman.Agent(LINE, TWO, algorithm=algorithm, **OWN[algorithm]), Noise()
    obs, _ = play(agent, env, 25)
    twin = copy.deepcopy(agent)
    assert_array_equal(play(twin, copy.deepcopy(env), 30, obs)[1], play(agent, env, 30, obs)[1])
    assert_identical(whole_state(twin), whole_state(agent))

    first = tolman.train(Noise, algorithm=algorithm, out=tmp_path, **OWN[algorithm])
    with pytest.raises(tolman.SettingError, match="algorithm="):
        tolman.resume(tmp_path, env=Noise, steps=120)
    resumed = tolman.resume(tmp_path, env=Noise, steps=120, algorithm=algorithm)
    assert_identical(whole_state(resumed), whole_state(tolman.train(Noise, agent=first, steps=60)))
    assert (
        algorithm.__name__ in json.loads((tmp_path / "last/tolman.json").read_bytes())["algorithm"]
    )


@pytest.mark.long
@pytest.mark.parametrize(
    ("algorithm", "env", "settings", "bar"),
    [
        (MunchausenDQN, "tolman/CartPole-v0", {"steps": 50_000}, 150),
        (Impala, "tolman/CartPole-v0", {"steps": 100_000}, 300),
        (Impala, "Pendulum-v1", {"steps": 200_000, "gamma": 0.9}, -700),
    ],
)
def test_it_learns_a_real_task(algorithm, env, settings, bar):
    """Random play scores 22 on CartPole, which here runs in the compiled loop, and -1,260."""
    agent = tolman.train(env, algorithm=algorithm, eval_every=0, **settings)
    assert tolman.evaluate(agent, env, episodes=20, seed=1).mean > bar


@pytest.mark.slow
def test_other_spaces_and_switches_come_for_free():
    pictures = gymnasium.spaces.Dict(eye=gymnasium.spaces.Box(0, 255, (8, 8, 1), np.uint8), at=LINE)
    branches = gymnasium.spaces.MultiDiscrete([2, 3])
    for algorithm, env, changes in [
        (MunchausenDQN, Noise(LINE, branches), {"recurrent": True, "prioritized": True}),
        (Impala, Noise(pictures, DIAL), {}),
    ]:
        agent = tolman.train(env, algorithm=algorithm, **OWN[algorithm] | changes | {"num_envs": 1})
        assert np.any(np.hstack(jax.tree.leaves(agent.values(env.show()))))


@pytest.mark.cluster
@both
def test_it_trains_on_workers(algorithm):
    settings = OWN[algorithm] | {"steps": 4000, "eval_every": 0}
    agent = tolman.train(Chain, algorithm=algorithm, workers=2, **settings)
    assert tolman.evaluate(agent, Chain, episodes=2).mean == 4
