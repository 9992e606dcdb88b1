"""A team in the user's loop and in training: members that come and go, and what is refused."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from probes import (
    DIAL,
    LINE,
    TWO,
    assert_identical,
    hold_updates,
    rollout_of,
    scrambled,
    whole_state,
)
from team_probes import RAW, SMALL, Assorted, Shifts, Whisper, drive

import tolman


def team(members="abc", *, frozen=False, **settings):
    agent = tolman.Agent(LINE, TWO, members=list(members), **RAW | settings)
    scrambled(agent)
    agent.learning = not frozen
    return agent


class Lingering(Shifts):
    """Goes on showing, flagging and paying those who have left, and may keep them in `agents`."""

    def __init__(self, keeps):
        super().__init__({"a": (0, 4, False), "b": (0, 1, False)})
        self.keeps = keeps

    def turn(self):
        ended = {name: self.time >= last for name, (_, last, _) in self.shifts.items()}
        self.agents = [name for name in ended if self.keeps or not ended[name]]
        return dict.fromkeys(ended, np.float32([0])), dict.fromkeys(ended, 1), ended, {}, {}


def test_the_dead_stay_dead_and_unpaid_while_they_are_still_shown():
    agent = team("ab")
    assert [list(each) for each in drive(agent, Lingering(False), 6)[1]] == [
        ["a", "b"], ["a"], ["a"], ["a"], ["a", "b"], ["a"]
    ]  # fmt: skip
    for keeps in (False, True):
        assert tolman.evaluate(agent, Lingering(keeps), episodes=1).mean == 2.5
    with pytest.raises(tolman.EnvError, match="dict by member"):
        agent.observe(None, 0, [False, False])


def test_the_trainer_records_what_the_users_loop_does():
    settings = RAW | {"steps": 5}
    trained, own = tolman.train(Shifts, **settings), team()
    drive(own, Shifts(), 5)
    own.reset()
    ours, theirs = (rollout_of(agent) for agent in (trained, own))
    used = np.array(ours.weight > 0)
    assert used.sum() == 9
    for field in ("weight", "alive", "next_alive"):
        assert_array_equal(getattr(ours, field), getattr(theirs, field))
    for field in ("reward", "terminated", "first"):
        assert_array_equal(getattr(ours, field)[used], getattr(theirs, field)[used])


def test_the_return_is_the_mean_of_those_who_took_part():
    events = []
    agent = tolman.train(Shifts, callback=events.append, **RAW | {"steps": 6})
    assert [e.metrics["return"] for e in events if e.kind == "episode"] == [13, 13]
    score = tolman.evaluate(agent, Shifts, episodes=1)
    assert (score.mean, score.lengths[0], agent.steps) == (13, 3, 6)


def test_a_frozen_team_takes_newcomers_and_keeps_its_memory():
    small, wide = (team(names, recurrent=True, frozen=True) for names in ("ab", "abc"))
    for agent in (small, wide):
        agent.act({"a": [2]})
        agent.act({"a": [1], "b": [4], "c": [0]})
    obs = {"a": [0], "c": [0]}
    assert small.values(obs) == pytest.approx(wide.values(obs), rel=1e-4)
    assert small.members == ["a", "b"]
    small.learning = True
    with pytest.raises(tolman.EnvError, match="'c' is not one of the team's members"):
        small.act(obs)
    small.members = ["a", "b", "c"]
    assert list(small.act(obs)) == ["a", "c"]


def test_a_team_of_one_trains_and_then_plays_and_trains_as_three():
    agent = tolman.train(lambda: Shifts({"x": (0, 4, True)}), **RAW | {"steps": 30})
    assert agent.values({"x": [0]})["x"] > 0
    assert tolman.evaluate(agent, Shifts, episodes=1).mean == 13
    assert agent.members == ["x"]
    tolman.train(Shifts, agent=agent, steps=12)
    assert (agent.members, agent.steps) == (["a", "b", "c"], 42)


def test_a_team_goes_on_bit_for_bit_after_a_load(tmp_path):
    agent, env = team(recurrent=True), Shifts()
    obs, _ = drive(agent, env, 10)
    agent.save(tmp_path)
    loaded, twin = tolman.load(tmp_path), copy.deepcopy(env)
    assert drive(loaded, twin, 20, obs)[1] == drive(agent, env, 20, obs)[1]
    assert_identical(whole_state(loaded), whole_state(agent))


def test_a_run_of_unequal_members_resumes(tmp_path):
    tolman.train(Whisper, out=tmp_path, **SMALL | {"steps": 12})
    agent = tolman.resume(tmp_path, steps=24, env=Whisper)
    assert agent.steps == 24
    assert tolman.load(tmp_path).act(Whisper().reset(0)[0])["speaker"] == 0


def test_a_batch_takes_lists_and_overrides():
    agent = team(num_envs=2, n_step=1, train_every=2)
    hold_updates(agent)
    obs = [{"a": [0], "b": [0]}, {"c": [0]}]
    assert agent.batch.act(obs, mask=[{"a": [0, 1], "b": [1, 0]}, None])[0] == {"a": 1, "b": 0}
    agent.batch.observe(obs, [1, {"c": 2}], [False, True], action=[{"b": 1}, {"c": 1}])
    agent.batch.act(obs)
    rollout = rollout_of(agent)
    assert_array_equal(rollout.reward[0], [[1, 1, 0], [0, 0, 2]])
    assert rollout.action.discrete[rollout.weight > 0].ravel().tolist() == [1, 1, 1]
    assert agent.steps == 2


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (Assorted(a=(LINE, TWO), b=(LINE, DIAL)), {"groups": "none"}, "only in their size"),
        (Shifts, {"preset": "vdn", "quantiles": 4}, "takes plain values"),
        ("CartPole-v1", {"preset": "ppo", "critic": "central"}, "needs a team"),
        ("CartPole-v1", {"mixer": "sum"}, "needs a team"),
        (Assorted(), {}, "one or more members"),
        (Shifts, {"preset": "sac"}, "cannot train a team. Use 'commnet'"),
        (Shifts, {"action_repeat": 2}, "action_repeat"),
        ("CartPole-v1", {"preset": "commnet"}, "is for teams"),
        ("CartPole-v1", {"preset": "ppo", "communication_rounds": 1}, "needs a team"),
    ],
)
def test_what_does_not_suit_is_refused(env, settings, message):
    with pytest.raises(tolman.TolmanError, match=message):
        tolman.train(env, **settings)


def test_a_team_and_one_agent_do_not_mix():
    with pytest.raises(tolman.SpaceError, match="is a team, but"):
        tolman.evaluate(team(), "CartPole-v1")
    with pytest.raises(tolman.UsageError, match="dict by member"):
        team().act([0])
    with pytest.raises(tolman.UsageError, match="members="):
        tolman.Agent(Shifts().observation_space, Shifts().action_space)


def test_a_member_that_is_paid_as_it_joins_has_that_in_its_return():
    class Welcoming(Shifts):
        def turn(self):
            obs, rewards, *rest = super().turn()
            return obs, rewards | ({"c": 3} if self.time == 1 else {}), *rest

    events = []
    agent = tolman.train(Welcoming, callback=events.append, **RAW | {"steps": 6})
    assert [e.metrics["return"] for e in events if e.kind == "episode"] == [14, 14]
    assert tolman.evaluate(agent, Welcoming, episodes=1).mean == 14


def test_a_setting_may_be_an_array():
    agent = tolman.Agent(LINE, TWO, members=["a", "b"], actions=np.array([1, 0]), **SMALL)
    assert set(agent.settings.actions) == {0, 1}


def test_a_mixer_takes_no_single_transitions_and_tells_when_its_replay_goes(caplog):
    agent, obs = (
        tolman.Agent(LINE, TWO, members=["a", "b"], preset="vdn", hidden=8),
        np.zeros((4, 1)),
    )
    with pytest.raises(tolman.UsageError, match="a mixer"):
        agent.learn(obs, [0] * 4, [0] * 4, obs, [False] * 4)
    agent.act({"a": obs[0], "b": obs[1]})
    agent.members = ["a", "b", "c"]
    assert "replay buffer starts empty" in caplog.text
