"""Teams: communication, members that come and go, padding, and what is refused."""

import copy

import jax
import numpy as np
import pettingzoo
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal
from probes import DIAL, LINE, TWO, assert_identical, network_of, scrambled, whole_state
from team_probes import RAW, SMALL, Assorted, Shifts, Whisper, drive

import tolman
from tolman.maths import randomness
from tolman.maths.returns import share_advantages
from tolman.networks.recurrent import listen


def team(members="abc", *, frozen=False, **settings):
    agent = tolman.Agent(LINE, TWO, members=list(members), **RAW | settings)
    scrambled(agent)
    agent.learning = not frozen
    return agent


def rollout_of(agent):
    return agent._runtime.jitted.draw(agent._runtime.memory, randomness.make_key(0), 0.0)[0]


def played(agent):
    """Two episodes of Shifts, with no update."""
    agent._runtime.clock.next_round = 10**6
    agent.act(drive(agent, Shifts(), 6)[0])
    return rollout_of(agent)


def test_a_member_hears_the_mean_of_the_other_living():
    said = np.float32([[1, 2, 4, 100, 7, 100, 100, np.nan]])
    heard = np.array([[1, 1, 1, 0], [1, 0, 0, 0]], bool)
    assert_allclose(listen(said, heard)[0], [3, 2.5, 1.5, 7 / 3, 0, 7, 7, 7], rtol=1e-6)


def test_permuting_members_permutes_the_outputs():
    agent = team(frozen=True)
    one = agent.values({"a": [1], "b": [2], "c": [-3]})
    other = agent.values({"a": [-3], "b": [1], "c": [2]})
    assert_allclose([one[name] for name in "abc"], [other[name] for name in "bca"], rtol=1e-4)
    assert len({round(value, 3) for value in one.values()}) == 3


def test_only_commnet_listens():
    for preset, listens in (("commnet", True), ("independent", False)):
        agent = team(preset=preset, frozen=True)
        values = [agent.values({"a": [1], "b": [other]})["a"] for other in (0, 3)]
        assert (values[0] != values[1]) == listens


def test_an_absent_member_changes_no_output():
    wide, alone = team(frozen=True), team("a", frozen=True)
    wide.act({"a": [0], "b": [50], "c": [-50]})
    assert wide.values({"a": [1]}) == pytest.approx(alone.values({"a": [1]}), rel=1e-4)


@pytest.mark.parametrize("recurrent", [False, True])
def test_a_dead_member_changes_no_gradient(recurrent):
    agent = team(recurrent=recurrent)
    rollout, algorithm = played(agent), agent._runtime.core.algorithm

    @jax.jit
    def gradient(rollout):
        learner, lesson = algorithm.judge(agent._runtime.get_state(), rollout)
        return jax.tree.leaves((algorithm.gradient(learner, lesson), learner.normalizer))

    def spoilt(spared):
        def stack(seen, spared):
            return seen._replace(vector=np.where(spared[..., None, None], seen.vector, 999))

        return rollout._replace(
            start=stack(rollout.start, spared),
            end=stack(rollout.end, spared | rollout.end_heard),
            reward=np.where(spared, rollout.reward, 999),
            action=np.where(spared[..., None], rollout.action, 1 - rollout.action),
        )

    assert_identical(gradient(spoilt(rollout.heard)), gradient(rollout))
    assert not np.allclose(gradient(spoilt(~rollout.heard))[0], gradient(rollout)[0])


def test_returns_are_each_members_own():
    agent = tolman.Agent(LINE, TWO, members=list("abc"), **RAW, gae_lambda=1)
    learner = agent._runtime.get_state()
    network_of(agent, learner, "policy").value_head.bias[:] = 8
    _, lesson = jax.jit(agent._runtime.core.algorithm.judge)(learner, played(agent))
    targets = np.where(lesson.rollout.weight, lesson.target, 0)[:3, 0].T
    assert_allclose(targets, [[3.75, 5.5, 7], [11, 0, 0], [0, 26, 0]])
    assert_array_equal(lesson.rollout.end_heard[:3, 0].T, [[1, 1, 1], [0, 0, 0], [1, 0, 0]])


@pytest.mark.parametrize(
    ("other", "expected"), [([1, 3], [4, 4]), ([3, 1], [2, 6]), ([2, 2], [2, 6])], ids=str
)
def test_advantages_are_shared_as_far_as_rewards_are(other, expected):
    reward, acted = np.float32([[1, 3], other, [50, 9]]).T, np.array([[1, 1, 0]] * 2, bool)
    shared = share_advantages(np.float32([[2, 6, 100]] * 2), reward, acted, 1)
    assert_allclose(shared[0, :2], expected)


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
    for field in ("weight", "heard", "end_heard"):
        assert_array_equal(getattr(ours, field), getattr(theirs, field))
    for field in ("reward", "terminated", "first"):
        assert_array_equal(getattr(ours, field)[used], getattr(theirs, field)[used])


def test_the_return_is_the_mean_of_those_who_took_part():
    events = []
    agent = tolman.train(Shifts, callback=events.append, **RAW | {"steps": 6})
    assert [e.metrics["return"] for e in events if e.kind == "episode"] == [13, 13]
    score = tolman.evaluate(agent, Shifts, episodes=1)
    assert (score.mean, score.lengths[0], agent.steps) == (13, 3, 6)


def test_each_members_memory_is_its_own():
    def values_after(*steps):
        agent = team(preset="independent", recurrent=True, frozen=True)
        for obs in steps:
            agent.act(obs)
        return agent.values({"a": [1], "b": [1]})

    fresh, usual = values_after(), values_after({"a": [2], "b": [3]}, {"a": [2], "b": [3]})
    assert usual["a"] != usual["b"]
    after_a_death = values_after({"a": [2], "b": [-9]}, {"a": [2]})
    assert after_a_death == {"a": usual["a"], "b": fresh["b"]}


def test_the_loss_sees_the_values_that_acting_saw():
    agent, env, seen = team(recurrent=True, team_spirit=0), Shifts(), []
    agent._runtime.clock.next_round = 10**6
    obs, _ = env.reset()
    for _ in range(6):
        seen += agent.values(obs).values()
        obs, _ = drive(agent, env, 1, obs)
    agent.act(obs)
    learner, rollout = agent._runtime.get_state(), rollout_of(agent)
    algorithm = agent._runtime.core.algorithm
    algorithm._see = lambda learner, *_: (learner, 1.0)  # which would move the inputs
    try:
        _, lesson = jax.jit(lambda: algorithm.judge(learner, rollout))()
    finally:
        del algorithm._see
    assert_allclose((lesson.target - lesson.advantage)[rollout.weight > 0], seen, atol=1e-4)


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
    agent._runtime.clock.next_round = 10**6
    obs = [{"a": [0], "b": [0]}, {"c": [0]}]
    assert agent.batch.act(obs, mask=[{"a": [0, 1], "b": [1, 0]}, None])[0] == {"a": 1, "b": 0}
    agent.batch.observe(obs, [1, {"c": 2}], [False, True], action=[{"b": 1}, {"c": 1}])
    agent.batch.act(obs)
    rollout = rollout_of(agent)
    assert_array_equal(rollout.reward[0], [[1, 1, 0], [0, 0, 2]])
    assert rollout.action[rollout.weight > 0].ravel().tolist() == [1, 1, 1]
    assert agent.steps == 2


def nested(size):
    picture = spaces.Box(0, 255, (2 * size - 1, 5, 1), np.uint8)
    parts = spaces.Discrete(size, start=-1), spaces.Box(-1, 1, (size, 2)), spaces.MultiBinary(size)
    return spaces.Dict(picture=picture, rest=spaces.Tuple(parts))


@pytest.mark.parametrize(
    "env",
    [
        Assorted(
            a=(LINE, spaces.Discrete(2, start=3)),
            b=(LINE, spaces.Discrete(5)),
            masks={"b": [0, 0, 0, 1, 0]},
        ),
        Assorted(a=(nested(2), DIAL), b=(nested(3), spaces.Box(0, 1, (3,)))),
        Assorted(a=(LINE, spaces.MultiDiscrete([4])), b=(LINE, spaces.MultiDiscrete([2, 3]))),
    ],
    ids=["masked", "nested and continuous", "branches"],
)
def test_members_of_other_sizes_get_actions_of_their_own_spaces(env):
    agent = tolman.train(env, **SMALL | {"steps": 30})
    assert tolman.evaluate(agent, env, episodes=1).mean == 4


def test_padding_keeps_each_entry_in_its_place():
    sizes = {"a": (1, 1), "b": (2, 2)}
    agent = tolman.Agent(lambda n: spaces.Box(0, 9, sizes[n]), TWO, members=sizes, **SMALL)
    percept, team_layout = agent._layout.empty(2), agent._spec.team_layout
    obs, both = {"a": [[5]], "b": [[1, 2], [3, 4]]}, np.ones(2, bool)
    team_layout.write(percept, 0, obs, {}, both, both)
    assert percept.observation.vector.tolist() == [[5, 0, 0, 0], [1, 2, 3, 4]]
    with pytest.raises(tolman.EnvError, match=r"Member 'a'.*shape"):
        agent.act({"a": obs["b"]})


@pytest.mark.parametrize(
    "update",
    [
        {"preset": "commnet"},
        pytest.param({"preset": "reinforce", "communication_rounds": 1}, marks=pytest.mark.slow),
        pytest.param({"preset": "a2c", "communication_rounds": 3}, marks=pytest.mark.slow),
        pytest.param({"preset": "commnet", "recurrent": True}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_a_secret_is_passed_on(update):
    settings = {"hidden": 16, "num_envs": 4, "n_step": 4, "train_every": 32, "learning_rate": 0.01}
    agent = tolman.train(Whisper, steps=1500, **settings, **update)
    assert tolman.evaluate(agent, Whisper, episodes=16).mean == 1


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (lambda: pettingzoo.utils.parallel_to_aec(Shifts()), {}, "turn-based"),
        ("classic/tictactoe_v3", {}, "turn-based"),
        (Assorted(a=(LINE, TWO), b=(LINE, DIAL)), {}, "differ in more than their size"),
        (Assorted(), {}, "one or more members"),
        (Shifts, {"preset": "dqn"}, "cannot train a team. Use 'commnet'"),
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
