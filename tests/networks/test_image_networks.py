"""The ResNets, IMPALA's network and the convolutional LSTM."""

import jax
import numpy as np
import pytest
import safetensors.numpy
from gymnasium import spaces
from numpy.testing import assert_allclose
from probes import runtime_of, state_of

import tolman
from benchmarks.tasks import Drift
from tolman.networks.conv_lstm import ConvLSTM
from tolman.networks.impala import Impala, stages_for
from tolman.networks.layers import Init
from tolman.networks.resnet import ResNet
from tolman.settings.schema import Settings

RGB = spaces.Box(0, 255, (32, 32, 3), np.uint8)
FOUR = spaces.Discrete(4)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def correlate(x, layer):
    windows = np.lib.stride_tricks.sliding_window_view(x, layer.weight.shape[2:], (1, 2))
    return np.einsum("chwij,ocij->ohw", windows, layer.weight) + layer.bias[:, None, None]


def test_the_conv_lstm_takes_its_frames_one_by_one():
    rng = np.random.default_rng(0)
    lstm = ConvLSTM(4 * 2, 4, (3, 2, 1), Init(2), rng)
    frames = rng.standard_normal((4, 2, 5, 5), np.float32)
    output = cell = np.zeros((3, 4, 4))
    for frame in frames:
        around = np.pad(output, [(0, 0), (1, 1), (1, 1)])
        gates = correlate(frame, lstm.entry) + correlate(around, lstm.feedback)
        entering, forgetting, showing, new = np.split(gates, 4)
        cell = sigmoid(forgetting) * cell + sigmoid(entering) * np.tanh(new)
        output = sigmoid(showing) * np.tanh(cell)
    found = jax.jit(ConvLSTM.__call__)(lstm, frames.reshape(8, 5, 5, 1))
    assert_allclose(found[..., 0], output, atol=1e-5)


def test_an_impala_stage_convolves_pools_and_adds_two_residuals():
    rng = np.random.default_rng(0)
    impala = Impala(2, [(3, 3, 1)], Init(2), False, rng)
    picture, (stage,) = rng.standard_normal((2, 7, 6), np.float32), impala.stages

    def same(x, layer):
        return correlate(np.pad(x, [(0, 0), (1, 1), (1, 1)]), layer)

    wide = np.pad(same(picture, stage.entry), [(0, 0), (1, 1), (1, 1)], "edge")
    x = np.lib.stride_tricks.sliding_window_view(wide, (3, 3), (1, 2)).max((3, 4))[:, ::2, ::2]
    for first, second in stage.blocks:
        x = x + same(same(x.clip(0), first).clip(0), second)
    found = jax.jit(Impala.__call__)(impala, picture[..., None])
    assert impala.output_shape((7, 6)) == (4, 3, 3)
    assert_allclose(found[..., 0], x.clip(0), atol=1e-4)


@pytest.mark.parametrize(("side", "left"), [(10, 5), (42, 11), (84, 11), (128, 11)])
def test_impala_leaves_about_as_many_positions_of_any_picture(side, left):
    impala = Impala(4, stages_for((side, side)), Init(2), False, np.random.default_rng(0))
    assert impala.output_shape((side, side)) == (left, left, 32)


def test_resnet_152_keeps_its_activations_in_range():
    rng = np.random.default_rng(0)
    resnet = ResNet(3, Settings(network="resnet152"), rng)
    assert sum(array.size for array in jax.tree.leaves(resnet)) == 58_143_808
    for stage in resnet.stages:  # as after long training: every residual branch speaks
        stage.first.branch[-1].gain[:] = stage.rest.branch[-1].gain[:] = 1
    features = jax.jit(ResNet.__call__)(resnet, rng.random((3, 8, 8, 1), np.float32))
    assert features.shape == (2048, 1, 1, 1)
    assert 0.3 < features.std() < 10


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (None, "not a safetensors file"),
        ({"layer1.0.conv1.weight": np.ones(1)}, r"its stages have \[1, 0, 0, 0\] blocks"),
        (
            {f"layer{s}.{b}.conv1.weight": np.ones(1) for s in (1, 2, 3, 4) for b in (0, 1)},
            "no fitting 'bn1.running_var'",
        ),
    ],
)
def test_weights_that_are_no_resnet_are_refused(tmp_path, arrays, message):
    file = tmp_path / "model.safetensors"
    with pytest.raises(tolman.StorageError, match="does not exist"):
        tolman.Agent(RGB, FOUR, encoder=file)
    file.write_bytes(b"text" if arrays is None else safetensors.numpy.save(arrays))
    with pytest.raises(tolman.TolmanError, match=message):
        tolman.Agent(RGB, FOUR, pretrained=file)


@pytest.mark.slow
@pytest.mark.pretrained
@pytest.mark.filterwarnings("ignore:::timm", "ignore:::torch")
@pytest.mark.parametrize(
    ("name", "side", "is_local"),
    [("resnet18.a1_in1k", 224, False), ("resnet50.a1_in1k", 75, False), ("resnet152", 40, True)],
)
def test_a_resnet_matches_timms(name, side, is_local, tmp_path):
    import timm
    import torch

    torch.manual_seed(0)
    model, source = timm.create_model(name, pretrained=not is_local).eval(), f"timm/{name}"
    if is_local:
        arrays = model.state_dict()
        for key in (key for key in arrays if key.endswith("bn3.weight")):
            arrays[key].fill_(0.1)  # timm starts them at 0, which would hide the blocks
        source = tmp_path / "mine.safetensors"
        safetensors.numpy.save_file({key: a.numpy() for key, a in arrays.items()}, source)
    space = spaces.Box(0, 255, (side, side, 3), np.uint8, seed=0)
    picture, config = space.sample(), model.pretrained_cfg
    scaled = torch.tensor((picture / 255 - config["mean"]) / config["std"], dtype=torch.float32)
    with torch.no_grad():
        expected = model.forward_features(scaled.permute(2, 0, 1)[None]).mean((0, 2, 3)).numpy()
    assert expected.max() > 0.1

    plan = {"frame_size": (), "resnet_grid": 1, "replay_size": 100}
    frozen = tolman.Agent(space, FOUR, preset="features", encoder=source, **plan)
    assert_allclose(frozen.features(picture), expected, atol=1e-4, rtol=0)
    agent = tolman.Agent(space, FOUR, preset="resnet", pretrained=source, **plan)
    network = runtime_of(agent).core.models["q"].target(state_of(agent))
    found = jax.jit(lambda network, x: network.encoder([x]).x)(network, picture[None] / 255)
    assert_allclose(found[:, 0], expected, atol=1e-4, rtol=0)


@pytest.mark.long
def test_resnet_152_takes_updates_with_a_falling_loss():
    rng = np.random.default_rng(0)
    agent = tolman.Agent(RGB, FOUR, preset="resnet", replay_size=100)
    pictures = rng.integers(256, size=(8, *RGB.shape), dtype=np.uint8)
    batch = pictures, np.arange(8) % 4, rng.choice([-1, 1], 8), pictures, np.ones(8, bool)
    losses = [agent.learn(*batch) for _ in range(20)]
    assert losses[-1] < losses[0] / 2


@pytest.mark.long
def test_convlstm_learns_what_no_single_frame_shows():
    agent = tolman.train(Drift, preset="convlstm", steps=10_000, epsilon_frozen=0)
    assert tolman.evaluate(agent, Drift).mean > 0.7
