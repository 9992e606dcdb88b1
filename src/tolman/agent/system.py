"""An agent as pure functions: look, choose, record, learn. Every loop is made of these."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.agent.blueprint import Blueprint
from tolman.algorithms.exploration import Hold, explore
from tolman.algorithms.q_learning import STATISTICS, Learner, QLearning
from tolman.experience import Observation, Row, Tensor, Transitions
from tolman.maths import randomness
from tolman.maths.returns import best_action
from tolman.memory.replay import Ledger, Memory, Replay
from tolman.networks.inputs import Inputs

NO_STATISTICS: Tensor = np.array([[0] * len(STATISTICS), [-np.inf] * len(STATISTICS)], np.float32)
"""Over no updates: the sums of their means, and their maxima."""

_Carry = tuple[Learner, Ledger, Array]


class Actor(NamedTuple):
    """What B copies remember between steps."""

    past: Observation | None  # [B, history - 1, ...]
    hold: Hold | None
    key: Tensor


class Choice(NamedTuple):
    action: Tensor  # int32 [B, branches]
    value: Tensor  # float32 [B]: the best legal Q
    explored: Tensor  # bool [B]


class System:
    def __init__(self, blueprint: Blueprint) -> None:
        self.settings = blueprint.settings
        self.layout = blueprint.layout
        self.inputs = Inputs(self.layout.fields, self.settings)
        branches = self.layout.actions.branches
        self.algorithm = QLearning(self.inputs, branches, self.settings, blueprint.network)

    def blank_row(self, observation: Observation) -> Row:
        """A row of zeros around `observation`, with the same leading axes."""
        lead, legal = observation.vector.shape[:-1], self.layout.actions.all_legal
        return Row(
            observation,
            np.zeros((*lead, *legal.shape), bool),
            np.zeros((*lead, len(legal)), np.int32),
            np.zeros(lead, np.float32),
            *(np.zeros(lead, bool) for _ in range(3)),
        )

    def replay(self, lanes: int) -> Replay:
        return Replay(self.blank_row(self.inputs.stored()), lanes, self.settings)

    def actor(self, copies: int, key: Tensor, *, exploring: bool) -> Actor:
        past = None
        if self.settings.history > 1:
            past = self.inputs.stored(copies, self.settings.history - 1)
            past = past._replace(images=()) if self.settings.stacked else past
        holds = exploring and self.settings.exploration == "extended"
        hold = Hold.none(copies, len(self.layout.actions.branches)) if holds else None
        return Actor(past, hold, key)

    def look(self, actor: Actor, row: Row) -> Observation:
        """The stacks [B, history, ...] that end with `row`. An episode's first frame pads them."""
        new = self.inputs.prepare(row.observation)
        if actor.past is None:
            return new

        def extend(past: Array, frame: Array) -> Array:
            return jnp.concatenate([select(row.first, frame, past), frame], axis=1)

        if self.settings.stacked:
            return new._replace(vector=extend(actor.past.vector, new.vector))
        stacks: Observation = jax.tree.map(extend, actor.past, new)
        return stacks

    def choose(
        self,
        learner: Learner,
        actor: Actor,
        row: Row,
        present: Array,
        epsilon: Array,
        *,
        exploring: bool,
    ) -> tuple[Actor, Choice]:
        """Actions at `row` [B]. Only the copies that are `present` [B] remember it."""
        stacks = self.look(actor, row)
        noise = randomness.fold(actor.key, 0) if exploring else None
        q = self.algorithm.values(learner, stacks, noise)
        action = greedy = best_action(q, row.mask)
        hold, past = actor.hold, actor.past
        if exploring or self.settings.epsilon_frozen:
            key = randomness.fold(actor.key, 1)
            action, hold = explore(greedy, row.mask, row.first, epsilon, hold, key)
        if past is not None:
            kept = stacks._replace(images=stacks.images[: len(past.images)])
            past = jax.tree.map(lambda stack: stack[:, 1:], kept)
        past, hold = select(present, (past, hold), (actor.past, actor.hold))
        value = jnp.where(row.mask, q, -jnp.inf).max(2).mean(1)
        choice = Choice(action, value, (action != greedy).any(1))
        return Actor(past, hold, randomness.advance(actor.key)), choice

    def record(self, replay: Replay, memory: Memory, row: Row, present: Array) -> Memory:
        newest = jax.tree.map(lambda stack: stack[:, -1], self.inputs.prepare(row.observation))
        return replay.add(memory, row._replace(observation=newest), present)

    def draw(
        self, replay: Replay, memory: Memory, key: Array, beta: Array
    ) -> tuple[Transitions, Array]:
        return replay.sample(memory, randomness.fold(key, 2), beta, self.settings.batch_size)

    def learn(
        self,
        replay: Replay,
        learner: Learner,
        memory: Memory,
        rounds: Array,
        learning_rate: Array,
        beta: Array,
    ) -> tuple[Learner, Ledger, Array]:
        """`rounds` rounds of updates, and their statistics, combined as in `NO_STATISTICS`."""

        def update(_: Array, carry: _Carry) -> _Carry:
            learner, ledger, totals = carry
            batch, places = self.draw(replay, Memory(memory.rows, ledger), learner.key, beta)
            learner, errors, statistics = self.algorithm.update(learner, batch, learning_rate)
            ledger = replay.reprioritize(ledger, places, errors, batch.weight > 0)
            return learner, ledger, accumulate(totals, statistics)

        def one_round(index: Array, carry: _Carry) -> _Carry:
            count = self.settings.updates
            carry = (
                jax.lax.fori_loop(0, count, update, carry) if count > 1 else update(index, carry)
            )
            return self.algorithm.end_round(carry[0]), carry[1], carry[2]

        start = (learner, memory.ledger, NO_STATISTICS)
        result: _Carry = jax.lax.fori_loop(0, rounds, one_round, start)
        return result


def accumulate(totals: Tensor, statistics: Array) -> Array:
    is_sum = np.array([[True], [False]])
    return jnp.where(is_sum, totals + statistics, jnp.maximum(totals, statistics))


def select(condition: Array, chosen: Any, otherwise: Any) -> Any:
    """For each copy, one tree's arrays [B, ...] or the other's."""

    def where(a: Array, b: Array) -> Array:
        return jnp.where(jnp.expand_dims(condition, range(1, b.ndim)), a, b)

    return jax.tree.map(where, chosen, otherwise)
