"""Workers and their learner, in one process and without Ray."""

import pickle
import signal
import sys
import types
from collections import Counter as SizeLimit
from contextlib import suppress
from dataclasses import replace

import gymnasium
import jax
import numpy as np
import pytest
from probes import LINE, TWO, Counter, Noise, Recall, bare, plain, stored_transitions
from team_probes import SMALL, Shifts

import tolman
from tolman.envs.factory import EnvFactory
from tolman.cluster import connection as cluster
from tolman.cluster import user_files
from tolman.training.distributed.learner import Learner
from tolman.training.distributed.worker import Worker
from tolman.training.statistics import Episodes


class Crew:
    def __init__(self, agent, env, workers, total, seed=None):
        self.agent, self.env, self.total, self.seed = agent, env, total, seed
        with EnvFactory(env) as source:
            self.learner = Learner(agent._collectors, workers, source.fixed_count, total)
        self.workers = [self.hire(index) for index in range(workers)]
        self.episodes, self.lines = (
            Episodes(workers * self.learner.copies, 0, "q", agent.settings),
            [],
        )
        self.updates = 0

    def hire(self, index):
        job = self.learner.job(index, self.env, {}, 0)
        if self.seed is not None:
            job = job._replace(spec=replace(job.spec, seed=self.seed))
        return Worker(job)

    def round(self):
        """All get their orders before any delivers."""
        orders = [self.learner.order(index, self.total) for index in range(len(self.workers))]
        for index, placed in enumerate(orders):
            if placed:
                delivery = pickle.loads(pickle.dumps(self.workers[index].work(placed[0])))
                self.note(self.learner.receive(index, placed[1], delivery))
        return any(orders)

    def note(self, trace):
        self.lines += self.episodes.add(trace)
        self.updates += trace.statistics[:, 0, -1].sum()

    def finish(self):
        while self.round():
            pass
        assert self.agent.steps == self.total
        return self


def weights(agent):
    learner = agent._runtime.get_state()
    parts = [m.weights for m in learner.models.values()], learner.scalars, learner.normalizer
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(parts)])


ROLLOUTS = {"hidden": (8,), "num_envs": 2, "n_step": 4, "train_every": 8, "eval_every": 0}


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Recall, ROLLOUTS | {"preset": "a3c-lstm"}),
        (Noise, ROLLOUTS | {"preset": "ppo", "batch_size": 4, "epochs": 2}),
        (Shifts, SMALL | {"preset": "commnet", "n_step": 4, "train_every": 8}),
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
    crew = Crew(agent, env, 1, 34, seed=0).finish()
    moved = np.abs(weights(alone) - before).max()
    assert moved > 1e-4
    np.testing.assert_allclose(weights(agent), weights(alone), atol=moved / 500)
    assert crew.learner.figures()["staleness_max"] == 0


def test_gradients_are_applied_as_they_arrive_and_their_staleness_is_counted():
    agent = tolman.Agent(LINE, TWO, **bare("a3c", n_step=4, num_envs=3, train_every=12))
    crew = Crew(agent, Noise, 3, 24).finish()
    figures = crew.learner.figures()
    assert (crew.updates, figures["staleness_mean"], figures["staleness_max"]) == (6, 1, 2)


def next_step_vector():
    return gymnasium.vector.SyncVectorEnv([Counter, Counter])


@pytest.mark.parametrize("env", [Counter, next_step_vector])
def test_every_step_reaches_the_replay_once_and_earns_its_updates(env):
    agent = tolman.Agent(LINE, TWO, **plain(num_envs=4, prioritized=True))
    crew = Crew(agent, env, 2, 203).finish()
    found = SizeLimit(stored_transitions(agent))
    assert found.keys() == {(0, 1, 1, False), (1, 2, 2, False), (2, 3, 3, False)}
    assert found.total() == 203
    assert crew.updates == (203 - 16) // 4 + 1
    assert {(line["return"], line["length"]) for line in crew.lines} == {(6, 3)}
    assert len(crew.lines) == found[2, 3, 3, False]
    steps = [line["step"] for line in crew.lines]
    assert steps == sorted(steps)
    tree = agent._runtime.memory.ledger.priorities
    assert np.count_nonzero(tree[0]) == 203


def test_a_lost_worker_costs_only_what_it_had_not_sent():
    agent = tolman.Agent(LINE, TWO, **plain())
    crew = Crew(agent, Counter, 2, 100)
    crew.round()  # each is now one step into an episode
    tickets = [crew.learner.order(1, 100)[1] for _ in range(2)]
    assert crew.learner.order(1, 100) is None  # its queue is full
    crew.note(crew.learner.lose(1, tickets))
    crew.workers[1] = crew.hire(1)
    found = SizeLimit(stored_transitions(crew.finish().agent))
    assert found.keys() == {(0, 1, 1, False), (1, 2, 2, False), (2, 3, 3, False)}
    assert found.total() == 100
    assert {(line["return"], line["length"]) for line in crew.lines} == {(6, 3)}


def test_workers_explore_at_different_rates_and_play_different_episodes():
    agent = tolman.Agent(LINE, TWO, **plain(epsilon_start=0.25, epsilon_end=0.25, num_envs=3))
    crew = Crew(agent, Noise, 3, 96).finish()
    assert [w._runtime.clock.epsilon for w in crew.workers] == [0.5, 0.25, 0.0625]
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


def test_which_files_go_to_a_cluster(tmp_path, monkeypatch, caplog):
    own = ["env.py", "assets/map.txt", "later.py"]
    kept = [".secret", "venv/pyvenv.cfg", "runs/a/.lock", "runs/a/config.toml"]
    for name in [*(f"code/{name}" for name in own + kept), "data/prices.csv", "data/other.csv"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("x")
    module = types.ModuleType("env")
    module.__file__ = str(tmp_path / "code" / "env.py")
    monkeypatch.chdir(tmp_path)

    def gathered(name):
        (staging := tmp_path / name).mkdir()
        with monkeypatch.context() as patch:
            patch.setattr(sys, "modules", {"env": module, "numpy": np, "tolman": tolman})
            user_files.gather(staging, ["data/prices.csv", ".", "..", "", "x" * 5000, 3])
        return {p.relative_to(staging).as_posix() for p in staging.rglob("*") if p.is_file()}

    assert gathered("all") == {*own, "data/prices.csv"}
    monkeypatch.setattr(user_files, "_MOST_FILES", 2)
    assert gathered("few") == {"env.py", "later.py", "data/prices.csv"}
    assert "only its Python code" in caplog.text


def test_without_workers_a3c_says_so_and_ray_stays_out(caplog):
    tolman.train(Recall, **ROLLOUTS, preset="a3c-lstm", steps=2)
    assert "updating synchronously" in caplog.text
    assert "ray" not in sys.modules


@pytest.mark.parametrize(
    ("env", "where", "message"),
    [
        (Counter(), {"workers": 2}, "not an instance"),
        (Counter, {"workers": -1}, "workers=-1"),
        (Counter, {"workers": 10**6}, "GB of memory"),
        (Counter, {"cluster": "head"}, "HOST:PORT"),
        (Counter, {"cluster": "head:port"}, "HOST:PORT"),
        (Counter, {"cluster": 6379}, "HOST:PORT"),
    ],
)
def test_mistakes_are_refused_before_ray_starts(env, where, message, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(tolman.TolmanError, match=message):
        tolman.train(env, out=tmp_path / "run", **where, **plain(num_envs=1))
    assert not (tmp_path / "run").exists()


def test_a_missing_ray_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(tolman.ClusterError, match=r"tolman\[ray\]"):
        tolman.train(Counter, workers=1, **plain())


def test_a_ctrl_c_that_is_swallowed_while_ray_starts_still_stops_the_run():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt), cluster._heeding_signals(), suppress(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
