"""The buffers against lists, from which transitions are built in the most obvious way."""

from functools import cache

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tolman.algorithms.policy_gradient.settings import PolicySettings
from tolman.algorithms.q_learning.settings import QSettings
from tolman.buffers import pieces
from tolman.buffers.replay import ReplayBuffer
from tolman.buffers.rollouts import RolloutBuffer
from tolman.experience import Action, Observation, Row
from tolman.maths import randomness

STREAMS, LENGTH = 2, 9
VARIANTS = [
    {"history": 4, "n_step": 3},
    {"history": 3, "n_step": 2, "stacked": True, "prioritized": True, "n_step_cut": True},
    {"history": 1, "n_step": 1, "prioritized": True},
]
SEQUENCES = {"history": 2, "n_step": 2, "recurrent": True, "burn_in": 1, "sequence_length": 3}
flag = st.sampled_from([False, False, False, True])
events = st.lists(st.lists(st.tuples(flag, flag, flag, flag), min_size=2, max_size=2), max_size=30)


def make_row(number, first=False, terminated=False, explored=False):
    observation = Observation(np.float32([number]), (np.full((1, 1, 1), number, np.uint8),))
    mask = np.array([[True, number % 2 == 0]])
    flags = np.bool_(explored), np.bool_(terminated), np.bool_(first)
    carry = np.float32([-number])
    action, reward = Action.from_discrete(np.int32([number])), np.float32(number - 0.5)
    return Row(observation, mask, action, reward, *flags, carry, None, np.float32(-number))


@cache
def compiled(variant, streams=STREAMS):
    settings = QSettings(replay_size=STREAMS * LENGTH, batch_size=400, **VARIANTS[variant])
    replay = ReplayBuffer(make_row(0), streams, settings)
    sample = jax.jit(lambda state: replay.sample(state, randomness.make_key(0), 1.0)[0])
    return replay, jax.device_get(replay.init()), jax.jit(replay.add), sample


def filling(state, add, steps):
    """Gives the buffer's state and each stream's rows, at the start and after each step."""
    lists, number = [[] for _ in range(STREAMS)], 0
    yield state, lists
    for step in steps:
        rows = []
        for stream, (absent, first, terminated, explored) in zip(lists, step, strict=True):
            number += 1
            first = first or not stream
            rows.append(make_row(number, first, terminated and not first, explored))
            stream += [] if absent else rows[-1:]
        present = np.array([not event[0] for event in step])
        state = add(state, jax.tree.map(lambda *a: np.stack(a), *rows), present)
        yield state, lists


def fill(variant, steps):
    return [*filling(*compiled(variant)[1:3], steps)][-1]


def naive_stack(stream, t, settings):
    frames = [int(stream[t].action.discrete[0])]
    while len(frames) < settings.history:
        padding = stream[t].first
        t -= not padding
        frames.insert(0, 0 if padding and settings.stacked else int(stream[t].action.discrete[0]))
    return tuple(frames)


def naive_transitions(stream, settings):
    # Priorities retire the first rows a little early: as the ring is about to wrap.
    is_losing_rows = settings.prioritized or len(stream) >= LENGTH
    oldest = max(len(stream) - LENGTH + settings.history - 1, 0) if is_losing_rows else 0
    for t in range(oldest, len(stream)):
        rewards = []
        for row in stream[t + 1 : t + 1 + settings.n_step]:
            if row.first or (rewards and settings.n_step_cut and row.explored):
                break
            rewards.append(float(row.reward))
            if row.terminated:
                break
        if rewards:
            end = t + len(rewards)
            stacks = naive_stack(stream, t, settings), naive_stack(stream, end, settings)
            ending = bool(stream[end].terminated), bool(stream[end].mask[0, 1])
            yield *stacks, int(stream[t + 1].action.discrete[0]), tuple(rewards), *ending


def sampled_transitions(batch):
    batch = jax.device_get(batch)
    for i in np.flatnonzero(batch.weight):
        assert not batch.reward[batch.length[i] :, i].any()
        yield (
            *(tuple(stack.images[0][i].ravel().tolist()) for stack in (batch.obs, batch.next_obs)),
            int(batch.action.discrete[i, 0]),
            tuple(batch.reward[: batch.length[i], i].tolist()),
            bool(batch.terminated[i]),
            bool(batch.next_mask[i, 0, 1]),
        )


@pytest.mark.parametrize("variant", range(len(VARIANTS)))
@given(steps=events)
def test_samples_exactly_the_transitions_that_happened(variant, steps):
    replay, _, _, sample = compiled(variant)
    state, lists = fill(variant, steps)
    expected = {each for stream in lists for each in naive_transitions(stream, replay.settings)}
    assert set(sampled_transitions(sample(state))) == expected


@pytest.mark.parametrize("variant", range(len(VARIANTS)))
@pytest.mark.parametrize("streams", [1, 3])
def test_changing_the_streams_keeps_experience_and_invents_none(variant, streams):
    steps = [
        [(False, t % 4 == stream, False, False) for stream in range(STREAMS)] for t in range(14)
    ]
    old, new = compiled(variant), compiled(variant, streams)
    state, lists = fill(variant, steps)
    real = {}
    for stream in lists:
        real |= {naive_stack(stream, t, old[0].settings): t for t in range(len(stream))}
    kept = set(sampled_transitions(new[3](pieces.redistribute(old[0], state, new[0]))))
    assert len(kept) >= 4
    for start, end, action, rewards, *_ in kept:
        assert action == start[-1] + STREAMS
        assert real[end] == real[start] + len(rewards)


@cache
def sequences():
    settings = QSettings(replay_size=STREAMS * LENGTH, batch_size=600, **SEQUENCES)
    replay = ReplayBuffer(make_row(0), STREAMS, settings)
    sample = jax.jit(lambda state: replay.sample(state, randomness.make_key(0), 1.0)[0])
    return settings, jax.device_get(replay.init()), jax.jit(replay.add), sample


@given(steps=events)
def test_sequences_hold_transitions_that_happened_and_the_state_before_them(steps):
    settings, empty, add, sample = sequences()
    state, lists = [*filling(empty, add, steps)][-1]
    batch = jax.device_get(sample(state))
    at = 200 * settings.burn_in + np.arange(600)
    start, end = (
        jax.tree.map(lambda a, i=i: a[i], batch.obs) for i in (at, at + 200 * batch.length)
    )
    found = set(sampled_transitions(batch._replace(obs=start, next_obs=end)))
    expected = [list(naive_transitions(stream, settings)) for stream in lists]
    assert {w for stream in expected for w in stream[1:]} <= found <= {*expected[0], *expected[1]}
    used = batch.weight.reshape(3, 200).any(0)
    assert (batch.context.carry[used] == -batch.obs.vector[:200, -1][used]).all()


@cache
def rollouts(critic):
    settings = PolicySettings(train_every=8, n_step=2 if critic == "shared" else 3, critic=critic)
    buffer = RolloutBuffer(make_row(0), STREAMS, settings, 1)

    def take(state):
        batch, unused = buffer.sample(state, None, None)
        return batch, state._replace(status=buffer.finish(state.status, unused, None, None))

    return jax.device_get(buffer.init()), jax.jit(buffer.add), jax.jit(take)


@pytest.mark.parametrize("critic", ["shared", "none"])
@given(steps=events)
def test_a_rollout_gives_each_step_once_and_without_a_critic_waits_for_its_return(critic, steps):
    state, add, take = rollouts(critic)
    given_out = []

    def add_and_take(state, row, present):
        state = add(state, row, present)
        if int(row.action.discrete[0, 0]) // STREAMS % 4 == 3:
            batch, state = jax.device_get(take(state))
            used = batch.weight > 0
            given_out.extend(
                zip(
                    batch.obs.vector[used].ravel(), batch.action.discrete[used].ravel(), strict=True
                )
            )
            assert (
                batch.next_obs.vector[used].ravel() == batch.action.discrete[used].ravel()
            ).all()
            assert (batch.log_probability[used] == -batch.action.discrete[used].ravel()).all()
            assert (
                batch.carry[used].ravel() == -batch.previous_action.discrete[used].ravel()
            ).all()
        return state

    *_, (_, lists) = filling(state, add_and_take, steps[: len(steps) // 4 * 4])
    expected = []
    for stream in lists:
        taken = [t for t, row in enumerate(stream) if not row.first]
        ends = [
            t
            for t in taken
            if stream[t].terminated or (t + 1 < len(stream) and stream[t + 1].first)
        ]
        held = [t for t in taken if t > max(ends, default=0)][-3:] if critic == "none" else []
        expected += [
            (stream[t - 1].action.discrete[0], stream[t].action.discrete[0])
            for t in taken
            if t not in held
        ]
    assert sorted(given_out) == sorted(expected)


def test_errors_become_priorities_and_importance_weights():
    replay, _, _, sample = compiled(2)
    state, _ = fill(2, [[(False,) * 4] * 2] * 2)
    errors = np.float32([1, 16])
    status = replay.finish(state.status, np.array([0, 1]), errors, np.ones(2, bool))
    batch = sample(state._replace(status=status))
    rare = np.array(batch.action.discrete[:, 0] == 3)
    assert rare.mean() == pytest.approx(0.2, abs=0.05)
    assert_allclose(batch.weight, np.where(rare, 1, 0.25), rtol=1e-3)
    assert status.top_priority == pytest.approx(4, rel=1e-3)


@pytest.mark.parametrize("prioritized", [False, True])
def test_random_replacement_keeps_some_old_rows_and_invents_no_transition(prioritized):
    rule = {"replacement": "random", "prioritized": prioritized, "history": 2, "n_step": 2}
    settings = QSettings(replay_size=STREAMS * 40, batch_size=2000, **rule)
    replay = ReplayBuffer(make_row(0), STREAMS, settings)
    steps = [
        [(False, t % 11 == stream, False, False) for stream in range(STREAMS)] for t in range(120)
    ]
    sample = jax.jit(lambda state: replay.sample(state, randomness.make_key(0), 1.0)[0])
    for state, lists in filling(replay.init(), jax.jit(replay.add), steps):
        if len(lists[0]) % 3 == 0:
            found = list(sampled_transitions(sample(state)))
            rows = {
                int(r.action.discrete[0]): (stream, t)
                for stream in lists
                for t, r in enumerate(stream)
            }
            for start, end, _, rewards, *_ in set(found):
                stream, t = rows[start[-1]]
                ahead = stream[t + 1 : t + 1 + len(rewards)]
                assert start == naive_stack(stream, t, settings)
                assert end == naive_stack(stream, t + len(rewards), settings)
                assert [(row.reward, row.first) for row in ahead] == [(r, False) for r in rewards]
    ages = 120 - np.array([rows[start[-1]][1] for start, *_ in set(found)])
    assert len(ages) > 35
    assert ages.min() < 5 < 60 < ages.max()


@pytest.mark.parametrize(("before", "after"), [(4, 2), (2, 4)])
def test_a_team_stays_together_when_the_streams_change(before, after):
    settings = QSettings(replay_size=20, mixer="sum")
    old, new = (ReplayBuffer(make_row(0), streams, settings, 2) for streams in (before, after))
    state = old.init()
    for time in range(6):
        rows = [make_row(10 * time + stream, first=time == 0) for stream in range(before)]
        state = old.add(state, jax.tree.map(lambda *a: np.stack(a), *rows), np.ones(before, bool))
    moved = pieces.redistribute(old, state, new)
    count = int(moved.status.cursors[0].min())
    numbers = pieces.read(new, moved, range(count)).observation.vector[..., 0]
    assert count * after == 6 * before
    assert (numbers[:, ::2] % 2 == 0).all()
    assert (numbers[:, 1::2] == numbers[:, ::2] + 1).all()


def test_every_members_images_count_towards_compression(monkeypatch):
    monkeypatch.setattr("tolman.buffers.compression.is_worth_it", lambda size: size > 150)
    buffers = (ReplayBuffer(make_row(0), n, QSettings(replay_size=100), n) for n in (1, 2))
    assert [buffer.compresses for buffer in buffers] == [False, True]
