"""Observation transforms, through which each row passes before the agent sees or stores it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.errors import SettingError, SpaceError
from tolman.experience import ActionSpec, AnyArray, Field, Observation, Row
from tolman.networks.encoder import Encoder, UserNetwork
from tolman.networks.frames import Frames
from tolman.networks.predictor import Predictor, is_cut
from tolman.networks.preprocessing import Normalizer, Preprocessor
from tolman.networks.weight_limit import WeightLimitError, weight_limit
from tolman.settings.schema import Settings
from tolman.stored_names import MisfitError, by_name, from_names, stored_as


class EncoderInput(NamedTuple):
    """A field that an encoder takes."""

    name: str
    kind: str
    shape: tuple[int, ...]
    categories: tuple[int, ...]

    @staticmethod
    def of(given: Field) -> "EncoderInput":
        return EncoderInput(given.name, given.kind, given.shape, given.categories)


@dataclass(frozen=True)
class EncoderSpec:
    settings: Settings  # of its frames and layers
    takes: tuple[EncoderInput, ...]
    tensors: Mapping[str, np.ndarray] | None = field(repr=False)  # None: the user's module has them
    custom: UserNetwork | None = None
    predictor_size: int = 0


@stored_as("encoder", "normalizer", "predictor")
class EncoderWeights(NamedTuple):
    encoder: Encoder
    normalizer: Normalizer
    predictor: Predictor | None


@stored_as("past", "carry", "earned")
class TransformState(NamedTuple):
    """What a transform remembers of B streams between steps."""

    past: Observation | None
    carry: AnyArray | None  # the predictor's [B, K]
    bonus_return: AnyArray | None  # float32 [B]: the predictor's rewards so far in the episode


class Transform:
    """The one that changes nothing."""

    remembers = False
    """Whether its result depends on more than the latest observation."""

    def __init__(self, fields: Any) -> None:
        self.fields = fields
        """What the agent sees: a tree of `Field`."""

    def weights(self, tensors: Mapping[str, np.ndarray] | None) -> EncoderWeights | None:
        return None

    def initial_state(self, streams: int, *, rewarding: bool) -> TransformState | None:
        return None

    def __call__(
        self, weights: EncoderWeights | None, state: TransformState | None, row: Row
    ) -> tuple[TransformState | None, Row]:
        return state, row


class FrozenEncoder(Transform):
    """Gives one vector: the fields that it does not take, images flattened, then its features."""

    def __init__(
        self, fields: Any, action_spec: ActionSpec, spec: EncoderSpec, own: Settings
    ) -> None:
        """`fields` is the observation's tree of `Field`, and `own` are the agent's settings."""
        self._taken, rest = _match(spec.takes, jax.tree.leaves(fields))
        self._kept = [each for each in rest if each.kind != "image"]
        self._flattened = [Frames(each, own) for each in rest if each.kind == "image"]
        # Of the emulator's stack, an encoder of single pictures takes the newest.
        self._depth = spec.settings.history if spec.settings.stacked else 0
        taken = [
            replace(each, shape=(self._depth, *each.shape[1:])) if self._is_stack(each) else each
            for each in self._taken
        ]
        self._preprocessor = Preprocessor(_placed(taken), action_spec, spec.settings)
        rng, self._size = np.random.default_rng(0), spec.predictor_size
        with _fitting(), weight_limit(sum(array.nbytes for array in (spec.tensors or {}).values())):
            encoder = Encoder(self._preprocessor, spec.settings, spec.custom, rng)
            predictor = Predictor.fresh(encoder.width, self._size, rng) if self._size else None
        self.width = encoder.width
        whole = EncoderWeights(encoder, self._preprocessor.init(), predictor)
        self._example, self._static = eqx.partition(whole, eqx.is_inexact_array)
        sizes = [(frames.field.name, math.prod(frames.shape)) for frames in self._flattened]
        reals = [Field(name, "real", (n,), 0) for name, n in [*sizes, ("features", self.width)]]
        super().__init__(_placed([*self._kept, *reals]))
        self.remembers = any(a.size for a in jax.tree.leaves(self._preprocessor.blank_past(1)))

    def weights(self, tensors: Mapping[str, np.ndarray] | None) -> EncoderWeights:
        """Those of `tensors` that it needs; without any, those that it was made with."""
        own = by_name(self._example)
        needed = {k: a for k, a in (tensors or own).items() if k in own or ".custom" in k}
        with _fitting():
            weights: EncoderWeights = from_names(self._example, needed)
        return weights

    def initial_state(self, streams: int, *, rewarding: bool) -> TransformState:
        past = self._preprocessor.blank_past(streams)
        if not (rewarding and self._size):
            return TransformState(past, None, None)
        carry = np.zeros((streams, 2 * self._size), np.float32)
        return TransformState(past, carry, np.zeros(streams, np.float32))

    def encode(
        self, weights: EncoderWeights, state: TransformState, row: Row
    ) -> tuple[TransformState, Array]:
        """The features [B, width] at `row` [B]."""
        images = tuple(
            row.observation.images[each.place][:, -self._depth * self._is_stack(each) :]
            for each in self._taken
            if isinstance(each.place, int)
        )
        taken = Observation(_columns(row.observation, self._taken), images)
        stacks = self._preprocessor.look(state.past, row._replace(observation=taken))
        encoder = eqx.combine(weights.encoder, self._static.encoder)
        features = encoder(self._preprocessor(weights.normalizer, stacks)).x.T.astype(np.float32)
        return state._replace(past=self._preprocessor.past_of(stacks)), features

    def __call__(
        self, weights: EncoderWeights | None, state: TransformState | None, row: Row
    ) -> tuple[TransformState, Row]:
        """`row` [B] as the agent sees it. A predictor rewards the steps that the game does not."""
        assert weights is not None
        assert state is not None
        state, features = self.encode(weights, state, row)
        parts = [_columns(row.observation, self._kept)]
        for frames in self._flattened:
            low, high = frames.field.bounds
            assert isinstance(frames.field.place, int)
            image = frames(row.observation.images[frames.field.place])[:, -1].astype(np.float32)
            parts.append((image.reshape(len(image), -1) - low) / (high - low))
        row = row._replace(observation=Observation(jnp.concatenate([*parts, features], 1), ()))
        if weights.predictor is None or state.carry is None or state.bonus_return is None:
            return state, row
        cut = is_cut(row.first, row.reward)
        errors, carry = weights.predictor.errors(features[None], cut[None], state.carry)
        bonus = jnp.where(cut, 0, jnp.sign(weights.predictor.threshold - errors[0]))
        bonus_return = jnp.where(row.first, 0, state.bonus_return) + bonus
        return TransformState(state.past, carry, bonus_return), row._replace(
            reward=row.reward + bonus
        )

    def _is_stack(self, given: Field) -> bool:
        return bool(self._depth) and given.kind == "image"


@contextmanager
def _fitting() -> Iterator[None]:
    try:
        yield
    except (MisfitError, WeightLimitError) as error:
        raise SettingError(f"The encoder's stored weights do not fit it: {error}.") from None


def _match(inputs: Sequence[EncoderInput], fields: list[Field]) -> tuple[list[Field], list[Field]]:
    """The field for each input, by its name if that fits, and the fields that are left."""
    taken, rest = [], list(fields)
    for wanted in inputs:
        fitting = [each for each in rest if EncoderInput.of(each)[1:] == wanted[1:]]
        if not fitting:
            given = ", ".join(f"{each.name} ({each.kind} {list(each.shape)})" for each in fields)
            raise SpaceError(
                f"The encoder takes {wanted.name} ({wanted.kind} {list(wanted.shape)}), but this "
                f"environment has {given}."
            )
        taken.append(min(fitting, key=lambda each: each.name != wanted.name))
        rest.remove(taken[-1])
    return taken, rest


def _placed(fields: list[Field]) -> Any:
    """The fields of an observation that holds only these: one, or a tuple."""
    placed, width, images = [], 0, 0
    for each in fields:
        if each.kind == "image":
            placed.append(replace(each, place=images))
            images += 1
        else:
            placed.append(replace(each, place=slice(width, width := width + math.prod(each.shape))))
    return placed[0] if len(placed) == 1 else tuple(placed)


def _columns(observation: Observation, fields: list[Field]) -> Array:
    parts = [observation.vector[:, each.place] for each in fields if each.kind != "image"]
    return jnp.concatenate([observation.vector[:, :0], *parts], 1)
