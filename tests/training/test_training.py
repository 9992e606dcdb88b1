"""`train`, `resume` and `evaluate`."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from numpy.testing import assert_array_equal
from probes import (
    LINE,
    Counter,
    Noise,
    assert_identical,
    lines,
    plain,
    stored_rows,
    stored_transitions,
    whole_state,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tolman
from tolman.storage.run_folder import RunFolder
from tolman.training.step_log import env_seeds


def fresh(observations=LINE):
    return tolman.Agent(observations, spaces.Discrete(2), **plain())


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_every_autoreset_mode_stores_the_same_transitions(mode):
    env = Counter if mode is None else SyncVectorEnv([Counter] * 2, autoreset_mode=mode)
    if mode == AutoresetMode.SAME_STEP:  # Gymnasium does not copy final observations
        copying = lambda: gymnasium.wrappers.TransformObservation(Counter(), np.copy, LINE)  # noqa: E731
        env = SyncVectorEnv([copying] * 2, autoreset_mode=mode)
    agent = tolman.train(env, agent=fresh(), steps=15)
    episode = [(0, 1, 1, False), (1, 2, 2, False), (2, 3, 3, False)]
    assert stored_transitions(agent) == (3 * episode)[:8] + (3 * episode)[:7]
    assert agent.steps == 15


class Alternating(gymnasium.Env):
    """Allows only the action that the step's parity names, and says so in one of three ways."""

    action_space = spaces.Discrete(2)

    def __init__(self, way):
        self.way = way
        masked = spaces.Dict({"observation": LINE, "action_mask": spaces.MultiBinary(2)})
        self.observation_space = masked if way == "observation" else LINE
        if way == "method":
            self.action_masks = self.mask

    def mask(self):
        return np.int8([self.age % 2 == 0, self.age % 2])

    def show(self):
        shown, mask = np.float32([self.age]), {"action_mask": self.mask()}
        shown = {"observation": shown, **mask} if self.way == "observation" else shown
        return shown, mask if self.way == "info" else {}

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return self.show()

    def step(self, action):
        assert self.mask()[action]
        self.age += 1
        shown, info = self.show()
        return shown, 0.0, False, self.age == 3, info


@pytest.mark.parametrize("is_vector", [False, True])
@pytest.mark.parametrize("way", ["info", "observation", "method"])
def test_masks_are_found_obeyed_and_stored(way, is_vector):
    make = partial(Alternating, way)
    env = gymnasium.vector.VectorWrapper(SyncVectorEnv([make] * 2)) if is_vector else make
    agent = tolman.train(env, agent=fresh(make().observation_space), steps=12)
    assert_array_equal(stored_rows(agent)[0].mask[:, 0, 1], [0, 1] * 4)
    assert tolman.evaluate(agent, env, episodes=3).lengths.tolist() == [3, 3, 3]


def test_a_seed_fixes_the_run_whether_or_not_it_is_watched(tmp_path):
    first = tolman.train(Noise, seed=1, out=tmp_path / "a", **plain())
    assert_identical(whole_state(tolman.train(Noise, seed=1, **plain())), whole_state(first))
    tolman.train(Noise, seed=1, out=tmp_path / "b", **plain())
    timeless = [[line | {"time": 0} for line in lines(tmp_path / name)] for name in "ab"]
    assert timeless[0] == timeless[1]
    assert tolman.train(Noise, seed=2, **plain()).values([0])[0] != first.values([0])[0]
    scores = [tolman.evaluate(first, Noise, episodes=10, seed=seed).mean for seed in (0, 0, 1)]
    assert scores[0] == scores[1] != scores[2]
    assert not set(env_seeds(64, 0, 3)) & set(env_seeds(64, 1, 3))


def test_a_callback_may_play_with_the_agent():
    def meddle(event):
        event.agent.act([0])
        event.agent.reset()

    agents = [tolman.train(Noise, callback=callback, **plain()) for callback in (meddle, None)]
    assert_array_equal(*(agent.values([0]) for agent in agents))


def test_stored_arguments_go_only_to_an_environment_that_takes_them(tmp_path):
    tolman.train(Counter, env_args={"length": 2}, out=tmp_path, agent=fresh(), steps=4)
    tolman.resume(tmp_path, env=Counter, steps=8)
    tolman.resume(tmp_path, env=lambda: Counter(1), steps=10)
    assert [line["length"] for line in lines(tmp_path, "episode")] == [2, 2, 2, 2, 1, 1]


def test_without_a_folder_nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tolman.train(Noise, **plain())
    assert not list(tmp_path.iterdir())


def test_the_statistics(tmp_path):
    events = []
    agent = tolman.train(Counter, out=tmp_path, callback=events.append, **plain(dueling=True))
    events = [event for event in events if event.kind not in ("start", "best", "end")]
    assert [event.metrics for event in events] == lines(tmp_path)
    assert [event.step for event in events] == sorted(event.step for event in events)

    episodes = lines(tmp_path, "episode")
    assert [line["episode"] for line in episodes] == list(range(1, 333))
    assert {(line["return"], line["length"]) for line in episodes} == {(6, 3)}
    first, last = episodes[0], episodes[-1]
    assert (first["epsilon"], first["loss"], first["q_first"]) == (1, None, 0)
    best = [agent.values([step]).max() for step in range(3)]
    assert [last["q_first"], last["q_mean"]] == pytest.approx([best[0], np.mean(best)], rel=0.02)

    learning = lines(tmp_path, "learning")
    assert sum(line["updates"] for line in learning) == (998 - 16) // 4 + 1
    last = learning[-1]
    assert last["reward_max"] == 3
    assert 0 < last["loss_mean"] < last["loss_max"]
    assert last["q_next_mean"] < last["target_mean"] < last["target_max"]
    assert np.mean(last["q_per_action"]) == pytest.approx(last["state_value"], rel=1e-4)
    assert 0 <= last["dead_units"]["dense.0"] < 1
    assert last["histograms"]["gradients/dense.0.weight"]["std"] > 0
    assert sum(last["histograms"]["weights/dense.0.weight"]["counts"]) == 8
    evaluations = [
        (e["step"], e["mean"], e["min"], e["max"]) for e in lines(tmp_path, "evaluation")
    ]
    assert evaluations == [(500, 6, 6, 6), (1000, 6, 6, 6)]

    board = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [event.value for event in board.Scalars("episode/return")] == [6] * 332
    assert {"activations/dense.0", "gradients/head.bias"} <= set(board.Tags()["histograms"])


def test_last_and_best(tmp_path):
    agent = tolman.train(Noise, out=tmp_path, **plain())
    last, best = tolman.load(tmp_path), tolman.load(tmp_path, best=True)
    assert not last.learning
    assert_identical(whole_state(last), whole_state(agent))
    assert best.steps == max(lines(tmp_path, "evaluation"), key=lambda line: line["mean"])["step"]


def test_an_instance_is_one_environment_and_is_not_evaluated(tmp_path):
    env = Noise()
    tolman.train(env, out=tmp_path, **plain(num_envs=1, steps=50))
    assert len(env.actions) == 50
    with pytest.raises(tolman.StorageError, match="no best"):
        tolman.load(tmp_path, best=True)
    with pytest.raises(tolman.SettingError, match="num_envs=2"):
        tolman.train(env, **plain())


def test_resuming_equals_training_on_in_new_episodes(tmp_path):
    def stop_halfway(event):
        if event.step >= 500:
            event.stop()

    stopped = tolman.train(Noise, out=tmp_path, callback=stop_halfway, **plain())
    assert stopped.steps == 500
    with (tmp_path / "metrics.jsonl").open("a") as log:
        log.write('{"step": 700, "torn')
    with pytest.raises(tolman.EnvError, match="--env"):
        tolman.resume(tmp_path)
    resumed = tolman.resume(tmp_path, env=Noise)
    assert_identical(
        whole_state(resumed), whole_state(tolman.train(Noise, agent=stopped, steps=500))
    )
    assert tolman.resume(tmp_path, env=Noise, steps="1.2k").steps == 1200
    numbers = [line["episode"] for line in lines(tmp_path, "episode")]
    assert numbers == list(range(1, len(numbers) + 1))
    with pytest.raises(tolman.SettingError, match="total"):
        tolman.resume(tmp_path, env=Noise, steps=10)


def test_a_folder_with_a_run_is_left_alone(tmp_path):
    tolman.train(Noise, out=tmp_path, agent=fresh(), steps=10)
    before = {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}
    with pytest.raises(tolman.StorageError, match="already holds a run"):
        tolman.train(Noise, out=tmp_path)
    with pytest.raises(tolman.StorageError, match="run's folder"):
        fresh().save(tmp_path)
    with RunFolder(tmp_path).locked(), pytest.raises(tolman.StorageError, match="Another process"):
        tolman.resume(tmp_path, env=Noise, steps=20)
    assert all(file.read_bytes() == data for file, data in before.items() if file.name != ".lock")


@pytest.mark.parametrize(("field", "index"), [("observation", 0), ("reward", 1)])
def test_nan_names_the_step_and_spares_the_checkpoint(tmp_path, field, index):
    class Broken(Counter):
        def step(self, action):
            result = list(super().step(action))
            result[index] = result[index] * (np.nan if self.shown[0] == 7 else 1)
            return tuple(result)

    with pytest.raises(tolman.EnvError, match=f"step 7 .*{field} .*nan"):
        tolman.train(Broken(99), out=tmp_path, agent=fresh())
    assert np.isfinite(tolman.load(tmp_path).values([0])).all()


def test_divergence_is_reported():
    settings = plain(optimizer="sgd", max_grad_norm=0, learning_rate=1e6)
    with pytest.raises(tolman.DivergenceError, match="learning_rate"):
        tolman.train(Counter, **settings)


def test_evaluation_does_not_favour_short_episodes():
    envs = SyncVectorEnv([partial(Counter, 1), partial(Counter, 20)])
    score = tolman.evaluate(fresh(), envs, episodes=6)
    assert score.lengths.tolist() == [1, 20] * 3
    assert score.mean == (1 + 210) / 2


def test_a_cap_truncates_training_episodes():
    agent = tolman.train(lambda: Counter(99), **plain(steps=8, max_episode_steps=2))
    assert stored_transitions(agent) == 4 * [(0, 1, 1, False), (1, 2, 2, False)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"env": "Cartpole-v1"}, "Did you mean 'CartPole-v1'"),
        ({"env": "nowhere.py:make"}, "no file nowhere.py"),
        ({"env": "no_such_module:make"}, "Cannot import no_such_module"),
        ({"env": "probes:Countr"}, "Did you mean 'Counter'"),
        ({"env": dict}, "not a Gymnasium or PettingZoo environment"),
        ({"env": "probes:Table"}, "missing 1 required"),
        ({"agent": "path"}, "tolman.load"),
        ({"env": "ALE/Pong-v5", "stacked": False}, "conflicts"),
        ({"env_args": {"wind": ...}}, "could not be stored"),
        ({"env": 7}, "not an environment"),
        ({"env": "Pendulum-v1", "preset": "dqn"}, "Box.*sac"),
        ({"env_args": {"gravty": 1}}, "gravty"),
        ({"preset": "rainbo"}, "Did you mean 'rainbow'"),
        ({"preset": "dqn-nature"}, "is for images"),
        ({"learning_rte": 1}, "Did you mean 'learning_rate'"),
        ({"gamma": 1.5}, "gamma=1.5 .* less than or equal to 1"),
        ({"steps": 0}, "steps=0"),
        ({"seed": -1}, "seed=-1"),
        ({"actions": [0, 2]}, "has 2"),
        ({"env": "ALE/Pong-v5", "preset": "dqn-nature", "replay_size": "2G"}, "GB are free"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, arguments, message):
    with pytest.raises(tolman.TolmanError, match=message):
        tolman.train(**{"env": "CartPole-v1", "out": tmp_path / "run", **arguments})
    assert not (tmp_path / "run").exists()


def test_an_agent_refuses_an_environment_with_other_spaces():
    with pytest.raises(tolman.SpaceError, match="The agent takes"):
        tolman.evaluate(fresh(), "CartPole-v1")
