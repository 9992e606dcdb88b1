"""Logs as people keep them, and the faults that they have."""

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

import tolman
from tolman.data import logs
from tolman.data.episodes import episodes_of
from tolman.data.guessing import guess_spaces
from tolman.data.sources import read_logs
from tolman.spaces.actions import Actions
from tolman.spaces.layout import Layout

SEEN = np.float32([[0.5, 0], [1.5, 0], [2.5, 1], [3.5, 1], [4.5, 2]])
CLEAN = {
    "observations": SEEN,
    "actions": np.array([1, 0, 2, 1, 0]),
    "rewards": np.float32([1, 2, 3, 4, 5]),
    "terminations": np.bool_([0, 1, 0, 0, 0]),
    "truncations": np.bool_([0, 0, 0, 1, 1]),
}


def read(data, *given):
    found = read_logs(data)
    seen, actions = given or guess_spaces(found)
    return episodes_of(found, Layout(seen, Actions.of(actions))), (seen, actions)


def without(*names, **changes):
    return {name: array for name, array in CLEAN.items() if name not in names} | changes


def test_an_episode_of_n_steps_is_n_plus_one_rows():
    (rows, spans), (_, actions) = read(CLEAN)
    assert actions == spaces.Discrete(3)
    assert spans == [range(3), range(3, 6), range(6, 8)]
    assert rows.observation.vector[:, 0].tolist() == [0.5, 1.5, 1.5, 2.5, 3.5, 3.5, 4.5, 4.5]
    assert rows.action.discrete.ravel().tolist() == [0, 1, 0, 0, 2, 1, 0, 0]
    assert rows.reward.tolist() == [0, 1, 2, 0, 3, 4, 0, 5]
    assert np.flatnonzero(rows.terminated).tolist() == [2]
    # What followed the two truncations is not known, so they are no transitions.
    assert np.flatnonzero(rows.first).tolist() == [0, 3, 5, 6, 7]


def test_next_observations_give_the_last_rows_and_show_unmarked_ends():
    following = np.float32([[1.5, 0], [7, 7], [8, 8], [9, 9], [6, 6]])
    rows, spans = read(CLEAN | {"next_observations": following})[0]
    assert [rows.observation.vector[span[-1], 0] for span in spans] == [7, 8, 9, 6]
    assert np.flatnonzero(rows.first).tolist() == [span[0] for span in spans]


@pytest.mark.parametrize(
    "data",
    [
        {name: array.astype(np.float64) for name, array in CLEAN.items()},
        {name: array.tolist() for name, array in CLEAN.items()},
        {name: array.reshape(5, -1) for name, array in CLEAN.items()} | {"infos/qpos": [1]},
        without("terminations", "truncations", terminals=[0, 1, 0, 0, 0], timeouts=[0, 0, 0, 1, 0]),
        pd.DataFrame({name: list(array) for name, array in CLEAN.items()}, index=[9, 7, 5, 3, 1]),
        {name: pd.Series(list(array)).convert_dtypes() for name, array in CLEAN.items()},
        without(observations=[*map(tuple, SEEN)]),
        without(observations=pd.DataFrame(SEEN, columns=["x", "v"])),
        pd.DataFrame(without("observations") | {"obs.1": SEEN[:, 1], "obs.0": SEEN[:, 0]}),
    ],
)
def test_untidy_logs_give_the_same_rows(data):
    (rows, spans), guessed = read(data)
    np.testing.assert_equal((rows, spans), tuple(read(CLEAN)[0]))
    assert guessed == read(CLEAN)[1]


def test_a_file_may_hold_nested_observations(tmp_path):
    parts = {"observations/place": SEEN, "observations/action_mask": np.ones((5, 4))}
    np.savez_compressed(tmp_path / "log.npz", **without("observations"), **parts)
    seen, actions = read(tmp_path / "log.npz")[1]
    assert (seen["place"].shape, actions) == ((2,), spaces.Discrete(4))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (without(rewards=[1, 2]), "`rewards` has 2 rows, but `actions` has 5"),
        (without(rewards=[1, 2, np.nan, 4, 5]), "`rewards` has nan in row 2"),
        (without(rewards=[1, 2, 3, None, 5]), "`rewards` has None in row 3"),
        (without(observations=["1", "2.5", "n/a", "4", "5"]), "text 'n/a' in row 2"),
        (without(observations=[str(row) for row in SEEN]), "should be numbers"),
        (without(observations=[[SEEN[0], 1]] * 5), "`observations` are uneven"),
        (without("terminations", dones=[0, 1, 0, 0, 0]), "`dones` does not say why"),
        (without(rewards=list("abcde")), "`rewards` must be one number"),
        (without(observations=SEEN * np.array([[1], [1e300], [1], [1], [1]])), "1.5e.300 in row 1"),
        (without(observations=[[0, 0]] * 4 + [[0]]), r"`observations` has \[0\] in row 4"),
        (without(observations=SEEN[:, :1]), "`observations` does not fit in row 0"),
        (without(actions=[0, 1, 2, 3, 4]), "`actions` does not fit in row 3"),
        (without(action_masks=[[1, 1, 0]] * 5), "`actions` has 2 in row 2, which its mask"),
        (without(terminations=[0, 0, 2, 0, 0]), "`terminations` has 2 in row 2"),
        (without(terminations=[0] * 5, truncations=[0] * 5), "No episode ends in the 5 rows"),
        (without(terminals=[0] * 5), "both `terminations` and `terminals`"),
        (without("actions"), "has no `actions`. It has: observations, rewards"),
        ({name: array[:0] for name, array in CLEAN.items()}, "no rows"),
        ("log.csv", "There is no log.csv"),
        (__file__, "is no .npz"),
        ("none/such-v0", "minari download none/such-v0"),
        (3, "data takes a Minari data set"),
    ],
)
def test_bad_data_is_named_with_its_row(data, message, monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    with pytest.raises(tolman.DataError, match=message):
        read(data, spaces.Box(-9, 9, (2,)), spaces.Discrete(3))


def test_data_beyond_the_memory_is_refused_unread(monkeypatch, tmp_path):
    np.savez_compressed(tmp_path / "log.npz", **without(observations=np.zeros((5, 500_000))))
    monkeypatch.setattr(logs, "free_memory", lambda: 50_000_000)
    monkeypatch.delattr(np, "load")
    with pytest.raises(tolman.DataError, match=r"takes 0\.02 GB"):
        read_logs(tmp_path / "log.npz")


def test_tuples_and_switches_may_be_logged_plainly():
    seen = spaces.Tuple([spaces.Discrete(9), spaces.Discrete(2)])
    data = without(observations=[(n, n % 2) for n in range(5)], actions=CLEAN["terminations"])
    rows = read(data, seen, spaces.Discrete(2))[0].rows
    assert rows.observation.vector[:2].tolist() == [[0, 0], [1, 1]]
    assert rows.action.discrete[1:3].tolist() == [[0], [1]]


def test_a_file_that_is_too_large_is_not_called_malformed(tmp_path, monkeypatch):
    np.savez(tmp_path / "d.npz", **CLEAN)
    monkeypatch.setattr(logs, "free_memory", lambda: 10)
    with pytest.raises(tolman.DataError, match=r"^The data takes"):
        read_logs(tmp_path / "d.npz")
