"""Environments in several processes."""

import os
from itertools import count

import gymnasium
import numpy as np
import psutil
import pytest
from probes import assert_identical, whole_state

import tolman
from tolman import machine
from tolman.agent.choosing import for_env
from tolman.envs import factory, spread
from tolman.envs.factory import EnvFactory

SMALL = {"hidden": 8, "batch_size": 16, "num_envs": 5, "train_every": 5, "eval_every": 0}


@pytest.fixture
def all_is_slow(monkeypatch):
    monkeypatch.setattr(spread, "_LEAST_SHARE_SECONDS", 1e-9)
    monkeypatch.setattr(spread, "_PATIENCE_SECONDS", 0)
    monkeypatch.setattr(spread, "own_cores", lambda: 2)
    monkeypatch.setattr(factory, "own_cores", lambda: 2)


def play(env, processes, steps=80):
    """All that random actions lead to, and how many helpers ended up with a share."""
    rng, seen = np.random.default_rng(0), []
    with EnvFactory(env) as made:
        layout = for_env(made, None, None, 0, {}).layout
        with made.parallel(layout, 3, None, limit=15, processes=processes) as envs:
            envs.reset(range(envs.streams))
            for step in range(steps):
                active = (rng.random(3) < 0.9).repeat(layout.team_size)
                result = envs.step(layout.actions.at_random(envs.percept.mask, rng), active)
                seen += [np.array(a) for a in (result.percept.observation.vector, *result[1:])]
                seen += [envs.percept.observation.vector.copy(), envs.percept.mask.copy()]
                if step == 20:  # the helpers have some history to replay, and then some more
                    for _, replay in getattr(envs, "_replays", {}).values():
                        replay.exception()
            return seen, len(getattr(envs, "_shares", ()))


def cart_pole(change=lambda obs: obs):
    return gymnasium.wrappers.TransformObservation(gymnasium.make("CartPole-v1"), change, None)


def team():
    from pettingzoo.utils import BaseParallelWrapper

    from tolman.tasks.levers import Levers

    return BaseParallelWrapper(Levers().to_pettingzoo())


@pytest.mark.parametrize(("env", "processes"), [("CartPole-v1", 0), (team, 2)])
def test_helpers_change_nothing_and_end_with_the_environments(all_is_slow, env, processes):
    before = psutil.Process().children()
    seen, helpers = play(env, processes)
    assert helpers == 1
    assert_identical(seen, play(env, 1)[0])
    assert psutil.Process().children() == before


def test_a_quick_environment_stays(all_is_slow, monkeypatch):
    monkeypatch.setattr(spread, "_LEAST_SHARE_SECONDS", 1000)
    assert play("CartPole-v1", 0)[1] == 0


def sharing_a_list():
    log = []
    return lambda: gymnasium.wrappers.TransformReward(
        gymnasium.make("CartPole-v1"), lambda reward: log.append(reward) or reward
    )


def differing_by_process():
    return lambda: gymnasium.wrappers.TransformObservation(
        gymnasium.make("CartPole-v1"), lambda obs: obs + np.float32(os.getpid()), None
    )


def paying_by_process():
    return lambda: gymnasium.wrappers.TransformReward(
        gymnasium.make("CartPole-v1"), lambda _: os.getpid()
    )


def failing_elsewhere():
    here = os.getpid()
    return lambda: gymnasium.make("CartPole-v1" if os.getpid() == here else "Missing-v0")


def unpicklable():
    numbers = (n for n in count())
    return lambda: gymnasium.make("CartPole-v1", max_episode_steps=99 + next(numbers))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (sharing_a_list, "shares data"),
        (unpicklable, "cannot be pickled"),
        (differing_by_process, "other results"),
        (paying_by_process, "other results"),
        (failing_elsewhere, "Missing"),
    ],
)
def test_one_that_would_behave_otherwise_stays_and_says_why(all_is_slow, caplog, make, cause):
    assert play(make(), 0)[1] == 0
    assert cause in caplog.text


@pytest.mark.parametrize("env", [cart_pole, "CartPole-v1"])
def test_a_callback_keeps_the_environments_in_reach(all_is_slow, monkeypatch, env):
    monkeypatch.setattr(factory, "SpreadEnvs", None)
    assert tolman.train(env, steps=100, callback=lambda _: None, **SMALL).steps == 100


def test_a_refusal_is_told_once_in_a_run(all_is_slow, caplog, tmp_path):
    tolman.train(sharing_a_list(), steps=200, out=tmp_path, **SMALL | {"eval_every": 50})
    assert caplog.text.count("stays in this process") == 1


def test_training_gives_the_same_agent():
    agents = [tolman.train("CartPole-v1", steps=403, env_processes=n, **SMALL) for n in (1, 3)]
    assert_identical(*map(whole_state, agents))


@pytest.mark.parametrize(
    ("fail", "error", "message"),
    [
        (lambda: 1 / 0, ZeroDivisionError, "In a process that stepped"),
        (lambda: os._exit(7), ChildProcessError, "ended with status 7"),
    ],
)
def test_a_helpers_failure_is_told_and_the_run_is_saved(tmp_path, fail, error, message):
    here = os.getpid()

    def make():
        steps = count()
        return gymnasium.wrappers.TransformReward(
            gymnasium.make("CartPole-v1"),
            lambda reward: fail() if next(steps) == 30 and os.getpid() != here else reward,
        )

    with pytest.raises(error, match=message):
        tolman.train(make, steps=400, out=tmp_path, env_processes=2, **SMALL)
    assert tolman.load(tmp_path).steps == 150


@pytest.mark.parametrize(("quota", "cores"), [("150000 100000", 2), ("max 100000", 8)])
def test_a_containers_quota_limits_the_cores(monkeypatch, tmp_path, quota, cores):
    (file := tmp_path / "cpu.max").write_text(quota + "\n")
    monkeypatch.setattr(machine, "_CONTAINER_QUOTA", file)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    assert machine.usable_cores() == cores
