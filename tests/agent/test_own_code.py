import json
from pathlib import Path

import onnx
import optax
import pytest
from probes import LINE, TWO, Shop, assert_identical, plain, whole_state

import tolman

MINE = """
import equinox as eqx, optax, tolman

def network(key):
    return eqx.nn.MLP(4, 8, 8, 1, key=key)

class Mine(tolman.QLearning):
    class Settings(tolman.QLearning.Settings):
        taste: int = 0

optimizer = optax.lamb(1e-3)
"""


def test_own_parts_are_named_in_every_command(run):
    Path("mine.py").write_text(MINE)
    parts = ["--network", "mine.py:network", "--algorithm", "mine.py:Mine"]
    own = [*parts, "--optimizer", "mine.py:optimizer"]
    printed = run("train", "CartPole-v1", "--steps", "120", "--out", "r", "--set", "taste=2", *own)
    assert f"tolman export r {' '.join(parts)}" in printed
    assert "--network file.py:name" in run("eval", "r", status=2)
    run("eval", "r", "--episodes", "2", *parts)
    run("export", "r", *parts)
    run("watch", "r", "--steps", "2", *parts)
    assert "--optimizer" in run("resume", "r", "--steps", "150", *parts, status=2)
    assert "150 steps" in run("resume", "r", "--steps", "150", *own)


def test_a_config_never_chooses_code(run):
    Path("mine.py").write_text("open('ran', 'w').close()")
    Path("c.toml").write_text('env = "CartPole-v1"\nnetwork = "mine.py:network"')
    assert "never runs" in run("train", "--config", "c.toml", status=2)
    assert not Path("ran").exists()


def test_an_optax_optimiser_is_the_one_that_steps_and_its_state_is_saved(tmp_path):
    settings = plain(steps=60, optimizer=optax.sgd(optax.linear_schedule(0.1, 0, 15), momentum=0.5))
    first = tolman.train(Shop, out=tmp_path, **settings)
    resumed = tolman.resume(tmp_path, env=Shop, steps=120, optimizer=settings["optimizer"])
    assert_identical(whole_state(resumed), whole_state(tolman.train(Shop, agent=first, steps=60)))
    tolman.load(tmp_path).save(bare := tmp_path.with_name("without_state"))
    tolman.load(bare, optimizer=settings["optimizer"])
    before = first.get_weights()
    assert before["q.head.bias"].any()
    tolman.train(Shop, agent=first, steps=60)  # the schedule has come to 0
    assert_identical(first.get_weights().values(), before.values())


def test_a_schedule_as_the_learning_rate():
    still = tolman.train(Shop, **plain(steps=60, learning_rate=optax.constant_schedule(0.0)))
    assert not still.get_weights()["q.head.bias"].any()
    with pytest.raises(tolman.SettingError, match=r"optax\.adamw"):
        tolman.Agent(LINE, TWO, optimizer=optax.adam)


@pytest.mark.parametrize(
    ("activation", "of_minus_one"),
    [
        ("tanh", -0.7616),
        ("elu", -0.6321),
        ("gelu", -0.1588),
        ("silu", -0.2689),
        ("leaky_relu", -0.01),
    ],
)
def test_an_activation_is_used_and_exported(activation, of_minus_one, tmp_path):
    agent = tolman.Agent(LINE, TWO, **plain(hidden=1, activation=activation))
    agent.set_weights({"q.encoder.dense.0.weight": [[1]], "q.head.weight": [[1], [0]]})
    assert agent.values([-1])[0] == pytest.approx(of_minus_one, abs=1e-4)
    tolman.export(agent, tmp_path / "policy.onnx")  # which checks it


def test_an_export_describes_its_spaces_and_a_missing_mask_is_hard_to_miss(run):
    Path("masked.py").write_text(
        "from gymnasium.envs.classic_control import CartPoleEnv\n"
        "class Masked(CartPoleEnv):\n  action_masks = [False, True]\n"
    )
    assert "tolman export r --mask" in run("train", "masked.py:Masked", "--steps=30", "--out=r")
    assert run("export", "r").endswith("tolman export r --mask\n")
    notes = {each.key: json.loads(each.value) for each in onnx.load("r/policy.onnx").metadata_props}
    assert (notes["lacks_mask"], notes["action_space"]["n"]) == (True, 2)
    assert "WARNING" not in run("export", "r", "--mask")


@pytest.mark.parametrize(
    ("preset", "theirs", "ours"),
    [
        ("ppo", "ent_coef", "entropy_weight"),
        ("sac", "ent_coef", "temperature"),
        ("dqn", "buffer_size", "replay_size"),
    ],
)
def test_stable_baselines_names_are_translated(preset, theirs, ours):
    with pytest.raises(tolman.SettingError, match=f"name for '{ours}'\\."):
        tolman.Agent(LINE, TWO, preset=preset, **{theirs: 1})


def test_the_version(run):
    assert run("--version") == f"tolman {tolman.__version__}\n"
