"""A score is the policy's true one, whatever the copies of an environment share or remember."""

import itertools
from functools import partial
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, TimeLimit
from probes import LINE, TWO, Counter, lines, plain, stored_transitions

import tolman
from tolman.envs.factory import EnvFactory
from tolman.training import evaluation, playing


@pytest.fixture(scope="module")
def agent():
    return tolman.Agent(LINE, TWO, **plain())


class Cases(gymnasium.Env):
    """Each episode is one step, which pays what `take` gave at its start."""

    observation_space, action_space = LINE, TWO

    def __init__(self, take=None):
        self.take, self.case = take, -1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.case = self.take() if self.take else self.case + 1
        return np.float32([0]), {}

    def step(self, action):
        return np.float32([0]), self.case, True, False, {}


class Popping(Cases):
    def __init__(self, cases):
        self.cases, self.take = cases, lambda: self.cases.pop()


class Drawing(Cases):
    def __init__(self, cases):
        self.cases, self.take = cases, lambda: next(self.cases)


def from_outside(cursor_not_list):
    cases, cursor = list(range(100)), SimpleNamespace(place=0)

    class Outside(Cases):
        def reset(self, *, seed=None, options=None):
            self.case = cases[cursor.place] if cursor_not_list else cases.pop()
            cursor.place += 1
            return np.float32([0]), {}

    return Outside


class OnSimulator(Cases):
    """Ten steps, counted by an object from outside."""

    def __init__(self, simulator):
        self.simulator = simulator

    def reset(self, *, seed=None, options=None):
        self.simulator.time = 0
        return np.float32([0]), {}

    def step(self, action):
        self.simulator.time += 1
        return np.float32([0]), 1, self.simulator.time >= 10, False, {}


@pytest.mark.parametrize(
    "make",
    [
        lambda: Cases,
        lambda: from_outside(True),
        lambda: from_outside(False),
        lambda: partial(Popping, list(range(100))),
        lambda: lambda: Popping(list(range(100))),
        lambda: partial(Drawing, (case for case in range(100))),
        lambda: partial(Drawing, itertools.cycle(range(100))),
    ],
)
def test_each_case_is_played_once(agent, make):
    assert sorted(tolman.evaluate(agent, make()).returns) == list(range(100))


def test_a_generator_with_a_seed_of_its_own_gives_different_episodes(agent):
    score = tolman.evaluate(agent, lambda: Cases(np.random.default_rng(0).random))
    assert len(set(score.returns)) == 100


def test_a_shared_inner_environment_is_scored_alone_and_refused_in_training(agent):
    inner = Counter(4)
    assert tolman.evaluate(agent, lambda: TimeLimit(inner, 100)).mean == 10
    with pytest.raises(tolman.EnvError, match=r"would share it.*num_envs=1"):
        tolman.train(lambda: TimeLimit(inner, 100), **plain())
    with pytest.raises(tolman.EnvError, match="copies share one"):
        tolman.evaluate(agent, SyncVectorEnv([lambda: TimeLimit(inner, 100)] * 2))


def test_a_shared_simulator_is_scored_alone_and_named_in_training(agent, caplog):
    make = partial(OnSimulator, SimpleNamespace())
    assert tolman.evaluate(agent, make).mean == 10
    assert not caplog.records
    tolman.train(make, **plain())
    assert ["env.simulator" in record.message for record in caplog.records] == [True]


@pytest.mark.parametrize("env", ["CartPole-v1", "Taxi-v4", "Pendulum-v1", Counter])
def test_ordinary_copies_play_side_by_side(env):
    with EnvFactory(env) as factory:
        layout = tolman.Agent(*factory.spaces(None), steps=1000)._layout
        assert factory.has_independent_copies(layout)


def test_an_evaluation_on_the_training_instance_only_ends_its_episode():
    env, scores, lengths = Counter(), [], set()

    def evaluate(event):
        if event.kind == "learning":
            scores.append(tolman.evaluate(event.agent, env, episodes=2).mean)
        elif event.kind == "episode":
            lengths.add(event.metrics["length"])

    settings = plain(steps=100, log_every=10)
    del settings["num_envs"]
    agent = tolman.train(env, callback=evaluate, **settings)
    assert (set(scores), lengths) == ({6}, {3})
    assert set(stored_transitions(agent)) == {(0, 1, 1, False), (1, 2, 2, False), (2, 3, 3, False)}


@pytest.mark.parametrize("wrapper", [NormalizeObservation, NormalizeReward])
def test_a_wrapper_with_statistics_is_named(wrapper, caplog):
    tolman.train(lambda: wrapper(Counter()), **plain(steps=10))
    (record,) = caplog.records
    assert f"{wrapper.__name__} keeps running statistics" in record.message


def test_an_environment_that_can_exist_only_once(agent, tmp_path, caplog):
    class Holding(Counter):
        is_held = False

        def __init__(self):
            super().__init__()
            if Holding.is_held:
                raise OSError("Address already in use")
            Holding.is_held = True

        def close(self):
            Holding.is_held = False

    assert tolman.evaluate(agent, Holding).mean == 6
    with pytest.raises(tolman.EnvError, match=r"already in use.*num_envs=1"):
        tolman.train(Holding, **plain())
    tolman.train(Holding, out=tmp_path, **plain(num_envs=1))
    assert lines(tmp_path)[-1]["step"] == 1000
    assert ["no evaluations" in record.message for record in caplog.records] == [True]
    assert tolman.train(Holding, until=0, **plain(num_envs=1)).steps == 1000
    assert caplog.text.count("`until` cannot be checked") == 1


class Endless(Counter):
    envs = {"easy": 1}  # noqa: RUF012
    _max_episode_steps = 7  # which nothing enforces

    def __init__(self):
        super().__init__(-1)


@pytest.mark.parametrize("mode", [None, *gymnasium.vector.AutoresetMode])
def test_endless_episodes_are_cut_by_every_route(agent, mode, monkeypatch):
    monkeypatch.setattr(evaluation, "ENDLESS", 20)
    env = Endless if mode is None else SyncVectorEnv([Endless] * 2, autoreset_mode=mode)
    with pytest.warns(UserWarning, match="5 episodes were cut"):
        assert tolman.evaluate(agent, env, episodes=5).returns.tolist() == [210] * 5


def test_a_long_evaluation_tells_how_it_stands_and_how_to_set_a_limit(agent, monkeypatch, caplog):
    for module in (evaluation, playing):
        monkeypatch.setattr(module, "ENDLESS", 200)
    monkeypatch.setattr(playing, "time", SimpleNamespace(monotonic=itertools.count().__next__))
    with pytest.warns(UserWarning, match="were cut"):
        tolman.evaluate(agent, partial(Counter, -1), episodes=20)
    first, *later = caplog.messages
    assert "TimeLimit" in first
    assert later[0].startswith("Evaluating: 0 of 20 episodes")
    assert later[-1].startswith("Evaluating: 10 of 20 episodes")
