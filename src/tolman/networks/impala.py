"""The residual network of IMPALA (Espeholt et al., 2018)."""

import math
from collections.abc import Sequence

import equinox as eqx
import numpy as np
from jax import Array

from tolman.networks.convolution import Conv, max_pool, padded
from tolman.networks.layers import Init, activate
from tolman.stored_names import stored_as

_BLOCKS = 2


def stages_for(size: Sequence[int]) -> list[tuple[int, int, int]]:
    """To end with about 11×11 positions. The paper's three stages take four times as long."""
    if (side := max(size)) <= 24:
        return [(32, 3, 1)]
    stride = max(round(side / 44), 1)
    return [(16, max(2 * stride, 3), stride), (32, 3, 1)]


@stored_as("entry", "blocks")
class ImpalaStage(eqx.Module):
    entry: Conv
    blocks: list[list[Conv]]

    def __call__(self, x: Array, normalized: bool) -> Array:
        x = max_pool(self.entry(padded(x, self.margin)))
        for first, second in self.blocks:
            y = first(padded(activate(x, normalized), 1))
            x = x + second(padded(activate(y, normalized), 1))
        return x

    @property
    def margin(self) -> int:
        return (self.entry.weight.shape[-1] - 1) // 2


@stored_as("stages")
class Impala(eqx.Module):
    """Each stage is a convolution, pooling that halves the picture, and two residual blocks."""

    stages: list[ImpalaStage]
    normalized: bool = eqx.field(static=True)

    def __init__(
        self,
        channels: int,
        entries: Sequence[tuple[int, int, int]],
        init: Init,
        normalized: bool,
        rng: np.random.Generator,
    ) -> None:
        """`entries` are the channels, kernel and stride of each stage's first convolution."""
        self.stages, self.normalized = [], normalized
        for shape in entries:
            entry, channels = Conv(channels, shape, init, rng), shape[0]
            inner = channels, (channels, 3, 1), init, rng
            self.stages.append(
                ImpalaStage(entry, [[Conv(*inner), Conv(*inner)] for _ in range(_BLOCKS)])
            )

    def output_shape(self, size: Sequence[int]) -> tuple[int, ...]:
        """Height, width and channels."""
        for stage in self.stages:
            convolved = stage.entry.output_size([side + 2 * stage.margin for side in size])
            size = [math.ceil(side / 2) for side in convolved]
        return *size, len(self.stages[-1].entry.bias)

    def __call__(self, x: Array) -> Array:
        """[channels, H, W, B] to [channels', H', W', B]."""
        for stage in self.stages:
            x = stage(x, self.normalized)
        return activate(x, self.normalized)
