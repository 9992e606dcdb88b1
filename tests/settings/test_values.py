import pytest
from hypothesis import given
from hypothesis import strategies as st

import tolman
from tolman.presets import Situation, find_preset
from tolman.settings.values import read_assignments, read_count


def resolve(preset="dqn", inputs="vectors", steps=100_000, **overrides):
    return find_preset(preset).resolve(Situation(inputs), steps, overrides)


@pytest.mark.parametrize("spelling", ["1e6", "1M", "1m", "1_000_000", "1000k", 1e6, 10**6, " 1.0M"])
def test_counts(spelling):
    assert read_count("steps", spelling) == 1_000_000


@pytest.mark.parametrize("spelling", ["1,000", "1.5", "many", "", -1, True, float("inf"), "1e99"])
def test_what_is_not_a_count(spelling):
    with pytest.raises(tolman.SettingError, match="steps="):
        read_count("steps", spelling)


@pytest.mark.parametrize("text", ["64,32", "[64, 32]", "(64,32)"])
def test_lists_as_people_type_them(text):
    assert resolve(**read_assignments([f"hidden={text}"], "--set")).hidden == (64, 32)


def test_other_values_as_people_type_them():
    words = ["double=False", "dueling = false", "hidden=7", "optimizer=sgd", "warmup=2k"]
    s = resolve(**read_assignments(words, "--set"))
    assert (s.double, s.dueling, s.hidden, s.optimizer, s.warmup) == (0, 0, (7,), "sgd", 2000)


@given(st.integers(1, 10**12))
def test_every_spelling_of_a_count_is_that_count(thousands):
    count = 1000 * thousands
    millions = f"{thousands // 1000}.{thousands % 1000:03}"
    for text in (str(count), f"{count:_}", f"{thousands}k", f"{thousands}e3", f"{millions}M"):
        typed = read_assignments([f"steps={text}"], "--set")["steps"]
        assert read_count("steps", text) == read_count("steps", typed) == count
