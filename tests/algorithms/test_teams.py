"""What a team's members hear of each other, and what they learn from."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from probes import (
    LINE,
    TWO,
    assert_identical,
    estimates_of,
    hold_updates,
    network_of,
    rollout_of,
    scrambled,
    slow,
    state_of,
    updated,
)
from team_probes import RAW, Shifts, drive

import tolman


def team(members="abc", *, frozen=False, **settings):
    agent = tolman.Agent(LINE, TWO, members=list(members), **RAW | settings)
    scrambled(agent)
    agent.learning = not frozen
    return agent


def played(agent):
    """Two episodes of Shifts, with no update."""
    hold_updates(agent)
    agent.act(drive(agent, Shifts(), 6)[0])
    return rollout_of(agent)


def test_permuting_members_permutes_the_outputs():
    agent = team(frozen=True)
    one = agent.values({"a": [1], "b": [2], "c": [-3]})
    other = agent.values({"a": [-3], "b": [1], "c": [2]})
    assert_allclose([one[name] for name in "abc"], [other[name] for name in "bca"], rtol=1e-4)
    assert len({round(value, 3) for value in one.values()}) == 3


def test_only_commnet_listens():
    for preset, listens in (("commnet", True), ("independent", False)):
        agent = team(preset=preset, frozen=True)
        values = [agent.values({"a": [1], "b": [other]})["a"] for other in (0, 3)]
        assert (values[0] != values[1]) == listens


def test_an_absent_member_changes_no_output():
    wide, alone = team(frozen=True), team("a", frozen=True)
    wide.act({"a": [0], "b": [50], "c": [-50]})
    assert wide.values({"a": [1]}) == pytest.approx(alone.values({"a": [1]}), rel=1e-4)


@pytest.mark.parametrize("recurrent", [slow(False), True])
def test_a_dead_member_changes_no_gradient(recurrent):
    agent = team(recurrent=recurrent)
    rollout = played(agent)

    def gradient(rollout):
        state, _, metrics = updated(agent, state_of(agent), rollout, 0)
        return jax.tree.leaves((state.models["policy"].gradient, metrics, state.normalizer))

    def spoilt(spared):
        def stack(seen, spared):
            return seen._replace(vector=np.where(spared[..., None, None], seen.vector, 999))

        return rollout._replace(
            obs=stack(rollout.obs, spared),
            next_obs=stack(rollout.next_obs, spared | rollout.next_alive),
            reward=np.where(spared, rollout.reward, 999),
            action=rollout.action._replace(discrete=rollout.action.discrete ^ ~spared[..., None]),
            log_probability=np.where(spared, rollout.log_probability, -9),
        )

    assert_identical(gradient(spoilt(rollout.alive)), gradient(rollout))
    assert not np.allclose(gradient(spoilt(~rollout.alive))[0], gradient(rollout)[0])


def test_returns_are_each_members_own():
    agent = tolman.Agent(LINE, TWO, members=list("abc"), **RAW, gae_lambda=1)
    state = state_of(agent)
    network_of(agent, state, "policy").value_head.bias[:] = 8
    _, estimates = estimates_of(agent, state, played(agent))
    targets = np.where(estimates.rollout.weight, estimates.target, 0)[:3, 0].T
    assert_allclose(targets, [[3.75, 5.5, 7], [11, 0, 0], [0, 26, 0]])
    assert_array_equal(estimates.rollout.next_alive[:3, 0].T, [[1, 1, 1], [0, 0, 0], [1, 0, 0]])


def test_each_members_memory_is_its_own():
    def values_after(*steps):
        agent = team(preset="independent", recurrent=True, frozen=True)
        for obs in steps:
            agent.act(obs)
        return agent.values({"a": [1], "b": [1]})

    fresh, usual = values_after(), values_after({"a": [2], "b": [3]}, {"a": [2], "b": [3]})
    assert usual["a"] != usual["b"]
    after_a_death = values_after({"a": [2], "b": [-9]}, {"a": [2]})
    assert after_a_death == {"a": usual["a"], "b": fresh["b"]}


def test_the_loss_sees_the_values_that_acting_saw():
    agent, env, seen = team(recurrent=True, team_spirit=0), Shifts(), []
    hold_updates(agent)
    obs, _ = env.reset()
    for _ in range(6):
        seen += agent.values(obs).values()
        obs, _ = drive(agent, env, 1, obs)
    agent.act(obs)
    state, rollout = state_of(agent), rollout_of(agent)
    _, estimates = estimates_of(agent, state, rollout)
    assert_allclose((estimates.target - estimates.advantage)[rollout.weight > 0], seen, atol=1e-4)
