"""What `tolman.Algorithm` gives a subclass, and how it answers a subclass's mistakes."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from probes import DIAL, LINE, TWO, Counter, play

import tolman


class Level(eqx.Module):
    height: np.ndarray
    statistics: np.ndarray


class Minimal(tolman.Algorithm):
    """Two numbers, each under its own optimiser, are pulled up by a constant slope of 1."""

    class Settings(tolman.OffPolicySettings):
        action_kinds = ("discrete",)
        slope: float = 1.0
        note: str | None = None
        learning_rate: float = 0.5
        learning_rate_end: float = 1.0
        warmup: int = 1

    def setup(self):
        def build(_):
            return Level(np.zeros((), np.float32), np.zeros((), np.float32))

        self.plain = self.add_model("plain", build, optimizer="sgd", target=True)
        self.clipped = self.add_model("clipped", build, optimizer="sgd", max_grad_norm=0.1)

    def act(self, state, inputs, key):
        return tolman.PolicyOutput(tolman.Action.from_discrete(inputs.mask.argmax(-1)))

    def values(self, state, inputs):
        plain, clipped = self.plain.online(state), self.clipped.online(state)
        found = plain.height, self.plain.target(state).height, clipped.height, plain.statistics
        return jnp.stack(found)[None, None]

    def update(self, state, batch, learning_rate, key):
        def loss(level):
            return -self.settings.slope * (level.height + level.statistics), None

        for model in (self.plain, self.clipped):
            state, _ = model.step(state, loss, learning_rate)
        state = self.plain.with_statistics(state, self.plain.online(state).statistics + 10)
        return tolman.Update(state, {"loss": 0.0})


def changed(**members):
    return type("Changed", (Minimal,), members)


FOUR = spaces.Discrete(4)
EACH_STEP = {"train_every": 1, "num_envs": 1}


def test_each_model_has_its_optimiser_and_target_and_keeps_its_statistics(tmp_path):
    agent = tolman.Agent(LINE, FOUR, algorithm=Minimal, slope=2, tau=0.5, **EACH_STEP)
    play(agent, Counter(9), 3)
    agent.save(tmp_path)
    for each in (agent, tolman.load(tmp_path, algorithm=Minimal)):
        assert each.values([0]) == pytest.approx([2, 1.25, 0.1, 20])


def test_a_subclass_keeps_the_defaults_that_it_declares_and_takes_the_rest_from_the_preset(
    tmp_path,
):
    agent = tolman.train(Counter, algorithm=Minimal, steps=4, eval_every=0, out=tmp_path)
    settings = agent.settings
    assert (agent.preset, settings.learning_rate, settings.n_step) == ("dqn", 0.5, 5)
    assert tolman.resume(tmp_path, env=Counter, algorithm=Minimal).settings == settings


def test_a_built_in_class_selects_its_algorithm(tmp_path):
    tolman.Agent(LINE, TWO, algorithm=tolman.PolicyGradient).save(tmp_path)
    assert (
        tolman.load(tmp_path).preset
        == tolman.load(tmp_path, algorithm=tolman.PolicyGradient).preset
        == "ppo"
    )
    with pytest.raises(tolman.SettingError, match="no algorithm of your own"):
        tolman.load(tmp_path, algorithm=Minimal)


def test_a_file_of_another_algorithm_is_not_called_damaged(tmp_path):
    tolman.Agent(LINE, TWO, algorithm=Minimal).save(tmp_path)
    with pytest.raises(tolman.StorageError, match="does not fit this algorithm"):
        tolman.load(tmp_path, algorithm=type("Other", (tolman.QLearning,), {}))


def test_declared_defaults_select_their_variants_as_given_settings_do():
    class Declaring(tolman.QLearning):
        class Settings(tolman.QLearning.Settings):
            target_every: int = 500
            priority_exponent: float = 0.7
            optimizer: str = "adam"

    settings = tolman.Agent(LINE, TWO, algorithm=Declaring).settings
    assert (settings.target, settings.prioritized) == ("hard", True)
    assert tolman.Agent(LINE, TWO, algorithm=Declaring, preset="trader").settings.momentum == 0
    assert tolman.Agent(LINE, TWO, algorithm=Declaring, tau=0.1).settings.target == "soft"


def test_plain_numbers_are_variables_and_another_class_is_noticed(tmp_path, caplog):
    counting = changed(initial_variables=lambda _: {"beta": 1.0, "count": 0})
    tolman.Agent(LINE, TWO, algorithm=counting).save(tmp_path)
    tolman.load(tmp_path, algorithm=type("Renamed", (counting,), {}))
    assert "saved by Changed, and is opened as Renamed" in caplog.text


@pytest.mark.filterwarnings("ignore:Field name")
def test_a_setting_that_would_be_hidden_is_refused():
    class Settings(Minimal.Settings):
        delay: int = 2

    with pytest.raises(tolman.SettingError, match="use the name 'delay'"):
        tolman.Agent(LINE, TWO, algorithm=changed(Settings=Settings))


class WithSeed(Minimal.Settings):
    seed: int = 0


def unsummed(self, state, inputs, key):
    logs = None if key is None else jnp.zeros(inputs.mask[:, 0].shape)
    return Minimal.act(self, state, inputs, key)._replace(log_probability=logs)


def wrong_action(self, state, inputs, key):
    return tolman.PolicyOutput(inputs.mask.argmax(-1))


@pytest.mark.parametrize(
    ("algorithm", "arguments", "message"),
    [
        ("dqn", {}, "subclass of tolman.Algorithm"),
        (tolman.Algorithm, {}, "must define act, setup, update"),
        (changed(Settings=dict), {}, "needs a class `Settings`"),
        (changed(Settings=WithSeed), {}, "'seed' is an argument"),
        (Minimal, {"slop": 2}, "Did you mean 'slope'"),
        (Minimal, {"double": True}, "setting of Q-learning"),
        (Minimal, {"preset": "ppo"}, "does not suit your `algorithm`"),
        (Minimal, {"recurrent": True}, "no recurrent form"),
        (Minimal, {"action_space": DIAL}, "Your `algorithm`.*Discrete"),
        (Minimal, {"members": ["a"]}, "cannot train a team"),
        (Minimal, {"prioritized": True}, "has `errors`"),
        (tolman.DDPG, {"preset": "dqn"}, "does not suit"),
        (changed(metrics=("loss", "gap")), {}, "must give the metrics"),
        (changed(act=wrong_action), {}, r"gave the action int32\[7, 1\], where Action"),
        (changed(act=unsummed), {}, r"gave the log_probability float32\[7, 2\]"),
        (changed(setup=lambda self: self.add_model("a", None, gamma=1)), {}, "not gamma"),
    ],
)
def test_what_cannot_work_is_refused_before_training(algorithm, arguments, message):
    with pytest.raises(tolman.TolmanError, match=message):
        tolman.Agent(LINE, **{"action_space": TWO} | arguments, algorithm=algorithm)
