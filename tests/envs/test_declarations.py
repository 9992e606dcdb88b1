"""Environments that are not what they declare, and the same environment by different routes."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from probes import LINE, TWO, Counter, Noise, lines, plain, stored_rows

import tolman
from tolman.envs.factory import EnvFactory
from tolman.spaces.actions import Actions
from tolman.spaces.layout import Layout

PIXELS = spaces.Box(0, 255, (8, 8), np.uint8)


@pytest.mark.parametrize(
    ("value", "is_lost"), [(0.9, True), (300, True), (-1, True), (200.5, False), (7, False)]
)
def test_pixels_that_their_dtype_cannot_hold_are_told_of_once(value, is_lost, caplog):
    layout = Layout(PIXELS, Actions.of(TWO))
    for _ in range(2):
        layout.write(layout.empty(1), 0, np.full((8, 8), value), None)
    assert ["space says uint8" in text for text in caplog.messages] == [True] * is_lost


def test_a_category_must_be_whole():
    with pytest.raises(tolman.EnvError, match=r"1\.5, outside"):
        tolman.Agent(spaces.Discrete(3), TWO, **plain()).act(1.5)


class NoSeed(Counter):
    def reset(self):
        return super().reset()


class FourValues(Counter):
    def step(self, action):
        return self.shown, 0.0, False, {}


@pytest.mark.parametrize(
    "env",
    [
        NoSeed,
        FourValues,
        lambda: gymnasium.wrappers.TimeLimit(NoSeed(), 5),
        lambda: SyncVectorEnv([NoSeed] * 2),
    ],
)
def test_the_old_interface_is_named(env):
    with pytest.raises(tolman.EnvError, match=r"old Gym.*seed=None"):
        tolman.train(env, **plain())


@pytest.mark.parametrize(
    "result",
    [None, ([0], 1, False, {"lives": 3}, {}), ([0], 1, False, False, 0), ([0, 0], 1, 0, 0, {})],
)
def test_a_malformed_result_loses_no_step(result, tmp_path):
    class Failing(Counter):
        steps = 0

        def step(self, action):
            self.steps += 1
            return result if self.steps > 50 else super().step(action)

    with pytest.raises(tolman.EnvError):
        tolman.train(Failing, out=tmp_path, **plain())
    assert tolman.load(tmp_path).steps == 100
    assert len(lines(tmp_path, "episode")) == 32


@pytest.mark.parametrize("error", ["BrokenPipeError(32, 'Broken pipe')", "EOFError('no more')"])
def test_a_dead_simulator_is_not_taken_for_the_terminal(error, run, tmp_path):
    (tmp_path / "dead.py").write_text(
        f"from probes import Counter\nclass Dead(Counter):\n def step(self, _): raise {error}"
    )
    said = run("train", "dead.py:Dead", "--steps", "10", status=1)
    assert error.partition("(")[0] in said
    assert "tolman resume" in said


class Masked(Noise):
    """Of two branches. Action 1 of the first is forbidden, except at a reset without a mask."""

    def __init__(self, form, way):
        super().__init__(LINE, spaces.MultiDiscrete([2, 3]))
        self.mask, self.way = form(np.int8([1, 0]), np.int8([1, 1, 1])), way

    def reset(self, **options):
        return super().reset(**options)[0], {"action_mask": self.mask} if self.way == "all" else {}

    def step(self, action):
        return *super().step(action)[:4], {"action_mask": self.mask} if self.way else {}


class ByProperty(Masked):
    @property
    def action_masks(self):
        return self.mask


FORMS = {
    "array": lambda *parts: np.concatenate(parts),
    "list": lambda *parts: np.concatenate(parts).tolist(),
    "tuple": lambda *parts: parts,
}


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
@pytest.mark.parametrize("way", ["all", "steps", ""])
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_masks_come_alike_by_every_route(form, way, mode):
    def make():
        return (Masked if way else ByProperty)(form, way)

    env = make if mode is None else SyncVectorEnv([make] * 2, autoreset_mode=mode)
    if not way and mode == AutoresetMode.SAME_STEP:
        with pytest.raises(tolman.EnvError, match="truncated episode's last observation"):
            tolman.train(env, **plain(steps=200, warmup=300))
        return
    for rows in stored_rows(tolman.train(env, **plain(steps=100, warmup=300))):
        assert rows.mask[:, 0, 1].tolist() == (rows.first & (way == "steps")).tolist()
        assert rows.mask[:, 1].all()


@pytest.mark.parametrize(
    "more",
    [
        {"max_episode_steps": 10},
        {"additional_wrappers": (gymnasium.wrappers.ClipReward.wrapper_spec(max_reward=1),)},
        {"kwargs": {"game": "pong", "obs_type": "ram"}},
        {"kwargs": {"game": "pong", "mode": 1}},
    ],
)
def test_a_registered_game_is_what_gymnasium_makes(more, monkeypatch):
    options = {"entry_point": "ale_py.env:AtariEnv", "kwargs": {"game": "pong"}} | more
    spec = gymnasium.envs.registration.EnvSpec("Own-v0", **options)
    monkeypatch.setitem(gymnasium.registry, "Own-v0", spec)
    with EnvFactory("Own-v0") as factory:
        assert factory.example.spec.kwargs == options["kwargs"]
        assert factory.declared.episode_limit == more.get("max_episode_steps", 0)


def test_a_game_has_the_plain_defaults_and_is_played_to_its_end():
    spec = gymnasium.envs.registration.EnvSpec(
        "Own-v0", "ale_py.env:AtariEnv", kwargs={"game": "breakout", "obs_type": "rgb"}
    )
    game = EnvFactory(spec, {"episodic_life": True}).atari
    assert game.implied_settings()["life_loss"]
    assert game._from_id == {"game": "breakout", "frameskip": 4, "repeat_action_probability": 0.25}
    games = game.make(1, {})
    games.reset(seed=np.array([0]))
    while not (result := games.step(np.array([1])))[2][0]:
        pass
    assert result[4]["lives"] == [0]


def test_only_numbers_are_baselines_and_they_reach_the_log(tmp_path):
    class Rated(Counter):
        baselines = {"rule": np.array(3, "f"), "table": np.zeros(2), "lost": np.nan}  # noqa: RUF012

    tolman.train(Rated, out=tmp_path, **plain(steps=20))
    assert lines(tmp_path, "evaluation")[-1]["baselines"] == {"rule": 3}
