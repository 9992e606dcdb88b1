import gymnasium
import numpy as np
import pytest
from any_probes import Walker
from probes import Noise, assert_identical, plain, stored_rows, whole_state

import tolman

IDLE = plain(warmup=10**6, replay_size=2000, steps=48, eval_every=0)


def steps_of(agent):
    """Of stream 0: each stored step's place before and after, goal, reward and end."""
    rows = stored_rows(agent)[0]
    place, goal, _ = rows.observation.vector.T
    taken = np.flatnonzero(~rows.first)
    assert (goal[taken] == goal[taken - 1]).all()
    assert (place[taken] == place[taken - 1] + 1).all()
    assert not rows.terminated[taken - 1].any()
    return place[taken], goal[taken], rows.reward[taken], rows.terminated[taken]


class Endless(Walker):
    def compute_terminated(self, achieved, desired, info):
        return False


class InBatches(Walker):
    def compute_reward(self, achieved, desired, info):
        assert achieved.ndim == 2
        return -1.0 * (achieved != desired).any(axis=1) - [each["cost"] for each in info]

    def compute_terminated(self, achieved, desired, info):
        raise NotImplementedError


def in_a_vector():
    return gymnasium.vector.SyncVectorEnv([Walker] * 2, autoreset_mode="SameStep")


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Walker, {}),
        (Walker, {"overlap": False}),
        (Walker, {"warmup": 40}),
        (InBatches, {}),
        (in_a_vector, {}),
        pytest.param(Walker, {"env_processes": 2}, marks=pytest.mark.slow),
    ],
)
def test_steps_are_stored_again_with_goals_that_came_later(env, settings):
    place, goal, reward, terminated = steps_of(tolman.train(env, **IDLE | settings))
    np.testing.assert_allclose(reward, -1.0 * (place != goal) - place / 100, rtol=1e-6)
    assert ((goal == 99).sum(), (goal < 99).sum() > 48) == (24, True)
    assert (place <= goal).all()
    np.testing.assert_array_equal(terminated, place == goal)
    assert terminated.any()


@pytest.mark.parametrize("env", [Endless, lambda: Walker(goal=5)])
def test_an_arrival_ends_nothing_where_the_environment_says_or_shows_so(env):
    place, goal, _, terminated = steps_of(tolman.train(env, **IDLE))
    assert len(place) == 24 * 5
    assert (place == goal).any()
    assert not terminated.any()


def test_a_crash_keeps_its_cost_and_its_end_under_any_goal():
    place, goal, reward, terminated = steps_of(tolman.train(lambda: Endless(crashes=True), **IDLE))
    np.testing.assert_array_equal(terminated, place == 12)
    np.testing.assert_allclose(reward, -1.0 * (place != goal) - place / 100 - 5 * terminated, 1e-6)


def test_a_goal_that_was_met_from_the_start_is_not_imagined():
    class Lenient(Endless):
        def compute_reward(self, achieved, desired, info):
            return -float(abs(achieved - desired).item() > 6) - info["cost"]

    assert steps_of(tolman.train(Lenient, **IDLE))[1].min() > 6


def test_a_goal_that_is_replaced_on_arrival_pays_under_no_other():
    class Relay(Walker):
        def reset(self, **arguments):
            self._goal = 3
            return super().reset(**arguments)

        def step(self, action):
            _, *rest = super().step(action)
            self._goal += 50 * (self._place == self._goal)
            return self._observation(), *rest

    rows = stored_rows(tolman.train(Relay, **IDLE))[0]
    place, goal, _ = rows.observation.vector[~rows.first].T
    is_paid = (place == goal) | ((place == 3) & (goal == 53))
    np.testing.assert_allclose(rows.reward[~rows.first], is_paid - 1 - place / 100, 1e-6)
    assert not rows.terminated.any()


def test_a_seed_fixes_the_run():
    assert_identical(*(whole_state(tolman.train(Walker, **IDLE | {"warmup": 40})) for _ in "ab"))


def test_it_is_on_only_where_it_can_work():
    assert not tolman.Agent(Walker.observation_space, Walker.action_space).settings.hindsight
    assert not tolman.train(Walker, **IDLE, action_repeat=2).settings.hindsight
    assert len(steps_of(tolman.train(Walker, **IDLE, hindsight=False))[0]) == 24
    with pytest.raises(tolman.SettingError, match="compute_reward"):
        tolman.train(Noise, **IDLE, hindsight=True)
    with pytest.raises(tolman.SettingError, match="action_repeat"):
        tolman.train(Walker, **IDLE, hindsight=True, action_repeat=2)


def test_a_compute_reward_that_fails_costs_only_the_hindsight(caplog):
    class Broken(Walker):
        def compute_reward(self, achieved, desired, info):
            return info["missing"]

    assert len(steps_of(tolman.train(Broken, **IDLE))[0]) == 24
    assert "without hindsight" in caplog.text
    assert "missing" in caplog.text


def test_rewards_that_a_wrapper_has_scaled_are_warned_of(caplog):
    tolman.train(lambda: gymnasium.wrappers.TransformReward(Walker(), lambda r: 10 * r), **IDLE)
    assert "far from those of `compute_reward`" in caplog.text


def test_a_resumed_run_goes_on_with_it(tmp_path):
    tolman.train(Walker, out=tmp_path / "run", **IDLE)
    before = len(steps_of(tolman.load(tmp_path / "run"))[0])
    assert len(steps_of(tolman.resume(tmp_path / "run", env=Walker, steps=96))[0]) > before + 48
