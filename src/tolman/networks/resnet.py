"""ResNets (He et al., 2016), laid out as timm's: a bottleneck strides in its 3×3 convolution.

Batch normalisation would make one observation's values depend on the rest of its batch. A
pretrained network keeps that of its training as a fixed scale and shift. One trained from scratch
normalises each picture by itself, and starts with every residual branch silent.
"""

import math
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.errors import SettingError
from tolman.experience import AnyArray
from tolman.networks.convolution import convolve, convolve_by_shifts, max_pool, padded
from tolman.networks.layers import Init, layer_norm
from tolman.settings.schema import Settings
from tolman.stored_names import by_name, stored_as

BLOCKS = {"resnet18": (2, 2, 2, 2), "resnet50": (3, 4, 6, 3), "resnet152": (3, 8, 36, 3)}
_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32).reshape(3, 1, 1, 1)
_IMAGENET_STD = np.array([0.229, 0.224, 0.225], np.float32).reshape(3, 1, 1, 1)
_BATCH_NORM_EPSILON = 1e-5


@stored_as("weight", "gain", "bias")
class Unit(eqx.Module):
    """A convolution, and a scale and a shift for each channel."""

    weight: AnyArray  # [outputs, inputs, kernel, kernel]
    gain: AnyArray
    bias: AnyArray
    stride: int = eqx.field(static=True)
    normalized: bool = eqx.field(static=True)

    def __call__(self, x: Array) -> Array:
        """[inputs, H, W, B] to [outputs, H / stride, W / stride, B], rounded up."""
        x = padded(x, self.weight.shape[-1] // 2)
        y = convolve(x, self.weight, self.stride, convolve_by_shifts)
        if self.normalized:
            y = layer_norm(y.reshape(-1, y.shape[-1])).reshape(y.shape)
        return y * jnp.expand_dims(self.gain, (1, 2, 3)) + jnp.expand_dims(self.bias, (1, 2, 3))


@stored_as("branch", "shortcut")
class Block(eqx.Module):
    branch: list[Unit]
    shortcut: Unit | None

    def __call__(self, x: Array) -> Array:
        y = self.branch[0](x)
        for unit in self.branch[1:]:
            y = unit(jax.nn.relu(y))
        return jnp.asarray(jax.nn.relu(y + (x if self.shortcut is None else self.shortcut(x))))


@stored_as("first", "rest")
class Stage(eqx.Module):
    first: Block
    rest: Block  # stacked, so that one block is compiled however many there are

    def __call__(self, x: Array) -> Array:
        return jax.lax.scan(lambda x, block: (block(x), None), self.first(x), self.rest)[0]


@stored_as("stem", "stages")
class ResNet(eqx.Module):
    stem: Unit
    stages: list[Stage]
    grid: int = eqx.field(static=True)
    imagenet_scale: bool = eqx.field(static=True)

    def __init__(self, channels: int, settings: Settings, rng: np.random.Generator) -> None:
        if settings.pretrained and channels not in (1, 3):
            raise SettingError(
                f"A pretrained ResNet takes one RGB or grey picture, not {channels} channels. Set "
                "history=1, or freeze it as an `encoder`, whose features can have a history."
            )
        self.grid = settings.resnet_grid
        self.imagenet_scale = bool(settings.pretrained) and not settings.normalize
        init = Init(settings.conv_init, settings.init)

        def unit(inputs: int, outputs: int, kernel: int, stride: int = 1, gain: int = 1) -> Unit:
            weight = init.draw((outputs, inputs, kernel, kernel), rng)
            gains, biases = np.full(outputs, gain, np.float32), np.zeros(outputs, np.float32)
            return Unit(weight, gains, biases, stride, not settings.pretrained)

        def block(inputs: int, width: int, stride: int) -> Block:
            if settings.network == "resnet18":
                branch = [unit(inputs, width, 3, stride), unit(width, width, 3, gain=0)]
            else:
                narrow = [unit(inputs, width, 1), unit(width, width, 3, stride)]
                branch = [*narrow, unit(width, 4 * width, 1, gain=0)]
            outputs = len(branch[-1].gain)
            return Block(branch, None if inputs == outputs else unit(inputs, outputs, 1, stride))

        self.stem, self.stages = unit(3 if settings.pretrained else channels, 64, 7, 2), []
        channels = 64
        for index, count in enumerate(BLOCKS[settings.network]):
            first = block(channels, 64 << index, 2 if index else 1)
            channels = len(first.branch[-1].gain)
            rest = [block(channels, 64 << index, 1) for _ in range(count - 1)]
            self.stages.append(Stage(first, jax.tree.map(lambda *a: np.stack(a), *rest)))

    def output_shape(self, size: tuple[int, ...]) -> tuple[int, ...]:
        """Height, width and channels."""
        sides = (min(math.ceil(side / 32), self.grid) for side in size)
        return *sides, len(self.stages[-1].first.branch[-1].gain)

    def __call__(self, x: Array) -> Array:
        """[channels, H, W, B] to [channels', at most `grid`, at most `grid`, B]."""
        if self.imagenet_scale:
            x = (x - _IMAGENET_MEAN) / _IMAGENET_STD
        x = jnp.broadcast_to(x, (self.stem.weight.shape[1], *x.shape[1:]))
        x = max_pool(jax.nn.relu(self.stem(x)))
        for stage in self.stages:
            x = stage(x)
        down, across = (_averaging(side, self.grid) for side in x.shape[1:3])
        return jnp.einsum("chwb,ih,jw->cijb", x, down, across)


def _averaging(side: int, grid: int) -> np.ndarray:
    """[cells, side]: each cell is the mean of the positions that it touches."""
    cells = min(side, grid)
    cell, position = np.indices((cells, side))
    touches = (position * cells < (cell + 1) * side) & ((position + 1) * cells > cell * side)
    return np.asarray(touches / touches.sum(1, keepdims=True), np.float32)


def from_timm(tensors: Mapping[str, np.ndarray], source: str) -> tuple[str, dict[str, np.ndarray]]:
    """Which network timm's arrays are, and its arrays under the names of `ResNet`."""
    left = {
        name: np.asarray(array, np.float32)
        for name, array in tensors.items()
        if not name.startswith("fc.") and not name.endswith("num_batches_tracked")
    }
    blocks = tuple(
        sum(name.startswith(f"layer{stage}.") and name.endswith(".conv1.weight") for name in left)
        for stage in range(1, 5)
    )
    network = next((name for name, counts in BLOCKS.items() if counts == blocks), None)
    refusal = f"{source} is not one of timm's {', '.join(BLOCKS)}"
    if network is None:
        raise SettingError(f"{refusal}: its stages have {list(blocks)} blocks.")

    def unit(conv: str, norm: str) -> dict[str, np.ndarray]:
        spread = np.sqrt(left.pop(f"{norm}.running_var") + _BATCH_NORM_EPSILON)
        gain = left.pop(f"{norm}.weight") / spread
        bias = left.pop(f"{norm}.bias") - gain * left.pop(f"{norm}.running_mean")
        return {"weight": left.pop(f"{conv}.weight"), "gain": gain, "bias": bias}

    def block(name: str) -> dict[str, Any]:
        depths = range(1, 3 if network == "resnet18" else 4)
        units = {"branch": [unit(f"{name}.conv{i}", f"{name}.bn{i}") for i in depths]}
        if f"{name}.downsample.0.weight" not in left:
            return units
        return units | {"shortcut": unit(f"{name}.downsample.0", f"{name}.downsample.1")}

    def stage(index: int, count: int) -> dict[str, Any]:
        first, *rest = (block(f"layer{index + 1}.{number}") for number in range(count))
        return {"first": first, "rest": jax.tree.map(lambda *a: np.stack(a), *rest)}

    try:
        tree = {"stem": unit("conv1", "bn1"), "stages": [stage(*p) for p in enumerate(blocks)]}
    except (KeyError, ValueError) as error:
        raise SettingError(f"{refusal}: it has no fitting {error}.") from None
    if left:
        raise SettingError(f"{refusal}: it also has {min(left)}.")
    return network, by_name(tree)
