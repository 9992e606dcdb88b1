"""What every algorithm is, built in or a user's own. docs/extending.md is the guide."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.algorithms.exploration import Exploration
from tolman.errors import UsageError
from tolman.experience import Action, AnyArray, Batch, Context, Observation, Rollout
from tolman.maths.optimizers import UserOptimizer
from tolman.maths.returns import without_outliers
from tolman.maths.trees import in_32_bits, merge_axes
from tolman.networks.encoder import Encoder, UserNetwork
from tolman.networks.model import Model, Network, TrainState
from tolman.networks.policy_head import PolicyHead
from tolman.networks.preprocessing import Preprocessor
from tolman.settings import schema
from tolman.settings.regimes import AgentSettings
from tolman.settings.values import validate

_LONGEST_AVERAGE = 100_000  # updates, of the running statistics
_IMAGES_PER_UPDATE = 4  # a replay buffer's batches are many and random, so a few from each will do


class PolicyInput(NamedTuple):
    obs: Observation  # [B, history, ...], as `Algorithm.preprocess` takes it
    mask: AnyArray  # bool [B, branches, actions]: the legal actions
    context: Context | None  # for an LSTM or a team


class PolicyOutput(NamedTuple):
    """The policy's word on B observations, before any ε-greedy exploration."""

    action: Action
    value: Array | None = None  # [B], in the rewards' own units, for the log
    log_probability: Array | None = None  # [B], which a `Rollout` gives back
    scores: Array | None = None  # [B, branches, actions]: Q or probabilities, for the tools
    carry: Array | None = None  # [B, carry_size]
    explored: Array | None = None  # bool [B]: the action is not the greedy one


class Update(NamedTuple):
    state: TrainState
    metrics: Mapping[str, Any]  # numbers, or arrays shaped like the batch's `weight`
    errors: Array | None = None  # shaped likewise, for prioritised replay


class Algorithm(ABC):
    """A learning rule, as pure functions of a `TrainState`. Only `setup` may change `self`."""

    Settings: ClassVar[type[AgentSettings]]
    """Extends `OffPolicySettings`, for `Transitions`, or `OnPolicySettings`, for a `Rollout`."""
    metrics: ClassVar[tuple[str, ...]] = ("loss",)
    """What an update reports; each is logged as its mean and its maximum."""
    value_name: ClassVar[str] = "value"
    score_name: ClassVar[str] = "probability"
    scores_are_probabilities: ClassVar[bool] = True
    """Then a frozen agent can sample: `act` is given a key, to draw an action with."""
    carry_size = 0
    _optimizer: UserOptimizer | None = None  # set before `__init__`, which a subclass may extend
    _team_size = 1  # likewise

    def __init__(
        self, settings: AgentSettings, preprocessor: Preprocessor, network: UserNetwork | None
    ) -> None:
        self.settings: Any = settings
        self.action_spec = preprocessor.action_spec
        self._preprocessor, self._network = preprocessor, network
        self._models: dict[str, Model[Any]] = {}
        self._exploration = Exploration(settings, self.action_spec)
        self.setup()

    @abstractmethod
    def setup(self) -> None:
        """Declares the networks, by `add_model`."""

    @abstractmethod
    def act(self, state: TrainState, inputs: PolicyInput, key: Array | None) -> PolicyOutput:
        """Without a key the agent is frozen, and the action is the greedy one."""

    @abstractmethod
    def update(self, state: TrainState, batch: Any, learning_rate: Array, key: Array) -> Update:
        """One update, on a batch that has passed `prepare`."""

    def values(self, state: TrainState, inputs: PolicyInput) -> Array:
        """What `Agent.values` gives: [B], or [B, branches, actions], in the rewards' own units."""
        if (value := self.act(state, inputs, None).value) is None:
            raise UsageError("This agent's algorithm gives no values.")
        return value

    def initial_variables(self) -> dict[str, AnyArray]:
        """The algorithm's own entries in `state.variables`."""
        return {}

    def prepare(self, state: TrainState, batch: Batch) -> tuple[TrainState, Batch]:
        """Moves the running statistics, and gives the rewards in the unit of `value_unit`."""
        batch = self._without_outliers(state, batch)
        state = self._follow_rewards(self._follow_observations(state, batch), batch)
        return state, batch._replace(reward=batch.reward / self.value_unit(state))

    def end_round(self, state: TrainState) -> TrainState:
        """Moves the target networks, if their period ends before the weights next change."""
        rule = self.settings.target_update
        if rule is None or not rule.period:
            return state
        left = jnp.asarray(state.variables["until_sync"] - self.settings.train_every)
        for model in self._models.values():
            state = model.move_target(state, rule.each_period, when=left < 0)
        return with_variables(state, until_sync=jnp.where(left < 0, left % rule.period, left))

    def inspect(self, state: TrainState, batch: Any) -> tuple[dict[str, Array], dict[str, Array]]:
        """For the log: outputs [N, ...] to average, and an encoder's `activations`."""
        return {}, {}

    def add_model(
        self,
        name: str,
        build: Callable[[np.random.Generator], Network],
        *,
        target: bool = False,
        **optimizer_settings: Any,
    ) -> Model[Network]:
        """The keywords, such as `optimizer` or `max_grad_norm`, are settings of this part alone."""
        if name in self._models:
            raise UsageError(f"add_model was given the name {name!r} twice.")
        if target and self.settings.buffer != "replay" and not self.settings.target_update:
            raise UsageError("add_model(target=True) needs OffPolicySettings, for its settings.")
        for key in optimizer_settings.keys() - schema.OPTIMIZER:
            raise UsageError(f"add_model takes {', '.join(sorted(schema.OPTIMIZER))}, not {key}.")
        shared = {key: getattr(self.settings, key) for key in schema.OPTIMIZER}
        own = schema.Settings.layered(shared, optimizer_settings)
        rule = self.settings.target_update if target else None
        model = Model(name, build, validate(schema.Settings, own), rule, self._optimizer)
        self._models[name] = model
        return model

    def make_encoder(self, rng: np.random.Generator, *, joined: int = 0) -> Encoder:
        """As the settings describe it. `joined` more inputs, such as an action, may enter it."""
        return Encoder(self._preprocessor, self.settings, self._network, rng, joined=joined)

    def make_policy_head(
        self, width: int, rng: np.random.Generator, *, initial_std: float = 0.6
    ) -> PolicyHead:
        return PolicyHead(width, self.action_spec, initial_std, rng)

    def preprocess(self, state: TrainState, obs: Observation) -> list[Array]:
        """What an encoder takes. All leading axes, such as a rollout's [T, N], become one."""
        return self._preprocessor(state.normalizer, merge_axes(obs, obs.vector.ndim - 2))

    def value_unit(self, state: TrainState) -> Array:
        """The reward that 1 stands for, in a prepared batch and so in learnt values."""
        size = state.variables["reward_size"]
        return jnp.where(size > 0, size, 1) / float(self.settings.reward_scale)

    def _make_trunk(self, rng: np.random.Generator) -> Encoder:
        """What several towers share: one dense layer after images or an LSTM, and else none."""
        settings = self.settings
        is_learnt = settings.recurrent or any(self._preprocessor.frame_counts)
        shared = settings.model_copy(update={"hidden": settings.hidden[:is_learnt]})
        return Encoder(self._preprocessor, shared, self._network, rng)

    def _update_at(
        self, state: TrainState, batch: Any, learning_rate: Array, key: Array, annealed: Any
    ) -> Update:
        """`annealed` goes from 0 to 1 with the schedules."""
        return self.update(state, batch, learning_rate, key)

    def _initial_state(self, rng: np.random.Generator) -> TrainState:
        """In NumPy, since each eager JAX operation would compile."""
        variables = self._initial_statistics() | self.initial_variables()
        return TrainState(
            models={name: model.init(rng) for name, model in self._models.items()},
            variables=in_32_bits(jax.tree.map(np.asarray, variables)),
            normalizer=self._preprocessor.init(),
            updates=np.zeros((), np.int32),
            key=rng.integers(2**32, size=2, dtype=np.uint32),
        )

    def _initial_statistics(self) -> dict[str, AnyArray]:
        rule = self.settings.target_update
        return {
            "reward_size": np.zeros((), np.float32),  # the root mean square
            "until_sync": np.array(rule.period if rule else 0, np.int32),  # in steps
        }

    def _loosened(self, state: TrainState, rollouts: int) -> TrainState | None:
        """Ready to explore a changed task; None if the schedules alone see to that."""
        return None

    def _follow_observations(self, state: TrainState, batch: Batch) -> TrainState:
        state = state._replace(updates=jnp.minimum(state.updates + 1, _LONGEST_AVERAGE))
        obs, counts, most = batch.obs, None, _IMAGES_PER_UPDATE
        if isinstance(batch, Rollout):
            obs, counts = merge_axes((obs, batch.alive), batch.weight.ndim)
            most = batch.weight.size
        moved = self._preprocessor.update(state.normalizer, obs, newest_share(state), counts, most)
        return state._replace(normalizer=moved)

    def _without_outliers(self, state: TrainState, batch: Batch) -> Batch:
        if not self.settings.normalize_rewards:
            return batch
        unit = self.value_unit(state) * self.settings.reward_scale
        return batch._replace(reward=without_outliers(jnp.asarray(batch.reward), unit))

    def _follow_rewards(self, state: TrainState, batch: Batch) -> TrainState:
        """Moves the unit, and keeps the values unchanged."""
        if not self.settings.normalize_rewards:
            return state
        old, share = state.variables["reward_size"], newest_share(state)
        steps = batch.reward.size if isinstance(batch, Rollout) else batch.length.sum()
        square = jnp.square(batch.reward).sum() / jnp.maximum(steps, 1)
        new = jnp.sqrt((1 - share) * jnp.square(old) + share * square)
        # Until a reward is seen, all that the output layer has learnt is noise.
        for model in self._models.values():
            state = model.rescale(state, jnp.where(new > 0, old / new, 1))
        return with_variables(state, reward_size=new)


def with_variables(state: TrainState, **variables: AnyArray) -> TrainState:
    return state._replace(variables=state.variables | variables)


def actor_turn(state: TrainState, every: int) -> tuple[TrainState, Array | bool]:
    """Counts an update in the variable of that name, and says whether a delayed actor is due."""
    turn = jnp.asarray(state.variables["actor_turn"] + 1) % every
    return with_variables(state, actor_turn=turn), every == 1 or turn == 0


def newest_share(state: TrainState) -> Array:
    """The weight of the latest batch in the running statistics."""
    return 1 / jnp.asarray(state.updates, np.float32)
