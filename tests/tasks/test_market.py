"""The market: its rewards, its periods, and that nothing in it sees the future."""

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose, assert_array_equal

import tolman
from tolman.presets import Situation, find_preset
from tolman.tasks.market import BUY, HOLD, SELL

MARKET = "tolman/Market-v0"
WALK = 100 * np.exp(np.random.default_rng(0).normal(0, 0.01, 100).cumsum())
TINY = {"preset": "trader", "hidden": (8,), "warmup": 20, "batch_size": 4, "replay_size": 200}


@pytest.fixture
def saved(tmp_path):
    def saved(close):
        days = np.datetime64("2000-01-01") + np.arange(len(close), dtype="timedelta64[D]")
        lines = [f"{days[i]},{c * 0.999},{c * 1.002},{c * 0.997},{c}" for i, c in enumerate(close)]
        (tmp_path / "prices.csv").write_text("\n".join(["Date,Open,High,Low,Close", *lines]))
        return str(tmp_path / "prices.csv")

    return saved


@pytest.fixture
def market(saved):
    return lambda close, **args: gymnasium.make(MARKET, prices=saved(close), **args)


def episode(env, actions=(BUY,), seed=0):
    """Its observations, rewards and prices. It holds once the actions run out."""
    obs, info = env.reset(seed=seed)
    seen, rewards, prices, truncated, actions = [obs], [], [info["price"]], False, iter(actions)
    while not truncated:
        obs, reward, terminated, truncated, info = env.step(next(actions, HOLD))
        assert not terminated
        seen.append(obs)
        rewards.append(reward)
        prices.append(info["price"])
    return np.array(seen), np.array(rewards), np.array(prices)


def ending(*closes):
    """Fifty bars, whose held-out ten start with `closes`."""
    return [*WALK[:40], *closes, *closes[-1:] * (10 - len(closes))]


def test_it_is_a_gymnasium_environment(market):
    env = market(WALK).unwrapped
    check_env(env, skip_render_check=True)
    assert env.observation_space.shape == (10 * 4 + 2 + 1,)


def test_a_fee_is_taken_off_for_each_trade(market):
    env = market(ending(50), period="test", fee=0.01)
    assert_allclose(episode(env, [BUY, HOLD, SELL, HOLD])[1][:4], [-1, 0, -1, 0])


def test_the_reward_is_for_the_next_move_and_not_for_the_one_just_seen(market):
    env = market(ending(100, 110, 107, 107, 150), period="test", fee=0)
    assert_allclose(episode(env, [HOLD, BUY, HOLD, SELL])[1][:4], [0, -3, 0, 0])


def test_profit_keeps_its_size(market):
    env = market(ending(200, 201, 221, 215), period="test", fee=0)
    assert_allclose(episode(env)[1][:3], [0.5, 10, -3])
    assert find_preset("trader").resolve(Situation(), 1000, {}).reward_clip == "none"


def test_illegal_trades_are_masked_and_do_nothing(market):
    env = market(ending(100, 101, 103, 106), period="test", fee=0.01)
    assert env.reset()[1]["action_mask"].tolist() == [1, 1, 0]
    steps = [env.step(action) for action in (SELL, BUY, BUY)]
    assert [step[4]["action_mask"].tolist() for step in steps] == [[1, 1, 0], [1, 0, 1], [1, 0, 1]]
    assert [step[0][-1] for step in steps] == [0, 1, 1]
    assert_allclose([step[1] for step in steps], [0, 2 - 1.01, 3])


@pytest.mark.parametrize(
    ("period", "first_bar", "changed_from"),
    [("train", 10, 11), ("train", 10, 60), ("test", 80, 81), ("test", 80, 95)],
)
def test_changing_future_prices_changes_no_earlier_observation(
    market, period, first_bar, changed_from
):
    other = np.append(WALK[:changed_from], WALK[changed_from:] ** 2)
    (seen, rewards, _), (seen_2, rewards_2, _) = (
        episode(market(close, period=period)) for close in (WALK, other)
    )
    earlier = changed_from - first_bar
    assert_array_equal(seen[:earlier], seen_2[:earlier])
    assert_array_equal(rewards[: earlier - 1], rewards_2[: earlier - 1])
    assert (seen[earlier] != seen_2[earlier]).any()


def test_training_has_random_stretches_and_testing_all_that_comes_after(market):
    close = np.arange(1.0, 41)
    env = market(close, held_out=0.25, stretch=15)
    stretches = {tuple(episode(env, seed=seed)[2]) for seed in range(40)}
    assert stretches == {tuple(range(first, first + 16)) for first in range(11, 16)}
    assert_array_equal(episode(market(close, held_out=0.25, period="test"))[2], close[30:])
    with pytest.raises(tolman.EnvError, match="episode is over"):
        env.step(HOLD)


@pytest.mark.parametrize("level", [1e-7, 1e6])
def test_the_level_of_prices_does_not_matter(market, level):
    for plain, scaled in zip(
        episode(market(WALK))[:2], episode(market(WALK * level)), strict=False
    ):
        assert_allclose(plain, scaled, atol=1e-5)


def test_observations_stay_in_their_space_when_prices_stand_still_and_jump(market):
    env = market([5] * 70 + [500] * 30)
    assert all(obs in env.observation_space for obs in episode(env)[0])


def test_the_baseline_is_what_buying_and_holding_earns(market):
    env = market(WALK, period="test", fee=0.02)
    assert env.unwrapped.baselines == {"buy-and-hold": pytest.approx(episode(env)[1].sum())}
    env = market(WALK, stretch=67)
    returns = {episode(env, seed=seed)[1].sum() for seed in range(20)}
    assert len(returns) == 3
    assert env.unwrapped.baselines["buy-and-hold"] == pytest.approx(np.mean(list(returns)))


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({"prices": None}, "--env-arg prices=FILE.csv"),
        ({"period": "future"}, "period='future' is not valid.*'train' or 'test'"),
        ({"fee": -0.1}, "fee=-0.1 is not valid"),
        ({"held_out": 20}, "held_out=20 is not valid"),
        ({"held_out": 0.9}, "too few rows of prices: 100.*10 for training"),
        ({"held_out": 0.01}, "too few rows of prices: 100.*1 for testing"),
        ({"ticker": 7203}, "column=7203"),
    ],
)
def test_a_bad_argument_is_named(saved, args, message):
    with pytest.raises(tolman.EnvError, match=message):
        tolman.train(MARKET, env_args={"prices": saved(WALK)} | args)


def test_only_evaluate_sees_the_held_out_period(saved):
    args, events = {"prices": saved(WALK), "stretch": 30}, []
    agent = tolman.train(MARKET, env_args=args, steps=60, callback=events.append, **TINY)
    assert [event.metrics["length"] for event in events if event.kind == "evaluation"] == [30]
    score = tolman.evaluate(agent, MARKET, env_args=args)
    assert score.lengths.tolist() == [19] * 100
    assert score.baselines == {"buy-and-hold": pytest.approx(100 * (WALK[99] / WALK[80] - 1.001))}
    assert "buy-and-hold" in repr(score)

    def wrapped():
        return gymnasium.Wrapper(gymnasium.make(MARKET, period="test", **args))

    played_out = tolman.evaluate(agent, wrapped, episodes=10)
    assert_allclose(played_out.returns, score.mean)
    assert played_out.baselines == {}
    asked = tolman.evaluate(agent, MARKET, episodes=10, env_args=args | {"period": "train"})
    assert asked.lengths.tolist() == [30] * 10


def test_an_agent_that_trades_at_random_plays_every_episode(saved):
    env = gymnasium.make(MARKET, prices=saved(WALK))
    agent = tolman.Agent(env.observation_space, env.action_space, epsilon_frozen=1, **TINY)
    score = tolman.evaluate(agent, MARKET, episodes=4, env_args={"prices": saved(WALK)})
    assert len(set(score.returns)) == 4


@pytest.mark.long
@pytest.mark.parametrize(("level", "volatility"), [(40_000, 0.0005), (0.02, 0.02)])
def test_trader_profits_from_a_planted_pattern(saved, level, volatility):
    """In a falling market, a sharp drop is made up three bars later."""
    noise = np.random.default_rng(1).normal(size=2000)
    changes = volatility * (noise + 3 * np.roll(noise < -1, 3) - 0.5)
    close = level * np.exp(changes.cumsum())
    args = {"prices": saved(close), "fee": volatility / 10}
    score = tolman.evaluate(
        tolman.train(MARKET, preset="trader", env_args=args), MARKET, env_args=args
    )
    rebounds = np.flatnonzero(np.roll(noise < -1, 3)[1601:]) + 1601
    foreseeable = 100 * (close[rebounds] - close[rebounds - 1]).sum() / close[1600]
    assert score.mean > max(foreseeable / 5, score.baselines["buy-and-hold"], 0)
