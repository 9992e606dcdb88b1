"""What is released keeps working: programs written against it, and the files that it stored.

`format-1/` was written by Tolman 0.1.0, and `outputs.json` there is what its agents gave. Never
write them again. A new format gets a folder of its own, and the old ones a migration.
"""

import json
import shutil
import zlib
from pathlib import Path

import interface
import jax
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose
from probes import lines

import tolman
from tolman.maths.trees import by_name
from tolman.networks.resnet import ResNet
from tolman.settings.schema import Settings

STORED = Path(__file__).parent / "format-1"
AGENTS = ["dqn", "rainbow-convlstm", "td3", "ppo-lstm", "commnet", "imitation"]
SWEEP = ["CartPole-v1", "--steps", "60", "--seeds", "1", "--episodes", "2", "--set", "hidden=4"]


def test_nothing_released_has_gone_or_changed():
    assert sorted(interface.recorded() - interface.present()) == []


def test_nothing_is_public_by_accident():
    """If these are meant to last, record them: python tests/interface.py"""
    assert sorted(interface.present() - interface.recorded()) == []


def observation(space, step):
    """Without random numbers, whose streams NumPy may change."""
    if isinstance(space, spaces.Dict):
        return {key: observation(part, step) for key, part in space.items()}
    if isinstance(space, spaces.Discrete):
        return int(space.start + step % space.n)
    wave = np.sin(step + 1.7 * np.arange(np.prod(space.shape))).reshape(space.shape)
    return (127 + 127 * wave if space.dtype == np.uint8 else wave).astype(space.dtype)


def converse(agent, steps):
    """The values and the actions, as one list of numbers."""

    def shown(step):
        if agent.members is None:
            return observation(agent.observation_space, step)
        return {n: observation(agent.observation_space, step + len(n)) for n in agent.members}

    said = []
    for step in range(steps):
        said += [agent.values(shown(step)), agent.act(shown(step))]
        reward = step % 3 - 1 if agent.members is None else dict.fromkeys(agent.members, step % 3)
        agent.observe(shown(step + 1), reward)
    return np.concatenate([np.ravel(each) for each in jax.tree.leaves(said)]).tolist()


@pytest.mark.parametrize("name", AGENTS)
def test_an_agent_of_format_1_gives_the_same_outputs_and_learns_on(name):
    expected = json.loads((STORED / "outputs.json").read_bytes())[name]
    agent = tolman.load(STORED / name)
    assert [agent.steps, agent.epsilon, agent.learning] == pytest.approx(expected["state"])
    assert expected["settings"].items() <= json.loads(agent.settings.model_dump_json()).items()
    agent.learning = False
    with jax.default_matmul_precision("highest"):
        assert_allclose(converse(agent, 4), expected["outputs"], rtol=1e-4, atol=1e-5)
    agent.learning = True
    updates = agent._runtime.get_state().updates
    assert np.isfinite(converse(agent, 9)).all()  # fewer than a new warm-up
    assert agent._runtime.get_state().updates > updates


def test_a_run_and_a_sweep_of_format_1_go_on(run, tmp_path):
    shutil.copytree(STORED / "sweep", tmp_path / "sweep")
    folder = "sweep/defaults/seed-0"
    score = json.loads((tmp_path / folder / "score.json").read_bytes())["mean"]
    assert f"{score:.5g}" in run("sweep", *SWEEP, "--out", "sweep")
    assert [tolman.load(f"{folder}/{part}").steps for part in ("previous", "best")] == [0, 60]
    earlier = lines(tmp_path / folder)
    run("resume", folder, "--steps", "100")
    assert lines(tmp_path / folder)[: len(earlier)] == earlier
    assert tolman.load(folder).steps == 100
    run("report", folder)
    run("train", "--config", "sweep/best.toml", "--out", "again")
    assert tolman.load("again").settings == tolman.load(folder).settings


def test_a_recording_and_a_predictor_of_format_1_are_used(run):
    recording = str(STORED / "recording")
    assert "AUC" in run("fit-predictor", recording, "--size", "2", "--updates", "1", "--out", "p")
    earlier = tolman.load(STORED / "imitation")
    earlier.reset()
    pair = earlier.observation_space, earlier.action_space
    fresh = tolman.Agent(*pair, preset="imitation", predictor=STORED / "predictor", replay_size=100)
    seen = observation(pair[0], 0)
    assert_allclose(fresh.features(seen), earlier.features(seen), atol=1e-5)


def test_a_resnet_keeps_the_names_of_its_arrays():
    """It is too large to store here."""
    arrays = by_name(ResNet(3, Settings(network="resnet18"), np.random.default_rng(0)))
    outline = str(sorted((name, array.shape) for name, array in arrays.items()))
    assert zlib.crc32(outline.encode()) == 0x32844678
