"""Groups, central critics and mixers."""

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_array_equal
from probes import DIAL, KEY, LINE, TWO, collectors_of, hold_updates, runtime_of, scrambled
from team_probes import SMALL, Assorted, Shifts, Whisper, drive

import tolman
from tolman.algorithms.q_learning.mixer import Mixer

FOR_Q = {"hidden": 8, "num_envs": 1, "warmup": 8, "batch_size": 4, "eval_every": 0}
PICTURE = spaces.Box(0, 255, (12, 12, 1), np.uint8)


class Matrix(Assorted):
    """One step, in which both see nothing and are paid alike. Its state may hold a secret."""

    def __init__(self, pays=((0, 0), (1, 0)), names=("scout_0", "guard_0"), secret=False):
        super().__init__(**dict.fromkeys(names, (LINE, TWO)))
        self.pays, self.has_secret = np.array(pays), secret

    def reset(self, seed=None, options=None):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.agents, self.secret = list(self.members), self.rng.integers(2) * self.has_secret
        return dict.fromkeys(self.agents, np.float32([0])), {}

    def step(self, actions):
        reward, names, self.agents = (
            self.pays[*actions.values()] + 10 * self.secret,
            self.agents,
            [],
        )
        return {}, dict.fromkeys(names, reward), dict.fromkeys(names, True), {}, {}

    def state(self):
        return {"secret": np.float32([self.secret]), "one": 1}


def groups_of(env, **settings):
    spaces = env.observation_space, env.action_space
    agent = tolman.Agent(*spaces, members=env.possible_agents, **SMALL | settings)
    return ["+".join(group.names) for group in runtime_of(agent).spec.groups]


def test_groups_come_from_spaces_and_names_or_are_given():
    env = Assorted(**dict.fromkeys(("red_0", "red_1", "blue_0"), (LINE, TWO)), red_2=(DIAL, TWO))
    assert groups_of(env) == ["red_0+red_1", "blue_0", "red_2"]
    assert groups_of(env, groups="none") == []
    assert groups_of(env, groups=[["red"], ["blue", "red_1"]]) == ["red_0+red_2", "red_1+blue_0"]
    assert groups_of(Shifts({f"car_{n}": (0, 1, False) for n in range(3)})) == []
    for groups, message in [([["red"]], "'blue_0' once"), ([["rad"], ["blue"]], "has 'rad'")]:
        with pytest.raises(tolman.SettingError, match=message):
            groups_of(env, groups=groups)


@pytest.mark.parametrize("settings", [SMALL, SMALL | {"preset": "mappo", "recurrent": True}])
def test_members_of_any_kinds_train_and_are_stored(settings, tmp_path):
    def mixed():
        eye = spaces.Dict(view=PICTURE, mood=spaces.Discrete(3, start=2))
        members = {
            "arm": (LINE, DIAL),
            "eye": (eye, spaces.MultiDiscrete([2, 3])),
            "ear": (TWO, TWO),
        }
        return Assorted({"ear": np.int8([0, 1])}, **members)

    agent = tolman.train(mixed, out=tmp_path, **settings | {"steps": 18})
    loaded, obs = tolman.load(tmp_path), mixed().reset()[0]
    np.testing.assert_equal(loaded.act(obs), agent.act(obs))
    assert loaded.probabilities(obs, mask={"ear": [0, 1]})["ear"].tolist() == [0, 1]
    assert DIAL.contains(loaded.act(obs | {"arm_2": obs["arm"]})["arm_2"])
    assert tolman.evaluate(loaded, mixed, episodes=2).mean == 4
    assert tolman.evaluate("random", mixed, episodes=2).mean == 4
    loaded.learning = True
    loaded.observe(obs, 1, action=loaded.act(obs) | {"arm": [3.0]})
    assert collectors_of(loaded).recorder.row.explored.tolist() == [True, False, False]


def test_a_central_critic_sees_teammates_and_the_policy_does_not():
    agent = tolman.Agent(
        LINE, TWO, members=["m0", "m1"], preset="mappo", **SMALL, normalize_rewards=False
    )
    scrambled(agent)
    near, far = ({"m0": [0.5], "m1": [other]} for other in (0.0, 2.0))
    assert agent.values(near)["m0"] != pytest.approx(agent.values(far)["m0"], rel=1e-3)
    assert_array_equal(agent.probabilities(near)["m0"], agent.probabilities(far)["m0"])


def test_a_batch_has_whole_teams_for_as_long_as_any_member_plays():
    settings = FOR_Q | {"n_step": 2, "batch_size": 64}
    agent = tolman.Agent(LINE, TWO, members=list("abc"), groups="none", preset="vdn", **settings)
    hold_updates(agent)
    drive(agent, Shifts(), 3)
    batch = jax.tree.map(np.asarray, runtime_of(agent).sample(KEY)[0])
    columns = batch.weight, batch.reward.sum(0), batch.terminated, batch.length
    teams = {
        tuple(map(tuple, team.tolist()))
        for team in np.stack(columns).reshape(4, -1, 3).swapaxes(0, 1)
    }
    assert teams == {
        ((1, 1, 0), (3, 11, 22), (0, 1, 0), (2, 2, 2)),  # c has joined, and is then truncated
        ((1, 0, 1), (5, 0, 22), (0, 1, 1), (2, 2, 2)),
        ((1, 0, 0), (3, 0, 0), (0, 1, 1), (1, 1, 1)),
    }


def test_the_mixer_rises_with_each_member_that_is_present():
    rng = np.random.default_rng(0)
    mixer = jax.tree.map(lambda a: 0.3 * rng.standard_normal(a.shape, np.float32), Mixer(4, rng))
    q, seen = rng.standard_normal((9, 3), np.float32), rng.standard_normal((27, 4), np.float32)
    present = np.tile([True, False, True], (9, 1))
    slopes = np.asarray(jax.grad(lambda q: mixer(q, present, seen).sum())(q))
    assert_array_equal(np.sign(slopes), present)
    assert not np.any(mixer(q, present & False, seen))


@pytest.mark.parametrize(
    "settings",
    [
        {"preset": "qmix", "recurrent": True, "communication_rounds": 1, "burn_in": 1},
        pytest.param({"preset": "vdn", "prioritized": True}, marks=pytest.mark.slow),
        pytest.param({"preset": "dqn"}, marks=pytest.mark.slow),
    ],
)
def test_q_learning_trains_a_team_and_resumes(settings, tmp_path):
    tolman.train(Matrix, steps=20, out=tmp_path, **FOR_Q | settings)
    agent = tolman.resume(tmp_path, steps=40, env=Matrix)
    assert agent.settings.state_size == 2 * (settings["preset"] == "qmix")
    assert agent.values(Matrix().reset(0)[0])["guard_0"].shape == (2,)


class Listed(gymnasium.Env):
    n_agents = 2
    observation_space, action_space = spaces.Tuple([LINE] * 2), spaces.Tuple([TWO] * 2)

    def reset(self, *, seed=None, options=None):
        return (np.float32([0]), np.float32([1])), {}

    def step(self, action):
        return self.reset()[0], [4 * action[0], 2 * action[1]], True, False, {}


def test_a_gymnasium_environment_with_an_entry_for_each_member_is_a_team():
    assert tolman.evaluate(lambda obs: int(obs[0]), Listed, episodes=2).mean == 1
    assert tolman.train(Listed, **SMALL | {"steps": 6}).members == ["agent_0", "agent_1"]


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["mappo", "vdn", "qmix"])
def test_members_who_see_the_same_learn_different_roles(preset):
    agent = tolman.train(Matrix, preset=preset, steps=3000)
    assert agent.act(Matrix().reset(0)[0]) == {"scout_0": 1, "guard_0": 0}


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["mappo", "qmix"])
def test_the_state_explains_what_no_member_sees(preset):
    def last_loss(**settings):
        events = []
        game = lambda: Matrix(secret=True)  # noqa: E731
        tolman.train(game, preset=preset, steps=6000, callback=events.append, **settings)
        return [e.metrics["loss_mean"] for e in events if e.kind == "learning"][-1]

    assert last_loss() < last_loss(state_size=0) / 5


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["vdn", "qmix"])
def test_a_mixer_passes_value_back_in_time(preset):
    events = []
    tolman.train(lambda: Whisper(2), preset=preset, steps=6000, n_step=1, callback=events.append)
    last = [e.metrics for e in events if e.kind == "learning"][-1]
    assert last["q_taken_mean"] == pytest.approx(0.5, abs=0.1)


@pytest.mark.slow
def test_members_learn_to_tell_each_other_under_a_mixer():
    agent = tolman.train(Whisper, preset="vdn", communication_rounds=1, steps=3000)
    assert tolman.evaluate(agent, Whisper, episodes=20).mean == 1


class Corridor(Matrix):
    """It pays if the two step to different sides. Being alike, they need luck for that."""

    def __init__(self):
        super().__init__(((0, 1), (1, 0)), ("m0", "m1"))


@pytest.mark.slow
@pytest.mark.parametrize(("env", "samples"), [(Corridor, True), (Matrix, "auto")])
def test_a_frozen_team_samples_if_that_proves_better(env, samples, tmp_path):
    agent = tolman.train(env, steps=20_000, out=tmp_path)
    assert agent.settings.sample_frozen == tolman.load(tmp_path).settings.sample_frozen == samples
    assert tolman.evaluate(agent, env, episodes=100).mean > 0.3
