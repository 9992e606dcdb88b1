"""An agent as pure functions: act, record, learn. Every loop is made of these."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.agent.clock import Rates
from tolman.agent.spec import AgentSpec
from tolman.algorithms.base import PolicyInput, PolicyOutput
from tolman.algorithms.exploration import ExplorationState
from tolman.algorithms.novelty import Novelty
from tolman.buffers.allocation import make_buffer
from tolman.buffers.ring import BufferState, BufferStatus, RingBuffer
from tolman.errors import SettingError, UsageError
from tolman.experience import AnyArray, Batch, Context, Observation, Percept, Row
from tolman.maths import randomness
from tolman.maths.augmentation import shift_images
from tolman.maths.returns import clip_rewards
from tolman.maths.summaries import accumulate, nothing, summarize
from tolman.maths.trees import select, take
from tolman.networks.model import TrainState
from tolman.networks.preprocessing import Preprocessor
from tolman.networks.transforms import EncoderWeights, FrozenEncoder, Transform, TransformState
from tolman.stored_names import stored_as

Learnt = tuple[TrainState, BufferStatus, AnyArray]


@stored_as("past", "carry", "", "watch", "key")
class ActorState(NamedTuple):
    """What the agent remembers of B streams between steps. What it does not need is None."""

    past: Observation | None  # [B, history - 1, ...]
    carry: AnyArray | None  # [B, K]
    exploration: ExplorationState
    transform: TransformState | None
    key: AnyArray


class Core:
    def __init__(self, spec: AgentSpec) -> None:
        # A user's algorithm shares no compiled code, so it may read any setting.
        is_own = "algorithm" in spec.own_code
        self.settings = settings = spec.settings if is_own else spec.settings.for_compiled_code()
        self.layout, actions = spec.layout, spec.layout.actions.spec
        self.transform = Transform(self.layout.fields)
        if spec.encoder is not None:
            self.transform = FrozenEncoder(self.layout.fields, actions, spec.encoder, settings)
        self.preprocessor = Preprocessor(self.transform.fields, actions, settings)
        self.algorithm = spec.algorithm.__new__(spec.algorithm)
        self.algorithm._optimizer, self.algorithm._team_size = spec.optimizer, self.layout.team_size
        spec.algorithm.__init__(self.algorithm, settings, self.preprocessor, spec.network)
        self._novelty = Novelty(self.algorithm) if settings.novelty else None
        self.models, self.initial_state = self.algorithm._models, self.algorithm._initial_state
        self._explore = self.algorithm._exploration
        self.metrics = tuple(dict.fromkeys(["loss", *self.algorithm.metrics, "reward"]))
        self.no_metrics = nothing(len(self.metrics) + 1)
        """The sums of the `metrics`' means, and their maxima. The last column counts updates."""

    def blank_row(self, percept: Percept) -> Row:
        """A row that starts an episode, with the same leading axes as `percept`."""
        lead, keeps_log_probability = percept.mask.shape[:-2], self.settings.buffer == "rollout"
        return Row(
            *percept[:2],
            self.layout.actions.blank(*lead),
            reward=np.zeros(lead, np.float32),
            explored=np.zeros(lead, bool),
            terminated=np.zeros(lead, bool),
            first=np.ones(lead, bool),
            alive=percept.alive,
            log_probability=np.zeros(lead, np.float32) if keeps_log_probability else None,
        )

    def buffer(self, streams: int) -> RingBuffer:
        row = self.blank_row(take(self.layout.empty(1), 0))
        row = row._replace(observation=self.preprocessor.stored(), carry=self._blank_carry())
        return make_buffer(row, streams, self.settings, self.layout.team_size)

    def actor(self, streams: int, key: AnyArray, *, exploring: bool) -> ActorState:
        blank = self.layout.actions.blank(streams)
        return ActorState(
            self.preprocessor.blank_past(streams),
            self._blank_carry(streams),
            self._explore.initial_state(blank) if exploring else ExplorationState(),
            self.transform.initial_state(streams, rewarding=exploring),
            key,
        )

    def perceive(
        self, weights: EncoderWeights | None, actor: ActorState, row: Row, present: AnyArray
    ) -> tuple[ActorState, Row]:
        """Passes `row` [B] through the observation transform. The methods below take such rows."""
        state, row = self.transform(weights, actor.transform, row)
        return actor._replace(transform=select(present, state, actor.transform)), row

    def policy_input(self, actor: ActorState, row: Row) -> PolicyInput:
        context = None
        if actor.carry is not None or row.alive is not None:
            alive = None if row.alive is None else row.alive.reshape(-1, self.layout.team_size)
            context = Context(actor.carry, row.first[None], take(row.action, None), alive)
        return PolicyInput(self.preprocessor.look(actor.past, row), row.mask, context)

    def policy(
        self, state: TrainState, actor: ActorState, row: Row, key: Array | None = None
    ) -> tuple[ActorState, PolicyOutput]:
        """The algorithm's own choice at `row` [B]: without a key, the greedy one."""
        # A GPU would round products to TF32, and a frozen agent then act otherwise than on a CPU.
        with jax.default_matmul_precision("highest"):
            own = self.algorithm.act(state, inputs := self.policy_input(actor, row), key)
        return actor._replace(past=self.preprocessor.past_of(inputs.obs), carry=own.carry), own

    def act(
        self,
        state: TrainState,
        actor: ActorState,
        row: Row,
        present: AnyArray,
        epsilon: AnyArray,
        *,
        exploring: bool,
        sampling: bool = False,
    ) -> tuple[ActorState, PolicyOutput]:
        """Actions at `row` [B]. Only the streams that are `present` [B] remember it.

        The value is not finite if learning has diverged.
        """
        draws = exploring or (sampling and self.algorithm.scores_are_probabilities)
        after, own = self.policy(
            state, actor, row, randomness.fold(actor.key, 0) if draws else None
        )
        exploration, action, differs = self._explore(
            actor.exploration, own.action, row, epsilon, actor.key, is_frozen=not exploring
        )
        zeros, scores = jnp.zeros(len(present)), 0 if own.scores is None else own.scores.sum((1, 2))
        choice = PolicyOutput(
            action,
            0 * (scores + jnp.sum(own.action.continuous, 1)) if own.value is None else own.value,
            zeros if own.log_probability is None else own.log_probability,
            explored=differs if own.explored is None else differs | own.explored,
        )
        kept = select(present, (after.past, after.carry, exploration), actor[:3])
        return ActorState(*kept, actor.transform, randomness.advance(actor.key)), choice

    def record(
        self, buffer: BufferState, actor: ActorState, row: Row, present: AnyArray
    ) -> BufferState:
        """`actor` has not yet acted on `row`."""
        return self.buffer(buffer.status.streams).add(buffer, self.stored(actor, row), present)

    def stored(self, actor: ActorState, row: Row) -> Row:
        newest = take(self.preprocessor.prepare(row), np.s_[:, -1])
        return row._replace(observation=newest, carry=actor.carry)

    def sample(self, buffer: BufferState, key: AnyArray, exponent: AnyArray) -> tuple[Batch, Array]:
        return self.buffer(buffer.status.streams).sample(buffer, randomness.fold(key, 2), exponent)

    def update(
        self, state: TrainState, batch: Batch, rates: Rates
    ) -> tuple[TrainState, Array, Array]:
        """The one way to new weights. Also gives the errors, and metrics as in `no_metrics`."""
        algorithm, key, valid = self.algorithm, jnp.asarray(state.key), batch.weight > 0
        batch = batch._replace(
            reward=clip_rewards(jnp.asarray(batch.reward), self.settings.reward_clip)
        )
        if share := getattr(self.settings, "random_shift", 0):
            batch = batch._replace(
                obs=shift_images(batch.obs, share, randomness.fold(key, 3)),
                next_obs=shift_images(batch.next_obs, share, randomness.fold(key, 4)),
            )
        reward = batch.reward.reshape(-1, *valid.shape)[0]
        if self._novelty is not None:
            state, batch = self._novelty(state, batch, rates.learning_rate, rates.novelty_weight)
        state, metrics, errors = algorithm._update_at(
            *algorithm.prepare(state, batch), rates.learning_rate, key, rates.annealed
        )
        metrics = {**metrics, "reward": reward}
        if metrics.keys() != set(self.metrics):
            raise UsageError(
                f"{type(algorithm).__name__}.update must give the metrics that its `metrics` "
                f"lists, {self.metrics[:-1]}, but it gave {tuple(metrics)[:-1]}."
            )
        if errors is None and getattr(self.settings, "prioritized", False):
            raise SettingError("prioritized=true needs an algorithm whose `Update` has `errors`.")
        found = summarize([metrics[name] for name in self.metrics], valid)
        found = jnp.column_stack([found, jnp.full(2, valid.any())])
        errors = jnp.zeros(valid.shape) if errors is None else errors
        return state._replace(key=randomness.advance(key)), errors, found

    def learn(self, state: TrainState, buffer: BufferState, rounds: Array, rates: Array) -> Learnt:
        """Rounds of sampling and updating. `rates` are the clock's."""
        now = Rates(*rates)

        def update(_: Array, carry: Learnt) -> Learnt:
            state, status, totals = carry
            batch, drawn = self.sample(
                BufferState(buffer.rows, status), state.key, now.importance_exponent
            )
            state, errors, metrics = self.update(state, batch, now)
            status = self.buffer(status.streams).finish(status, drawn, errors, batch.weight)
            return state, status, accumulate(totals, metrics)

        def one_round(number: Array, carry: Learnt) -> Learnt:
            count = self.settings.updates_per_round
            carry = (
                jax.lax.fori_loop(0, count, update, carry) if count > 1 else update(number, carry)
            )
            return self.algorithm.end_round(carry[0]), carry[1], carry[2]

        learnt: Learnt = jax.lax.fori_loop(
            0, rounds, one_round, (state, buffer.status, self.no_metrics)
        )
        return learnt

    def _blank_carry(self, *lead: int) -> np.ndarray | None:
        size = self.algorithm.carry_size
        return np.zeros((*lead, size), np.float32) if size else None
