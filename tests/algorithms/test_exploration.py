import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose
from probes import KEY, LINE, TWO, jitted

import tolman
from tolman.algorithms.exploration import read_prior
from tolman.experience import Action
from tolman.maths.exploration import epsilon_greedy


@pytest.mark.parametrize(
    ("mask", "shares"),
    [([1, 1, 1, 1], [0.6, 0.3, 0.1, 0]), ([0, 1, 1, 1], [0, 0.75, 0.25, 0]), ([0, 0, 0, 1],) * 2],
)
def test_random_actions_follow_the_prior_within_the_mask(mask, shares):
    count, prior = 20_000, read_prior((0.6, 0.3, 0.1, 0), (4,))
    masks, greedy = np.tile(np.array(mask, bool), (count, 1, 1)), np.zeros((count, 1), np.int32)
    action, _ = jitted(epsilon_greedy)(
        Action.from_discrete(greedy), masks, None, 1.0, None, KEY, prior
    )
    assert_allclose(np.bincount(action.discrete[:, 0], minlength=4) / count, shares, atol=0.01)


@pytest.mark.parametrize(
    ("actions", "prior", "message"),
    [
        (TWO, (0.2, 0.3, 0.5), "has 3 numbers, but the agent has 2 actions"),
        (TWO, (0.5, 0.6), "must sum to 1, not to 1.1"),
        (TWO, (1.5, -0.5), "action_prior"),
        (spaces.MultiDiscrete([2, 2]), (0.5, 0.5, 0.2, 0.2), "for each entry of the action"),
    ],
)
def test_a_prior_is_checked(actions, prior, message):
    with pytest.raises(tolman.SettingError, match=message):
        tolman.Agent(LINE, actions, preset="brain", action_prior=prior)
