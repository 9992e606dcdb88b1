"""Turns stacks of stored observations into the floats that an encoder takes."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.experience import Controls, Field, Observation, Tensor
from tolman.maths.compiling import materialize
from tolman.maths.moments import Moments
from tolman.networks.frames import Frames, join_channels
from tolman.settings.schema import Settings

_IMAGES_PER_UPDATE = 4  # pixels are many, so a few images a batch estimate their moments well
_PIXEL_POOLING = 0.5  # a pixel that seldom changes stands out, but not without bound


class Normalizer(NamedTuple):
    vector: Moments | None
    images: tuple[Moments, ...]


class Inputs:
    """Preprocessing for one observation space."""

    def __init__(self, fields: Any, controls: Controls, settings: Settings) -> None:
        """`fields` is a tree of `Field`, nested like the space."""
        self._fields: list[Field] = jax.tree.leaves(fields)
        self.nesting = jax.tree.structure(fields)
        self.controls = controls
        self._normalize = settings.normalize
        self._history = settings.history
        images = [field for field in self._fields if field.kind == "image"]
        self._frames = [Frames(field, settings) for field in images]
        self._width = sum(math.prod(f.shape) for f in self._fields if f.kind != "image")
        self.is_image = [field.kind == "image" for field in self._fields]

    def stored(self, *lead: int) -> Observation:
        """Zeros in the shapes and dtypes in which observations are kept."""
        images = tuple(np.zeros((*lead, *frames.shape), frames.dtype) for frames in self._frames)
        return Observation(np.zeros((*lead, self._width), np.float32), images)

    def prepare(self, given: Observation) -> Observation:
        """B observations from an environment, as stacks [B, K, ...] of what is kept."""
        pairs = zip(self._frames, given.images, strict=True)
        return Observation(given.vector[:, None], tuple(frames(image) for frames, image in pairs))

    def init(self) -> Normalizer:
        if not self._normalize:
            return Normalizer(None, ())
        has_reals = any(field.kind == "real" for field in self._fields)
        return Normalizer(
            Moments.identity((self._width,)) if has_reals else None,
            tuple(Moments.identity(f.shape) for f in self._frames),
        )

    def update(
        self, normalizer: Normalizer, stacks: Observation, share: Array, counts: Tensor = None
    ) -> Normalizer:
        """`counts` [B] says which stacks to take, if not all."""
        vector, images = normalizer
        few: Tensor = slice(_IMAGES_PER_UPDATE)
        few = few if counts is None else jnp.argsort(~counts)[few]
        of_few = None if counts is None else counts[few]
        return Normalizer(
            None if vector is None else vector.update(stacks.vector[:, -1], share, counts),
            tuple(
                moments.update(stack[few, -1].astype(np.float32), share, of_few)
                for moments, stack in zip(images, stacks.images, strict=False)
            ),
        )

    def __call__(self, normalizer: Normalizer, stacks: Observation) -> list[Array]:
        """One float32 array [B, ...] for each field, with its history joined on the last axis."""
        raw = stacks.vector
        reals = raw if normalizer.vector is None else normalizer.vector.standardize(raw)
        encoded = []
        for field in self._fields:
            if isinstance(field.place, int):
                stack = materialize(stacks.images[field.place]).astype(np.float32)
                low, high = field.bounds
                if self._normalize:
                    stack = normalizer.images[field.place].standardize(stack, _PIXEL_POOLING)
                else:
                    stack = (stack - low) * (1 / (high - low))
            elif field.kind == "category":
                stack = one_hot(raw[..., field.place], field.categories)
            else:
                stack = (reals if field.kind == "real" else raw)[..., field.place]
                stack = stack.reshape(*stack.shape[:2], *(field.shape or (1,)))
            encoded.append(join_channels(stack))
        return encoded

    def shapes(self) -> list[tuple[int, ...]]:
        """The shapes of one observation's encoded fields."""
        encoded = jax.eval_shape(self, self.init(), self.stored(1, self._history))
        return [field.shape[1:] for field in encoded]


def one_hot(indices: Array, categories: tuple[int, ...]) -> Array:
    """[..., len(categories)] to [..., sum(categories)]."""
    owner = np.repeat(np.arange(len(categories)), categories)
    value = np.concatenate([np.arange(count, dtype=np.float32) for count in categories])
    spread = indices if len(categories) == 1 else indices[..., owner]
    return jnp.equal(spread, value).astype(np.float32)
