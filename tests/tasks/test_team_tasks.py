"""The built-in tasks for teams follow their rules, and PettingZoo's."""

import jax
import numpy as np
import pettingzoo
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pettingzoo.test import parallel_api_test, parallel_seed_test
from probes import rollout_of, slow
from team_probes import SMALL

import tolman
from tolman.tasks.levers import Levers
from tolman.tasks.skirmish import Skirmish
from tolman.tasks.traffic_junction import Traffic, TrafficJunction

KEY = jax.random.key(0)
TRAFFIC = "tolman/TrafficJunction-v0"


@pytest.mark.filterwarnings("ignore:No agents present")  # not every car that could come, comes
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("tolman/Levers-v0", {}),
        ("tolman/Skirmish-v0", {}),
        (TRAFFIC, {}),
        slow(TRAFFIC, {"level": "medium"}),
    ],
    ids=str,
)
def test_the_api(name, options):
    env = pettingzoo.make("parallel", name, render_mode="rgb_array", **options)
    parallel_api_test(env)
    parallel_seed_test(env.compiled.to_pettingzoo)
    obs, _ = env.reset(seed=0)
    assert all(env.observation_space(member).contains(obs[member]) for member in env.agents)
    assert "Levers" in name or len(np.unique(env.render().reshape(-1, 3), axis=0)) > 2


def test_levers():
    task = Levers(size=3, identities=4)
    drawn = np.array(jax.jit(jax.vmap(task.reset))(jax.random.split(KEY, 4800))[1])
    orders, counts = np.unique(drawn, axis=0, return_counts=True)
    assert [len(set(order)) for order in orders] == [3] * 24
    assert_allclose(counts, 200, atol=50)
    pulls = np.int32([[4, 4, 4], [0, 2, 0], [3, 1, 0]])
    assert [task.step(drawn[0], pull, KEY)[2] for pull in pulls] == [0, 0.5, 1]


def test_routes_are_unbroken_and_keep_right():
    routes = TrafficJunction("medium")._level.routes
    for route in (np.array(route) for entry in routes for route in entry):
        assert (np.abs(np.diff(route, axis=0)).sum(1) == 1).all()
    assert [route[-1] for route in routes[0]] == [(7, 13), (13, 6), (0, 7)]
    assert {entry[0][0] for entry in routes} == {(7, 0), (0, 6), (6, 13), (13, 7)}


def test_cars_pay_for_their_age_and_for_a_shared_cell_and_never_arrive_on_one():
    task = TrafficJunction()
    cars = [[1, 1, 1, 1, 0], [0, 2, 0, 0, 0], [2, 2, 6, 0, 0], [2, 4, 9, 0, 0]]
    state = Traffic(np.array(cars[0], bool), *np.int32(cars[1:]), False, 0)
    step = jax.jit(jax.vmap(task.step, (None, None, 0)))
    after, _, reward, _ = step(state, np.int32([1, 1, 1, 0, 1]), jax.random.split(KEY, 1000))
    assert_allclose(reward[0, :4], [-10.03, -10.05, -0.1, -0.01], rtol=1e-5)
    assert (after.collided[0], after.through[0]) == (True, 1)
    assert not after.driving[:, 2].any()
    assert set(after.route[after.driving[:, 4], 4].tolist()) == {2, 3}
    assert after.driving[:, 4].mean() == pytest.approx(0.3, abs=0.05)


def test_the_enemys_script_wins_half_against_itself():
    task = Skirmish()

    def battle(key):
        def turn(carry, _):
            state, obs = carry
            enemies = obs[:, 5:].reshape(5, 9, 7)[:, 4:]
            nearest = jax.numpy.where(enemies[..., 2] > 0, enemies[..., 1], np.inf).argmin(1)
            return task.step(state, nearest, key)[:2], None

        return task.info(jax.lax.scan(turn, task.reset(key), length=60)[0][0])

    outcome = jax.jit(jax.vmap(battle))(jax.random.split(KEY, 1000))
    assert_allclose([outcome["won"].mean(), outcome["lost"].mean()], 0.47, atol=0.05)


class Relay(tolman.CompiledTeam):
    """Stream 0 has a member at steps 0, 1 and 4, and stream 1 at step 1. The step is their pay."""

    observation_space, action_space = Levers(2, 2, 9).observation_space, Levers(2, 2).action_space
    size, max_members, max_episode_steps = 2, 3, 5

    def reset(self, key):
        return 0, np.zeros(2, np.int32)

    def step(self, state, action, key):
        return state + 1, jax.numpy.full(2, state + 1), state + 1.0, False

    def alive(self, state):
        return jax.numpy.array([(state < 2) | (state >= 4), state == 1])


def test_the_compiled_loop_and_pettingzoo_agree():
    def steps_and_returns(env, steps):
        events = []
        agent = tolman.train(env, callback=events.append, **SMALL | {"steps": steps})
        rollout = rollout_of(agent)
        fields = rollout.obs.vector[..., 0, 0], rollout.reward, rollout.terminated
        returns = [event.metrics["return"] for event in events if event.kind == "episode"]
        return np.stack(fields, -1)[np.array(rollout.weight > 0)], returns

    def wrapped():
        return pettingzoo.utils.BaseParallelWrapper(Relay().to_pettingzoo())

    for steps, returns in (steps_and_returns(Relay, 5), steps_and_returns(wrapped, 3)):
        assert_array_equal(steps, [[0, 1, 0], [1, 2, 1], [1, 2, 1], [4, 5, 0]])
        assert returns == [10 / 3]


@pytest.mark.long
def test_pullers_who_talk_beat_chance():
    task = "tolman/Levers-v0"
    talking, silent = (
        tolman.evaluate(tolman.train(task, preset=preset), task, episodes=1000).mean
        for preset in ("commnet", "independent")
    )
    assert talking > 0.9 > 0.65 > silent
