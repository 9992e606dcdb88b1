import gymnasium
import numpy as np
import pytest
from any_probes import MIXED, Sampled
from gymnasium import spaces
from probes import LINE, bare, slow

import tolman
from tolman.experience import ActionSpec
from tolman.spaces.actions import Actions

WIDE = spaces.Tuple((spaces.Discrete(30), spaces.Box(0, 1, ()), spaces.Discrete(20)))


def test_entries_with_few_combinations_are_one_branch():
    assert Actions.of(MIXED).spec == ActionSpec((6,), 2)
    assert Actions.of(WIDE).spec == ActionSpec((30, 20), 1)


@pytest.mark.parametrize(
    "mask",
    [
        {"how": ([1, 0, 1], [0, 1])},
        {"amount": None, "how": (np.int8([1, 0, 1]), [[0, 1]])},
        [1, 0, 1, 0, 1],
        ([1, 0, 1], [0, 1]),
    ],
)
def test_a_mask_is_nested_like_the_space_or_joined(mask):
    assert Actions.of(MIXED).read_mask(mask, ()).tolist() == [[0, 1, 0, 0, 0, 1]]


@pytest.mark.parametrize(
    "masks",
    [
        ((np.int8([1, 0]), np.int8([0, 1])), (np.int8([1, 0]), np.int8([1, 0]))),
        (np.int8([[1, 0], [1, 0]]), np.int8([[0, 1], [1, 0]])),
        (np.int8([1, 0, 0, 1]), np.int8([1, 0, 1, 0])),
        [[1, 0, 0, 1], [1, 0, 1, 0]],
    ],
)
def test_a_batch_of_masks_goes_by_environment_or_by_part(masks):
    pair = Actions.of(spaces.Tuple([spaces.Discrete(2)] * 2))
    assert np.argwhere(pair.read_mask(masks, (2,))[:, 0]).tolist() == [[0, 1], [1, 0]]


def test_a_part_without_a_mask_is_free():
    legal = Actions.of(WIDE).read_mask((np.arange(30) < 2, None, None), ())
    assert legal.sum(1).tolist() == [2, 20]


@pytest.mark.parametrize(
    ("space", "mask", "cause"),
    [
        (MIXED, {"hwo": None}, "'hwo'"),
        (MIXED, {"amount": [1, 0]}, "no mask can apply"),
        (spaces.MultiBinary(3), [1, 0, 1], "whether it may be 0"),
    ],
)
def test_a_mask_that_could_be_misread_is_refused(space, mask, cause):
    with pytest.raises(tolman.EnvError, match=cause):
        Actions.of(space).read_mask(mask, ())


@pytest.mark.parametrize("part", [spaces.Text(3), spaces.Box(0, np.inf, (1,))])
def test_a_part_that_cannot_be_taken_is_named_with_its_wrapper(part):
    with pytest.raises(tolman.SpaceError, match=r"action\['b'\]\[0\].*TransformAction"):
        tolman.Agent(LINE, spaces.Dict(a=spaces.Discrete(2), b=spaces.Tuple([part])))


@pytest.mark.parametrize("preset", ["dqn", "td3"])
def test_an_algorithm_for_one_kind_refuses_both(preset):
    with pytest.raises(tolman.SettingError, match=r"both kinds of part\. Use 'sac'"):
        tolman.Agent(LINE, MIXED, preset=preset)


def test_the_calls_take_and_give_nested_actions():
    agent, obs = tolman.Agent(LINE, MIXED, **bare("ppo")), np.zeros(1, np.float32)
    mask = {"how": ([1, 0, 1], None)}
    assert MIXED.contains(agent.act(obs, mask=mask))
    agent.observe(obs, 1.0, action={"amount": [1, 2], "how": (3, [1])})
    with pytest.raises(tolman.UsageError, match="not nested like"):
        agent.observe(obs, 1.0, action={"amount": [1, 2]})
    shares = agent.probabilities(obs, mask=mask)
    assert shares["amount"] is None
    np.testing.assert_allclose(
        np.hstack([shares["how"][0], *shares["how"][1]]), [0.5, 0, 0.5, 0.5, 0.5]
    )
    assert gymnasium.vector.utils.batch_space(MIXED, 3).contains(agent.predict([obs] * 3))


def in_a_vector():
    return gymnasium.vector.SyncVectorEnv([Sampled] * 2)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Sampled, bare("sac", warmup=8, batch_size=8, novelty=True)),
        slow(in_a_vector, bare("ppo", novelty=True, history=2, past_actions="plain")),
        slow(Sampled, bare("sac", warmup=40, recurrent=True, novelty=True)),
        slow(Sampled, bare("ppo", recurrent=True)),
    ],
)
def test_a_run_keeps_to_the_space_and_the_mask_and_opens_again(env, settings, tmp_path):
    agent = tolman.train(env, out=tmp_path / "run", **settings | {"steps": 80})
    scores = (tolman.evaluate(a, env, episodes=2) for a in (agent, tolman.load(tmp_path / "run")))
    assert len({score.mean for score in scores}) == 1


class Dial(tolman.CompiledEnv):
    observation_space, action_space = LINE, MIXED

    def reset(self, key):
        return np.int32(0), np.zeros(1, np.float32)

    def step(self, state, action, key):
        return state + 1, np.zeros(1, np.float32), action["amount"][0] * action["how"][0], False

    def action_mask(self, state):
        return {"how": (np.array([True, True, False]), None)}

    def episode_is_truncated(self, state):
        return state == 4


def test_a_compiled_environment_gets_nested_actions_and_can_truncate():
    lengths = []

    def note(event):
        lengths.extend([event.metrics["length"]] if event.kind == "episode" else [])

    agent = tolman.train(Dial, callback=note, **bare("ppo", steps=64, eval_every=0))
    assert lengths == [4] * 16
    assert tolman.evaluate(agent, Dial, episodes=2).lengths.tolist() == [4, 4]
    policy = {"amount": [99, 0], "how": (2, [False])}  # its amount is clipped
    assert tolman.evaluate(lambda _: policy, Dial, episodes=1).mean == 4 * 10 * 2
