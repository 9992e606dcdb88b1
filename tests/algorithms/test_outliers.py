"""One bad value spoils no running statistic, and a rare value that is real still counts."""

import gymnasium
import jax
import numpy as np
import pytest
from probes import bare, plain, slow, state_of

import tolman
from tolman.maths.moments import Moments
from tolman.maths.returns import without_outliers

RNG = np.random.default_rng(0)
update = jax.jit(Moments.update, static_argnames="pooling")


def following(batches, **options):
    moments = Moments.identity(batches.shape[2:])
    for count, batch in enumerate(np.float32(batches), 1):
        moments = update(moments, batch, np.float32(1 / count), **options)
    return moments


@pytest.mark.parametrize("when", [0, 1, 30])
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_moments_withstand_a_glitch_in_any_batch(when, unit):
    batches = RNG.normal(5, 1, (60, 128, 2))
    batches[when, [0, 8, 9]] = [[1e9], [-1e7], [9999]]
    moments = following(unit * batches)
    assert moments.mean / unit == pytest.approx([5, 5], abs=0.1)
    assert np.sqrt(moments.variance).max() / unit < 10


def test_a_still_picture_withstands_one_too():
    batches = np.ones((60, 4, 3, 3))
    batches[..., 0] = RNG.normal(size=(60, 4, 3))
    batches[30, 1] = 1e9
    assert np.sqrt(following(batches, pooling=0.5).variance).max() < 3


@pytest.mark.parametrize("at_rest", [0, 1e-4])
def test_an_input_that_comes_to_life_is_followed(at_rest):
    batches = at_rest * RNG.normal(size=(150, 128, 1))
    batches[100:, :13] = RNG.normal(size=(50, 13, 1))
    assert np.sqrt(following(batches).variance) == pytest.approx(batches.std(), rel=0.3)


@pytest.mark.parametrize(
    ("rewards", "unit", "kept"),
    [
        ([0] * 9 + [1e9], 1, 1e9),
        ([-0.1] * 9 + [100], 0.1, 100),
        ([1] * 9 + [-1e9], 1, -1000),
        ([1] * 9 + [5e8, 1e9], 1, 1000),
        ([1] * 9 + [1e6], 4e4, 1e6),
        ([0.9, 0.8, 0.5, 1e-6, 1], 0, 1),
        ([-1] * 9 + [1e-4, 100], 1.3, 100),
    ],
)
def test_only_a_reward_that_dwarfs_all_else_is_clipped(rewards, unit, kept):
    assert jax.jit(without_outliers)(np.float32(rewards), unit)[-1] == pytest.approx(kept)


def glitching(step, what):
    class Glitch(gymnasium.Wrapper):
        steps = 0

        def step(self, action):
            obs, reward, *rest = super().step(action)
            Glitch.steps += 1
            if Glitch.steps == step:
                obs, reward = (
                    (obs, 1e9) if what == "reward" else (np.add(obs, [0, 9999] * 2), reward)
                )
            return obs, reward, *rest

    return lambda: Glitch(gymnasium.make("CartPole-v1"))


@pytest.mark.parametrize("what", ["observation", "reward"])
@pytest.mark.parametrize("settings", [plain(replay_size=1000), slow(bare("ppo"))])
def test_a_glitch_is_reported_once_and_leaves_the_statistics_sound(settings, what, caplog):
    settings = settings | {"normalize": True, "normalize_rewards": True, "eval_every": 0}
    state = state_of(tolman.train(glitching(701, what), **settings))
    (record,) = caplog.records
    assert what in record.message
    assert "At step 701" in record.message
    assert state.normalizer.vector.variance.max() < 10
    assert max(state.variables.values()) < 1e5


@pytest.mark.slow
@pytest.mark.parametrize("step", [300, 3000])
def test_cartpole_is_learnt_despite_a_failed_sensor(step):
    agent = tolman.train(glitching(step, "observation"), steps=20_000, eval_every=0)
    assert tolman.evaluate(agent, "CartPole-v1", episodes=30).mean > 350
