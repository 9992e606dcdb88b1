"""Learning from logs and from demonstrations."""

import gymnasium
import minari
import numpy as np
import pytest
from any_probes import MIXED, Sampled
from gymnasium import spaces
from probes import KEY, lines, runtime_of, stored_rows

import tolman

SMALL = {"hidden": 16, "batch_size": 32, "eval_every": 0}


@pytest.fixture(autouse=True)
def own_datasets(monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))


class Doors(gymnasium.Env):
    """So many rooms in a row. The wrong door of a room ends it, and the last right one pays 1."""

    action_space = spaces.Discrete(2)

    def __init__(self, rooms=2):
        self.rooms, self.observation_space = rooms, spaces.Discrete(rooms)

    def reset(self, *, seed=None, options=None):
        self.room = 0
        return 0, {}

    def step(self, action):
        is_right, is_last = action == right_door(self.room), self.room == self.rooms - 1
        self.room += bool(is_right and not is_last)
        return self.room, float(is_right and is_last), not is_right or is_last, False, {}


def right_door(room):
    return (room + room // 3 + 1) % 2


def logged(env, policy, episodes):
    steps = []
    for _ in range(episodes):
        obs, ended = env.reset()[0], False
        while not ended:
            action, before = policy(obs), obs
            obs, reward, ended, *_ = env.step(action)
            steps.append((before, action, reward, ended))
    names = "observations", "actions", "rewards", "terminations"
    return dict(zip(names, map(np.array, zip(*steps, strict=True)), strict=True))


def mostly_wrong():
    rng = np.random.default_rng(0)
    return logged(Doors(), lambda room: right_door(room) ^ (rng.random() < 0.7), 400)


@pytest.mark.parametrize(("preset", "score"), [(None, 1), ("bc", 0)])
def test_iql_beats_its_data_cloning_does_not_and_each_knows_it(preset, score, tmp_path, caplog):
    agent = tolman.fit(mostly_wrong(), preset=preset, updates=600, out=tmp_path / "run", **SMALL)
    assert (agent.steps, agent.learning) == (600, False)
    assert tolman.evaluate(tolman.load(tmp_path / "run"), Doors, episodes=1).mean == score
    (line,) = lines(tmp_path / "run", "estimate")
    assert line["value"] == pytest.approx(0.99 * score, abs=0.1)
    assert line["data_value"] == pytest.approx(0.09, abs=0.1)
    assert line["other_choices"] == pytest.approx(0.7 if score else 0.3, abs=0.15)
    assert "no measurement" in caplog.text


def test_without_rewards_it_clones_and_can_then_improve_online():
    data = {name: mostly_wrong()[name] for name in ("observations", "actions")}
    agent = tolman.fit(data, updates=50, **SMALL)
    assert (agent.preset, agent.act(0)) == ("bc", 1 - right_door(0))
    assert tolman.train(Doors, agent=agent, steps=10).settings.advantage_scale > 0
    with pytest.raises(tolman.DataError, match="only `bc` can learn"):
        tolman.fit(data, preset="iql")
    with pytest.raises(tolman.DataError, match="Demonstrations need `rewards`"):
        tolman.train(Doors, data=data)
    with pytest.raises(tolman.SettingError, match="only clone itself"):
        tolman.train(Doors, preset="bc")


def test_a_stopped_fit_goes_on_as_if_it_had_not_stopped(tmp_path):
    def stop(event):
        if event.step >= 100:
            event.stop()

    np.savez(tmp_path / "log.npz", **mostly_wrong())
    whole = tolman.fit(tmp_path / "log.npz", updates=300, **SMALL)
    tolman.fit(tmp_path / "log.npz", updates=300, out=tmp_path / "run", callback=stop, **SMALL)
    assert not lines(tmp_path / "run", "estimate")
    np.testing.assert_equal(tolman.resume(tmp_path / "run").get_weights(), whole.get_weights())
    assert len(lines(tmp_path / "run", "estimate")) == 1
    (tmp_path / "log.npz").unlink()
    assert tolman.resume(tmp_path / "run", steps=350).steps == 350


def test_guessed_spaces_suit_an_environment_whose_own_are_wider():
    rng = np.random.default_rng(0)
    data = {"observations": rng.random((9, 3)), "actions": rng.uniform(-1, 1, 9)}
    agent = tolman.fit(data, updates=1, **SMALL)
    assert tolman.evaluate(agent, "Pendulum-v1", episodes=1).mean < 0
    with pytest.raises(tolman.SpaceError):
        tolman.evaluate(agent, "MountainCarContinuous-v0")
    with pytest.raises(tolman.SpaceError):
        tolman.evaluate(
            tolman.fit(data | {"actions": 9 * data["actions"]}, updates=1, **SMALL), "Pendulum-v1"
        )


def test_demonstrations_are_half_of_each_batch_and_are_never_overwritten(tmp_path):
    data = logged(Doors(), right_door, 3)
    data["rewards"] += 10
    settings = {"hidden": 8, "replay_size": 40, "num_envs": 2, "n_step": 1, "eval_every": 0}
    tolman.train(Doors, data=data, steps=200, out=tmp_path / "run", **settings)
    runtime = runtime_of(tolman.resume(tmp_path / "run", steps=400, env=Doors))
    batch = runtime.sample(KEY)[0]
    assert (batch.reward[0][batch.weight > 0] >= 10).mean() == pytest.approx(0.5, abs=0.2)
    assert runtime.buffer.status.cursors[:, 2:].tolist() == [[6, 3], [0, 0]]
    with pytest.raises(tolman.SettingError, match="off-policy"):
        tolman.train(Doors, data=data, preset="ppo")


def test_minari_reads_what_is_collected_and_so_does_fit():
    made = tolman.collect("random", "Taxi-v4", "taxi/random-v0", episodes=2)
    (first, _), again = made, minari.load_dataset("taxi/random-v0")
    assert (len(first.observations), first.truncations[-1], again.env_spec.id) == (
        201,
        True,
        "Taxi-v4",
    )
    assert first.infos["action_mask"][np.arange(200), first.actions].all()
    for source in (made, "taxi/random-v0", made.storage.data_path.parent):
        agent = tolman.fit(source, updates=1, **SMALL)
        (rows,) = stored_rows(agent)
        assert rows.observation.vector[:201, 0].tolist() == first.observations.tolist()
        assert rows.reward[1:201].tolist() == first.rewards.tolist()
        assert runtime_of(agent).needs_mask
    with pytest.raises(tolman.StorageError, match="is there already"):
        tolman.collect(agent, "Taxi-v4", "taxi/random-v0")


@pytest.mark.slow
def test_any_spaces_pass_through_minari_and_export(tmp_path):
    class Plainer(Sampled):
        def __init__(self):
            view = spaces.Box(0, 255, (30, 30, 3), np.uint8)
            self.observation_space = spaces.Dict(
                view=view, note=spaces.Text(5), mode=spaces.Discrete(3)
            )
            self.action_space = MIXED

        def _shown(self):
            return self.observation_space.sample(), super()._shown()[1]

    with pytest.raises(tolman.DataError, match="Minari cannot store"):
        tolman.collect("random", Sampled, "any-v0")
    made = tolman.collect("random", Plainer, "any-v0", episodes=12)
    agent = tolman.fit(made, updates=3, history=2, compress_images="always", **SMALL)
    assert tolman.evaluate(agent, Plainer, episodes=1).lengths[0] > 0
    assert tolman.export(agent, tmp_path / "policy.onnx")["outputs"]
    settings = {"hidden": 8, "warmup": 10, "compress_images": "always", "eval_every": 0}
    assert tolman.train(Plainer, data=made, steps=30, **settings).steps == 30


@pytest.mark.slow
def test_demonstrations_show_the_way_to_a_reward_that_is_never_found():
    def long():
        return Doors(30)

    scores = [
        tolman.evaluate(tolman.train(long, steps=6000, data=data), long, episodes=1).mean
        for data in (None, logged(long(), right_door, 5))
    ]
    assert scores == [0, 1]


@pytest.mark.slow
def test_the_commands_collect_fit_and_train_on(run):
    small = "--set", "hidden=16"
    assert "Wrote pole-v0" in run("collect", "random", "pole-v0", "--env", "CartPole-v1")
    shown = run(
        "fit", "pole-v0", "--env", "CartPole-v1", "--updates", "500", "--out", "run", *small
    )
    assert "Final policy" in shown
    assert "Trained iql to 600" in run("resume", "run", "--steps", "600")
    assert "Score" in run("eval", "run", "--episodes", "2")
    assert "no episode" not in run("report", "run").lower()
    assert "Trained iql to 700" in run("train", "--from", "run", "--steps", "100")
    run("collect", "run", "pole-v1", "--episodes", "1")
    run("train", "CartPole-v1", "--data", "pole-v1", "--steps", "200", "--out", "shown", *small)
    run("train", "--config", "shown/config.toml")
    assert "use --from" in run("train", "--config", "run/config.toml", status=2)


def test_the_data_outlasts_a_change_in_the_number_of_environments():
    agent = tolman.fit(mostly_wrong(), updates=1, **SMALL)
    (before,) = stored_rows(agent)
    after = stored_rows(tolman.train(Doors, agent=agent, steps=4, num_envs=4))
    assert len(after) == 4
    assert sum(len(rows.first) for rows in after) > len(before.first) > 800
    with pytest.raises(tolman.SpaceError, match=r"guessed to be Discrete\(2\)"):
        tolman.evaluate(agent, Doors(3))


def test_what_cannot_go_with_data_is_refused(tmp_path):
    data = logged(Doors(), right_door, 3)
    agent = tolman.train(Doors, data=data, steps=4, out=tmp_path / "shown", **SMALL)
    with pytest.raises(tolman.SettingError, match="cannot go with workers"):
        tolman.train(Doors, agent=agent, workers=2)
    with pytest.raises(tolman.SettingError, match="run of `fit`"):
        tolman.resume(tmp_path / "shown", env=Doors, steps=8, data=data)
    with pytest.raises(tolman.SettingError, match="only clone itself"):
        tolman.train_seeds(Doors, seeds=[0], preset="bc")
    tolman.fit(data, updates=2, out=tmp_path / "fitted", **SMALL)
    with pytest.raises(tolman.DataError, match="typo"):
        tolman.resume(tmp_path / "fitted", steps=4, data=tmp_path / "typo.npz")


def test_minutes_keep_a_horizon_that_is_given():
    def stop(event):
        event.stop()

    data = logged(Doors(), right_door, 3)
    agent = tolman.fit(data, minutes=1, anneal_steps=500, callback=stop, **SMALL)
    assert agent.settings.annealed_at(500) == 1


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"actions": {}}, "no `actions`"), ({"action_masks": np.ones((6, 5))}, "`action_masks` does")],
)
def test_a_fault_is_laid_to_its_own_array(change, cause):
    with pytest.raises(tolman.DataError, match=cause):
        tolman.fit(logged(Doors(), right_door, 3) | change, env=Doors, **SMALL)


def test_a_fit_that_diverges_says_so_though_nothing_logs_it():
    with pytest.raises(tolman.DivergenceError):
        tolman.fit(mostly_wrong(), updates=200, learning_rate=1e30, **SMALL)


def test_a_fit_is_not_taken_for_a_run_in_an_environment(run):
    with pytest.raises(tolman.SettingError, match="leave `train_every` out"):
        tolman.fit(mostly_wrong(), train_every=7)
    np.savez("logs.npz", **{k: v for k, v in mostly_wrong().items() if k != "rewards"})
    small = "--updates", "20", "--set", "hidden=16"
    assert "learnt nothing" not in run("fit", "logs.npz", "--out", "r", *small)
    assert "no reward seen" not in run("report", "r")
    assert "names no environment" in run("eval", "r", status=2)
