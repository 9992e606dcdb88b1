import csv
import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from probes import DIAL, LINE, Noise, Shop, lines, plain, slow

import tolman
from examples.inventory import Inventory, base_stock, capped_base_stock

SUMS = {"day": 6, "costs.rent": 6, "is_success": 1}
SHOP = f"{Path(__file__).parents[1] / 'probes.py'}:Shop"


def vector(mode):
    return lambda: SyncVectorEnv([Shop, Shop], autoreset_mode=mode)


@pytest.mark.parametrize("env", [Shop, *map(vector, AutoresetMode)])
def test_figures_are_summed_averaged_and_last(env):
    score = tolman.evaluate(lambda obs: obs[0] == 2, env, episodes=5)
    assert (score.mean, score.info, score.success_rate) == (1, SUMS, 1)
    assert score.info_mean == pytest.approx({"day": 2, "costs.rent": 2, "is_success": 1 / 3})
    assert score.info_last == {"day": 3, "costs.rent": 2, "is_success": 1}
    assert tolman.evaluate(lambda obs: int(obs[0] < 2), env, episodes=2).success_rate == 0


def test_without_figures():
    score = tolman.evaluate(policy="random", env=Noise, episodes=1)
    assert (score.info, score.success_rate) == ({}, None)
    assert np.isnan(score.standard_error)


def test_all_policies_meet_the_same_episodes_even_if_those_differ_in_length():
    class Quitting(Shop):
        def step(self, action):
            obs, _, _, truncated, _ = super().step(0)
            return obs, (obs[0] == 1) * self.np_random.normal(), action == 1, truncated, {}

    agent = tolman.train(Quitting, **plain(steps=10))
    policies = agent, "random", lambda _: 0, lambda _: 1
    first, *others = (tolman.evaluate(each, Quitting, episodes=40, seed=3) for each in policies)
    assert len(set(first.returns)) == 40
    assert all(first.compare(other) == (0, 0, (0, 0)) for other in others)


def test_a_difference_has_students_interval():
    better, worse = (
        tolman.Score(np.array(x), np.ones(3, int)) for x in ([1.0, 12, 23], [0, 10, 20])
    )
    assert better.standard_error == pytest.approx(11 / 3**0.5)
    mean, error, interval = better.compare(worse)
    assert (mean, error, *interval) == pytest.approx((2, 0.57735, -0.48414, 4.48414), abs=1e-4)
    assert "± 6.35 (standard error)" in repr(better)


def test_the_inventory_rules_have_their_published_costs():
    """7.2 and 6.9 a day (Xin, 2021)."""
    plain, capped = (
        tolman.evaluate(f, Inventory, episodes=60) for f in (base_stock, capped_base_stock)
    )
    assert (plain.mean, capped.mean) == pytest.approx((-722, -689), abs=25)
    assert capped.compare(plain).interval[0] > 0
    assert sum(plain.info.values()) == pytest.approx(-plain.mean)


def test_random_play_keeps_to_the_mask_and_a_controller_is_clipped():
    class Masked(Shop):
        def action_masks(self):
            return [False, True]

    assert tolman.evaluate("random", Masked, episodes=9).mean == 3
    tolman.evaluate(lambda _: 100.0, env := Noise(LINE, DIAL), episodes=1)
    assert set(np.ravel(env.actions)) == {6}
    with pytest.raises(tolman.UsageError, match=r"Your policy.*action=7"):
        tolman.evaluate(lambda _: 7, Noise)
    with pytest.raises(tolman.UsageError, match="function of one observation"):
        tolman.evaluate("randon", Noise)


def test_a_team_is_played_by_a_function_of_one_members_observation(tmp_path):
    same = tolman.evaluate(lambda _: 0, "tolman/Levers-v0", episodes=2, csv=tmp_path / "a.csv")
    assert same.mean == 0 < tolman.evaluate("random", "tolman/Levers-v0", episodes=9).mean
    assert len((tmp_path / "a.csv").read_text().splitlines()) == 3


def test_each_step_is_a_row_and_text_stays_text(tmp_path):
    class Late(Shop):
        def step(self, action):
            *outcome, info = super().step(action)
            return *outcome, info | ({"bonus": 7} if info["day"] == 3 else {})

    score = tolman.evaluate("random", Late, episodes=20, csv=(file := tmp_path / "new/steps.csv"))
    rows = list(csv.DictReader(file.read_text("utf-8").splitlines()))
    assert [(r["episode"], r["step"], r["observation"]) for r in rows] == [
        (str(episode), str(step), f"{step}.0") for episode in range(20) for step in range(3)
    ]
    assert sum(float(r["reward"]) for r in rows) == sum(int(r["action"]) for r in rows)
    assert sum(float(r["reward"]) for r in rows) == score.returns.sum()
    assert [(r["truncated"], r["info.bonus"]) for r in rows[1:3]] == [("0", ""), ("1", "7")]
    assert rows[0]["info.note"] == "'=1+1, é"


@pytest.mark.parametrize("processes", [1, slow(2)])
def test_figures_reach_the_log(tmp_path, processes):
    tolman.train(SHOP, out=tmp_path, **plain(steps=60, env_processes=processes))
    for line in lines(tmp_path, "episode") + lines(tmp_path, "evaluation"):
        assert (line["info"]["costs.rent"], line["info_last"]["day"]) == (6, 3)
    assert b"episode/info/costs.rent" in next(tmp_path.glob("tensorboard/*")).read_bytes()


@pytest.mark.cluster
def test_figures_come_back_from_workers(tmp_path):
    tolman.train(SHOP, out=tmp_path, workers=2, **plain(steps=600))
    found = lines(tmp_path, "episode") + lines(tmp_path, "evaluation")
    assert {line["info"]["day"] for line in found} == {6}


@pytest.mark.parametrize(
    ("tips", "given", "counts"),
    [(5, {}, [10, 40]), (0, {}, [10, 10]), (5, {"eval_episodes": 4}, [4, 4])],
)
def test_a_noisy_final_score_rests_on_more_episodes(tmp_path, tips, given, counts):
    settings = plain(steps=1200, eval_every=600, **given)
    tolman.train(Shop, env_args={"tips": tips}, out=tmp_path, **settings)
    assert [line["episodes"] for line in lines(tmp_path, "evaluation")] == counts


def test_an_early_stop_has_an_evaluation_and_a_best(tmp_path):
    def stop(event):
        if event.step > 50:
            event.stop()

    agent = tolman.train(Shop, out=tmp_path, callback=stop, **plain())
    assert [line["step"] for line in lines(tmp_path, "evaluation")] == [agent.steps]
    assert tolman.load(tmp_path, best=True).steps == agent.steps < 100


def test_evaluations_play_the_eval_env_also_after_resuming(tmp_path):
    def bonus():
        return gymnasium.wrappers.TransformReward(Shop(), lambda _: 100)

    tolman.train(Shop(), eval_env=bonus, out=tmp_path, **plain(steps=30, num_envs=1))
    with pytest.raises(tolman.EnvError, match="eval_env"):
        tolman.resume(tmp_path, env=Shop(), steps=60)
    tolman.resume(tmp_path, env=Shop(), steps=60, eval_env=bonus)
    assert [line["mean"] for line in lines(tmp_path, "evaluation")] == [300, 300]
    with pytest.raises(tolman.SpaceError, match="eval_env does not fit"):
        tolman.train(Shop, eval_env="CartPole-v1", **plain())


def test_the_commands(run):
    Path("mine.py").write_text("def always(obs=None):\n    return 1\n")
    settings = [f"--set={k}={v}" for k, v in plain().items() if k not in ("preset", "steps")]
    shop = SHOP, "--steps", "300", "--env-arg", "tips=1", "--eval-env-arg", "price=0"
    printed = run("train", *shop, "--out", "r", *settings)
    assert "costs.rent 6" in printed
    assert "(standard error)" in printed.partition("Final policy")[2]
    assert abs(lines(Path("r"), "evaluation")[-1]["mean"]) < 1.5

    command = "eval", "r", "--env", SHOP, "--baseline", "mine.py:always", "--baseline", "random"
    result = json.loads(run(*command, "--json", "--csv", "steps.csv"))
    assert result["comparisons"]["mine.py:always"]["difference"]["interval"] == [0, 0]
    assert result["comparisons"]["random"]["difference"]["interval"][0] > 1
    assert result["info"] == SUMS
    assert "the agent is better" in run(*command)
    assert "file.py:function" in run("eval", "r", "--env", SHOP, "--baseline", "x", status=2)
    run("report", "r")
    assert all(
        word in Path("r/report.html").read_text("utf-8") for word in ("always", "costs.rent")
    )


def test_scores_of_the_same_episodes_are_equal():
    first, again, other = (tolman.evaluate("random", Shop, episodes=9, seed=s) for s in (0, 0, 1))
    assert first == again != other
