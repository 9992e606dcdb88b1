"""An agent as pure functions: look, choose, record, learn. Every loop is made of these."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.agent.blueprint import Blueprint
from tolman.algorithms.base import Algorithm, Learner, Proposal
from tolman.algorithms.ddpg import DDPG
from tolman.algorithms.exploration import Hold, drift, explore, read_prior
from tolman.algorithms.policy_gradient import PolicyGradient
from tolman.algorithms.q_learning import QLearning
from tolman.experience import Context, Observation, Row, Tensor
from tolman.maths import randomness
from tolman.maths.trees import select
from tolman.memory.replay import Replay
from tolman.memory.ring import Ledger, Memory, Ring
from tolman.memory.rollouts import Rollouts
from tolman.networks.front import Front, Frozen, Watch
from tolman.networks.inputs import Inputs
from tolman.settings.families import DDPGSettings, PolicySettings, QSettings, ReplaySettings

_PARTS: dict[type, tuple[Any, Any]] = {
    QSettings: (QLearning, Replay),
    DDPGSettings: (DDPG, Replay),
    PolicySettings: (PolicyGradient, Rollouts),
}

_Carry = tuple[Learner, Ledger, Array]


class Actor(NamedTuple):
    """What B copies remember between steps. What the settings do not need is None."""

    past: Observation | None  # [B, history - 1, ...]
    carry: Tensor  # [B, K]
    hold: Hold | None
    noise: Tensor  # [B, dimensions]
    watch: Watch | None
    key: Tensor


class Choice(NamedTuple):
    action: Tensor  # [B, ...]
    value: Tensor  # float32 [B]: the best legal Q, or V
    explored: Tensor  # bool [B]


class System:
    def __init__(self, blueprint: Blueprint) -> None:
        self.settings = settings = blueprint.settings
        self.layout = blueprint.layout
        fields, controls, plan = self.layout.fields, self.layout.actions.controls, blueprint.front
        self.front = None if plan is None else Front(fields, controls, plan, settings)
        self.inputs = Inputs(self.front.fields if self.front else fields, controls, settings)
        self._prior = read_prior(getattr(settings, "action_prior", ()), controls.branches)
        algorithm, self._ring = _PARTS[type(settings)]
        self.algorithm: Algorithm = algorithm(self.inputs, settings, blueprint.network)
        self.is_on_policy = isinstance(settings, PolicySettings)
        """Then a round that is due comes before the next choice, not after it."""
        self.updates = settings.updates if isinstance(settings, ReplaySettings) else 1
        self.no_statistics = np.array([[0], [-np.inf]], np.float32).repeat(
            len(self.algorithm.statistics) + 1, 1
        )
        """Over no updates: the sums of their means, and their maxima. The last column counts."""

    def blank_row(self, observation: Observation) -> Row:
        """A row of zeros around `observation`, with the same leading axes."""
        lead, actions = observation.vector.shape[:-1], self.layout.actions
        return Row(
            observation,
            np.zeros((*lead, *actions.all_legal.shape), bool),
            actions.blank(*lead),
            np.zeros(lead, np.float32),
            **{flag: np.zeros(lead, bool) for flag in ("explored", "terminated", "first")},
            alive=np.zeros(lead, bool) if self.layout.is_team else None,
        )

    def ring(self, lanes: int) -> Ring:
        row = self.blank_row(self.inputs.stored())._replace(carry=self._blank_carry())
        seats = (self.layout.seats,) if self.layout.is_team else ()
        ring: Ring = self._ring(row, lanes, self.settings, *seats)
        return ring

    def actor(self, copies: int, key: Tensor, *, exploring: bool) -> Actor:
        settings, blank = self.settings, self.layout.actions.blank
        past, hold, noise = self.inputs.blank_past(copies), None, None
        if exploring and isinstance(settings, QSettings | DDPGSettings):
            is_extended = settings.exploration == "extended"
            hold = Hold(blank(copies), np.zeros(copies, np.int32)) if is_extended else None
        if exploring and isinstance(settings, DDPGSettings) and settings.noise != "none":
            noise = blank(copies)
        watch = self.watch(copies, exploring)
        return Actor(past, self._blank_carry(copies), hold, noise, watch, key)

    def watch(self, copies: int, exploring: bool) -> Watch | None:
        return None if self.front is None else self.front.watch(copies, rewarding=exploring)

    def perceive(
        self, frozen: Frozen | None, watch: Watch | None, row: Row
    ) -> tuple[Watch | None, Row]:
        """`row` [B] once it has passed the front, if there is one. The rest take such rows."""
        if self.front is None or frozen is None or watch is None:
            return None, row
        return self.front(frozen, watch, row)

    def context(self, actor: Actor, row: Row) -> Context | None:
        if actor.carry is None and row.alive is None:
            return None
        heard = None if row.alive is None else row.alive.reshape(-1, self.layout.seats)
        return Context(actor.carry, row.first[None], row.action[None], heard)

    def look(
        self, frozen: Frozen | None, actor: Actor, row: Row
    ) -> tuple[Watch | None, Observation, Context | None]:
        """What the network is given at a raw `row` [B]."""
        watch, row = self.perceive(frozen, actor.watch, row)
        return watch, self.inputs.look(actor.past, row), self.context(actor, row)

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
        settings, stacks = self.settings, self.inputs.look(actor.past, row)
        _, _, hold, noise, watch, key = actor
        own_key = randomness.fold(key, 0) if exploring else None
        own, value, carry, _ = self.algorithm.act(
            learner, stacks, row.mask, self.context(actor, row), own_key
        )
        if noise is not None and isinstance(settings, DDPGSettings):
            reversion = settings.noise_reversion if settings.noise == "ou" else 1
            noise = drift(noise, row.first, reversion, randomness.fold(key, 2))
            own = (own + settings.noise_scale * noise).clip(-1, 1)
        action = own
        if not self.is_on_policy if exploring else settings.epsilon_frozen:
            action, hold = explore(
                own, row.mask, row.first, epsilon, hold, randomness.fold(key, 1), self._prior
            )
        past = self.inputs.past_of(stacks)
        past, carry, hold, noise = select(present, (past, carry, hold, noise), actor[:4])
        choice = Choice(action, value, (action != own).any(1))
        return Actor(past, carry, hold, noise, watch, randomness.advance(key)), choice

    def greedy(
        self, learner: Learner, frozen: Frozen | None, actor: Actor, row: Row
    ) -> tuple[Actor, Proposal]:
        """The policy's own choice at a raw `row` [B], with no exploration and no randomness."""
        watch, stacks, context = self.look(frozen, actor, row)
        own = self.algorithm.act(learner, stacks, row.mask, context, None)
        return actor._replace(past=self.inputs.past_of(stacks), carry=own.carry, watch=watch), own

    def record(self, ring: Ring, memory: Memory, actor: Actor, row: Row, present: Array) -> Memory:
        """`actor` has not yet seen `row`."""
        newest = jax.tree.map(lambda stack: stack[:, -1], self.inputs.prepare(row))
        return ring.add(memory, row._replace(observation=newest, carry=actor.carry), present)

    def draw(self, ring: Ring, memory: Memory, key: Array, beta: Array) -> tuple[Any, Array]:
        return ring.sample(memory, randomness.fold(key, 2), beta)

    def update(
        self, learner: Learner, batch: Any, learning_rate: Array
    ) -> tuple[Learner, Array, Array]:
        """As the algorithm's, with a last statistic that is 1 unless the batch was empty."""
        learner, errors, statistics = self.algorithm.update(learner, batch, learning_rate)
        return learner, errors, jnp.column_stack([statistics, jnp.full(2, batch.weight.any())])

    def learn(
        self,
        ring: Ring,
        learner: Learner,
        memory: Memory,
        rounds: Array,
        learning_rate: Array,
        beta: Array,
    ) -> tuple[Learner, Ledger, Array]:
        """`rounds` rounds of updates, and their statistics, combined as in `no_statistics`."""

        def update(_: Array, carry: _Carry) -> _Carry:
            learner, ledger, totals = carry
            batch, receipt = self.draw(ring, Memory(memory.rows, ledger), learner.key, beta)
            learner, errors, statistics = self.update(learner, batch, learning_rate)
            ledger = ring.settle(ledger, receipt, errors, batch.weight)
            return learner, ledger, accumulate(totals, statistics)

        def one_round(index: Array, carry: _Carry) -> _Carry:
            count = self.updates
            carry = (
                jax.lax.fori_loop(0, count, update, carry) if count > 1 else update(index, carry)
            )
            return self.algorithm.end_round(carry[0]), carry[1], carry[2]

        start = (learner, memory.ledger, self.no_statistics)
        result: _Carry = jax.lax.fori_loop(0, rounds, one_round, start)
        return result

    def _blank_carry(self, *lead: int) -> Tensor:
        size = self.algorithm.carry_size
        return np.zeros((*lead, size), np.float32) if size else None


def accumulate(totals: Tensor, statistics: Array) -> Array:
    is_sum = np.array([[True], [False]])
    return jnp.where(is_sum, totals + statistics, jnp.maximum(totals, statistics))
