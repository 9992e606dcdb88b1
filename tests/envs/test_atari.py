import pytest
from numpy.testing import assert_array_equal
from probes import sampled_at, stored_rows

import tolman
from tolman.agent.choosing import for_env
from tolman.envs import atari
from tolman.envs.factory import EnvFactory

IDLE = {"warmup": 10_000, "num_envs": 1, "replay_size": 1000}


@pytest.mark.parametrize(
    ("env", "env_args", "expected"),
    [
        ("ALE/Pong-v5", {}, (0.25, 4, 42)),
        ("ALE/Pong-v5", {"repeat_action_probability": 0, "frameskip": 2}, (0, 2, 42)),
        ("PongNoFrameskip-v4", {"img_height": 50, "img_width": 50}, (0, 1, 50)),
    ],
)
def test_the_id_and_its_arguments_reach_the_emulator(monkeypatch, env, env_args, expected):
    made, real = [], atari.AtariVectorEnv
    monkeypatch.setattr(atari, "AtariVectorEnv", lambda **kw: made.append(kw) or real(**kw))
    spec = for_env(EnvFactory(env, env_args), None, None, 0, {})
    names = ("repeat_action_probability", "frameskip", "img_height")
    assert tuple(made[0][name] for name in names) == expected
    assert spec.preset == "atari-fast"
    assert spec.observation_space.shape == (4, expected[2], expected[2])


@pytest.mark.parametrize(("preset", "threads"), [("atari-fast", 3), ("ppo", 4)])
def test_the_emulator_leaves_a_core_to_updates_that_run_beside_it(monkeypatch, preset, threads):
    made, real = [], atari.AtariVectorEnv
    monkeypatch.setattr(atari, "AtariVectorEnv", lambda **kw: made.append(kw) or real(**kw))
    monkeypatch.setattr(atari, "own_cores", lambda: 4)
    tolman.train("ALE/Pong-v5", preset=preset, steps=5, num_envs=5, network="mlp", eval_every=0)
    assert made[-1]["num_threads"] == threads


@pytest.mark.parametrize(
    ("env", "env_args", "message"),
    [
        ("ALE/Pong-v5", {"obs_type": "gray"}, "grayscale"),
        ("ALE/Pong-v5", {"repeat_action_probability": 25}, "0 to 1"),
        ("ALE/Pong-v5", {"speed": 1}, "no option 'speed'"),
        ("Pong-v4", {}, "frameskip=4"),
    ],
)
def test_what_the_emulator_cannot_honour_is_refused(env, env_args, message):
    with pytest.raises(tolman.EnvError, match=message):
        tolman.train(env, env_args=env_args)


def test_replay_rebuilds_the_emulators_stacks_across_lives_and_games(monkeypatch, tmp_path):
    shown, write = [], atari.AtariEnvs._write

    def spy(self, observation, info):
        shown.append(observation[0].copy())
        write(self, observation, info)

    monkeypatch.setattr(atari.AtariEnvs, "_write", spy)
    agent = tolman.train(
        "ALE/SpaceInvaders-v5", steps=900, max_episode_steps=700, life_loss=True, **IDLE
    )
    (rows,) = stored_rows(agent)
    assert rows.reward.max() >= 5
    assert rows.first.sum() >= 2
    assert rows.terminated.sum() >= 1
    stacks = sampled_at(agent, range(len(shown))).obs.images[0]
    assert_array_equal(stacks[..., 0], shown)

    agent.save(tmp_path, replay=False)
    short = {"max_num_frames_per_episode": 200}
    score = tolman.evaluate(
        tolman.load(tmp_path), "ALE/SpaceInvaders-v5", episodes=2, env_args=short
    )
    assert all(0 < length <= 50 for length in score.lengths)
