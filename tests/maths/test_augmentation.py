import jax
import numpy as np
from gymnasium import spaces
from probes import KEY, TWO, plain

import tolman
from tolman.experience import Observation
from tolman.maths.augmentation import shift_images


def test_each_observation_moves_as_a_whole_by_a_share_of_each_side():
    places = np.moveaxis(np.indices((20, 10)), 0, -1)
    stacks = np.broadcast_to(places, (300, 2, *places.shape))
    obs = Observation(np.zeros((300, 2, 0)), (stacks, stacks, stacks[:, :, :9, :9]))
    first, second, small = jax.jit(lambda obs: shift_images(obs, 0.1, KEY))(obs).images
    moves = np.array(first[:, 0, 5, 5]) - 5
    assert {*map(tuple, moves)} == {(down, side) for down in range(-2, 3) for side in (-1, 0, 1)}
    assert (first == np.clip(stacks + moves[:, None, None, None], 0, [19, 9])).all()
    assert (second == first).all()
    assert (small == obs.images[2]).all()


def test_what_is_learnt_of_a_picture_holds_for_it_shifted():
    """A dot on the left pays 1, and one on the right nothing. Only two places are ever shown."""

    def dot(column):
        picture = np.zeros((10, 10, 1), np.uint8)
        picture[5, column] = 255
        return picture

    gaps = []
    for share in (0, 0.1):
        settings = plain(network="mlp", random_shift=share, learning_rate=0.01)
        agent = tolman.Agent(spaces.Box(0, 255, (10, 10, 1), np.uint8), TWO, **settings)
        shown = np.array([dot(2), dot(7)] * 8)
        for _ in range(200):
            agent.learn(shown, [0] * 16, [1, 0] * 8, shown, [True] * 16)
        gaps.append(agent.values(dot(3))[0] - agent.values(dot(6))[0])
    assert gaps[0] < 0.3 < 0.8 < gaps[1]
