"""A setting that a user gives takes effect, or the user is told that it cannot."""

import operator
from typing import Literal, get_args, get_origin

import jax
import numpy as np
import optax
import pytest
from gymnasium import spaces
from probes import DIAL, LINE, TWO

import tolman
from tolman.presets import find_preset, over_config
from tolman.settings.requirements import Situation
from tolman.settings.values import HOST_ONLY

PICTURE = spaces.Box(0, 255, (12, 12, 3), np.uint8)


def resolve(preset, **given):
    return find_preset(preset).resolve(find_preset(preset).situations[0], 1000, given)


@pytest.mark.parametrize(
    ("preset", "given", "expected"),
    [
        ("dqn", {"tau": 0.1, "target_every": 5}, {"target": "periodic"}),
        (
            "dqn-nature",
            {"optimizer": "adam"},
            {"momentum": 0, "rms_decay": 0.999, "optimizer_eps": 1e-8},
        ),
        ("dqn-nature", {"optimizer": "adam", "momentum": 0.5}, {"momentum": 0.5}),
        ("dqn-nature", {"optimizer": "graves"}, {"momentum": 0.95}),
        ("brain", {"optimizer": "adam"}, {"momentum": 0}),
        ("a3c", {"optimizer": "adam"}, {"optimizer_eps": 1e-8}),
        ("dqn", {"atoms": 11}, {"distributional": True}),
        ("dqn", {"value_limit": 5}, {"distributional": True}),
        ("dqn", {"priority_exponent": 0.7}, {"prioritized": True}),
        ("dqn", {"priority_exponent": 0.7, "prioritized": False}, {"prioritized": False}),
        ("dqn", {"loss_threshold": 2}, {"loss": "huber"}),
        ("dqn-clamp", {"loss_threshold": 2}, {"loss": "clamped"}),
        ("ddpg-inverting", {"noise_scale": 0.3}, {"noise": "gaussian"}),
        ("td3", {"noise_reversion": 0.3}, {"noise": "ou"}),
        ("ppo", {"n_step": 8}, {"n_step_returns": True}),
        ("dqn", {"atoms": 51}, {"distributional": True}),  # the value that it has unasked
        ("dqn", {"priority_exponent": 0.5}, {"prioritized": True}),
        ("ppo", {"n_step": 32}, {"n_step_returns": True}),
    ],
    ids=str,
)
def test_a_setting_selects_its_variant_over_a_preset_and_over_a_config(preset, given, expected):
    stored = resolve(preset).model_dump()
    for settings in (resolve(preset, **given), resolve(preset, **over_config(stored, given))):
        assert {name: getattr(settings, name) for name in expected} == expected


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"target": "hard", "tau": 0.1}, "tau=0.1 has no effect: it needs target=soft or periodic"),
        ({"lstm_size": 7}, "lstm_size=7 has no effect: it needs recurrent=true"),
        ({"lstm_sees_action": False}, "lstm_sees_action=False has no effect"),
        ({"burn_in": 8}, "burn_in=8 has no effect"),
        ({"quantiles": 4, "loss": "clamped", "loss_threshold": 2}, "loss=huber, with quantiles"),
        ({"grey": True}, "grey=True has no effect: it needs images"),
        ({"life_loss": True}, "an Atari game"),
        ({"double": True, "target": "none"}, "a target network"),
        ({"preset": "rainbow", "epsilon_end": 0.2}, "exploration=epsilon"),
        ({"preset": "rainbow", "loss": "huber"}, "distributional=false"),
        ({"preset": "ppo", "initial_std": 0.2}, "continuous actions"),
        ({"preset": "reinforce", "gae_lambda": 0.5}, "a critic"),
        ({"sample_frozen": True}, "a stochastic policy"),
    ],
    ids=str,
)
def test_a_setting_that_can_have_no_effect_is_named(caplog, settings, said):
    tolman.Agent(LINE, TWO, **settings)
    assert [said in message for message in caplog.messages] == [True]


def test_beside_an_own_optimizer_only_sacs_temperature_follows_the_learning_rate(caplog):
    tolman.Agent(LINE, DIAL, optimizer=optax.sgd(0.1), learning_rate=0.02, actor_rate=0.01)
    assert ["actor_rate=0.01 has no effect" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize("schedule", [{"prioritized": True}, {"novelty": True}, {}])
def test_every_schedule_follows_a_revised_budget(schedule):
    spec = tolman.Agent(LINE, TWO, learning_rate_end=1, **schedule)._spec
    assert bool(spec.with_revisable_annealing().settings.anneal_revisions) == bool(schedule)


@pytest.mark.parametrize("name", ["dqn", "rainbow", "td3", "sac", "ppo", "reinforce", "dqn-nips"])
def test_a_complete_config_stays_as_it_is_and_quiet(name):
    preset = find_preset(name)
    for situation in preset.situations:
        settings = preset.resolve(situation, 1000, {})
        assert preset.resolve(situation, 1000, dict(settings)) == settings
        assert not list(preset.unused(situation, 1000, settings, dict(settings)))


def test_compiled_code_cannot_read_what_agents_that_share_it_may_differ_in():
    shown = find_preset("dqn").resolve(Situation(), 1000, {}).for_compiled_code()
    assert shown.gamma == 0.99
    with pytest.raises(AttributeError):
        shown.learning_rate  # noqa: B018


def computation(agent):
    """The first state, then the programs that learn and act. Each is made only when asked for."""
    runtime = agent._runtime
    jitted, state = runtime.jitted, runtime.state
    yield [np.asarray(array).tobytes() for array in state.arrays]
    buffer = jax.eval_shape(runtime.core.buffer(1).init)
    yield jitted.learn.compiled.lower(state, *buffer, np.ones(5, np.float32)).as_text()
    for exploring in (True, False):
        actor, sent = jitted.actor(1, exploring=exploring).zeros(), jitted.step_input.zeros(1)
        yield jitted.act.compiled.lower(state, None, actor, None, sent, exploring).as_text()


OTHER = {"crop": (1, 1, 1, 1), "frame_size": 8, "convs": [(4, 3, 1)], "after_lstm": 3, "hidden": 5}
OTHER |= {"actions": (0,), "action_prior": (0.2, 0.8), "network": "mlp", "channels": "first"}
OTHER |= {"actor_hidden": 5}
ON_HOST_TOO = {"pretrained", "encoder", "predictor", "train_every"}  # files, and the clock's
BY_THRESHOLD = {"embed_above", "categorical_grids"}  # they say how to read what may not be there


def another(name, field, value):
    if name in OTHER:
        return OTHER[name]
    if get_origin(field.annotation) is Literal:
        return next(option for option in get_args(field.annotation) if option != value)
    return (
        not value
        if isinstance(value, bool)
        else 2 * value + 2
        if isinstance(value, int)
        else value / 2 or 0.1
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "observations", "actions"),
    [("dqn", LINE, TWO), ("td3", LINE, DIAL), ("sac", LINE, DIAL), ("ppo", PICTURE, TWO)],
    ids=["dqn", "td3", "sac", "ppo"],
)
def test_every_setting_changes_the_computation_or_is_refused_or_named(
    caplog, preset, observations, actions
):
    def make(**changes):
        return tolman.Agent(
            observations, actions, **{"preset": preset, "steps": 50_000, "hidden": 4} | changes
        )

    usual, silent = make(), []
    before = list(computation(usual))
    for name, field in type(usual.settings).model_fields.items():
        if HOST_ONLY in field.metadata or name in ON_HOST_TOO | BY_THRESHOLD:
            continue
        caplog.clear()
        try:
            agent = make(**{name: another(name, field, getattr(usual.settings, name))})
        except tolman.SettingError:
            continue
        if name not in caplog.text and all(map(operator.eq, computation(agent), before)):
            silent.append(name)
    assert silent == []


def test_embed_above_is_a_threshold_that_only_a_larger_category_meets():
    agents = [tolman.Agent(spaces.Discrete(9), TWO, hidden=4, embed_above=n) for n in (0, 9, 8)]
    assert [bool(a._runtime.core.preprocessor.embedded) for a in agents] == [False, False, True]
