"""The ring against lists, from which windows are built in the most obvious way."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tolman.experience import Observation, Row
from tolman.maths import randomness
from tolman.buffers import pieces, priorities
from tolman.buffers.replay import ReplayBuffer
from tolman.buffers.rollouts import RolloutBuffer
from tolman.settings.families import PolicySettings, QSettings

LANES, LENGTH = 2, 9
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
    return Row(observation, mask, np.int32([number]), np.float32(number - 0.5), *flags, carry)


@cache
def compiled(variant, streams=LANES):
    settings = QSettings(replay_size=LANES * LENGTH, batch_size=400, **VARIANTS[variant])
    replay = ReplayBuffer(make_row(0), streams, settings)
    sample = jax.jit(lambda memory: replay.sample(memory, randomness.make_key(0), 1.0)[0])
    return replay, jax.device_get(replay.init()), jax.jit(replay.add), sample


def filling(memory, add, steps):
    """Gives the memory and each lane's rows, at the start and after each step."""
    lists, number = [[] for _ in range(LANES)], 0
    yield memory, lists
    for step in steps:
        rows = []
        for stream, (absent, first, terminated, explored) in zip(lists, step, strict=True):
            number += 1
            first = first or not stream
            rows.append(make_row(number, first, terminated and not first, explored))
            stream += [] if absent else rows[-1:]
        present = np.array([not event[0] for event in step])
        memory = add(memory, jax.tree.map(lambda *a: np.stack(a), *rows), present)
        yield memory, lists


def fill(variant, steps):
    return [*filling(*compiled(variant)[1:3], steps)][-1]


def naive_stack(stream, t, settings):
    frames = [int(stream[t].action[0])]
    while len(frames) < settings.history:
        padding = stream[t].first
        t -= not padding
        frames.insert(0, 0 if padding and settings.stacked else int(stream[t].action[0]))
    return tuple(frames)


def naive_windows(stream, settings):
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
            yield *stacks, int(stream[t + 1].action[0]), tuple(rewards), *ending


def sampled_windows(batch):
    batch = jax.device_get(batch)
    for i in np.flatnonzero(batch.weight):
        assert not batch.rewards[batch.length[i] :, i].any()
        yield (
            *(tuple(stack.images[0][i].ravel().tolist()) for stack in (batch.start, batch.end)),
            int(batch.action[i, 0]),
            tuple(batch.rewards[: batch.length[i], i].tolist()),
            bool(batch.terminated[i]),
            bool(batch.end_mask[i, 0, 1]),
        )


@pytest.mark.parametrize("variant", range(len(VARIANTS)))
@given(steps=events)
def test_samples_exactly_the_windows_that_happened(variant, steps):
    replay, _, _, sample = compiled(variant)
    memory, lists = fill(variant, steps)
    expected = {window for stream in lists for window in naive_windows(stream, replay.settings)}
    assert set(sampled_windows(sample(memory))) == expected


@pytest.mark.parametrize("variant", range(len(VARIANTS)))
@pytest.mark.parametrize("lanes", [1, 3])
def test_changing_lanes_keeps_experience_and_invents_none(variant, streams):
    steps = [[(False, t % 4 == stream, False, False) for stream in range(LANES)] for t in range(14)]
    old, new = compiled(variant), compiled(variant, streams)
    memory, lists = fill(variant, steps)
    real = {}
    for stream in lists:
        real |= {naive_stack(stream, t, old[0].settings): t for t in range(len(stream))}
    kept = set(sampled_windows(new[3](pieces.redistribute(old[0], memory, new[0]))))
    assert len(kept) >= 4
    for start, end, action, rewards, *_ in kept:
        assert action == start[-1] + LANES
        assert real[end] == real[start] + len(rewards)


@cache
def sequences():
    settings = QSettings(replay_size=LANES * LENGTH, batch_size=600, **SEQUENCES)
    replay = ReplayBuffer(make_row(0), LANES, settings)
    sample = jax.jit(lambda memory: replay.sample(memory, randomness.make_key(0), 1.0)[0])
    return settings, jax.device_get(replay.init()), jax.jit(replay.add), sample


@given(steps=events)
def test_sequences_hold_windows_that_happened_and_the_state_before_them(steps):
    settings, empty, add, sample = sequences()
    memory, lists = [*filling(empty, add, steps)][-1]
    batch = jax.device_get(sample(memory))
    at = 200 * settings.burn_in + np.arange(600)
    start, end = (
        jax.tree.map(lambda a, i=i: a[i], batch.start) for i in (at, at + 200 * batch.length)
    )
    found = set(sampled_windows(batch._replace(start=start, end=end)))
    expected = [list(naive_windows(stream, settings)) for stream in lists]
    assert {w for stream in expected for w in stream[1:]} <= found <= {*expected[0], *expected[1]}
    used = batch.weight.reshape(3, 200).any(0)
    assert (batch.context.carry[used] == -batch.start.vector[:200, -1][used]).all()


@cache
def rollouts(critic):
    settings = PolicySettings(train_every=8, n_step=2 if critic == "shared" else 3, critic=critic)
    ring = RolloutBuffer(make_row(0), LANES, settings)

    def take(memory):
        batch, receipt = ring.sample(memory, None, None)
        return batch, memory._replace(ledger=ring.settle(memory.ledger, receipt, None, None))

    return jax.device_get(ring.init()), jax.jit(ring.add), jax.jit(take)


@pytest.mark.parametrize("critic", ["shared", "none"])
@given(steps=events)
def test_a_rollout_gives_each_step_once_and_without_a_critic_waits_for_its_return(critic, steps):
    memory, add, take = rollouts(critic)
    given_out = []

    def add_and_take(memory, row, present):
        memory = add(memory, row, present)
        if int(row.action[0, 0]) // LANES % 4 == 3:
            batch, memory = jax.device_get(take(memory))
            used = batch.weight > 0
            given_out.extend(
                zip(batch.start.vector[used].ravel(), batch.action[used].ravel(), strict=True)
            )
            assert (batch.end.vector[used].ravel() == batch.action[used].ravel()).all()
            assert (batch.carry[used].ravel() == -batch.previous[used].ravel()).all()
        return memory

    *_, (_, lists) = filling(memory, add_and_take, steps[: len(steps) // 4 * 4])
    expected = []
    for stream in lists:
        taken = [t for t, row in enumerate(stream) if not row.first]
        ends = [t for t in taken if stream[t].terminated or (t + 1 < len(stream) and stream[t + 1].first)]
        held = [t for t in taken if t > max(ends, default=0)][-3:] if critic == "none" else []
        expected += [(stream[t - 1].action[0], stream[t].action[0]) for t in taken if t not in held]
    assert sorted(given_out) == sorted(expected)


def test_priorities_set_frequencies():
    tree = priorities.build(np.zeros(2000, np.float32))
    leaves = np.array([0, 33, 1999, 5])
    tree = priorities.assign(tree, leaves, np.float32([1, 1, 2, 99]), np.array([1, 1, 1, 0], bool))
    drawn, _ = priorities.sample(tree, randomness.make_key(0), 20_000)
    assert_allclose([np.mean(drawn == leaf) for leaf in leaves], [0.25, 0.25, 0.5, 0], atol=0.01)


def test_an_empty_slot_is_never_drawn_after_millions_of_updates():
    def churn(tree, key):
        leaves = 3 * randomness.below(key, 400, (1000,))
        sizes = 10 ** (12 * randomness.uniform(randomness.fold(key, 0), (1200,)) - 6)
        return priorities.assign(tree, leaves, sizes[leaves], jnp.ones(1000, bool)), None

    keys = randomness.bits(randomness.make_key(0), (2000, 2))
    tree, _ = jax.lax.scan(churn, priorities.build(np.zeros(1200, np.float32)), keys)
    survivors = np.arange(1200) < 6
    tree = priorities.assign(tree, np.arange(1200), np.zeros(1200, np.float32), ~survivors)
    drawn, _ = priorities.sample(tree, randomness.make_key(1), 20_000)
    assert set(np.unique(drawn)) <= {0, 3}


def test_errors_become_priorities_and_importance_weights():
    replay, _, _, sample = compiled(2)
    memory, _ = fill(2, [[(False,) * 4] * 2] * 2)
    errors = np.float32([1, 16])
    ledger = replay.settle(memory.ledger, np.array([0, 1]), errors, np.ones(2, bool))
    batch = sample(memory._replace(ledger=ledger))
    rare = np.array(batch.action[:, 0] == 3)
    assert rare.mean() == pytest.approx(0.2, abs=0.05)
    assert_allclose(batch.weight, np.where(rare, 1, 0.25), rtol=1e-3)
    assert ledger.top_priority == pytest.approx(4, rel=1e-3)


@pytest.mark.parametrize("prioritized", [False, True])
def test_random_replacement_keeps_some_old_rows_and_invents_no_window(prioritized):
    rule = {"replacement": "random", "prioritized": prioritized, "history": 2, "n_step": 2}
    settings = QSettings(replay_size=LANES * 40, batch_size=2000, **rule)
    replay = ReplayBuffer(make_row(0), LANES, settings)
    steps = [[(False, t % 11 == stream, False, False) for stream in range(LANES)] for t in range(120)]
    sample = jax.jit(lambda memory: replay.sample(memory, randomness.make_key(0), 1.0)[0])
    for memory, lists in filling(replay.init(), jax.jit(replay.add), steps):
        if len(lists[0]) % 3 == 0:
            found = list(sampled_windows(sample(memory)))
            rows = {int(r.action[0]): (stream, t) for stream in lists for t, r in enumerate(stream)}
            for start, end, _, rewards, *_ in set(found):
                stream, t = rows[start[-1]]
                ahead = stream[t + 1 : t + 1 + len(rewards)]
                assert start == naive_stack(stream, t, settings)
                assert end == naive_stack(stream, t + len(rewards), settings)
                assert [(row.reward, row.first) for row in ahead] == [(r, False) for r in rewards]
    ages = 120 - np.array([rows[start[-1]][1] for start, *_ in set(found)])
    assert len(ages) > 35
    assert ages.min() < 5 < 60 < ages.max()
