"""What is released keeps working: programs written against it, and the files that it stored.

`format-1/` was written by Tolman 0.1.0 and `format-2/` by 0.2.0, and `outputs.json` in each is what
its agents gave. Never write them again. A new format gets its own folder, and the old a migration.
"""

import json
import shutil
import zlib
from pathlib import Path
from typing import NamedTuple

import interface
import jax
import numpy as np
import optax
import pytest
from any_probes import Walker
from game_probes import Nim
from gymnasium import spaces
from numpy.testing import assert_allclose
from probes import Counter, assert_identical, lines, runtime_of, whole_state

import tolman
from examples.impala import Impala
from tolman.agent.checkpoints import get_arrays
from tolman.networks.resnet import ResNet
from tolman.settings.schema import Settings
from tolman.storage.baselines import read_baselines
from tolman.storage.files import read_json
from tolman.storage.run_folder import RunFolder
from tolman.stored_names import DECLARED, by_name, stored_as
from tolman.tools.sweep.search import Attempt

STORED = {version: Path(__file__).parent / f"format-{version}" for version in (1, 2)}
both_formats = pytest.mark.parametrize(
    "stored", list(STORED.values()), ids=["format 1", "format 2"]
)
AGENTS = ["dqn", "rainbow-convlstm", "td3", "ppo-lstm", "commnet", "imitation"]
NEWER_AGENTS = ["quantiles", "sac", "own", "hybrid", "iql", "qmix", "mappo", "impala", "novelty"]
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
    if isinstance(space, spaces.Text):
        return ["a b", "cab", "b c a"][step % 3]
    if isinstance(space, spaces.Sequence):
        return tuple(observation(space.feature_space, step + n) for n in range(step % 3))
    wave = np.sin(step + 1.7 * np.arange(np.prod(space.shape))).reshape(space.shape)
    return (127 + 127 * wave if space.dtype == np.uint8 else wave).astype(space.dtype)


def converse(agent, steps):
    """The values and the actions, as one list of numbers."""
    team = runtime_of(agent).spec.team

    def shown(step):
        if team is None:
            return observation(agent.observation_space, step)
        return {name: observation(space, step + len(name)) for name, space, _ in team.members}

    said = []
    for step in range(steps):
        said += [agent.values(shown(step)), agent.act(shown(step))]
        reward = step % 3 - 1 if team is None else dict.fromkeys(agent.members, step % 3)
        agent.observe(shown(step + 1), reward)
    return np.concatenate([np.ravel(each) for each in jax.tree.leaves(said)]).tolist()


def check_stored(stored, name, scratch, **own):
    expected = json.loads((stored / "outputs.json").read_bytes())[name]
    agent = tolman.load(shutil.copytree(stored / name, scratch), **own)
    assert [agent.steps, agent.epsilon, agent.learning] == pytest.approx(expected["state"])
    assert expected["settings"].items() <= json.loads(agent.settings.model_dump_json()).items()
    agent.save(scratch)  # over its old files
    assert_identical(whole_state(tolman.load(scratch, **own)), whole_state(agent))
    assert_names_are_declared(get_arrays(agent._collectors))
    agent.learning = False
    with jax.default_matmul_precision("highest"):
        assert_allclose(converse(agent, 4), expected["outputs"], rtol=1e-4, atol=1e-5)
    agent.learning = True
    updates = agent._runtime.get_state().updates
    assert np.isfinite(converse(agent, 9)).all()  # fewer than a new warm-up
    assert agent._runtime.get_state().updates > updates


def assert_names_are_declared(tree):
    def is_undeclared(node):
        return type(node).__module__.startswith("tolman") and type(node) not in DECLARED

    assert not any(map(is_undeclared, jax.tree.leaves(tree, is_leaf=is_undeclared)))


@pytest.mark.parametrize("name", AGENTS)
def test_a_stored_agent_gives_the_same_outputs_and_learns_on(name, tmp_path):
    for stored in STORED.values():  # in one test, since they share their compiled code
        check_stored(stored, name, tmp_path / stored.name)


@pytest.mark.slow
@pytest.mark.parametrize("name", NEWER_AGENTS)
def test_so_does_one_of_a_kind_that_format_2_brought(name, tmp_path):
    own = {"algorithm": Impala} if name == "own" else {}
    check_stored(STORED[2], name, tmp_path / name, **own)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "env"), [("game", Nim), ("fit", None), ("shown", Walker), ("tuned", Counter)]
)
def test_a_stored_run_of_a_newer_kind_goes_on_with_all_that_it_held(name, env, tmp_path):
    folder = shutil.copytree(STORED[2] / "folders" / name, tmp_path / name)
    expected, earlier = (
        json.loads((STORED[2] / "outputs.json").read_bytes())[f"folders/{name}"],
        lines(folder),
    )
    agent = tolman.load(folder)
    assert held_by(agent) == expected["held"]
    assert_allclose(converse(agent, 4), expected["outputs"], rtol=1e-4, atol=1e-5)
    own = {"optimizer": optax.adam(1e-3)} if agent.settings.optimizer == "custom" else {}
    assert tolman.resume(folder, env=env, steps=agent.steps + 20, **own).steps == agent.steps + 20
    kept = [line for line in earlier if line["kind"] in ("episode", "learning")]
    assert [line for line in lines(folder) if line in kept] == kept


def held_by(agent):
    runtime = runtime_of(agent)
    cursors = runtime.buffer.status.cursors.tolist()
    return [agent.steps, len(runtime.past_selves), runtime.data_streams, cursors]


def test_format_1s_ddpg_does_not_cut_its_returns_at_noise():
    assert not tolman.load(STORED[1] / "td3", replay=False).settings.noise_cuts


def test_a_preset_as_0_1_0_listed_it_trains_as_it_did(run, caplog):
    config = str(STORED[1] / "td3.toml")
    run("train", "Pendulum-v1", "--config", config, "--steps", "8", "--out", "r")
    assert not tolman.load("r").settings.noise_cuts
    assert "no effect" not in caplog.text


def test_stored_baselines_and_a_stored_search_are_read():
    assert read_baselines(RunFolder(STORED[2] / "folders/tuned"))["random"].mean == 10
    (attempt,) = read_json(STORED[2] / "search.json", list[Attempt])
    assert (attempt.variant, attempt.evaluations) == ({"gamma": 0.9}, [1, 2])


def test_a_stored_name_outlives_its_attribute():
    @stored_as("old", "")
    class Renamed(NamedTuple):
        new: int
        inner: dict

    assert by_name({"a": [Renamed(1, {"b": 2})]}) == {"a.0.old": 1, "a.0.b": 2}


def test_a_stored_run_and_sweep_go_on(run, tmp_path, caplog):
    for stored in STORED.values():
        sweep, again = shutil.copytree(stored / "sweep", tmp_path / stored.name), f"{stored.name}-2"
        folder = sweep / "defaults/seed-0"
        score = json.loads((folder / "score.json").read_bytes())["mean"]
        assert f"{score:.5g}" in run("sweep", *SWEEP, "--out", str(sweep))
        assert [tolman.load(folder / part).steps for part in ("previous", "best")] == [0, 60]
        earlier = lines(folder)
        run("resume", str(folder), "--steps", "100")
        assert lines(folder)[: len(earlier)] == earlier
        assert tolman.load(folder / "previous").steps < tolman.load(folder).steps == 100
        run("report", str(folder))
        run("train", "--config", str(sweep / "best.toml"), "--out", again)
        assert tolman.load(again).settings == tolman.load(folder).settings
    assert "Tolman 0.1.0 began this sweep" in caplog.text


@both_formats
def test_a_stored_recording_and_predictor_are_used(run, stored):
    recording = str(stored / "recording")
    assert "AUC" in run("fit-predictor", recording, "--size", "2", "--updates", "1", "--out", "p")
    earlier = tolman.load(stored / "imitation")
    earlier.reset()
    pair = earlier.observation_space, earlier.action_space
    fresh = tolman.Agent(*pair, preset="imitation", predictor=stored / "predictor", replay_size=100)
    seen = observation(pair[0], 0)
    assert_allclose(fresh.features(seen), earlier.features(seen), atol=1e-5)


def test_a_resnet_keeps_the_names_of_its_arrays():
    """It is too large to store here."""
    arrays = by_name(ResNet(3, Settings(network="resnet18"), np.random.default_rng(0)))
    outline = str(sorted((name, array.shape) for name, array in arrays.items()))
    assert zlib.crc32(outline.encode()) == 0x32844678
