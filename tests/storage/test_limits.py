"""Input past the stated limits, and checkpoints that a stranger has sealed, are refused unmade."""

import json
import os
import sys
import tracemalloc
from contextlib import contextmanager
from functools import reduce

import numpy as np
import psutil
import pytest
from gymnasium import spaces
from probes import DIAL, LINE, TWO, Noise, plain, play, posix, runtime_of, slow

import tolman
from tolman.presets.run_config import RunConfig
from tolman.storage import checkpoint


@contextmanager
def frugally(most=50e6):
    """NumPy reports its arrays to tracemalloc, touched or not."""
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < most
    finally:
        tracemalloc.stop()


def nested(depth, leaf, wrap):
    return reduce(lambda inner, _: wrap(inner), range(depth - 1), leaf)


def tuples(depth):
    return nested(depth, LINE, lambda inner: spaces.Tuple([inner]))


def box(shape, dtype="float32"):
    return {"type": "Box", "shape": shape, "dtype": dtype, "low": 0, "high": 1}


@pytest.mark.parametrize(
    ("observations", "actions", "settings", "message"),
    [
        (tuples(17), TWO, {}, "16 levels"),
        (tuples(2000), TWO, {"members": ["a", "b"]}, "16 levels"),
        (spaces.Tuple([LINE] * 4096), TWO, {}, "4,096 spaces"),
        (nested(15, LINE, lambda inner: spaces.Tuple([inner] * 9)), TWO, {}, "4,096 spaces"),
        (spaces.MultiBinary([2**20, 2**20]), TWO, {}, "observation space .* 33,554,432"),
        (LINE, spaces.Discrete(2**40), {}, "action space .* 1,048,576"),
        (LINE, spaces.MultiDiscrete([2] * 2000 + [2000]), {}, "action space"),
        (LINE, TWO, {"hidden": "100k,100M"}, "network needs more than"),
        (LINE, TWO, {"hidden": [1] * 65}, "at most 64"),
        (LINE, TWO, {"preset": "rainbow", "atoms": "2G"}, "network needs more than"),
        (LINE, TWO, {"history": "1M"}, "history='1M'"),
        (LINE, TWO, {"batch_size": "2G"}, "batch_size=2,000,000,000 needs"),
        (LINE, DIAL, {"critics": "1M"}, "critics"),
        (spaces.Box(0, 1, (10_000,)), TWO, {"replay_size": "2G", "hidden": 8}, "GB are free"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_too_large_is_refused(observations, actions, settings, message):
    with frugally(), pytest.raises(tolman.TolmanError, match=message):
        tolman.Agent(observations, actions, **settings)


def test_the_deepest_space_saves_and_loads(tmp_path):
    tolman.Agent(tuples(16), TWO, **plain()).save(tmp_path)
    assert tolman.load(tmp_path).observation_space == tuples(16)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#" * 2**20 + "\n", "limit of 1,048,576 bytes"),
        ("hidden = " + "[" * 100_000, "nests too deeply"),
        ("a." * 200_000 + "a = 1", "nests too deeply"),
        ("[" + "'a' . " * 100_000 + "a]", "nests too deeply"),
        ("a = {" + "a." * 200_000 + "a = 1}", "nests too deeply"),
        ("[env_args]\na = {python = '" + "-" * 100_000 + "1'}", "no Python literal"),
        ("[env_args]\na = {python = '{[]: 1}'}", "no Python literal"),
        ("steps = '" + "9" * 100_000 + "'", "whole number"),
    ],
    ids=range(8),
)
def test_a_config_past_the_limits(tmp_path, text, message):
    (path := tmp_path / "config.toml").write_text(text)
    with pytest.raises(tolman.SettingError, match=message) as caught:
        RunConfig.read(path)
    assert len(str(caught.value)) < 500


def test_a_run_is_refused_if_its_config_could_not_be_read_again(tmp_path):
    with pytest.raises(tolman.SettingError, match="limit of 1,048,576"):
        tolman.train(lambda map: Noise(), env_args={"map": "x" * 2**20}, out=tmp_path, **plain())
    assert not list(tmp_path.iterdir())


@pytest.fixture
def saved(tmp_path):
    agent = tolman.Agent(LINE, TWO, **plain())
    play(agent, Noise(), 40)
    agent.save(tmp_path)
    return tmp_path


def forge(folder, **changes):
    manifest = json.loads((folder / "tolman.json").read_bytes())
    for name, value in changes.items():
        is_part = name in ("settings", "replay")
        manifest[name] = manifest[name] | value if is_part else value
    (folder / "tolman.json").write_bytes(checkpoint.seal(manifest))


@pytest.mark.parametrize(
    "changes",
    [
        {"settings": {"hidden": [8, 10_000, 10_000]}},
        {"settings": {"distributional": True, "atoms": 10**8}},
        {"settings": {"recurrent": True, "lstm_size": 10_000}},
        {"settings": {"num_envs": 10**9, "replay_size": 2 * 10**9}},
        {"settings": {"history": 10**9}},
        {"observation_space": box([10**5, 10**5])},
        {"observation_space": box([-(10**5), -(10**5)])},
        {"observation_space": box([10**4], "U100000")},
        {"observation_space": nested(200, box([1]), lambda s: {"type": "Tuple", "spaces": [s]})},
        {"action_space": {"type": "Discrete", "n": 10**10, "start": 0, "dtype": "int64"}},
        {"members": [{"name": 1, "observation_space": box([10**12]), "action_space": box([1])}]},
        {"recorder": 10**9},
        slow({"players": [1] * 10**5}),
        {"replay": {"lanes": 2 * 10**9}, "settings": {"n_step": 390, "num_envs": 1}},
        {"atari": {"game": "pong", "num_threads": 10**6}},
        {"state": "/dev/zero"},
        {"algorithm": "os.system"},
    ],
    ids=lambda changes: str(changes)[:50],
)
def test_a_strangers_manifest_allocates_little(saved, changes):
    forge(saved, **changes)
    with frugally(), pytest.raises(tolman.TolmanError, match=r"damaged|does not fit this machine"):
        tolman.load(saved)


@pytest.mark.parametrize("pattern", ["tolman.json", "state-*"])
@posix
def test_files_that_never_end(saved, pattern):
    (file,) = saved.glob(pattern)
    os.truncate(file, 2**40)
    with frugally(), pytest.raises(tolman.StorageError, match="1,099,511,627,776 bytes"):
        tolman.load(saved)
    file.unlink()
    os.mkfifo(file)
    with pytest.raises(tolman.StorageError, match=r"missing|no checkpoint"):
        tolman.load(saved)


def test_a_piece_cannot_be_listed_again_and_again(saved):
    listed = json.loads((saved / "tolman.json").read_bytes())["replay"]["pieces"]
    forge(saved, replay={"pieces": listed * 2})
    with pytest.raises(tolman.StorageError, match="do not follow each other"):
        tolman.load(saved)


def test_the_members_spaces_count_together(saved):
    def wide(name):
        return spaces.MultiBinary(2**24 + name)

    with pytest.raises(tolman.SpaceError, match="members' own spaces"):
        tolman.Agent(wide, TWO, members=range(3))
    own = {"observation_space": {"type": "MultiBinary", "n": 2**24}, "action_space": box([1])}
    forge(saved, members=[{"name": name, **own} for name in range(3)])
    with pytest.raises(tolman.StorageError, match="limit of 33,554,432"):
        tolman.load(saved)


def test_a_state_that_is_not_safetensors_is_not_opened_in_another_way(saved):
    data = b"cos\nmkdir\n(V" + str(saved / "ran").encode() + b"\ntR."  # a pickle
    name = f"state-{checkpoint._checksum(data)}.safetensors"
    (saved / name).write_bytes(data)
    forge(saved, state=name)
    with pytest.raises(tolman.StorageError, match="damaged"):
        tolman.load(saved)
    assert not (saved / "ran").exists()


def test_the_weights_that_a_manifest_names_are_not_fetched_again(saved):
    values = tolman.load(saved).values([1])
    forge(saved, settings={"pretrained": "no such folder", "predictor": "nor this"})
    np.testing.assert_array_equal(tolman.load(saved).values([1]), values)


@posix
def test_a_log_that_is_a_link_is_neither_cut_nor_read_for_ever(run, tmp_path):
    tolman.train(Noise, out="run", **plain(steps=8))
    (other := tmp_path / "other").touch()
    os.truncate(other, 2**40)
    (tmp_path / "run/metrics.jsonl").unlink()
    (tmp_path / "run/metrics.jsonl").symlink_to(other)
    with pytest.raises(tolman.StorageError, match="is a link"):
        tolman.resume("run", env=Noise, steps=16)
    assert "too long" in run("report", "run", status=2)
    assert other.stat().st_size == 2**40
    other.unlink()


@pytest.mark.parametrize("part", ["last", "previous", "best"])
def test_a_run_is_not_written_through_a_link(tmp_path, part):
    tolman.train(Noise, out=tmp_path / "run", **plain(steps=8))
    (tmp_path / "run" / part).rename(mine := tmp_path / "mine")
    (tmp_path / "run" / part).symlink_to(mine)
    with pytest.raises(tolman.StorageError, match=f"{part} is a link"):
        tolman.resume(tmp_path / "run", env=Noise, steps=16)


@pytest.mark.parametrize("task", ["Catch", "Levers", "TrafficJunction"])
def test_a_built_in_task_is_not_made_at_any_size(task):
    others = {"levers": 10**6, "identities": 10**6} if task == "Levers" else {}
    with pytest.raises(tolman.EnvError, match="1,024"):
        tolman.train(f"tolman/{task}-v0", env_args={"size": 10**6, **others})


def test_a_newer_format_is_refused_by_name(saved):
    forge(saved, format_version=3, algorithm="one of the future")
    with pytest.raises(tolman.StorageError, match=r"format version 3, .* Upgrade Tolman"):
        tolman.load(saved)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the buffer is touched at once")
def test_a_replay_buffer_takes_memory_as_it_fills():
    env = Noise(spaces.Box(0, 255, (100, 100, 3), np.uint8))
    settings = plain(replay_size=30_000, frame_size=(), num_envs=1)
    agent = tolman.Agent(env.observation_space, env.action_space, **settings)
    before = psutil.Process().memory_info().rss
    play(agent, env, 20)
    assert psutil.Process().memory_info().rss - before < 4e8
    images = max(runtime_of(agent).buffer.rows.arrays, key=lambda array: array.size)
    assert images.nbytes == 9e8
    assert np.asarray(images)[[19, 99, 15_000, -1]].any((1, 2, 3, 4)).tolist() == [1, 0, 0, 0]
