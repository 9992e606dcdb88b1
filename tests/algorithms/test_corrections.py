"""What exploration, returns and running statistics must take into account."""

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from probes import DIAL, LINE, TWO, Counter, bare, plain, play, scrambled, stored_rows

import tolman

NO_EPSILON = {"warmup": 0, "epsilon_start": 0, "epsilon_end": 0, "train_every": 1000}


@pytest.mark.parametrize(
    ("noise", "is_seen"),
    [
        ({}, True),
        ({"noise": "ou"}, True),
        ({"noise": "none"}, False),
        ({"noise_cuts": False}, False),
    ],
    ids=str,
)
def test_an_action_with_noise_is_exploratory(noise, is_seen):
    agent = tolman.Agent(LINE, DIAL, **bare("ddpg", **noise, **NO_EPSILON))
    play(agent, Counter(20), 10)
    assert stored_rows(agent)[0].explored[1:].tolist() == [is_seen] * 9


def test_a_noisy_networks_action_is_exploratory_where_it_is_not_the_greedy_one():
    settings = plain(exploration="noisy", n_step=2, n_step_cut=True, warmup=0, train_every=1000)
    agent, wanted = tolman.Agent(LINE, TWO, **settings), []
    scrambled(agent)
    for _ in range(40):
        wanted.append(agent.values([1]).argmax() != agent.act([1]))
        agent.observe([1], 0)
    assert 0 < sum(wanted) < 40
    assert stored_rows(agent)[0].explored[1:].tolist() == wanted[:-1]


def test_a_periodic_target_moves_a_part_of_the_way():
    class Gap(tolman.QLearning):
        metrics = (*tolman.QLearning.metrics, "lagging", "leading")

        def update(self, state, batch, learning_rate, key):
            lagging = self.target_q(state, batch)[0].sum((1, 2))
            inputs = tolman.PolicyInput(batch.obs, batch.mask, None)
            more = {"lagging": lagging, "leading": self.values(state, inputs).sum((1, 2))}
            update = super().update(state, batch, learning_rate, key)
            return update._replace(metrics=update.metrics | more)

    events, constant = (
        [],
        lambda: gymnasium.wrappers.TransformObservation(Counter(99), np.zeros_like, LINE),
    )
    settings = plain(steps=14, num_envs=1, warmup=1, train_every=1, log_every=1, eval_every=0)
    tolman.train(
        constant, algorithm=Gap, callback=events.append, tau=0.25, target_every=5, **settings
    )
    seen = [
        (e.metrics["lagging_max"], e.metrics["leading_max"])
        for e in events
        if "lagging_max" in e.metrics
    ]
    moves = [n for n in range(1, len(seen)) if seen[n][0] != seen[n - 1][0]]
    assert np.diff(moves).tolist() == [5]
    for n in moves:
        assert seen[n][0] == pytest.approx(0.75 * seen[n - 1][0] + 0.25 * seen[n][1], rel=1e-4)


def learning_lines(env, **settings):
    events = []
    tolman.train(env, callback=events.append, eval_every=0, hidden=8, num_envs=1, **settings)
    return [e.metrics for e in events if e.kind == "learning" and e.metrics["updates"]]


@pytest.mark.parametrize(
    ("settings", "summed"),
    [
        ({}, 64),
        ({"n_step": 16}, 16),
        pytest.param({"recurrent": True, "n_step": 16}, 64, marks=pytest.mark.slow),
    ],
)
def test_advantages_reach_over_the_whole_rollout_unless_n_step_returns_are_asked_for(
    settings, summed
):
    """Step n pays n, so the largest target is the sum of the last rewards that a return holds."""
    raw = {"gamma": 1, "gae_lambda": 1, "normalize_rewards": False, "epochs": 1, "train_every": 64}
    (line,) = learning_lines(lambda: Counter(99), preset="ppo", steps=65, **raw, **settings)
    assert line["target_max"] == sum(range(65 - summed, 65))


def test_ppo_measures_its_ratio_against_the_policy_that_acted():
    """The observations drift, so the normaliser changes the policy before any step is taken."""
    settings = {"epochs": 1, "train_every": 16, "log_every": 17, "learning_rate": 0.05}
    first, *later = learning_lines(lambda: Counter(999), preset="ppo", steps=51, **settings)
    assert first["kl_max"] == pytest.approx(0, abs=1e-10)
    assert min(line["kl_mean"] for line in later) > 1e-6


def test_a_rollouts_pixel_statistics_are_of_all_its_frames():
    class Brightness(tolman.PolicyGradient):
        def values(self, state, inputs):
            return jnp.mean(self.preprocess(state, inputs.obs)[0], (1, 2, 3))

    space = gymnasium.spaces.Box(0, 255, (4, 4, 1), np.uint8)
    settings = {"history": 1, "network": "mlp", "hidden": 4, "num_envs": 1, "train_every": 21}
    agent = tolman.Agent(space, TWO, algorithm=Brightness, **settings)
    for level in range(22):
        agent.act(np.full(space.shape, level))
        agent.observe(None, 0)
    assert agent.values(np.full(space.shape, 10)) == pytest.approx(0, abs=1e-4)
