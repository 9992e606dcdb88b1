"""Any damage to a checkpoint is detected, or changes nothing."""

import json
import shutil
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from probes import LINE, TWO, Noise, assert_identical, plain, play, whole_state

import tolman
from tolman.storage.checkpoint import seal

FINITE = st.none() | st.booleans() | st.integers() | st.floats(-1e30, 1e30) | st.text(max_size=8)
JSON = st.recursive(FINITE, lambda x: st.lists(x, max_size=3) | st.dictionaries(st.text(), x))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    agent, folder = tolman.Agent(LINE, TWO, **plain()), tmp_path_factory.mktemp("saved")
    play(agent, Noise(), 40)
    agent.save(folder / "agent")
    return folder, whole_state(agent)


def copy_of(folder):
    return shutil.copytree(folder / "agent", folder / "copy", dirs_exist_ok=True)


@settings(max_examples=200)
@given(st.data())
def test_a_flipped_bit_or_a_cut_is_detected_or_changes_nothing(saved, data):
    copy = copy_of(saved[0])
    file = data.draw(st.sampled_from(sorted(copy.iterdir())))
    content = bytearray(file.read_bytes())
    place = data.draw(st.randoms()).randrange(len(content))
    content[place] ^= 1 << data.draw(st.integers(0, 7))
    file.write_bytes(content[:place] if data.draw(st.booleans()) else content)
    try:
        loaded = tolman.load(copy)
    except tolman.StorageError:
        return
    assert json.loads(content) == json.loads((saved[0] / "agent" / file.name).read_bytes())
    assert_identical(whole_state(loaded), saved[1])


@settings(max_examples=150)
@given(st.data())
def test_a_forged_manifest_is_refused_or_gives_the_saved_weights(saved, data):
    copy = copy_of(saved[0])
    node = manifest = json.loads((copy / "tolman.json").read_bytes())
    key = data.draw(st.sampled_from(sorted(node)))
    while node[key] and isinstance(node[key], dict | list) and data.draw(st.booleans()):
        node = node[key]
        key = data.draw(st.sampled_from(sorted(node) if type(node) is dict else range(len(node))))
    node[key] = data.draw(JSON)
    (copy / "tolman.json").write_bytes(seal(manifest))
    with suppress(tolman.TolmanError):
        assert_identical(whole_state(tolman.load(copy, replay=False))[3:7], saved[1][3:7])
