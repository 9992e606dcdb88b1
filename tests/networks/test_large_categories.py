"""Very many values to observe, or actions to choose from."""

import json

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces
from probes import KEY, LINE, TWO, network_of, plain, runtime_of, scrambled

import tolman
from tolman.maths.indexing import pick
from tolman.networks.embedding import Embedding
from tolman.storage.migrations import upgraded_settings


def test_each_value_of_each_entry_has_its_own_vector():
    embedding = Embedding((2**20, 3), 2, np.random.default_rng(0))
    values = np.float32([0, 1, 4092, 4093, 4094, 8186, 2**20 - 4094, 2**20 - 1])
    given = np.stack([values, values % 3, values[::-1], values % 3])
    first, second, later, _ = np.array(jax.jit(lambda x: embedding(x))(given)).reshape(4, -1, 8)
    assert len(np.unique(np.hstack([first, second]), axis=1).T) == 8 + 3
    np.testing.assert_array_equal(first, later[:, ::-1])
    assert len(embedding.table) < 4400


class Ids(gymnasium.Env):
    observation_space, action_space = spaces.Discrete(1_000_000), TWO
    ids = np.random.default_rng(0).choice(1_000_000, 20)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.index = self.np_random.integers(20)
        return int(self.ids[self.index]), {}

    def step(self, action):
        return 0, float(action == self.index % 2), True, False, {}


def test_a_million_values_are_learnt_by_a_small_network(tmp_path):
    tolman.train(Ids, **plain(hidden=(16,), train_every=2, epsilon_end=0.3)).save(tmp_path)
    agent = tolman.load(tmp_path)
    assert [agent.act(int(each)) for each in Ids.ids] == [0, 1] * 10
    assert runtime_of(agent).jitted.state.nbytes < 4e6


def test_older_settings_stay_one_hot():
    stored = json.loads(tolman.Agent(LINE, TWO, **plain()).settings.model_dump_json())
    assert stored.pop("embed_above") == 1024
    assert upgraded_settings(stored)["embed_above"] == 0


@pytest.mark.parametrize(
    "settings",
    [{}, {"dueling": True}, {"dueling": True, "dueling_streams": True, "quantiles": 3}],
    ids=str,
)
def test_the_taken_actions_rows_give_what_the_whole_head_does(settings):
    agent = tolman.Agent(LINE, spaces.MultiDiscrete([300, 5]), **plain(**settings))
    network = network_of(agent, scrambled(agent), "q")
    obs, action = [np.float32([[1], [-2], [3]])], np.int32([[0, 4], [299, 0], [17, 2]])

    def whole(network):
        return network(obs).q[np.arange(3)[:, None], np.arange(2), action]

    def by_rows(network):
        return network.taken(network.features(obs).x, action, KEY)

    def with_gradient(q):
        return jax.jit(lambda n: (q(n), jax.grad(lambda n: (q(n) ** 2).sum())(n)))(network)

    pairs = zip(*(jax.tree.leaves(with_gradient(q)) for q in (whole, by_rows)), strict=True)
    for expected, found in pairs:
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_picking_among_many_actions():
    values = np.arange(2 * 2 * 300, dtype=np.float32).reshape(2, 2, 300, 1)
    assert pick(values, np.int32([7, 299])).ravel().tolist() == [7, 599, 607, 1199]
