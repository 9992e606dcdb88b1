import copy
from pathlib import Path

import pytest
from probes import Shop, assert_identical, bare, lines, plain, stored_transitions, whole_state

import tolman
from tolman.presets.run_config import RunConfig

SHOP = f"{Path(__file__).parents[1] / 'probes.py'}:Shop"


@pytest.fixture(scope="module")
def trained():
    return tolman.train(Shop, **plain(steps=300))


@pytest.fixture
def agent(trained):
    return copy.deepcopy(trained)


def rates(agent, env, **arguments):
    seen = []
    tolman.train(env, agent=agent, steps=400, callback=seen.append, **arguments)
    return [
        event.metrics["learning_rate"] / agent.settings.learning_rate
        for event in seen
        if event.kind == "learning"
    ]


@pytest.mark.parametrize(
    "how",
    [
        {"env": Shop, "env_args": {"price": -1}},
        {"env": lambda: Shop(-1)},
        {"env": SHOP, "env_args": {"price": -1.0}},
    ],
)
def test_a_changed_environment_gets_new_schedules_and_none_of_the_old_replay(agent, caplog, how):
    assert rates(agent, **how, replay_size=999) == pytest.approx([0.75625, 0.5125, 0.26875, 0.025])
    assert agent.settings.exploration == "epsilon"
    assert "price from 1 to -1" in caplog.text
    assert {reward for _, reward, *_ in stored_transitions(agent)} == {0, -1}
    assert (agent.steps, tolman.evaluate(agent, Shop(-1), episodes=1).mean) == (700, 0)


def test_the_same_environment_goes_on_unless_asked(agent, caplog):
    assert rates(agent, SHOP, env_args={"price": 1}) == pytest.approx([0.025] * 4)
    assert "The schedules go on, at a learning rate of 5e-05" in caplog.text
    assert rates(agent, Shop, restart_schedules=True)[0] > 0.7
    assert "replay buffer is kept" in caplog.text
    assert rates(agent, lambda: Shop(2), restart_schedules=False) == pytest.approx([0.025] * 4)


def test_settings_change_but_the_weights_stay(agent, caplog):
    before = agent.get_weights()
    changes = {"gamma": 0.5, "optimizer": "sgd", "target": "none", "replay_size": 100}
    tolman.train(Shop, agent=agent, steps=1, **changes)
    assert_identical(agent.get_weights().values(), before.values())
    assert agent.settings.gamma == 0.5
    assert "gamma is now 0.5" in caplog.text
    tolman.train(Shop, agent=agent, steps=1, target="hard")


@pytest.mark.parametrize("change", [{"hidden": 9}, {"activation": "tanh"}, {"dueling": True}])
def test_what_the_weights_depend_on_is_refused_and_nothing_is_lost(agent, change):
    before = whole_state(agent)
    with pytest.raises(tolman.SettingError, match=next(iter(change))):
        tolman.train(Shop, env_args={"price": 3}, agent=agent, **change)
    assert_identical(whole_state(agent), before)


@pytest.mark.parametrize("settings", [plain(), bare("ppo")], ids=["q", "policy"])
def test_a_run_records_its_parent_and_resumes_on_its_new_schedules(run, settings):
    tolman.train(SHOP, out="old", **settings | {"steps": 200})
    words = "--from", "old", "--env-arg", "price=2", "--set", "gamma=0.9", "--steps", "200"
    run("train", SHOP, *words, "--out", "new")
    config = RunConfig.read(Path("new/config.toml"))
    assert (config.parent, config.parent_steps, config.steps) == (
        str(Path("old").absolute()),
        200,
        400,
    )
    assert tolman.load("old").steps == 200
    run("resume", "new", "--env", SHOP, "--steps", "500")
    shares = [line["learning_rate"] for line in lines(Path("new"), "learning")]
    assert shares[0] > 20 * shares[1] == pytest.approx(20 * shares[2])
    run("report", "new")
    assert "--from" in run("train", SHOP, "--keep-schedules", status=2)


def test_a_settled_policy_explores_again_in_a_changed_environment():
    agent = tolman.train(Shop, **bare("ppo", steps=8))
    agent.set_weights({"policy.policy_head.bias": [0, 10]})
    tolman.train(Shop, agent=agent, steps=1, restart_schedules=True)
    assert agent.probabilities([0])[0] < 1e-4
    tolman.train(Shop, agent=agent, steps=1, env_args={"price": -1})
    assert agent.probabilities([0])[0] == pytest.approx(0.1192, abs=1e-3)


def test_an_instance_whose_argument_is_also_its_state_has_not_changed(caplog):
    class Rising(Shop):
        def __init__(self, price=1):
            super().__init__(price)

        def step(self, action):
            self.price += 1
            return super().step(action)

    agent = tolman.train(env := Rising(), **plain(steps=20, num_envs=1))
    tolman.train(env, agent=agent, steps=20)
    assert "changed" not in caplog.text


def test_a_run_that_is_refused_late_leaves_the_agent_as_it_was():
    agent = tolman.train(Shop(), **plain(steps=40, num_envs=1))
    before = whole_state(agent)
    with pytest.raises(tolman.EnvError, match="until"):
        tolman.train(Shop(5), agent=agent, until=1)
    assert_identical(whole_state(agent), before)


def test_a_config_repeats_a_restart_and_a_child_keeps_the_evaluations_arguments(run):
    tolman.train(SHOP, out="old", eval_env_args={"price": 0}, **plain(steps=100))
    run("train", SHOP, "--from", "old", "--restart-schedules", "--steps", "200", "--out", "a")
    run("train", SHOP, "--from", "old", "--config", "a/config.toml", "--out", "b")
    assert_identical(*(tolman.load(name).get_weights().values() for name in "ab"))
    assert lines(Path("a"), "evaluation")[-1]["mean"] == 0
