"""Experts from `.npy` layers, their recordings and predictors, and the apprentice's rewards."""

import json
import shutil

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose
from probes import TWO, network_of, plain, set_state, state_of, stored_rows

import tolman
from tolman.imitation.fitting import area_under_curve, fit_predictor
from tolman.imitation.recording import record

CATCH = ["tolman/Catch-v0", "--env-arg", "size=8"]
SMALL = {"convs": [(3, 4, 2), (4, 2, 1)], "hidden": (5,), "history": 2, "replay_size": 100}
SHAPES = {"l1": (3, 2, 4, 4), "l2": (4, 3, 2, 2), "l3": (5, 16), "q_value": (3, 5)}


def write_layers(folder, shapes):
    rng, layers = np.random.default_rng(0), []
    for name, shape in shapes.items():
        layers.append((rng.normal(size=shape) / np.sqrt(np.prod(shape[1:])), rng.random(shape[0])))
        for part, array in zip("Wb", layers[-1], strict=True):
            np.save(folder / f"{name}_{part}.npy", array)
    return layers


def forward(layers, strides, frames):
    """The original's network, in loops. `frames` is [channels, height, width], oldest first."""
    x = frames / 255
    for (weight, bias), stride in zip(layers, strides, strict=False):
        kernel = weight.shape[-1]
        side = (x.shape[1] - kernel) // stride + 1
        y = np.empty((len(weight), side, side))
        for i, j in np.ndindex(side, side):
            patch = x[:, i * stride :, j * stride :][:, :kernel, :kernel]
            y[:, i, j] = (weight * patch).sum((1, 2, 3)) + bias
        x = np.maximum(y, 0)
    (weight, bias), (last_weight, last_bias) = layers[len(strides) :]
    return last_weight @ np.maximum(weight @ x.ravel() + bias, 0) + last_bias


def test_imported_layers_give_what_numpy_does(run, tmp_path):
    layers = write_layers(tmp_path, SHAPES)
    settings = [word for name, value in SMALL.items() for word in ("--set", f"{name}={value}")]
    assert "tolman eval expert" in run("import-npy", ".", *CATCH, *settings, "--out", "expert")
    agent = tolman.load("expert")
    frames = np.random.default_rng(0).integers(256, size=(2, 8, 8), dtype=np.uint8)
    agent.act(frames[0, ..., None])
    assert_allclose(agent.values(frames[1, ..., None]), forward(layers, (2, 1), frames), atol=1e-5)


@pytest.mark.slow
def test_an_atari_expert_is_imported_recorded_and_imitated(run, tmp_path):
    shapes = {"l1": (32, 4, 8, 8), "l2": (64, 32, 4, 4), "l3": (64, 64, 3, 3), "l4": (512, 3136)}
    layers = write_layers(tmp_path, shapes | {"q_value": (3, 512)})
    run("import-npy", ".", "ALE/Pong-v5", "--set", "actions=0,3,4", "--out", "expert")
    frames = np.random.default_rng(0).integers(256, size=(4, 84, 84), dtype=np.uint8)
    assert_allclose(tolman.load("expert").values(frames), forward(layers, (4, 2, 1), frames), 1e-4)
    run("record", "expert", "--steps", "200", "--out", "recording")
    run("fit-predictor", "recording", "--updates", "2", "--size", "4", "--out", "predictor")
    apprentice = ["--preset", "imitation", "--set", "predictor=predictor", "--set", "eval_every=0"]
    run("train", "ALE/Pong-v5", *apprentice, "--steps", "120", "--out", "apprentice")
    assert tolman.load("apprentice").features(frames).shape == (3136,)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("l2_b.npy", None, "l2_b.npy: No such file"),
        ("l3_W.npy", np.ones((16, 5)), r"l3_W.npy has shape \[16, 5\], where .* \[5, 16\]"),
        ("q_value_b.npy", np.ones(6), "Set `actions`"),
        ("l1_b.npy", np.full(3, np.nan), "not finite"),
        ("l1_b.npy", np.array([{}] * 3), "not an array of numbers"),
    ],
)
def test_layers_that_do_not_fit_are_named(tmp_path, file, content, message):
    write_layers(tmp_path, SHAPES)
    (tmp_path / file).unlink()
    if content is not None:
        np.save(tmp_path / file, content)
    with pytest.raises(tolman.StorageError, match=message):
        tolman.train(
            CATCH[0], env_args={"size": 8}, preset="dqn-nature", pretrained=tmp_path, **SMALL
        )


def test_the_area_under_the_curve_counts_a_tie_as_a_half():
    assert area_under_curve(np.array([3, 1, 2]), np.array([2, 5])) == (1.5 + 3) / 6


class Corridor(gymnasium.Env):
    """Action 1 leads on and 0 stays. Places 3 and 6 pay 5 on arrival, and 6 is the end."""

    observation_space, action_space = spaces.Discrete(7), TWO

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return 0, {}

    def step(self, action):
        self.place += int(action)
        return self.place, 5.0 * (action and self.place % 3 == 0), self.place == 6, False, {}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """An expert that always goes on, its recording and its predictor."""
    folder = tmp_path_factory.mktemp("imitation")
    expert = tolman.Agent(Corridor.observation_space, TWO, **plain())
    state = state_of(expert)
    network_of(expert, state, "q").head.bias[:] = 0, 1
    set_state(expert, state)
    expert.save(folder / "expert")
    record(folder / "expert", Corridor, {}, folder / "recording", 300, 0)
    return folder, fit_predictor(folder / "recording", folder / "predictor", 16, 300, 0)


def test_the_error_separates_the_expert_from_random_play(made):
    _, fit = made
    assert fit.expert_error < fit.threshold < fit.random_error
    assert fit.auc > 0.7


def test_the_apprentice_keeps_real_rewards_and_earns_one_for_each_foreseen_step(made):
    agent = tolman.Agent(
        Corridor.observation_space, TWO, **plain(), predictor=made[0] / "predictor"
    )
    env = Corridor()
    agent.act(env.reset()[0])
    for action in (1, 0, 1, 1, 1, 1, 1):
        agent.observe(*env.step(action)[:3], action=action)
    rewards = stored_rows(agent)[0].reward[1:].tolist()
    assert rewards[:2] == [1, -1]
    assert rewards[3:] == [5, 1, 1, 5]  # a real reward resets the LSTM, which forgets the lapse


def test_both_rewards_are_logged_and_the_apprentice_needs_no_other_folder(made, tmp_path):
    shutil.copytree(made[0] / "predictor", tmp_path / "predictor")
    settings = plain(steps=60, num_envs=1, predictor=tmp_path / "predictor")
    tolman.train(Corridor(), out=tmp_path / "run", **settings)
    shutil.rmtree(tmp_path / "predictor")
    assert tolman.resume(tmp_path / "run", steps=200, env=Corridor()).steps == 200
    lines = map(json.loads, (tmp_path / "run" / "metrics.jsonl").read_text().splitlines())
    episodes = [line for line in lines if line["kind"] == "episode"]
    assert {line["return"] for line in episodes} == {10}
    assert {line["imitation_return"] for line in episodes if line["length"] == 6} == {4}
    assert {line["imitation_return"] < 4 for line in episodes if line["length"] > 6} == {True}


def test_each_folder_is_refused_where_another_kind_is_needed(made, run):
    expert, recording, predictor = (str(made[0] / n) for n in ("expert", "recording", "predictor"))
    apprentice = "train", *CATCH, "--preset", "imitation"
    for words, message in [
        (apprentice, "needs an expert"),
        ((*apprentice, "--set", f"predictor={recording}"), "saved recording, not the predictor"),
        ((*apprentice, "--set", f"predictor={predictor}"), "The encoder takes"),
        (("fit-predictor", expert, "--out", "new"), "saved agent, not the recording"),
        (("fit-predictor", recording, "--out", predictor), "already holds"),
        (("record", expert, "--out", "new"), "--env"),
    ]:
        assert message in run(*words, status=2)
