import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
from any_probes import MIXED, RICH
from gymnasium import spaces
from probes import TWO, scrambled, set_state, slow

import tolman
from tolman.tools.export import rules

FOUR = spaces.Box(-3, 3, (4,), np.float32)
PICTURE = spaces.Box(0, 255, (3, 20, 24), np.uint8)
LEVERS = spaces.Box(np.float32([-2, 10]), np.float32([6, 11]))
NESTED = spaces.Dict(
    place=spaces.Discrete(5, start=2),
    parts=spaces.Tuple((spaces.MultiBinary(3), spaces.Box(-1, 1, (2, 2), np.float64))),
    action_mask=spaces.MultiBinary(4),
)
CASES = {
    "dueling": (FOUR, spaces.Discrete(5, start=-1), {"actions": (3, -1, 1)}),
    "distributional": slow(FOUR, spaces.MultiDiscrete([2, 3]), {"preset": "rainbow"}),
    "convolutional": (
        PICTURE,
        spaces.Discrete(3),
        {"frame_size": 12, "grey": True, "crop": "1,0,2,0"},
    ),
    "continuous": (FOUR, LEVERS, {"history": 2, "past_actions": "plain"}),
    "deterministic": slow(FOUR, LEVERS, {"preset": "td3"}),
    "discrete sac": slow(NESTED, spaces.Discrete(4), {"preset": "sac", "recurrent": True}),
    "lstm": (NESTED, spaces.Discrete(4), {"recurrent": True}),
    "continuous lstm": slow(FOUR, LEVERS, {"preset": "ppo", "recurrent": True}),
    "policy": (FOUR, spaces.Discrete(3), {"preset": "a2c"}),
    "depth": (spaces.Box(0, 60_000, (8, 8, 1), np.uint16), TWO, {"history": 2}),
    "embedding": (spaces.MultiDiscrete([10**6, 3]), spaces.Discrete(3), {"history": 2}),
    "convlstm": slow(PICTURE, TWO, {"preset": "convlstm"}),
    "impala": slow(PICTURE, TWO, {"network": "impala", "convs": [(4, 3, 1)]}),
    "resnet": slow(PICTURE, TWO, {"preset": "resnet", "network": "resnet18"}),
}


@pytest.mark.parametrize("settings", [{}, slow({"preset": "ppo", "recurrent": True})])
def test_nested_actions_have_an_output_for_each_part(settings, tmp_path):
    agent = made(RICH, MIXED, max_entities=40, **settings)
    ports = tolman.export(agent, tmp_path / "policy.onnx", mask=True)  # which compares the two
    inputs, outputs = ({port.name: port.shape for port in each} for each in ports.values())
    assert (inputs["observation.note.words"], inputs["observation.things"]) == ((256,), (40, 5))
    assert [*outputs][:4] == ["action.amount", "action.how.0", "action.how.1", "scores"]


def made(observations, actions, /, **settings):
    """Far from fresh: random weights, and running statistics that are not the identity."""
    small = {"steps": 1000, "hidden": 8, "epsilon_frozen": 0}
    agent = tolman.Agent(observations, actions, **small | settings)
    state, agent.learning = scrambled(agent), False
    for array in jax.tree.leaves(state.normalizer):
        array += 0.5 if array.ndim == 1 else 100
    set_state(agent, state)
    return agent


def feed(session, obs, state):
    def find(name):
        value = obs
        for key in name.split(".")[1:]:
            value = value[int(key) if key.isdigit() else key]
        return np.asarray(obs[name] if name == "action_mask" else value)[None]

    return {i.name: state if i.name == "state" else find(i.name) for i in session.get_inputs()}


def assert_plays_alike(agent, path):
    ports = tolman.export(agent, path)
    onnx.checker.check_model(path, full_check=True)
    session, space = onnxruntime.InferenceSession(path), agent.observation_space
    assert [i.name for i in session.get_inputs()] == [port.name for port in ports["inputs"]]
    space.seed(0)
    taken = set()
    for _ in range(4):
        state = np.zeros((1, *ports["inputs"][-1].shape), np.float32)
        agent.reset()
        for _ in range(6):
            obs = space.sample()
            if space is NESTED:
                obs["action_mask"][len(taken) % 4] = 1
            outputs = session.run(None, feed(session, obs, state))
            action, state = outputs[0][0], outputs[-1]
            assert agent.action_space.contains(action)
            np.testing.assert_allclose(action, agent.act(obs), atol=1e-3)
            taken.add(action.tobytes())
    return len(taken)


@pytest.mark.parametrize(("observations", "actions", "settings"), CASES.values(), ids=CASES)
def test_the_model_plays_as_the_agent_does(observations, actions, settings, tmp_path):
    different = assert_plays_alike(made(observations, actions, **settings), tmp_path / "a.onnx")
    assert different > 1 or observations is PICTURE


def test_scores_are_the_values_and_a_mask_holds_for_a_batch(tmp_path):
    agent, path = made(FOUR, spaces.Discrete(5, start=-1), actions=(3, -1, 1)), tmp_path / "a.onnx"
    tolman.export(agent, path, mask=True)
    obs, mask = np.float32([[1, 2, 0, -1]] * 3), np.eye(5, dtype=bool)[[0, 2, 4]]
    session = onnxruntime.InferenceSession(path)
    action, scores = session.run(None, {"observation": obs, "action_mask": mask})
    assert action.tolist() == [-1, 1, 3]
    np.testing.assert_allclose(scores[0], agent.values(obs[0]), rtol=1e-4)


def test_an_agent_that_trained_with_masks_says_that_it_needs_them(tmp_path, caplog):
    agent = tolman.Agent(FOUR, TWO, hidden=8, steps=1000)
    for mask, warns in (([1, 1], False), ([1, 0], True)):
        agent.act(np.zeros(4), mask=mask)
        agent.save(tmp_path / "agent")
        tolman.export(tolman.load(tmp_path / "agent"), tmp_path / "a.onnx")
        assert ("--mask" in caplog.text) == warns


class Own(eqx.Module):
    conv: eqx.nn.Conv2d
    norm: eqx.nn.LayerNorm

    def __call__(self, image):
        x = jax.nn.gelu(self.conv(image.transpose(2, 0, 1)))
        x = eqx.nn.AvgPool2d(2, 2)(eqx.nn.MaxPool2d(2, 2)(x)).reshape(2, -1)
        return jax.nn.silu(self.norm((jax.nn.softmax(x @ x.T) @ x).ravel()))


def test_your_own_network(tmp_path):
    conv = eqx.nn.Conv2d(3, 2, 3, padding=1, key=jax.random.key(0))
    agent = made(PICTURE, LEVERS, preset="ppo", history=1, network=Own(conv, eqx.nn.LayerNorm(60)))
    assert assert_plays_alike(agent, tmp_path / "a.onnx") > 1


def test_what_cannot_be_exported_is_refused_by_name(tmp_path):
    sorting = tolman.Agent(FOUR, TWO, network=eqx.nn.Lambda(jnp.sort), steps=1000)
    with pytest.raises(tolman.ExportError, match="JAX's sort"):
        tolman.export(sorting, tmp_path / "a.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("case", ["dueling", "continuous"])
def test_a_wrong_model_is_not_written(case, tmp_path, monkeypatch):
    monkeypatch.setitem(rules._ELEMENTWISE, "sub", "Add")
    observations, actions, settings = CASES[case]
    with pytest.raises(tolman.ExportError, match="does not act as the agent"):
        tolman.export(made(observations, actions, **settings), tmp_path / "a.onnx")
    assert not list(tmp_path.iterdir())


def test_bounds_that_float32_cannot_hold_are_kept(tmp_path):
    narrow = spaces.Box(-0.1, 0.1, (4,), np.float64)
    agent = made(FOUR, narrow, preset="ppo", hidden=64, layer_norm=False)
    tolman.export(agent, tmp_path / "policy.onnx")
    feed = {"observation": 9 * np.float32(np.random.default_rng(0).normal(size=(99, 4)))}
    actions = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, feed)[0]
    assert 0.1 - 1e-8 < np.abs(actions).max() <= 0.1
