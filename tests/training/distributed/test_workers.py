"""Workers and their learner, in one process and without Ray."""

import collections
import pickle
import sys
from dataclasses import replace
from functools import partial

import gymnasium
import jax
import numpy as np
import pytest
from any_probes import Walker
from game_probes import Nim
from probes import (
    LINE,
    TWO,
    Counter,
    Noise,
    Recall,
    assert_identical,
    bare,
    collectors_of,
    plain,
    runtime_of,
    slow,
    state_of,
    stored_rows,
    stored_transitions,
)
from team_probes import SMALL, Shifts

import tolman
from tolman.agent.choosing import for_env
from tolman.agent.collectors import Collectors
from tolman.agent.runtime import Runtime
from tolman.envs.factory import EnvFactory
from tolman.training.distributed.learner import Learner
from tolman.training.distributed.worker import Worker
from tolman.training.statistics import EpisodeLogger


class Distributed:
    """A learner and its workers."""

    def __init__(self, agent, env, workers, total, seed=None):
        self.agent, self.env, self.total, self.seed = agent, env, total, seed
        with EnvFactory(env) as factory:
            self.learner = Learner(collectors_of(agent), workers, factory.fixed_count, total)
        self.workers = [self.start(index) for index in range(workers)]
        self.episodes = EpisodeLogger(workers * self.learner.envs_each, 0, "q", agent.settings)
        self.lines, self.updates, self.epsilons, self.gradients = [], 0, {}, 0

    def start(self, index):
        spec = self.learner.worker_spec(index, self.env, {}, 0)
        if self.seed is not None:
            spec = spec._replace(agent=replace(spec.agent, seed=self.seed))
        return Worker(spec)

    def round(self):
        """All get their requests before any responds."""
        requests = [self.learner.request(index, self.total) for index in range(len(self.workers))]
        for index, placed in enumerate(requests):
            if placed:
                response = pickle.loads(pickle.dumps(self.workers[index].work(placed[0])))
                self.epsilons[index] = response.log.epsilon[-1]
                self.gradients += response.gradients is not None
                self.note(self.learner.receive(index, placed[1], response))
        return any(requests)

    def note(self, log):
        self.lines += self.episodes.add(log)
        self.updates += log.metrics[:, 0, -1].sum()

    def finish(self):
        while self.round():
            pass
        assert self.agent.steps == self.total
        return self


def weights(agent):
    state = state_of(agent)
    parts = [m.weights for m in state.models.values()], state.variables, state.normalizer
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(parts)])


ROLLOUTS = {"hidden": (8,), "num_envs": 2, "n_step": 4, "train_every": 8, "eval_every": 0}


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Recall, ROLLOUTS | {"preset": "a3c-lstm"}),
        (Noise, ROLLOUTS | {"preset": "ppo", "batch_size": 4, "epochs": 2}),
        slow(Shifts, SMALL | {"preset": "commnet", "n_step": 4, "train_every": 8}),
    ],
    ids=["a3c-lstm", "ppo", "commnet"],
)
def test_one_worker_is_the_synchronous_algorithm(env, settings):
    settings = settings | {"steps": 34}
    alone = tolman.train(env, **settings)
    made = env()
    spaces = made.observation_space, made.action_space
    agent = tolman.Agent(*spaces, members=getattr(made, "possible_agents", None), **settings)
    before = weights(agent)
    run = Distributed(agent, env, 1, 34, seed=0).finish()
    moved = np.abs(weights(alone) - before).max()
    assert moved > 1e-4
    np.testing.assert_allclose(weights(agent), weights(alone), atol=moved / 500)
    assert run.learner.figures()["staleness_max"] == 0
    assert bool(run.gradients) == (agent.preset == "a3c-lstm")  # the others send rollouts


def test_gradients_are_applied_as_they_arrive_and_their_staleness_is_counted():
    agent = tolman.Agent(LINE, TWO, **bare("a3c", n_step=4, num_envs=3, train_every=12))
    run = Distributed(agent, Noise, 3, 24).finish()
    figures = run.learner.figures()
    assert (run.updates, figures["staleness_mean"], figures["staleness_max"]) == (6, 1, 2)
    assert run.gradients == 6


def next_step_vector():
    return gymnasium.vector.SyncVectorEnv([Counter, Counter])


@pytest.mark.parametrize("env", [Counter, next_step_vector])
def test_every_step_reaches_the_replay_once_and_earns_its_updates(env):
    agent = tolman.Agent(LINE, TWO, **plain(num_envs=4, prioritized=True))
    run = Distributed(agent, env, 2, 203).finish()
    found = collections.Counter(stored_transitions(agent))
    assert found.keys() == {(0, 1, 1, False), (1, 2, 2, False), (2, 3, 3, False)}
    assert found.total() == 203
    assert run.updates == (203 - 16) // 4 + 1
    assert {(line["return"], line["length"]) for line in run.lines} == {(6, 3)}
    assert len(run.lines) == found[2, 3, 3, False]
    steps = [line["step"] for line in run.lines]
    assert steps == sorted(steps)
    tree = runtime_of(agent).buffer.status.priorities
    assert np.count_nonzero(tree[0]) == 203


def test_a_compressed_replay_holds_the_same_images_from_workers():
    screen, found = gymnasium.spaces.Box(0, 255, (6, 6, 3), np.uint8), []
    for choice in ("never", "always"):
        settings = plain(
            num_envs=4, warmup=1000, replay_size=2000, network="mlp", compress_images=choice
        )
        agent = tolman.Agent(screen, TWO, **settings)
        Distributed(agent, partial(Noise, screen), 2, 400).finish()
        found.append([rows.observation.images[0][:8] for rows in stored_rows(agent)])
    assert all(len(images) == 8 and images.any() for images in found[0])
    assert_identical(*found)


def test_a_lost_worker_costs_only_what_it_had_not_sent():
    agent = tolman.Agent(LINE, TWO, **plain())
    run = Distributed(agent, Counter, 2, 100)
    run.round()  # each is now one step into an episode
    pending = [run.learner.request(1, 100)[1] for _ in range(2)]
    assert run.learner.request(1, 100) is None  # its queue is full
    run.note(run.learner.lose(1, pending))
    run.workers[1] = run.start(1)
    found = collections.Counter(stored_transitions(run.finish().agent))
    assert found.keys() == {(0, 1, 1, False), (1, 2, 2, False), (2, 3, 3, False)}
    assert found.total() == 100
    assert {(line["return"], line["length"]) for line in run.lines} == {(6, 3)}


def test_workers_explore_at_different_rates_and_play_different_episodes():
    agent = tolman.Agent(LINE, TWO, **plain(epsilon_start=0.25, epsilon_end=0.25, num_envs=3))
    run = Distributed(agent, Noise, 3, 96).finish()
    assert run.epsilons == {0: 0.5, 1: 0.25, 2: 0.0625}
    assert len({transition[2] for transition in stored_transitions(agent)}) == 96


def test_an_id_travels_with_its_registration(monkeypatch):
    monkeypatch.setattr(sys.modules["__main__"], "Counter", Counter, raising=False)
    monkeypatch.setitem(gymnasium.registry, "Mine-v0", None)
    gymnasium.registry["Mine-v0"] = gymnasium.envs.registration.EnvSpec(
        "Mine-v0", "__main__:Counter", kwargs={"length": 7}
    )
    with EnvFactory("Mine-v0") as source:
        portable = pickle.loads(pickle.dumps(source.portable))
    monkeypatch.undo()
    with EnvFactory(portable) as source:
        assert source.example.unwrapped.length == 7


def test_without_workers_a3c_says_so_and_ray_stays_out(caplog):
    tolman.train(Recall, **ROLLOUTS, preset="a3c-lstm", steps=2)
    assert "updating synchronously" in caplog.text
    assert "ray" not in sys.modules


def test_imagined_episodes_reach_the_learner_whole():
    def env():
        return Walker(length=40)

    with EnvFactory(env) as factory:
        spec = for_env(factory, "dqn", 1000, 0, {"warmup": 10**6, "num_envs": 1, "hidden": 8})
    agent = tolman.Agent._around(Collectors(Runtime.fresh(spec)))
    Distributed(agent, env, 1, 48).finish()
    rows = stored_rows(agent)[0]
    place, goal, _ = rows.observation.vector.T
    taken = np.flatnonzero(~rows.first)
    assert ((goal[taken] == 99).sum(), len(taken) > 140) == (48, True)
    assert (place[taken] == place[taken - 1] + 1).all()


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Nim, {"train_every": 16, "epochs": 1}),
        slow(Nim, {"preset": "dqn", "warmup": 16}),
        slow(Shifts, {"preset": "qmix", "warmup": 16, "batch_size": 4}),
    ],
)
def test_games_and_mixers_learn_from_workers(env, settings):
    agent = tolman.train(env, steps=4, num_envs=4, hidden=8, **settings)
    before = agent.get_weights()
    run = Distributed(agent, env, 2, 200).finish()
    assert run.updates > 5
    assert {line["return"] for line in run.lines} == ({-1, 1} if env is Nim else {13})
    assert all(np.any(before[n] != new) for n, new in agent.get_weights().items() if "head" in n)


def test_what_the_learner_revises_reaches_running_workers():
    agent = tolman.Agent(LINE, TWO, **bare("a3c", learning_rate_end=0.1, anneal_steps=10**6))
    run, runtime = Distributed(agent, Noise, 1, 1000), runtime_of(agent)
    (worker,) = run.workers
    run.round()
    runtime.revise_annealing(agent.steps + 1)
    run.round()
    assert worker._runtime.clock.rates.annealed == runtime.clock.rates.annealed == 1


def test_a_worker_evaluates_the_policy_as_it_will_be_saved():
    class PaysTheAction(Counter):
        def step(self, action):
            return super().step(action)[0], float(action), True, False, {}

    agent = tolman.Agent(LINE, TWO, **bare("a3c", epsilon_frozen=0))
    run, runtime = Distributed(agent, PaysTheAction, 1, 1000), runtime_of(agent)
    for samples, kinds in [(False, 1), (True, 2)]:
        runtime.revise(sample_frozen=samples)
        score = run.workers[0].evaluate(run.learner.policy(), runtime.revised, 20, (0,), 9, 60)
        assert len(set(score.returns)) == kinds
