"""Dense layers and an output, on features that an encoder has made."""

from itertools import pairwise
from typing import NamedTuple

import equinox as eqx
import numpy as np
from jax import Array

from tolman.maths.moments import Moments
from tolman.networks.encoder import Activations
from tolman.networks.layers import (
    Dense,
    Init,
    activate,
    batch_norm,
    product,
    scatter_bias,
    standardized,
)
from tolman.settings.schema import Activation, Settings
from tolman.stored_names import stored_as


class TowerOutput(NamedTuple):
    output: Array  # [B, outputs]
    activations: Activations
    moments: list[Moments]  # that batch normalisation used, for each layer


@stored_as("dense", "head")
class Tower(eqx.Module):
    dense: list[Dense]
    head: Dense
    layer_norm: bool = eqx.field(static=True)
    batch_norm: bool = eqx.field(static=True)
    activation: Activation = eqx.field(static=True)

    def __init__(
        self,
        widths: tuple[int, ...],
        settings: Settings,
        rng: np.random.Generator,
        batch_norm: bool = False,
    ) -> None:
        """`widths` are those of the input, the hidden layers and the output."""
        self.layer_norm, self.batch_norm = settings.layer_norm and not batch_norm, batch_norm
        self.activation, init = settings.activation, Init(settings.dense_init, settings.init)
        self.dense = [Dense(*sizes, init, False, rng) for sizes in pairwise(widths[:-1])]
        self.head = Dense(widths[-2], widths[-1], Init(0), False, rng)
        for layer in self.dense if self.layer_norm else ():
            scatter_bias(layer.weight, layer.bias, rng)

    def __call__(self, x: Array, moments: list[Moments] | None = None) -> TowerOutput:
        """Of [B, inputs]. Without `moments`, batch normalisation takes this batch's."""
        x, activations, used = x.T, {}, list[Moments]()
        for depth, dense in enumerate(self.dense):
            if self.batch_norm:  # it would erase a bias that came before it
                x = product(dense.weight, x)
                x, own = batch_norm(x) if moments is None else (x, moments[depth])
                x = (x if moments is None else standardized(x, own)) + dense.bias[:, None]
                used.append(own)
            else:
                x = dense(x, None)
            x = activations[f"dense.{depth}"] = activate(x, self.layer_norm, self.activation)
        return TowerOutput(self.head(x, None).T, activations, used)
