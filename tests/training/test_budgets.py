"""`minutes` and `until`. The clock is a fake one, which only the environment's steps move."""

import time
import tomllib

import gymnasium
import jax
import numpy as np
import pytest
from probes import Table, assert_identical, slow, whole_state

import tolman
from tolman.agent.choosing import for_env
from tolman.envs.factory import EnvFactory
from tolman.presets import Situation, find_preset
from tolman.training import planning
from tolman.training.deadline import Deadline
from tolman.training.probe import Probe, probe

CHAIN = [[(None, 0.1), (1, 0)], [(2, 0), (None, 0.1)], [(None, 0.1), (None, 8)]]
SMALL = {"hidden": 8, "batch_size": 16, "num_envs": 4, "train_every": 4, "replay_size": 5000}


class Clock:
    now, step_seconds = 1000.0, 0.05

    def chain(self):
        return self.ticking(Table(CHAIN))

    def ticking(self, env):
        def tick(reward):
            self.now += self.step_seconds
            return reward

        return gymnasium.wrappers.TransformReward(env, tick)


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    for name in ("monotonic", "perf_counter"):
        monkeypatch.setattr(time, name, lambda: clock.now)
    monkeypatch.setattr("tolman.process._loading", (0.0, -np.inf))
    return clock


def config_of(folder):
    return tomllib.loads((folder / "config.toml").read_text())


@pytest.mark.parametrize(
    ("settings", "change"),
    [(SMALL, 3), (SMALL, 1 / 3), slow({"preset": "ppo", "hidden": 8}, 2)],
    ids=["slower", "quicker", "ppo"],
)
def test_minutes_end_on_time_with_annealing_done_and_the_config_repeats_the_run(
    clock, tmp_path, settings, change
):
    lines, started = [], clock.now

    def change_speed(event):
        lines.extend([event.metrics] * (event.kind not in ("best", "end")))
        if clock.now - started > 20:
            clock.step_seconds = 0.05 * change

    agent = tolman.train(clock.chain, minutes=2, out=tmp_path, callback=change_speed, **settings)
    assert clock.now - started == pytest.approx(120, rel=0.03)
    assert [line["kind"] for line in lines[-2:]] == ["learning", "evaluation"]
    assert lines[-2]["learning_rate"] < 0.1 * agent.settings.learning_rate

    config = config_of(tmp_path)
    assert (config["steps"], config["minutes"]) == (agent.steps, 2)
    stored = {name: config[name] for name in type(agent.settings).model_fields}
    again = tolman.train(clock.chain, preset=config["preset"], steps=config["steps"], **stored)
    assert_identical(whole_state(again), whole_state(agent))
    assert tolman.resume(tmp_path, env=clock.chain).steps == agent.steps


def test_a_stopped_run_gets_the_rest_of_its_time_and_can_be_given_more(clock, tmp_path):
    started = clock.now

    def stop(event):
        if clock.now - started > 25:
            event.stop()

    tolman.train(clock.chain, minutes=1, out=tmp_path, callback=stop, **SMALL)
    clock.now += 1000
    steps = tolman.resume(tmp_path, env=clock.chain).steps
    assert clock.now - started - 1000 == pytest.approx(60, rel=0.03)
    with pytest.raises(tolman.SettingError, match="minutes is the run's total"):
        tolman.resume(tmp_path, env=clock.chain, minutes=0.5)
    longer = tolman.resume(tmp_path, env=clock.chain, minutes=1.5)
    assert clock.now - started - 1000 == pytest.approx(90, rel=0.03)
    assert config_of(tmp_path)["steps"] == longer.steps > steps


@pytest.mark.parametrize(
    ("length", "until", "episodes"), [(40, None, {1}), (1000, None, set()), (1000, -1e9, set())]
)
def test_long_episodes_without_a_declared_limit_keep_to_the_time(clock, length, episodes, until):
    def make():
        return clock.ticking(Table([[(n + 1, 0)] * 2 for n in range(length)] + [[(None, 0)] * 2]))

    lines, started = [], clock.now
    tolman.train(make, minutes=1.5, until=until, callback=lines.append, **SMALL)
    assert clock.now - started == pytest.approx(90, rel=0.05)
    assert {line.metrics["episodes"] for line in lines if line.kind == "evaluation"} == episodes


def test_a_slower_environment_is_planned_fewer_steps(clock):
    budgets = []
    for clock.step_seconds in (0.05, 0.5):
        agent = tolman.train(clock.chain, minutes=5, callback=lambda e: e.stop(), **SMALL)
        budgets.append(agent.settings.anneal_steps)
    assert budgets == pytest.approx([6000, 600], rel=0.2)


@pytest.mark.parametrize(
    ("preset", "step_seconds", "train_every"),
    [("sac", 0.05, 1), ("sac", 0, 4), ("ddpg-inverting", 0, 1)],
)
def test_cheap_steps_get_fewer_updates_if_the_preset_scales_them(
    monkeypatch, preset, step_seconds, train_every
):
    monkeypatch.setattr(planning, "probe", lambda *_: Probe(step_seconds, True))
    with EnvFactory("Pendulum-v1") as env:
        spec = for_env(env, preset, None, 0, {})
        planned = planning.plan(spec, env, Deadline(time.monotonic() + 15), {})
    assert planned.settings.train_every == train_every


@pytest.mark.parametrize("given", [{}, {"shorten_horizons": False}])
def test_minutes_shorten_a_classic_presets_horizons_unless_told_not_to(monkeypatch, given):
    monkeypatch.setattr(planning, "probe", lambda *_: Probe(0.01, True))
    with EnvFactory("ALE/Pong-v5") as env:
        spec = for_env(env, "dqn-nature", None, 0, given)
        planned = planning.plan(spec, env, Deadline(time.monotonic() + 300), given)
    assert planned.settings.warmup == (50_000 if given else planned.budget // 50)
    assert planned.settings.train_every == (1 if given else 4)


@pytest.mark.parametrize(
    ("minutes", "env_args", "network", "side"),
    [(20, {}, "auto", 42), (3000, {}, "impala", 84), (3000, {"img_width": 84}, "impala", 84)],
)
def test_a_long_run_on_a_game_gets_a_residual_network_and_larger_frames(
    monkeypatch, minutes, env_args, network, side
):
    monkeypatch.setattr(planning, "probe", lambda *_: Probe(5e-4, False))
    with EnvFactory("ALE/Pong-v5", env_args) as env:
        spec = for_env(env, None, None, 0, {})
        planned = planning.plan(spec, env, Deadline(time.monotonic() + 60 * minutes), {})
        by_steps = for_env(env, None, planned.budget, 0, {})
    assert (planned.settings.network, planned.atari["img_height"]) == (network, side)
    assert (planned.atari, planned.observation_space) == (
        by_steps.atari,
        by_steps.observation_space,
    )


def five_pushes():
    env, five = gymnasium.make("MountainCarContinuous-v0"), gymnasium.spaces.Discrete(5)
    return gymnasium.wrappers.TransformAction(env, lambda a: np.float32([a / 2 - 1]), five)


def test_a_team_that_refills_its_slots_can_be_probed():
    with EnvFactory("tolman/TrafficJunction-v0") as env:
        assert probe(for_env(env, None, None, 0, {}), env).step_seconds == 0


@pytest.mark.parametrize(
    ("name", "is_dense"),
    [("Pendulum-v1", True), ("MountainCarContinuous-v0", False), (five_pushes, False)],
)
def test_a_cost_of_the_action_is_no_dense_reward(name, is_dense):
    with EnvFactory(name) as env:
        assert probe(for_env(env, None, None, 0, {}), env).has_dense_reward == is_dense


@pytest.mark.parametrize(
    ("found", "arguments", "preset"),
    [
        (Probe(1e-4, True), {}, "ppo"),
        (Probe(1e-4, True), {"gamma": 0.9}, "ppo"),
        (Probe(1e-2, True), {}, "sac"),
        (Probe(1e-4, False), {}, "sac"),
        (Probe(1e-4, True), {"preset": "sac"}, "sac"),
        (Probe(1e-4, True), {"tau": 0.01}, "sac"),
    ],
)
def test_ppo_is_chosen_for_many_steps_of_a_dense_reward(monkeypatch, found, arguments, preset):
    monkeypatch.setattr(planning, "probe", lambda *_: found)
    monkeypatch.setattr("tolman.training.trainer.Trainer.run", lambda *_: None)
    agent = tolman.train("Pendulum-v1", minutes=5, **arguments)
    assert agent.preset == preset
    assert agent.settings.gamma == arguments.get("gamma", 0.99)


@pytest.mark.parametrize(("is_dense", "preset"), [(True, "ppo"), (False, "dqn")])
def test_discrete_actions_have_the_same_choice(monkeypatch, is_dense, preset):
    monkeypatch.setattr(planning, "probe", lambda *_: Probe(1e-4, is_dense))
    monkeypatch.setattr("tolman.training.trainer.Trainer.run", lambda *_: None)
    assert tolman.train("CartPole-v1", minutes=5).preset == preset


def test_annealing_goes_on_from_where_a_revision_finds_it():
    given = {"anneal_steps": 100, "anneal_revisions": [(50, 250), (150, 160)]}
    settings = find_preset("dqn").resolve(Situation(), 100, given)
    steps = 25, 50, 150, 155, 160, 999
    assert list(map(settings.annealed_at, steps)) == [0.25, 0.5, 0.75, 0.875, 1, 1]


def test_products_are_counted_through_loops_and_convolutions():
    def work(x, image, kernel):
        x = jax.lax.scan(lambda x, _: (np.ones((3, 3)) @ x, None), x, length=10)[0]
        return x, jax.lax.conv(image, kernel, (1, 1), "VALID")

    jaxpr = jax.make_jaxpr(work)(np.ones((3, 2)), np.ones((1, 2, 5, 5)), np.ones((4, 2, 3, 3)))
    assert planning._count_products(jaxpr.jaxpr) == 10 * 18 + 36 * 18


def test_until_stops_at_a_policy_that_has_the_return(tmp_path):
    def chain():
        return Table(CHAIN)

    lines, plan = [], SMALL | {"steps": 20_000, "log_every": 200, "learning_rate": 0.01}
    agent = tolman.train(chain, until=7, out=tmp_path, callback=lines.append, **plan)
    assert config_of(tmp_path)["steps"] == agent.steps < 10_000
    assert tolman.evaluate(agent, chain, episodes=1).mean == 8
    assert (lines[-1].kind, lines[-1].metrics["episodes"]) == ("end", 50)
    assert_identical(whole_state(tolman.train(chain, until=7, **plan)), whole_state(agent))
    assert tolman.resume(tmp_path, env=chain, steps=agent.steps + 400).steps == agent.steps + 400


class Lottery(gymnasium.Wrapper):
    """Half of the episodes pay 1, so two in a row often do."""

    def __init__(self):
        super().__init__(Table([[(None, 0), (None, 0)]]))

    def reset(self, *, seed=None, options=None):
        self.random = self.random if seed is None else np.random.default_rng(seed)
        return self.env.reset(seed=seed)

    def step(self, action):
        obs, _, *rest = self.env.step(action)
        return obs, float(self.random.integers(2)), *rest


def test_luck_does_not_pass_for_until(caplog):
    agent = tolman.train(Lottery, until=0.8, steps=400, log_every=10, **SMALL)
    assert agent.steps == 400
    assert "before the policy reached a return of 0.8" in caplog.text


@pytest.mark.parametrize(
    ("env", "arguments", "message"),
    [
        (Lottery, {"minutes": 1, "steps": 5}, "give one"),
        (Lottery, {"minutes": 0}, "minutes=0 is not valid"),
        (Lottery, {"minutes": True}, "takes a number"),
        (Lottery, {"until": float("nan")}, "until=nan is not valid"),
        (Lottery(), {"until": 1}, "not an instance"),
    ],
)
def test_a_budget_that_cannot_work_is_refused(tmp_path, env, arguments, message):
    with pytest.raises(tolman.TolmanError, match=message):
        tolman.train(env, out=tmp_path / "run", **arguments)
    assert not (tmp_path / "run").exists()


def test_the_commands_take_both_and_say_what_was_chosen(run, tmp_path):
    small = [word for name, value in SMALL.items() for word in ("--set", f"{name}={value}")]
    said = run("train", "CartPole-v1", "--minutes", "0.05", "--until", "501", "--out", "a", *small)
    assert "Training dqn, with 8 hidden units" in said
    run("train", "--config", "a/config.toml", "--out", "b")
    assert_identical(*(whole_state(tolman.load(tmp_path / name)) for name in "ab"))
