"""Turns the images that an environment gives into the frames that an agent keeps."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.errors import SettingError
from tolman.experience import AnyArray, Field
from tolman.settings.schema import Settings

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601


class Frames:
    """Channel order, crop, grey and resize for one image field."""

    def __init__(self, field: Field, settings: Settings) -> None:
        self.field = field
        self._stacked = settings.stacked
        self._is_stack = settings.stacked or len(field.shape) == 4
        depth, *image = field.shape if self._is_stack else (1, *field.shape)
        if settings.stacked and (len(image) < 2 or depth != settings.history):
            raise SettingError(
                f"stacked=true needs images with history={settings.history} frames on their first "
                f"axis, but {field.name} has shape {field.shape}."
            )
        self._channels_first = len(image) == 3 and _channels_come_first(image, settings.channels)
        if self._channels_first:
            image = [*image[1:], image[0]]
        height, width, channels = (*image, 1)[:3]
        self._given = (depth, height, width, channels)

        top, bottom, left, right = settings.crop or (0, 0, 0, 0)
        if top + bottom >= height or left + right >= width:
            raise SettingError(
                f"crop={list(settings.crop)} leaves nothing of {field.name}, which is "
                f"{height}×{width}."
            )
        self._crop = np.s_[:, :, top : height - bottom, left : width - right]
        height, width = height - top - bottom, width - left - right
        limit = settings.frame_size or (height, width)
        self._size = (min(height, limit[0]), min(width, limit[-1]))
        self._grey = settings.grey and channels in (3, 4)

        self.depth = 1 if settings.stacked else depth
        """The frames that one kept image holds, joined on its channels."""
        channels = (1 if self._grey else channels) * self.depth
        self.shape = (*self._size, channels)
        blends = self._grey or self._size != (height, width)
        has_fine_levels = field.dtype == "uint8" and field.bounds == (0, 255)
        self.dtype = np.dtype(np.float32 if blends and not has_fine_levels else field.dtype)

    def __call__(self, images: AnyArray) -> Array:
        """[B, *field.shape] to [B, K, *shape], where K is `history` if `stacked`, else 1."""
        if self._channels_first:
            images = jnp.moveaxis(images, -3, -1)
        frames = jnp.reshape(images, (len(images), *self._given))[self._crop]
        if self._grey:
            frames = (frames[..., :3] * _LUMA).sum(-1, keepdims=True)
        if frames.shape[2:4] != self._size:
            shape = (*frames.shape[:2], *self._size, frames.shape[-1])
            frames = jax.image.resize(frames.astype(np.float32), shape, "linear")
        if frames.dtype != self.dtype:
            frames = frames.round().astype(self.dtype)
        return frames if self._stacked else join_channels(frames)[:, None]


def join_channels(stack: AnyArray) -> Array:
    """[B, K, ..., C] to [B, ..., K × C]."""
    return jnp.moveaxis(stack, 1, -2).reshape(len(stack), *stack.shape[2:-1], -1)


def _channels_come_first(shape: list[int], setting: str) -> bool:
    if setting != "auto":
        return setting == "first"
    first, middle, last = shape
    if (first == middle) != (middle == last) and middle > 3:
        return middle == last  # two equal sides make a square picture
    return first < last
