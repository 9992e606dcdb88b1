"""Games: whose reward is whose, opponents, past selves, and what self-play learns."""

import copy
import io
import itertools
import json
import time
from pathlib import Path

import numpy as np
import pettingzoo
import pytest
from game_probes import SMALL, STONES, Hands, Nim, Script, best_nim
from gymnasium import spaces
from probes import DIAL, LINE, TWO, lines, runtime_of, stored_rows
from team_probes import Shifts

import tolman
from benchmarks import judges, poker
from tolman.envs import scouting
from tolman.envs.factory import EnvFactory

QUIET = {"preset": "dqn", "warmup": 10_000, "hidden": 8, "eval_every": 0}


def episodes_in(agent):
    """Each stream's first episode, as (observation, reward, terminated) after its start."""
    found = set()
    for rows in stored_rows(agent):
        length = 1 + np.append(rows.first[1:], True).argmax()
        columns = rows.observation.vector[:, 0], rows.reward, rows.terminated
        found.add(tuple(zip(*(column[1:length].tolist() for column in columns), strict=True)))
    return found


def test_a_step_earns_all_that_is_paid_until_the_players_next_turn():
    agent = tolman.train(Script(), steps=12, **QUIET)
    assert agent.steps == 12
    assert episodes_in(agent) == {
        ((3, 25, False), (4, 0, False), (4, 128, True)),
        ((1, 32, True),),
        ((5, 64, False),),  # truncated, and so with its last observation
    }


def test_against_an_opponent_only_the_agents_own_moves_are_stored():
    seen = []
    agent = tolman.train(Script(), opponent=lambda obs: seen.append(obs[0]) or 0, steps=5, **QUIET)
    assert len(stored_rows(agent)) == 1
    assert seen[:6] == [1, 2, 0, 2, 3, 4]  # it has the first seat, and then the second


@pytest.mark.parametrize("policy", ["random", lambda obs: 0, "agent"])
def test_an_evaluation_takes_each_seat_in_turn(policy):
    policy = tolman.Agent(LINE, TWO, **QUIET) if policy == "agent" else policy
    score = tolman.evaluate(policy, Script, episodes=6)
    assert score.returns.tolist() == [153, 34, 68] * 2
    assert score.lengths.tolist() == [5] * 6


@pytest.mark.cluster
def test_so_does_one_that_workers_share(tmp_path):
    script = f"{Path(__file__).parents[1] / 'game_probes.py'}:Script"
    tolman.train(
        script, steps=40, workers=2, out=tmp_path, **SMALL | {"eval_every": 40}, eval_episodes=9
    )
    assert lines(tmp_path, "evaluation")[-1]["mean"] == (153 + 34 + 68) / 3


def test_other_runs_take_the_own_code_that_they_need(run, tmp_path):
    (tmp_path / "mine.py").write_text("import tolman\nclass Mine(tolman.QLearning): pass")
    script, own = f"{Path(__file__).parents[1] / 'game_probes.py'}:Script", "mine.py:Mine"
    tolman.train(script, steps=6, out="plain", **QUIET)
    tolman.train(script, steps=6, out="own", algorithm=own, **QUIET)
    command = "--env", script, "--episodes", "3"
    others = "--baseline", "plain", "--baseline", "own"
    shown = run("eval", "own", *command, "--algorithm", own, *others, "--opponent", "own")
    assert ("Baseline plain: 85" in shown, "Baseline own: 85" in shown) == (True, True)
    kept = tmp_path / "own" / "baselines.json"
    assert not kept.exists()  # since the run's own evaluations had another opponent
    run("eval", "own", *command, "--algorithm", own, *others)
    assert json.loads(kept.read_text()).keys() == {"plain", "own"}
    assert "your own algorithm" in run("eval", "plain", *command, "--opponent", "own", status=2)
    assert "--algorithm file.py" in run("eval", "plain", *command, "--baseline", "own", status=2)
    assert "Baseline own: 85" in run("eval", "plain", *command, *others, "--algorithm", own)


def test_a_game_that_ends_before_the_players_turn_counts():
    def folded():
        return Script([("a", {"a": -1, "b": 1}, "ab")], "ab")

    assert tolman.evaluate("random", folded, episodes=4).returns.tolist() == [-1, 1, -1, 1]
    assert tolman.train(folded, steps=40, **SMALL).steps == 40


def test_the_opponent_may_be_an_agent_a_run_or_a_function(tmp_path):
    agent = tolman.train(Nim, steps=64, out=tmp_path, **SMALL)
    assert tolman.evaluate(best_nim, Nim, opponent=best_nim, episodes=2).returns.tolist() == [1, -1]
    named = tolman.evaluate(best_nim, Nim, opponent="game_probes:best_nim", episodes=2)
    assert named.returns.tolist() == [1, -1]
    first, *others = (
        tolman.evaluate("random", Nim, opponent=given, episodes=20).returns.tolist()
        for given in (agent, tmp_path, str(tmp_path))
    )
    assert others == [first, first]
    assert tolman.train(Nim, agent=agent, opponent=agent, steps=32).steps == 96


def test_a_run_keeps_its_opponent_unless_that_is_code(tmp_path):
    tolman.train(Nim, steps=32, opponent="random", out=tmp_path / "a", **SMALL)
    assert not runtime_of(tolman.resume(tmp_path / "a", steps=64, env=Nim)).past_selves
    tolman.train(Nim, steps=32, opponent="game_probes:best_nim", out=tmp_path / "b", **SMALL)
    with pytest.raises(tolman.EnvError, match="opponent is your own code"):
        tolman.resume(tmp_path / "b", steps=64, env=Nim)
    assert tolman.resume(tmp_path / "b", steps=64, env=Nim, opponent=best_nim).steps == 64


def test_the_pool_and_the_rating_outlast_a_stop(tmp_path):
    settings = SMALL | {"pool_size": 3, "pool_every": 40, "log_every": 100}
    pool = runtime_of(tolman.train(Nim, steps=200, out=tmp_path, **settings)).past_selves
    assert [past.step // 40 for past in pool] == [2, 3, 4]
    assert lines(tmp_path, "learning")[-1]["rating"] == pool[-1].rating != 0
    for again in (tolman.load(tmp_path), copy.deepcopy(tolman.load(tmp_path))):
        np.testing.assert_equal(runtime_of(again).past_selves, pool)
    assert runtime_of(tolman.resume(tmp_path, steps=230, env=Nim)).past_selves[0][:2] == pool[1][:2]


def test_a_seed_fixes_self_play():
    first, second = (tolman.train(poker.kuhn, steps=300, **SMALL) for _ in range(2))
    np.testing.assert_equal(first.get_weights(), second.get_weights())


@pytest.mark.parametrize(
    ("env", "samples"),
    [
        (Nim, False),
        ("classic/tictactoe_v3", False),
        (poker.kuhn, True),
        (Hands, True),
        (lambda: pettingzoo.make("aec", "classic/rps-v2"), True),
    ],
)
def test_a_frozen_player_samples_where_something_is_hidden(env, samples):
    agent = tolman.train(env, steps=8, **SMALL)
    assert (agent.preset, agent.settings.sample_frozen) == ("self-play", samples)


def test_a_player_of_a_simultaneous_game_also_answers_as_a_team(tmp_path):
    tolman.train(Hands, steps=64, out=tmp_path, **SMALL)
    agent, obs = tolman.load(tmp_path), Hands().reset()[0]
    assert {agent.act(obs["left"]) for _ in range(50)} == {0, 1, 2}
    assert list(agent.act(obs)) == list(agent.values(obs)) == agent.members == ["left", "right"]
    assert list(agent.batch.act([obs] * 4)[3]) == agent.members
    assert agent.probabilities(obs)["right"] == pytest.approx(agent.probabilities(obs["left"]))
    agent.learning = True
    agent.act(obs)
    agent.observe(obs, {"left": 1, "right": -1}, True)
    assert agent.steps == 65
    assert tolman.evaluate(agent, Hands, episodes=60).std > 0
    assert tolman.train(Hands, agent=agent, steps=35).steps == 100


def test_a_team_can_be_scored_in_one_seat():
    team = tolman.train(Hands, preset="independent", steps=8, num_envs=1)
    assert tolman.evaluate(team, Hands, episodes=4).std == 0
    score = tolman.evaluate(team, Hands, opponent=lambda obs: 1, episodes=4)
    assert score.returns.tolist() == [-1] * 4


def test_players_may_differ_in_their_spaces():
    def game():
        return Script(b=(spaces.Box(0, 9, (2, 2)), DIAL))

    agent = tolman.train(game, steps=64, **SMALL)
    assert TWO.contains(agent.act(np.zeros(1)))
    assert DIAL.contains(agent.act(np.zeros((2, 2))))
    assert tolman.evaluate(agent, game, episodes=3).returns.tolist() == [153, 34, 68]


@pytest.mark.parametrize(
    ("env", "opponent", "message"),
    [
        ("CartPole-v1", "random", "need a game"),
        (Nim, "randon", "opponent takes an agent, a run's folder"),
        (Nim, lambda stones: 1, "action=1 is not a legal move"),
        (Nim, lambda stones: 5, "not one of the agent's actions"),
    ],
)
def test_a_bad_opponent_is_refused(env, opponent, message):
    with pytest.raises(tolman.TolmanError, match=message):
        tolman.evaluate("random", env, opponent=opponent)


def test_agents_that_do_not_fit_a_game_are_refused():
    with pytest.raises(tolman.SpaceError, match="opponent does not fit"):
        tolman.train(Nim, opponent=tolman.Agent(LINE, TWO, **QUIET))
    team = tolman.Agent(LINE, TWO, members=list("abc"))
    with pytest.raises(tolman.SpaceError, match="is a team, but"):
        tolman.evaluate(team, Script)
    with pytest.raises(tolman.SettingError, match="takes no `opponent`"):
        tolman.train(Shifts, agent=team, opponent="random")


def test_exploitability_has_its_published_values():
    def uniform(observations):
        return [obs["action_mask"] / obs["action_mask"].sum() for obs in observations]

    assert poker.exploitability(poker.KUHN, uniform) == pytest.approx(11 / 24)
    assert poker.exploitability(poker.LEDUC, uniform) == pytest.approx(2.37361, abs=1e-5)


def test_the_minimax_wins_blocks_and_foresees_a_fork():
    def move(own, other):
        board = np.zeros((6, 7, 2), np.int8)
        board[5, own, 0] = board[5, other, 1] = 1
        return {judges.minimax({"observation": board}, np.random.default_rng(n)) for n in range(9)}

    assert move([0, 1, 2], [4, 5, 6]) == {3}
    assert move([6], [0, 1, 2]) == {3}
    assert move([6], [2, 3]) == {1, 4}


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"preset": "dqn"}, {"recurrent": True, "hidden": 32}])
def test_self_play_finds_the_winning_strategy(settings):
    agent = tolman.train(Nim, steps=12_000, **settings)
    assert tolman.evaluate(agent, Nim, opponent=best_nim, episodes=1).mean == 1
    assert (tolman.evaluate(agent, Nim, episodes=40).returns[::2] == 1).all()


@pytest.mark.slow
def test_self_play_finds_a_mixed_equilibrium():
    shares = tolman.train(Hands, steps=100_000).probabilities(np.zeros(1))
    assert shares == pytest.approx([0.5, 0.25, 0.25], abs=0.07)


@pytest.mark.slow
def test_the_commands_take_a_game(run, tmp_path, monkeypatch):
    game, small = "classic/tictactoe-v3", ("--set", "hidden=8", "--steps", "600")
    assert "Preset: self-play" in run("check", game, *small)
    assert "  rating " in run("train", game, "--out", "run", *small)
    shown = run("eval", "run", "--opponent", "run", "--episodes", "4", "--baseline", "random")
    assert "Against run, in each seat by turns" in shown
    run("eval", "run", "--episodes", "2", "--csv", "moves.csv")
    assert "action.player_2" in (tmp_path / "moves.csv").read_text()
    assert "steps; return" in run("watch", "run")
    assert "action_mask" in run("export", "run")
    run("report", "run")
    monkeypatch.setattr("sys.stdin", io.StringIO("x\n4\n4\n" + "\n".join("012356789" * 2)))
    shown = run("play", "run")
    assert (
        "0 1 2\n3 4 5\n6 7 8\nYour move (0, 1, 2, 3, 4, 5, 6, 7, 8): That is not a legal" in shown
    )
    assert "player_2 plays" in shown
    assert "The game is over" in shown


def test_an_observation_may_be_keyed_by_the_seats():
    class Keyed(Nim):
        def observation_space(self, agent):
            return spaces.Dict(white=STONES, black=STONES)

        def observe(self, agent):
            return dict.fromkeys(self.possible_agents, self.stones)

    assert TWO.contains(tolman.train(Keyed, steps=8, **SMALL).act({"white": 1, "black": 1}))


def test_a_slow_game_is_known_for_one_too(monkeypatch):
    class Late(Hands):
        def reset(self, seed=None, options=None):
            self.moves = 0
            return super().reset()

        def step(self, actions):
            self.moves += 1
            if self.moves == 20:
                return super().step({"left": 0, "right": 1})
            nothing = dict.fromkeys(self.agents, 0)
            return dict.fromkeys(self.agents, np.float32([0])), nothing, nothing, nothing, {}

    seconds = itertools.count()
    monkeypatch.setattr(time, "monotonic", lambda: next(seconds))
    with EnvFactory(Late) as factory:
        assert scouting.has_opposed_rewards(factory)
