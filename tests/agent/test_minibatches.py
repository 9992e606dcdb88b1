import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose
from probes import DIAL, LINE, TWO, assert_identical, bare, plain, runtime_of, whole_state

import tolman

RGB = spaces.Box(0, 255, (4, 4, 3), np.uint8)
SHOT = {"rgb": np.full((4, 4, 3), 51, np.uint8), "depth": np.full((4, 4, 1), 2), "speed": [-7]}


def fork(scale=1):
    """In state 0, action 1 leads to state 1; every other step ends the episode."""
    states = scale * np.float32([[0], [0], [1], [1]])
    return states, [0, 1, 0, 1], [1, 0, 4, -2], states[::-1], [True, False, True, True]


def test_minibatches_of_ones_own_teach_the_right_values():
    agent = tolman.Agent(LINE, TWO, **plain(gamma=0.5, learning_rate=0.03, steps=2000))
    losses = [agent.learn(*fork()) for _ in range(500)]
    assert losses[-1] < losses[0] / 100
    assert_allclose([agent.values([0]), agent.values([1])], [[1, 2], [4, -2]], atol=0.05)
    assert runtime_of(agent).buffer is None


def test_a_minibatch_may_hold_observations_or_their_features():
    pictures = np.random.default_rng(0).integers(256, size=(2, 3, 2, *RGB.shape), dtype=np.uint8)
    agents = [tolman.Agent(RGB, TWO, encoder=jnp.ravel, **plain(history=2)) for _ in range(2)]
    features = np.apply_along_axis(
        lambda flat: agents[0].features(flat.reshape(RGB.shape)), -1, pictures.reshape(2, 3, 2, -1)
    )
    for agent, (obs, next_obs) in zip(agents, (pictures, features), strict=True):
        agent.learn(obs, [0, 1, 1], [1, 2, 3], next_obs, [False] * 3)
    assert agents[0].values(SHOT["rgb"]).all()
    assert_identical(*map(whole_state, agents))


@pytest.mark.parametrize(
    ("index", "value", "message"),
    [
        (0, np.zeros((3, 1)), r"lead with \(4,\)"),
        (0, np.zeros((4, 2)), "shape"),
        (0, np.full((4, 1), np.nan), "nan"),
        (1, [0, 1, 2, 0], "action"),
        (2, [0, 1, np.inf, 0], "reward inf"),
        (4, True, "one entry for each transition"),
    ],
)
def test_a_bad_minibatch_changes_nothing(index, value, message):
    agent, batch = tolman.Agent(LINE, TWO, **plain()), list(fork())
    before, batch[index] = whole_state(agent), value
    with pytest.raises(tolman.TolmanError, match=message):
        agent.learn(*batch)
    assert_identical(whole_state(agent), before)


def test_agents_that_need_whole_episodes_refuse_minibatches():
    with pytest.raises(tolman.UsageError, match="single transitions"):
        tolman.Agent(LINE, DIAL, **bare("ppo")).learn(*fork())


@pytest.mark.parametrize("history", [1, 2])
def test_of_a_longer_stack_the_newest_frames_count(history):
    stacks, space = (
        np.random.default_rng(0).normal(size=(3, 4, 1)),
        spaces.Dict(at=spaces.Tuple([LINE])),
    )

    def loss(obs):
        agent = tolman.Agent(space, TWO, **plain(history=history))
        return agent.learn({"at": (obs,)}, [0] * 3, [1] * 3, {"at": (obs,)}, [False] * 3)

    assert loss(stacks) == loss(stacks[:, 2:] if history == 2 else stacks[:, 3])


def test_one_hot_rows_are_no_stack_of_categories():
    agent, rows = tolman.Agent(spaces.Discrete(4), TWO, **plain()), np.eye(4, dtype=int)[:3]
    with pytest.raises(tolman.EnvError):
        agent.learn(rows, [0] * 3, [1] * 3, rows, [False] * 3)
