"""Frozen encoders."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal
from probes import (
    LINE,
    TWO,
    Noise,
    assert_identical,
    network_of,
    plain,
    play,
    runtime_of,
    state_of,
    stored_rows,
    whole_state,
)

import tolman
from benchmarks.tasks import rendered_catch

RGB = spaces.Box(0, 255, (4, 4, 3), np.uint8)
CAMERA = spaces.Dict(rgb=RGB, depth=spaces.Box(0, 8, (4, 4, 1)), speed=LINE)
SHOT = {"rgb": np.full((4, 4, 3), 51, np.uint8), "depth": np.full((4, 4, 1), 2), "speed": [-7]}


def wide(picture):
    return picture.mean() * jnp.array([-1e6, 1e-6, 1])


def test_features_are_computed_once_a_step_joined_with_the_rest_and_stored_whole():
    calls = []

    def counted(picture):
        jax.debug.callback(calls.append, picture)
        return wide(picture)

    agent = tolman.Agent(CAMERA, TWO, encoder=counted, **plain(history=2, normalize=True))
    expected = [-7, *[0.25] * 16, -2e5, 2e-7, 0.2]
    assert_allclose(agent.features(SHOT), expected, rtol=1e-5)
    calls.clear()
    for _ in range(30):
        agent.act(SHOT)
        agent.observe(SHOT, 1)
    jax.effects_barrier()
    assert agent.values(SHOT).any()
    assert len(calls) in (30, 31)
    (rows,) = stored_rows(agent)
    assert rows.observation.images == ()
    assert_allclose(rows.observation.vector, [expected] * 30, rtol=1e-5)


def test_a_module_stays_frozen_and_its_weights_are_saved(tmp_path):
    def module(seed):
        linear = eqx.nn.Linear(48, 5, key=jax.random.key(seed))
        return eqx.nn.Sequential([eqx.nn.Lambda(jnp.ravel), linear])

    agent = tolman.Agent(RGB, TWO, encoder=module(0), **plain())
    play(agent, Noise(RGB), 30)
    assert_allclose(agent.features(SHOT["rgb"]), module(0)(SHOT["rgb"] / 255), atol=1e-6)
    agent.save(tmp_path)
    loaded = tolman.load(tmp_path, encoder=module(1))
    assert_array_equal(loaded.features(SHOT["rgb"]), agent.features(SHOT["rgb"]))
    with pytest.raises(tolman.SettingError, match="encoder="):
        tolman.load(tmp_path)


def test_an_earlier_run_is_an_encoder_and_is_not_needed_again(tmp_path):
    settings = plain(history=2, normalize=True, layer_norm=True, categorical_grids=False)
    earlier = tolman.train(
        Noise(RGB), out=tmp_path / "run", **settings | {"steps": 30, "num_envs": 1}
    )
    agent = tolman.Agent(CAMERA, TWO, encoder=tmp_path / "run", **plain())
    (tmp_path / "run").rename(tmp_path / "gone")

    state, inputs = state_of(earlier), runtime_of(earlier).core.preprocessor
    stack = inputs.stored(1, 2)
    stack.images[0][:] = 51
    seen = network_of(earlier, state, "q").encoder(inputs(state.normalizer, stack)).activations
    assert_allclose(agent.features(SHOT)[17:], seen["convs.0.0"].ravel(), atol=1e-5)

    play(agent, Noise(CAMERA), 21)
    agent.save(tmp_path / "agent")
    loaded = tolman.load(tmp_path / "agent")
    for each in (agent, loaded):
        play(each, Noise(CAMERA), 9)
    assert_identical(whole_state(loaded), whole_state(agent))
    with pytest.raises(tolman.SpaceError, match=r"encoder takes .*\[4, 4, 3\]"):
        tolman.Agent(LINE, TWO, encoder=tmp_path / "gone")


@pytest.mark.slow
@pytest.mark.pretrained
def test_features_learns_from_rendered_images():
    agent = tolman.train(rendered_catch, preset="features", steps=4000, epsilon_frozen=0)
    assert tolman.evaluate(agent, rendered_catch).mean > 0.7


def test_a_run_on_a_grid_is_an_encoder_up_to_its_dense_layers(tmp_path):
    tolman.Agent(RGB, TWO, **plain()).save(tmp_path / "agent")
    agent = tolman.Agent(RGB, TWO, encoder=tmp_path / "agent", **plain())
    assert agent.features(RGB.low).shape == (8,)
