import json
from functools import partial

import jax
import numpy as np
import pytest
from gymnasium import spaces
from probes import KEY, LINE, TWO, Noise, assert_identical, plain, play, runtime_of, slow

import tolman
from tolman.buffers import compression
from tolman.storage import checkpoint
from tolman.storage.compressed import compressed, expanded

SCREEN = spaces.Box(0, 255, (6, 6, 3), np.uint8)
CAMERAS = spaces.Dict(rgb=SCREEN, depth=spaces.Box(0, 8, (4, 4, 1)), speed=LINE)
STACK = spaces.Box(0, 255, (3, 6, 6), np.uint8)
SMALL = plain(steps=300, replay_size=120, history=3, n_step=2, network="mlp", eval_every=0)


def drawn(agent):
    return jax.tree.leaves(runtime_of(agent).sample(KEY))


@pytest.mark.parametrize(
    ("space", "settings"),
    [
        (CAMERAS, {"prioritized": True}),
        slow(STACK, {"stacked": True, "replacement": "random"}),
        slow(SCREEN, {"recurrent": True, "sequence_length": 4, "burn_in": 2}),
    ],
)
def test_compression_changes_no_batch_through_a_save_and_a_new_loop(space, settings, tmp_path):
    """The actions are random throughout, so that rounding in an update cannot change them."""
    settings = SMALL | settings | {"warmup": 10_000}
    found = []
    for choice in ("never", "always"):
        out = tmp_path / choice
        agent = tolman.train(partial(Noise, space), compress_images=choice, out=out, **settings)
        assert (runtime_of(agent).images is not None) == (choice == "always")
        found.append(drawn(agent))
        assert_identical(drawn(agent := tolman.load(out)), found[-1])
        agent.learning = True
        play(agent, Noise(space), 20)  # in one stream, where there were two
        found[-1] += drawn(agent)
    assert_identical(*found)


def test_a_compressed_buffer_learns_the_same_and_its_checkpoint_is_small(tmp_path):
    settings = SMALL | {"steps": 200, "replay_size": 400, "history": 1}
    env = {"env": "tolman/Catch-v0", "env_args": {"size": 30}, "action_repeat": 2}
    values, sizes = [], []
    for choice in ("never", "always"):
        agent = tolman.train(**env, compress_images=choice, out=tmp_path / choice, **settings)
        values.append(agent.values(np.zeros_like(agent.observation_space.sample())))
        pieces = json.loads(
            (last := tmp_path / choice / "last").joinpath("tolman.json").read_text()
        )
        sizes.append(sum((last / p["file"]).stat().st_size for p in pieces["replay"]["pieces"]))
    assert values[0].any()
    np.testing.assert_allclose(*values, atol=1e-4)
    assert sizes[1] < sizes[0] / 10


def test_only_images_that_would_crowd_the_machine_are_compressed(monkeypatch):
    def compresses(space, rows):
        agent = tolman.Agent(space, TWO, **SMALL | {"replay_size": rows})
        return runtime_of(agent).core.buffer(1).compresses

    monkeypatch.setattr(compression, "is_worth_it", compression.is_worth_it.__wrapped__)
    monkeypatch.setattr(compression, "total_memory", lambda: 16 * 1000 * 108)
    assert [compresses(SCREEN, rows) for rows in (1000, 1001)] == [False, True]
    assert not compresses(spaces.Box(0, 1, (500,)), 1001)
    monkeypatch.setattr(compression, "accelerator_room", lambda: 10**6)
    assert not compresses(SCREEN, 1001)


def test_images_that_do_not_compress_enough_are_refused_early(monkeypatch):
    monkeypatch.setattr(compression, "free_memory", lambda: 10**6)
    monkeypatch.setattr(compression, "_TRIAL_ROWS", 10)
    settings = SMALL | {"replay_size": 100_000, "compress_images": "always"}
    agent = tolman.Agent(SCREEN, TWO, **settings)
    with pytest.raises(tolman.SettingError, match=r"even with its images compressed.*at most 4,"):
        play(agent, Noise(SCREEN), 12)


def test_a_stored_array_cannot_expand_beyond_its_shape(tmp_path):
    small, large = ({"a": np.zeros(size, np.uint8)} for size in (10, 10**7))
    with pytest.raises(checkpoint.DamageError), checkpoint.restoring(tmp_path):
        expanded(compressed(large, "a"), small)
