"""Turns stacks of stored observations into the floats that an encoder takes."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.experience import Action, ActionSpec, AnyArray, Field, Observation, Row, goal_pairs
from tolman.maths.compiling import materialize
from tolman.maths.moments import Moments
from tolman.maths.trees import select
from tolman.networks.frames import Frames, join_channels
from tolman.settings.schema import Settings
from tolman.stored_names import stored_as

_PIXEL_POOLING = 0.5  # a pixel that seldom changes stands out, but not without bound
_WORD_SIZE = 6  # few flags are set, and each has to make itself heard
_LARGEST_ACTION_SCALE = 4  # much larger inputs make SGD diverge, or kill the first layer's units


@stored_as("vector", "images")
class Normalizer(NamedTuple):
    vector: Moments | None
    images: tuple[Moments, ...]


class Preprocessor:
    """Preprocessing for one observation space."""

    def __init__(self, fields: Any, action_spec: ActionSpec, settings: Settings) -> None:
        """`fields` is a tree of `Field`, nested like the space."""
        self._fields: list[Field] = jax.tree.leaves(fields)
        self.nesting = jax.tree.structure(fields)
        self.action_spec = action_spec
        self._normalize, self._motion = settings.normalize, settings.motion
        self._history, self._stacked = settings.history, settings.stacked
        images = [field for field in self._fields if field.kind == "image"]
        self._frames = [Frames(field, settings) for field in images]
        self._width = sum(math.prod(f.shape) for f in self._fields if f.kind != "image")
        self._state_columns = slice(self._width, self._width + settings.state_size)
        self._width, self._has_state = self._state_columns.stop, settings.state_size > 0
        self._grids = {f.name for f in self._fields if f.levels and settings.categorical_grids}
        self.frame_counts = [
            self._history * self._frames[f.place].depth
            if isinstance(f.place, int) and f.name not in self._grids
            else 0
            for f in self._fields
        ]
        """For each encoded field, the frames that it holds; 0 if it is no picture."""
        self.elementwise = {
            index: field.kind == "entities"
            for index, field in enumerate(self._fields)
            if (field.name in self._grids or field.kind == "entities")
            and settings.network != "custom"
        }
        """The fields that are [elements, features], and whether those are entities, or cells."""
        most = settings.embed_above if settings.network != "custom" else 0
        self.embedded = {
            index: field.categories
            for index, field in enumerate(self._fields)
            if 0 < most < max(field.categories, default=0)
        }
        """The categories of the fields that stay indices, for the encoder to look up."""
        others = self.embedded.keys() | self.elementwise.keys()
        self.plain = tuple(i for i, n in enumerate(self.frame_counts) if not (n or i in others))
        """The fields that are plain numbers."""
        pairs = goal_pairs(self._fields) if settings.goal_difference else []
        self._goals = [pair for pair in pairs if pair[0].kind in ("real", "binary")]
        self.frame_counts += [0] * len(self._goals)
        self._action_scale, self._action_columns = 0, slice(self._width, None)
        if settings.past_actions != "none":
            size = self._width + sum(math.prod(frames.shape) for frames in self._frames)
            is_scaled = settings.past_actions == "scaled"
            self._action_scale = min(size, _LARGEST_ACTION_SCALE) if is_scaled else 1
            self._width += len(action_spec.branches) + action_spec.dimensions
            self.frame_counts.append(0)

    def stored(self, *lead: int) -> Observation:
        """Zeros in the shapes and dtypes in which observations are kept."""
        images = tuple(np.zeros((*lead, *frames.shape), frames.dtype) for frames in self._frames)
        return Observation(np.zeros((*lead, self._width), np.float32), images)

    def prepare(self, row: Row) -> Observation:
        """The observations of `row` [B], as stacks [B, K, ...] of what is kept.

        With `past_actions`, each keeps the action that led to it: at a start, none.
        """
        vector, images = row.observation
        if self._action_scale:
            discrete, continuous = select(row.first, Action(np.array(-1), np.array(0)), row.action)
            action = [discrete.astype(np.float32), continuous.clip(-1, 1)]
            vector = jnp.concatenate([vector, *action], axis=1)
        pairs = zip(self._frames, images, strict=True)
        return Observation(vector[:, None], tuple(frames(image) for frames, image in pairs))

    def blank_past(self, streams: int) -> Observation | None:
        return self.past_of(self.stored(streams, self._history))

    def past_of(self, stacks: Observation) -> Observation | None:
        """What the next stacks need of these: [B, history - 1, ...]."""
        if self._history == 1:
            return None
        kept = stacks._replace(images=()) if self._stacked else stacks
        past: Observation = jax.tree.map(lambda stack: stack[:, 1:], kept)
        return past

    def look(self, past: Observation | None, row: Row) -> Observation:
        """The stacks [B, history, ...] that end with `row`. An episode's first frame pads them."""
        new = self.prepare(row)
        if past is None:
            return new

        def extend(past: AnyArray, frame: AnyArray) -> Array:
            return jnp.concatenate([select(row.first, frame, past), frame], axis=1)

        if self._stacked:
            return new._replace(vector=extend(past.vector, new.vector))
        stacks: Observation = jax.tree.map(extend, past, new)
        return stacks

    def init(self) -> Normalizer:
        if not self._normalize:
            return Normalizer(None, ())
        has_reals = any(field.kind in ("real", "entities") for field in self._fields)
        return Normalizer(
            Moments.identity((self._width,)) if has_reals or self._has_state else None,
            tuple(Moments.identity(f.shape) for f in self._frames),
        )

    def update(
        self,
        normalizer: Normalizer,
        stacks: Observation,
        share: Array,
        counts: AnyArray | None,
        most_images: int,
    ) -> Normalizer:
        """`counts` [B] says which stacks to take, if not all; of images, only the first few."""
        (vector, images), few = normalizer, slice(most_images)
        of_few = None if counts is None else counts[few]
        return Normalizer(
            None if vector is None else vector.update(stacks.vector[:, -1], share, counts),
            tuple(
                moments.update(stack[few, -1].astype(np.float32), share, of_few, _PIXEL_POOLING)
                for moments, stack in zip(images, stacks.images, strict=False)
            ),
        )

    def __call__(self, normalizer: Normalizer, stacks: Observation) -> list[Array]:
        """One float32 array [B, ...] for each field, with its history joined on the last axis.

        The differences of goals and the actions between observations, if seen, come last.
        """
        raw = stacks.vector
        reals = raw if normalizer.vector is None else normalizer.vector.standardize(raw)
        encoded = []
        stack: AnyArray
        for index, field in enumerate(self._fields):
            if field.kind == "entities":
                encoded.append(_entities(raw[..., field.place], field, normalizer.vector))
                continue
            if field.name in self._grids:
                stack = _cells(stacks, field)
            elif isinstance(field.place, int):
                stack = materialize(stacks.images[field.place]).astype(np.float32)
                low, high = field.bounds
                if self._normalize:
                    stack = normalizer.images[field.place].standardize(stack, _PIXEL_POOLING)
                else:
                    stack = (stack - low) * (1 / (high - low))
                if self._motion and self._history > 1:
                    newest = (1 - self._motion) * stack[:, -1:]
                    stack = jnp.concatenate([stack[:, :-1] - stack[:, 1:], newest], axis=1)
            elif index in self.embedded:
                stack = raw[..., field.place]
            elif field.kind == "words":
                stack = _WORD_SIZE * raw[..., field.place]
            elif field.kind == "category":
                stack = one_hot(raw[..., field.place], field.categories)
            else:
                stack = (reals if field.kind == "real" else raw)[..., field.place]
                stack = stack.reshape(*stack.shape[:2], *(field.shape or (1,)))
            encoded.append(join_channels(stack))
        for achieved, desired in self._goals:
            gap = raw[..., desired.place] - raw[..., achieved.place]
            if normalizer.vector is not None and achieved.kind == "real":
                size = jnp.maximum(
                    *(normalizer.vector.variance[f.place] for f in (achieved, desired))
                )
                gap = Moments(np.zeros((), np.float32), size).standardize(gap)
            encoded.append(join_channels(gap))
        if self._action_scale:
            actions = jnp.split(
                raw[:, 1:, self._action_columns], [len(self.action_spec.branches)], 2
            )
            encoded_actions = encode_action(Action(*actions), self.action_spec)
            encoded.append(self._action_scale * join_channels(encoded_actions))
        return encoded

    def env_state(self, normalizer: Normalizer, stacks: Observation) -> Array | None:
        """[B, state_size], of stacks with any leading axes. Zeros stand for one that is unknown."""
        if not self._has_state:
            return None
        raw = stacks.vector[..., -1, :].reshape(-1, self._width)
        reals = raw if normalizer.vector is None else normalizer.vector.standardize(raw)
        is_known = (raw[:, self._state_columns] != 0).any(1, keepdims=True)
        return jnp.where(is_known, reals[:, self._state_columns], 0)

    def shapes(self) -> list[tuple[int, ...]]:
        """The shapes of one observation's encoded fields."""
        encoded = jax.eval_shape(self, self.init(), self.stored(1, self._history))
        return [field.shape[1:] for field in encoded]


def _cells(stacks: Observation, field: Field) -> Array:
    """[B, history, cells, features]: each channel one-hot, and also as a number from 0 to 1."""
    if isinstance(field.place, int):
        values = materialize(stacks.images[field.place]).astype(np.float32)
    else:
        values = stacks.vector[..., field.place].reshape(*stacks.vector.shape[:2], *field.shape)
    (low, high), levels = field.bounds, np.arange(field.levels, dtype=np.float32)
    values = values.reshape(*values.shape[:2], math.prod(values.shape[2:4]), -1, 1) - low
    # The last place holds the number, by arithmetic that fuses into one kernel.
    is_number = np.arange(field.levels + 1) == field.levels
    flags = jnp.minimum(values, levels[-1]) == np.append(levels, np.float32(-1))
    return jnp.where(is_number, values / (high - low), flags).reshape(*values.shape[:3], -1)


def _entities(raw: AnyArray, field: Field, moments: Moments | None) -> Array:
    """[B, history × entities, features]. All places share their statistics, as order is idle."""
    table = jnp.reshape(raw, (*raw.shape[:2], *field.shape))
    present, features, history = table[..., :1], table[..., 1:], table.shape[1]
    if moments is not None:  # those of each place count its absent entities as zeros
        mean, variance = (part[field.place].reshape(field.shape) for part in moments)
        count = jnp.maximum(mean[:, 0].sum(), 1e-6)
        centre, square = (a[:, 1:].sum(0) / count for a in (mean, variance + jnp.square(mean)))
        spread = jnp.maximum(square - jnp.square(centre), 1e-5 * square)
        features = Moments(centre, spread).standardize(features) * present
    ages = [present * np.eye(history, dtype=np.float32)[:, None]] if history > 1 else []
    joined = jnp.concatenate([present, features, *ages], axis=3)
    return joined.reshape(len(table), -1, joined.shape[3])


def encode_action(action: Action, spec: ActionSpec) -> Array:
    """As a network's input [..., sum(branches) + dimensions]: one-hot, and within bounds."""
    discrete = [one_hot(action.discrete, spec.branches)] if spec.branches else []
    return jnp.concatenate([*discrete, action.continuous.clip(-1, 1)], axis=-1)


def one_hot(indices: AnyArray, categories: tuple[int, ...]) -> Array:
    """[..., len(categories)] to [..., sum(categories)]."""
    owner = np.repeat(np.arange(len(categories)), categories)
    value = np.concatenate([np.arange(count, dtype=np.float32) for count in categories])
    spread = indices if len(categories) == 1 else indices[..., owner]
    return jnp.equal(spread, value).astype(np.float32)
