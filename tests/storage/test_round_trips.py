"""What is written comes back as it was, by any route."""

import subprocess
import sys

import equinox as eqx
import filelock
import jax
import jax.numpy as jnp
import pytest
from probes import LINE, TWO, Counter, assert_identical, plain, whole_state
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

import tolman
from tolman.presets.run_config import RunConfig


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_weights_of_any_precision(dtype, tmp_path):
    network = eqx.nn.Linear(1, 4, dtype=dtype, key=jax.random.key(0))
    agent = tolman.train(Counter, network=network, **plain(steps=17, warmup=17))
    agent.save(tmp_path)
    assert_identical(whole_state(tolman.load(tmp_path, network=network)), whole_state(agent))


@pytest.mark.parametrize("value", [{"python": "1"}, {"python": "..."}, {"a": {"python": "1"}}])
def test_an_environments_argument_that_looks_like_ours(value, tmp_path):
    (path := tmp_path / "config.toml").write_text(RunConfig(env_args={"x": value}).to_toml())
    assert RunConfig.read(path).env_args == {"x": value}


def test_tensorboard_has_every_episode(tmp_path):
    tolman.train(Counter, out=tmp_path, **plain(steps=60, eval_every=0))
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Tensors("episode/return")
    assert [event.step for event in events] == [6 * n + k for n in range(1, 11) for k in (-1, 0)]


def test_a_folder_that_a_server_holds_is_not_saved_to(tmp_path):
    agent = tolman.Agent(LINE, TWO, **plain())
    with filelock.FileLock(tmp_path / ".lock"), pytest.raises(tolman.StorageError, match="Another"):
        agent.save(tmp_path)
    agent.save(tmp_path)


IN_64_BITS = """
import sys, gymnasium, jax, numpy as np, tolman
jax.config.update("jax_enable_x64", True)
env, preset, folder = sys.argv[1:]
agent = tolman.train(env, agent=tolman.load(folder + "/32"), steps=300, out=folder + "/64")
tolman.train(env, preset=preset, steps=300, hidden=8, eval_every=0).save(folder + "/fresh")
tolman.evaluate(tolman.load(folder + "/64"), env, episodes=1)
if agent.members is None:
    tolman.export(agent, folder + "/policy.onnx")
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "preset"),
    [
        ("CartPole-v1", "rainbow"),
        ("tolman/CartPole-v0", "ppo"),
        ("tolman/Hover-v0", "sac"),
        ("tolman/Skirmish-v0", "commnet"),
    ],
)
def test_files_move_between_32_and_64_bit_mode(env, preset, tmp_path):
    tolman.train(env, preset=preset, steps=300, hidden=8, eval_every=0).save(tmp_path / "32")
    subprocess.run([sys.executable, "-c", IN_64_BITS, env, preset, tmp_path], check=True)
    assert [tolman.load(tmp_path / name).steps for name in ("64", "fresh")] == [600, 300]
