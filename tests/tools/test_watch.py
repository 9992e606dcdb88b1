from pathlib import Path

import gymnasium
import numpy as np
import pytest
from PIL import Image
from probes import runtime_of, scrambled

import tolman
from tolman.tools.watch.playing import Filming
from tolman.training.step_log import env_seeds

OWN = """
import gymnasium, numpy as np

class Lamp(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 9, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return np.float32([0]), {}

    def step(self, action):
        self.age += 1
        return np.float32([self.age]), 1.0, self.age == 4, False, {}

class Drawn(Lamp):
    def render(self):
        return np.full((30, 30, 3), (60 * self.age, 0, 0), np.uint8)
"""


def test_a_gif_shows_each_step_of_your_own_environment(run):
    Path("own.py").write_text(OWN)
    run("train", "own.py:Drawn", "--steps", "4", "--set", "hidden=8", "--out", "r")
    assert "--env" in run("watch", "r", status=2)
    assert "8 steps; return 4, 4" in run("watch", "r", "--env", "own.py:Drawn", "--episodes", "2")
    with Image.open("r/watch.gif") as gif:
        reds = [gif.seek(i) or gif.convert("RGB").getpixel((9, 9))[0] for i in range(gif.n_frames)]
    assert reds == [0, 60, 120, 180] * 2
    assert "no picture" in run("watch", "r", "--env", "own.py:Lamp", "--out", "bars.gif")


def test_the_bars_are_the_values():
    env = gymnasium.make("CartPole-v1")
    agent = tolman.Agent(env.observation_space, env.action_space, hidden=8, steps=1000)
    scrambled(agent)
    with Filming(runtime_of(agent), "CartPole-v1", {}, 0) as player:
        moment = next(player.play(1, 1))
        values = agent.values(env.reset(seed=env_seeds(1, 0, 7)[0])[0])
    assert moment.picture.shape == (400, 600, 3)
    np.testing.assert_allclose([bar.size for bar in moment.bars], values, rtol=1e-5)
    assert [bar.is_chosen for bar in moment.bars] == list(values == values.max())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "bars"), [("tolman/Skirmish-v0", 5), ("tolman/Hover-v0", 2), ("ALE/Pong-v5", 6)]
)
def test_teams_continuous_actions_and_atari(env, bars):
    with Filming(runtime_of(tolman.train(env, steps=1, eval_every=0)), env, {}, 0) as player:
        moments = list(player.play(1, 3))
    assert [(len(m.bars), m.picture.shape[2]) for m in moments] == [(bars, 3)] * 3
