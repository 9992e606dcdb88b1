import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

from tolman.experience import Action
from tolman.spaces.actions import Actions


def test_masks_of_several_branches_come_joined_or_apart():
    actions = Actions.of(spaces.MultiDiscrete([3, 2]))
    for mask in ([0, 1, 1, 1, 0], (np.int8([0, 1, 1]), np.int8([1, 0]))):
        assert_array_equal(actions.read_mask(mask, ()), [[0, 1, 1], [1, 0, 0]])
    by_stream = Actions.of(spaces.MultiDiscrete([2, 2])).read_mask(
        [[1, 0, 1, 0], [0, 1, 0, 1]], (2,)
    )
    assert_array_equal(by_stream, [[[1, 0], [1, 0]], [[0, 1], [0, 1]]])


BOXES = [
    spaces.Box(np.float32([0.1, -3, 5]), np.float32([0.7, 1e30, 5])),
    spaces.Box(-0.3, 0.1, (2, 2), np.float64),
    spaces.Box(0.1, 0.9, (), np.float16),
    spaces.Box(0, 255, (1,), np.uint8),
    spaces.Box(-(2**63), 2**63 - 1, (1,), np.int64),
]


@pytest.mark.parametrize("box", BOXES, ids=str)
def test_any_finite_box_is_reached_and_never_left(box):
    actions = Actions.of(box)
    chosen = np.float32([-9, -1, 0.25, 1, 9])[:, None].repeat(box.low.size, 1)
    given = actions.to_env(Action.from_continuous(chosen))
    assert all(box.contains(action) for action in actions.each(Action.from_continuous(chosen)))
    assert_allclose(given[[0, 1, 3, 4]].astype(float), [box.low] * 2 + [box.high] * 2, 1e-6, 1e-6)
    assert_allclose(actions.to_env(actions.from_env(given, 5)).astype(float), given, rtol=1e-6)


def test_whole_numbers_are_equally_likely():
    chosen = np.linspace(-1, 1, 3000, dtype=np.float32)[:, None]
    given = Actions.of(spaces.Box(0, 2, (1,), np.int32)).to_env(Action.from_continuous(chosen))
    assert_allclose(np.bincount(given.ravel()), 1000, atol=1)
