"""Each kind of space is learnt from."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import tolman
from benchmarks.tasks import BitFlip, Order

pytestmark = pytest.mark.slow
NAMES = "north", "east", "south", "west"


class Named(gymnasium.Env):
    """One step: among some entities, say on which side the one that the text names lies."""

    observation_space = spaces.Dict(
        command=spaces.Text(30, charset="abcdefghijklmnopqrstuvwxyz "),
        things=spaces.Sequence(spaces.Tuple((spaces.Discrete(4), spaces.Box(-1, 1, (1,))))),
    )
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        kinds = self.np_random.permutation(4)[: self.np_random.integers(2, 5)]
        things = tuple((kind, self.np_random.uniform(-1, 1, 1).astype("f")) for kind in kinds)
        kind, place = things[self.np_random.integers(len(things))]
        self._side = int(place[0] > 0)
        self._shown = {
            "command": f"tell me where it is in the {NAMES[kind]}"[-30:],
            "things": things,
        }
        return self._shown, {}

    def step(self, action):
        return self._shown, float(action == self._side), True, False, {}


class Chain(gymnasium.Env):
    """Pays only at the far end. The wrong one of a place's two actions leads back to the start."""

    observation_space, action_space = spaces.Discrete(20), spaces.Discrete(2)
    _RIGHT = np.random.default_rng(0).integers(2, size=20)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._place = self._age = 0
        return 0, {}

    def step(self, action):
        self._place, self._age = (
            (self._place + 1) * (action == self._RIGHT[self._place]),
            self._age + 1,
        )
        arrived = bool(self._place == 19)
        return self._place, float(arrived), arrived, self._age == 30, {}


def score(env, **arguments):
    return tolman.evaluate(tolman.train(env, **arguments), env, episodes=200, seed=1)


@pytest.mark.parametrize(("preset", "steps"), [("sac", 10_000), ("ppo", 100_000)])
def test_an_amount_is_learnt_for_the_product_that_is_chosen(preset, steps):
    assert score(Order, preset=preset, steps=steps).mean > 0.8  # the easy products pay 0.7


def test_words_pick_out_an_entity():
    assert score(Named, steps=8_000, max_entities=4).mean > 0.9


def test_hindsight_reaches_goals_that_chance_does_not():
    assert score(lambda: BitFlip(15), steps=20_000).success_rate > 0.8


def test_novelty_finds_a_reward_that_chance_does_not():
    assert score(Chain, steps=20_000, novelty=True).mean == 1
