"""Other libraries' environments, as those ship them. `make test-suites` installs them."""

import json

import numpy as np
import pytest
from serve_probes import ask

import tolman
from tolman.envs.factory import EnvFactory
from tolman.tools.serve.session import Session

# Those libraries warn of their own dependencies.
pytestmark = [pytest.mark.suites, pytest.mark.filterwarnings("ignore")]
SMALL = {"hidden": 8, "num_envs": 2}


@pytest.mark.parametrize(
    ("name", "preset", "hindsight"),
    [("MiniGrid-GoToDoor-5x5-v0", "ppo", None), ("FetchReach-v4", "sac", True)],
)
def test_every_tool_takes_it_by_its_id(name, preset, hindsight, run, caplog):
    assert f"Preset: {preset}" in run("check", name, "--set", "hidden=8")
    run("train", name, "--steps", "400", "--set", "eval_episodes=1", "--out", "run")
    run("eval", "run", "--episodes", "2")
    run("export", "run")
    agent = tolman.load("run")
    assert getattr(agent.settings, "hindsight", None) == hindsight
    assert "hindsight" not in caplog.text
    with EnvFactory(name) as factory:
        obs = factory.example.reset(seed=0)[0]
    sent = json.loads(json.dumps(obs, default=lambda array: array.tolist()))
    served = ask(Session(run=agent), {"op": "act", "obs": sent})["action"]
    np.testing.assert_allclose(served, agent.act(obs))
    if preset == "ppo":  # MuJoCo cannot draw without OpenGL
        run("watch", "run", "--steps", "5")


def test_parking_gets_hindsight(caplog):
    agent = tolman.train("parking-v0", steps=60, max_episode_steps=20, **SMALL)
    assert agent.settings.hindsight
    assert not caplog.text


def test_dm_control_goes_through_shimmy():
    from dm_control import suite

    agent = tolman.train("dm_control/cartpole-balance-v0", steps=20, **SMALL)
    score = tolman.evaluate(agent, lambda: suite.load("cartpole", "balance"), episodes=1)
    assert score.lengths.tolist() == [1000]


def test_an_envpool_truncates_and_tells_its_limit(recwarn, tmp_path):
    import envpool

    def make(**options):
        return envpool.make_gymnasium("MountainCar-v0", num_envs=3, max_episode_steps=5, **options)

    with EnvFactory(make) as factory:
        assert factory.declared.episode_limit == 5
    for env in (make, make()):
        agent = tolman.train(env, steps=150, hidden=8)
    score = tolman.evaluate(agent, make, episodes=4, csv=tmp_path / "steps.csv")
    assert (score.returns.tolist(), score.info) == ([-5] * 4, {})
    assert (tmp_path / "steps.csv").read_text().splitlines()[5].endswith(",0,1")
    assert not [each for each in recwarn if "seed" in str(each.message)]
    with pytest.raises(tolman.EnvError, match="batch_size"):
        tolman.train(make(batch_size=2), steps=10)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("pgx/minatar-breakout", {}),
        ("jumanji/TSP-v1", {}),
        ("jumanji/Tetris-v0", {}),
        ("brax/inverted_pendulum", {"backend": "spring"}),
    ],
)
def test_a_jax_environment_trains_in_the_compiled_loop(name, arguments):
    with EnvFactory(name, arguments) as factory:
        assert factory.compiled is not None
    agent = tolman.train(name, env_args=arguments, preset="ppo", steps=100, **SMALL)
    assert tolman.evaluate(agent, name, env_args=arguments, episodes=1).lengths[0] > 1


def ends_of(env, action):
    with EnvFactory(env) as factory:
        factory.example.reset(seed=0)
        return [factory.example.step(action)[2:4] for _ in range(3)]


def test_a_time_limit_is_no_termination():
    import jumanji
    from brax import envs

    wanted = [(False, False), (False, False), (False, True)]
    assert ends_of(jumanji.make("RubiksCube-v0", time_limit=3), [0, 0, 0]) == wanted
    pendulum = envs.create("inverted_pendulum", episode_length=3, batch_size=4, backend="spring")
    assert ends_of(pendulum, [0.0]) == wanted


@pytest.mark.parametrize(("name", "cause"), [("pgx/hex", "2 players"), ("pgx/hexx", "hexx")])
def test_what_cannot_be_played_is_refused(name, cause):
    with pytest.raises(tolman.EnvError, match=cause):
        tolman.train(name)
