import tomllib

import pytest
from gymnasium import spaces
from probes import DIAL, LINE, TWO

import tolman
from tolman.cli.listing import describe_preset
from tolman.presets import Situation, find_preset, preset_names


def resolve(preset="dqn", inputs="vectors", steps=100_000, **overrides):
    return find_preset(preset).resolve(Situation(inputs), steps, overrides)


def test_a_target_period_selects_hard_copies():
    assert (resolve().target, resolve(target_every=5).target) == ("soft", "hard")
    assert resolve("dqn-clamp", tau=0.1).target == "soft"


def test_modern_schedules_follow_the_budget_and_classic_ones_do_not():
    assert resolve(steps=200_000).epsilon_steps == 2 * resolve().epsilon_steps
    assert resolve("dqn-nature", "atari", 1000).epsilon_steps == 900_000


def test_shortening_fits_only_the_fixed_horizons_that_are_not_given_and_lengthens_none():
    def horizons(preset, steps, **given):
        s = resolve(preset, "atari", steps, shorten_horizons="true", **given)
        return s.warmup, s.epsilon_steps, s.target_every, s.replay_size

    assert horizons("dqn-nature", 200_000) == (4_000, 20_000, 1_000, 200_000)
    assert horizons("double-dueling", 200_000, target_every=7_000) == (100, 20_000, 7_000, 100_000)
    assert horizons("dqn-nature", 2_500_000)[1] == 750_000  # no longer `short_atari`
    assert horizons("dqn-nature", 10**7) == (50_000, 900_000, 10_000, 1_000_000)
    assert resolve("sac", steps=10_000, shorten_horizons=True).warmup == 800  # its own share


@pytest.mark.parametrize(
    ("preset", "optimizer", "warmup", "replay_size", "target_every"),
    [
        ("dqn-nips", (2e-4, 0.3, 0.2, 1e-4), 10_000, 100_000, None),
        ("dqn-nature", (2.5e-4, 0.95, 0.95, 1e-4), 50_000, 1_000_000, 10_000),
        ("double-dueling", (2.5e-4, 0.95, 0.95, 1e-4), 100, 100_000, 10_000),
        ("dqn-graves", (2.5e-4, 0.95, 0, 0.01), 12_500, 100_000, 2_500),
    ],
)
def test_the_originals_settings(preset, optimizer, warmup, replay_size, target_every):
    s = resolve(preset, "atari")
    assert (s.learning_rate, s.rms_decay, s.momentum, s.optimizer_eps) == optimizer
    assert (s.warmup, s.replay_size, s.frame_size, s.history) == (warmup, replay_size, (84,), 4)
    assert (s.target_every if s.target == "hard" else None) == target_every


@pytest.mark.parametrize("name", preset_names())
def test_a_listed_preset_is_a_config_for_the_same_settings(name):
    listed = tomllib.loads(describe_preset(name))
    preset, steps = listed.pop("preset"), listed.pop("steps")
    assert len(listed) > 20
    resolve = find_preset(preset).resolve
    for situation in find_preset(name).situations:
        assert resolve(situation, 3 * steps, listed) == resolve(situation, 3 * steps, {})


def test_a_rollout_grows_to_hold_its_returns():
    assert resolve("ppo", n_step=128, num_envs=8).train_every == 1024
    assert resolve("ppo", n_step=128, num_envs=8, train_every=64).train_every == 64
    assert resolve("ppo", steps=300_000, n_step=5).train_every == 6 * 5 * 16


@pytest.mark.parametrize(
    ("actions", "settings", "message"),
    [
        (TWO, {"preset": "td3"}, "continuous.*Use 'dqn'"),
        (DIAL, {"preset": "rainbow"}, "Discrete.*Use 'sac'"),
        (DIAL, {"preset": "td3", "recurrent": True}, "no recurrent form"),
        (TWO, {"actions": 1e41}, r"actions=1e\+41 .* less than"),
        (DIAL, {"actions": [0]}, "needs a Discrete space"),
        (TWO, {"preset": "ppo", "double": True}, "of Q-learning, not of policy gradients"),
        (TWO, {"preset": "ppo", "epoch": 3}, "Did you mean 'epochs'"),
        (TWO, {"preset": "ppo", "train_every": 4, "num_envs": 8}, "at least num_envs"),
        (TWO, {"recurrent": "maybe"}, "recurrent='maybe'"),
    ],
)
def test_what_does_not_suit_is_refused(actions, settings, message):
    with pytest.raises(tolman.SettingError, match=message):
        tolman.Agent(LINE, actions, **settings)


def test_the_default_follows_the_actions_and_the_need_for_memory():
    made = [tolman.Agent(LINE, a, recurrent=r) for a in (TWO, DIAL) for r in (False, True)]
    assert [agent.preset for agent in made] == ["dqn", "dqn", "sac", "ppo"]


@pytest.mark.parametrize(
    ("limit", "repeat", "gamma"), [(0, 1, 0.99), (20, 1, 0.9), (500, 2, 0.983), (9000, 4, 0.967)]
)
def test_continuous_actions_on_images_are_held_in_long_episodes(limit, repeat, gamma):
    situation = Situation("images", continuous=True, episode_limit=limit)
    settings = find_preset("drq").resolve(situation, 1000, {})
    assert (settings.action_repeat, settings.gamma) == (repeat, gamma)


def test_the_pixel_default_looks_further_and_grows_with_its_budget():
    found = [resolve("atari-fast", "atari", steps) for steps in (10**5, 500_000, 10**7)]
    assert [each.gamma for each in found] == [0.967, 0.98, 0.99]
    assert [each.network for each in found] == ["auto", "auto", "impala"]
    assert resolve("atari-fast", "atari", 10**7).n_step == 5  # the table for vectors is not its
    assert resolve("atari-fast", "atari", 10**7, convs=[(8, 4, 2)]).network == "auto"
    assert resolve("atari-fast", "atari", convs=[(8, 4, 2)], network="impala").network == "impala"


def test_an_own_network_sees_plain_frames():
    assert resolve("atari-fast", "images").motion > 0
    assert resolve("atari-fast", "images", network="custom").motion == 0


def test_a_setting_that_only_ddpg_has_selects_td3():
    assert tolman.Agent(LINE, DIAL, noise_scale=0.3).preset == "td3"


@pytest.mark.parametrize(
    ("observations", "dimensions", "steps", "expected"),
    [
        (3, 1, 20_000, (64, 64, 1, "extended")),
        (3, 1, 10**6, (128, 64, 4, "extended")),
        (348, 17, 10**6, (128, 128, 4, "epsilon")),
        (17, 6, 100_000, (128, 128, 1, "epsilon")),
        (348, 17, 200_000, (256, 128, 2, "epsilon")),
    ],
)
def test_sac_is_sized_from_the_task_and_the_budget(observations, dimensions, steps, expected):
    situation = Situation(continuous=True, observation_size=observations, action_size=dimensions)
    s = find_preset("sac").resolve(situation, steps, {})
    assert (s.hidden[0], s.actor_hidden[0], s.train_every, s.exploration) == expected


@pytest.mark.parametrize(
    ("situation", "steps", "width", "n_step"),
    [
        (Situation(observation_size=8, action_size=4), 100_000, 64, 5),
        (Situation(observation_size=500, action_size=4), 100_000, 256, 5),
        (Situation(observation_size=8, action_size=4), 10**6, 128, 2),
        (Situation(recurrent=True, observation_size=8, action_size=4), 10**6, 64, 5),
        (Situation("images", action_size=4), 10**6, 128, 5),
    ],
)
def test_dqn_is_sized_from_the_task_and_the_budget(situation, steps, width, n_step):
    settings = find_preset("dqn").resolve(situation, steps, {})
    assert (settings.hidden[0], settings.n_step) == (width, n_step)


def test_a_category_of_many_values_widens_no_network():
    assert tolman.Agent(spaces.Discrete(500), TWO).settings.hidden == (64, 64)


@pytest.mark.parametrize("preset", ["sac", "ppo"])
@pytest.mark.parametrize(("limit", "gamma"), [(0, 0.99), (5, 0.9), (50, 0.96), (1000, 0.99)])
def test_short_episodes_get_a_short_horizon(preset, limit, gamma):
    situation = Situation(continuous=True, episode_limit=limit)
    assert find_preset(preset).resolve(situation, 10_000, {}).gamma == gamma


@pytest.mark.parametrize("preset", ["dqn", "ppo"])
def test_a_long_run_of_long_episodes_looks_further_ahead(preset):
    assert find_preset(preset).resolve(Situation(episode_limit=1000), 10**6, {}).gamma == 0.995


def test_hidden_alone_sizes_both_of_sacs_networks():
    assert tolman.Agent(LINE, DIAL, hidden=[9, 7]).settings.actor_hidden == ()
    assert tolman.Agent(LINE, DIAL, hidden=[9, 7], actor_hidden=5).settings.actor_hidden == (5,)


def test_a_short_rollout_limits_the_environments_that_ppo_chooses():
    assert resolve("ppo", steps=10**6, train_every=16).num_envs == 16
