import copy
import json
import pickle

import equinox as eqx
import jax
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from probes import (
    DIAL,
    LINE,
    TWO,
    Noise,
    assert_identical,
    network_of,
    plain,
    play,
    runtime_of,
    state_of,
    whole_state,
)

import tolman
from tolman.buffers import pieces
from tolman.presets import find_preset, preset_names

# One for each kind of state that an agent can have.
QUICK = ("rainbow", "brain", "imitation", "td3", "reinforce", "a3c-lstm")


def trained(steps=40):
    agent = tolman.Agent(LINE, TWO, **plain())
    play(agent, Noise(), steps)
    return agent


@pytest.mark.parametrize(
    ("preset", "changes"),
    [
        *(
            pytest.param(name, {}, marks=[pytest.mark.slow] * (name not in QUICK))
            for name in preset_names()
            if not find_preset(name).only_for_teams and name != "bc"  # whose critics rest
        ),
        ("dqn", {"recurrent": True, "lstm_size": 4, "sequence_length": 2, "prioritized": True}),
        ("ddpg", {"noise": "ou", "target_every": 7, "history": 2, "action_repeat": 2}),
    ],
    ids=str,
)
def test_every_preset_trains_and_goes_on_bit_for_bit_after_a_load(preset, changes, tmp_path):
    situation = find_preset(preset).situations[0]
    observations = LINE if situation.inputs == "vectors" else spaces.Box(0, 255, (12, 12, 1), "u1")
    env = Noise(observations, DIAL if situation.continuous else TWO)
    small = {"batch_size": 4, "hidden": (8,), "num_envs": 1} | changes
    is_on_policy = find_preset(preset).algorithm == "policy_gradient"
    small |= {"n_step": 4, "train_every": 12} if is_on_policy else {"warmup": 8, "replay_size": 40}
    if preset == "resnet":
        small["network"] = "resnet18"
    if find_preset(preset).needs_expert:
        small["encoder"] = tmp_path / "expert"
        tolman.Agent(observations, TWO, **plain()).save(small["encoder"])
    agent = tolman.Agent(observations, env.action_space, preset=preset, steps=100, **small)
    obs, _ = play(agent, env, 50)
    before = state_of(agent).models
    agent.save(tmp_path)
    loaded, twin = tolman.load(tmp_path), copy.deepcopy(env)
    assert loaded.learning
    assert_array_equal(play(loaded, twin, 40, obs)[1], play(agent, env, 40, obs)[1])
    assert_identical(whole_state(loaded), whole_state(agent))
    for name, model in state_of(agent).models.items():
        assert not eqx.tree_equal(model.weights, before[name].weights)


def test_a_save_between_act_and_observe(tmp_path):
    agent = trained()
    agent.act([1])
    agent.save(tmp_path)
    loaded = tolman.load(tmp_path)
    for each in (agent, loaded):
        each.observe([2], 3)
        play(each, Noise(), 10)
    assert_identical(whole_state(loaded), whole_state(agent))


def test_a_deep_copy_goes_on_as_the_original_does():
    agent = trained()
    twin = copy.deepcopy(agent)
    actions = [play(each, Noise(), 30)[1] for each in (agent, twin)]
    assert actions[0] == actions[1]
    assert_identical(whole_state(twin), whole_state(agent))
    with pytest.raises(tolman.UsageError, match="`save`"):
        pickle.dumps(agent)


def test_a_second_save_writes_only_new_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 600)
    agent = trained(300)

    def save():
        agent.save(tmp_path)
        return {file.name: file.stat().st_ino for file in tmp_path.glob("replay-*")}

    first = save()
    for steps in (5, 400):  # within one piece or two, then once round the ring
        play(agent, Noise(), steps)
        new = save().items() - first.items()
        assert len(first) > 8
        assert len(new) <= 3 if steps == 5 else len(new) > 8
        assert_identical(whole_state(tolman.load(tmp_path)), whole_state(agent))
    listed = json.loads((tmp_path / "tolman.json").read_text())["replay"]["pieces"]
    assert len(list(tmp_path.iterdir())) == len(listed) + 3


@pytest.mark.parametrize("left_out_by", ["save", "load"])
def test_without_its_replay_an_agent_warms_up_again(tmp_path, left_out_by):
    agent = trained()
    agent.save(tmp_path, replay=left_out_by != "save")
    light = tolman.load(tmp_path, replay=left_out_by != "load")
    assert runtime_of(light).buffer is None
    obs, _ = play(light, Noise(), 15)
    assert_array_equal(light.values([1]), agent.values([1]))
    play(light, Noise(), 10, obs)
    assert not np.array_equal(light.values([1]), agent.values([1]))


def test_a_network_of_ones_own(tmp_path):
    def network(width=6):
        return eqx.nn.MLP(1, width, 5, 1, key=jax.random.key(0))

    mine = network()
    agent = tolman.Agent(LINE, TWO, network=mine, **plain())
    play(agent, Noise(), 40)
    learnt = network_of(agent, state_of(agent), "q")
    assert not np.array_equal(learnt.encoder.custom.layers[0].weight, mine.layers[0].weight)
    agent.save(tmp_path)
    assert_array_equal(tolman.load(tmp_path, network=mine).values([1]), agent.values([1]))
    with pytest.raises(tolman.SettingError, match="network="):
        tolman.load(tmp_path)
    with pytest.raises(tolman.StorageError, match="does not fit this network"):
        tolman.load(tmp_path, network=network(7))
    with pytest.raises(tolman.SettingError, match=r"float32\[3\]"):
        tolman.Agent(spaces.Box(0, 1, (3,)), TWO, network=mine)


@pytest.mark.parametrize(
    ("pattern", "damage", "message"),
    [
        ("state-*", lambda data: data[:-1] + bytes([data[-1] ^ 1]), "checksum"),
        ("replay-*", lambda data: data[:-9], "checksum"),
        ("tolman.json", lambda data: data[:50], "damaged"),
        ("tolman.json", lambda data: data.replace(b'"steps": 40', b'"steps": 41'), "checksum"),
        ("tolman.json", lambda data: data.replace(b'version": 2', b'version": 9'), "version 9"),
    ],
)
def test_damage_is_reported(tmp_path, pattern, damage, message):
    trained().save(tmp_path)
    file = next(tmp_path.glob(pattern))
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(tolman.StorageError, match=message):
        tolman.load(tmp_path)


def test_saving_leaves_other_files_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    trained().save(tmp_path)
    with pytest.raises(tolman.StorageError, match=r"notes\.txt"):
        trained().save(tmp_path / "notes.txt")
    assert (tmp_path / "notes.txt").read_text() == "mine"


@settings(max_examples=10)
@given(st.lists(st.tuples(st.integers(0, 150), st.booleans()), min_size=1, max_size=4))
def test_saving_and_loading_at_any_moments_changes_nothing(tmp_path_factory, stretches):
    folder = tmp_path_factory.mktemp("moments")
    steady, restarted = (tolman.Agent(LINE, TWO, **plain()) for _ in range(2))
    for steps, learning in stretches:
        for agent in (steady, restarted):
            agent.learning = learning
            play(agent, Noise(), steps)
        restarted.save(folder)
        restarted = tolman.load(folder)
    assert_identical(whole_state(restarted), whole_state(steady))
