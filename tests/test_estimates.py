"""Student's interval, against a printed table."""

import math

import pytest

from tolman.estimates import interval, standard_error


@pytest.mark.parametrize(
    ("count", "t"), [(2, 12.70620), (3, 4.30265), (10, 2.26216), (101, 1.98397), (10_001, 1.96020)]
)
def test_an_interval_reaches_so_many_standard_errors(count, t):
    low, high = interval(values := [float(n % 7) for n in range(count)])
    assert (high - low) / 2 / standard_error(values) == pytest.approx(t, abs=1e-5)


def test_one_value_has_none():
    assert all(map(math.isnan, interval([1.0])))
