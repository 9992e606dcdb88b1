import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env


def fly(pilot, seed, steps=6000):
    env, rewards = gymnasium.make("tolman/Hover-v0"), []
    obs, _ = env.reset(seed=seed)
    for _ in range(steps):
        obs, reward, crashed, _, _ = env.step(np.float32(pilot(obs)).clip(-1, 1))
        rewards.append(reward)
        if crashed:
            break
        assert reward == pytest.approx(-np.square(obs[[0, 1, 3, 4]]).sum(), abs=1e-6)
    return len(rewards), sum(rewards)


def test_hover_needs_a_pilot_and_an_early_crash_is_the_worst():
    assert fly(lambda obs: (2 * obs[:2] + 1.5 * obs[3:5]) * [-1, 1], 0, 1000)[0] == 1000
    idle, wild = fly(lambda _: [0, 0], 0), fly(lambda _: [1, 1], 0)
    assert wild[0] < idle[0] < 500
    assert wild[1] < idle[1] < -6000


@pytest.mark.filterwarnings("ignore:.*infinity")
def test_hover_passes_gymnasiums_checks_and_draws():
    env = gymnasium.make("tolman/Hover-v0", render_mode="rgb_array").unwrapped
    check_env(env)
    pictures = [(env.reset(seed=seed), env.render())[1] for seed in (0, 1)]
    assert not np.array_equal(*pictures)
