"""Maps encoded observations to one vector of features."""

import math
from collections.abc import Callable
from itertools import chain
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.errors import SettingError
from tolman.experience import ActionSpec, AnyArray, Context
from tolman.maths import randomness
from tolman.maths.trees import in_32_bits
from tolman.networks.conv_lstm import ConvLSTM
from tolman.networks.convolution import Conv
from tolman.networks.elementwise import Elementwise
from tolman.networks.embedding import WIDTH, Embedding
from tolman.networks.impala import Impala, stages_for
from tolman.networks.layers import Dense, Init, activate, scatter_bias
from tolman.networks.preprocessing import Preprocessor
from tolman.networks.recurrent import LSTM, communicate
from tolman.networks.resnet import BLOCKS, ResNet
from tolman.settings.schema import Activation, Settings
from tolman.stored_names import stored_as

UserNetwork = Callable[[Any], Any]
Activations = dict[str, Array]
ImageNet = ResNet | Impala | ConvLSTM


class Features(NamedTuple):
    x: Array  # [width, B]
    carries: Array | None  # [T, N, K] after each step, where B = T × N; None without an LSTM
    activations: Activations  # each layer's [units, ..., B]

    @property
    def output(self) -> Array:
        """[B, width]."""
        return self.x.T


@stored_as("custom", "image_nets", "convs", "dense", "core", "after_core")
class Encoder(eqx.Module):
    """Convolutions and embeddings, or the user's network on everything; dense layers; an LSTM."""

    custom: UserNetwork | None
    field_nets: list[ImageNet | Embedding | Elementwise | None]  # for each, before its convolutions
    convs: list[list[Conv]]
    dense: list[Dense]
    lstm: LSTM | None
    after_lstm: list[Dense]
    rounds: int = eqx.field(static=True)
    normalized: bool = eqx.field(static=True)
    activation: Activation = eqx.field(static=True)
    plain_fields: tuple[int, ...] = eqx.field(static=True)
    nesting: Any = eqx.field(static=True)
    width: int = eqx.field(static=True)

    def __init__(
        self,
        preprocessor: Preprocessor,
        settings: Settings,
        custom: UserNetwork | None,
        rng: np.random.Generator,
        *,
        noisy: bool = False,
        joined: int = 0,
        rounds: int = 0,
    ) -> None:
        """`joined` more inputs, such as a critic's action, enter at the first dense layer.

        The `rounds` dense layers after that one also hear the rest of the team.
        """
        custom = in_32_bits(custom)
        self.custom, self.nesting, self.rounds = custom, preprocessor.nesting, rounds
        self.field_nets, self.convs, self.dense, self.lstm, self.after_lstm = [], [], [], None, []
        shapes = preprocessor.shapes()
        widths, self.plain_fields = [], preprocessor.plain
        context = sum(math.prod(shapes[field]) for field in self.plain_fields)
        for field, (shape, frames) in enumerate(
            zip(shapes, preprocessor.frame_counts, strict=True)
        ):
            net: ImageNet | Embedding | Elementwise | None
            net, layers, shape = _for_field(shape, frames, settings, rng)
            if categories := preprocessor.embedded.get(field):
                net, shape = Embedding(categories, settings.history, rng), (*shape, WIDTH)
            if field in preprocessor.elementwise:
                net = Elementwise(shape, context, preprocessor.elementwise[field], rng)
                shape = (net.width,)
            self.field_nets.append(net)
            self.convs.append(layers)
            widths.append(math.prod(shape))
        if custom is not None:
            own = self.nesting.num_leaves
            widths[:own] = [_output_width(custom, self.nesting, shapes[:own])]
        width, init = sum(widths), Init(settings.dense_init, settings.init)

        def stack(layers: list[Dense], width: int, sizes: tuple[int, ...], rounds: int = 0) -> int:
            for depth, outputs in enumerate(sizes):
                width *= 2 if 0 < depth <= rounds else 1
                layers.append(Dense(width, outputs, init, noisy, rng))
                width = outputs
            return width

        hidden = settings.hidden
        hidden += (hidden[-1:] or (width,)) * (rounds + 1 - len(hidden)) if rounds else ()
        width = stack(self.dense, width + joined, hidden, rounds)
        if settings.recurrent:
            seen = preprocessor.action_spec if settings.lstm_sees_action else ActionSpec()
            self.lstm = LSTM(width, settings.lstm_size or width, seen, rng)
            width = self.lstm.width + width * bool(settings.after_lstm)
            width = stack(self.after_lstm, width, settings.after_lstm)
        self.normalized, self.activation = settings.layer_norm, settings.activation
        if self.normalized:
            every: list[Dense | Conv] = [*self.dense, *chain(*self.convs), *self.after_lstm]
            for layer in every:
                scatter_bias(layer.weight, layer.bias, rng)
        self.width = width

    @property
    def carry_size(self) -> int:
        return 0 if self.lstm is None else 2 * self.lstm.width

    def __call__(
        self,
        fields: list[Array],
        context: Context | None = None,
        key: AnyArray | None = None,
        joined: AnyArray | None = None,
    ) -> Features:
        """`fields` and `joined` are [B, ...]. A key turns noisy weights on."""
        activations, batch = {}, len(fields[0])
        parts, own = [], 0 if self.custom is None else self.nesting.num_leaves
        if self.custom is not None:
            x = jax.vmap(self.custom, out_axes=-1)(jax.tree.unflatten(self.nesting, fields[:own]))
            activations["custom"] = x.reshape(-1, batch)
            parts.append(activations["custom"])
        for field, x in enumerate(fields[own:], own):
            net, layers = self.field_nets[field], self.convs[field]
            if isinstance(net, Elementwise):
                plain = [fields[each].reshape(batch, -1).T for each in self.plain_fields]
                parts.append(net(x, jnp.concatenate(plain) if plain else None))
                continue
            is_flattened = not (layers or isinstance(net, ImageNet))
            x = jnp.moveaxis(x, 0, -1) if is_flattened else x.transpose(3, 1, 2, 0)
            if net is not None:
                x = activations[f"image_nets.{field}"] = net(x)
            for depth, conv in enumerate(layers):
                x = activations[f"convs.{field}.{depth}"] = self._activate(conv(x))
            parts.append(x.reshape(-1, batch))
        x, alive = jnp.concatenate(parts), None if context is None else context.alive

        def through(name: str, layers: list[Dense], x: Array, earlier: int) -> Array:
            for depth, dense in enumerate(layers):
                if alive is not None and layers is self.dense and 0 < depth <= self.rounds:
                    x = jnp.concatenate([x, communicate(x, alive)])
                x = dense(x, None if key is None else randomness.fold(key, earlier + depth))
                x = activations[f"{name}.{depth}"] = self._activate(x)
            return x

        x = through("dense", self.dense, x if joined is None else jnp.concatenate([x, joined.T]), 0)
        if self.lstm is None:
            return Features(x, None, activations)
        assert context is not None
        remembered, carries = self.lstm(x, context)
        activations["core"] = remembered
        x = jnp.concatenate([remembered, x]) if self.after_lstm else remembered
        x = through("after_core", self.after_lstm, x, len(self.dense))
        return Features(x, carries, activations)

    def _activate(self, x: Array) -> Array:
        return activate(x, self.normalized, self.activation)


def _for_field(
    shape: tuple[int, ...], frames: int, settings: Settings, rng: np.random.Generator
) -> tuple[ImageNet | None, list[Conv], tuple[int, ...]]:
    """The layers for a field of so many `frames` (0 if it is no image), and what they give."""
    if not frames or settings.network in ("mlp", "custom"):
        return None, [], shape
    if settings.network in BLOCKS:
        resnet = ResNet(shape[-1], settings, rng)
        return resnet, [], resnet.output_shape(shape[:2])
    init = Init(settings.conv_init, settings.init)
    if settings.network == "impala":
        stages = settings.convs or stages_for(shape[:2])
        impala = Impala(shape[-1], stages, init, settings.layer_norm, rng)
        return impala, [], impala.output_shape(shape[:2])
    convs, lstm, layers = list(settings.convs or _convs_for(shape)), None, []
    if settings.network == "convlstm":
        lstm = ConvLSTM(shape[-1], frames, convs.pop(0), init, rng)
        shape = lstm.output_shape(shape[:2])
    for conv in convs:
        layers.append(Conv(shape[-1], conv, init, rng))
        shape = (*layers[-1].output_size(shape[:2]), conv[0])
    return lstm, layers, shape


def _convs_for(shape: tuple[int, ...]) -> list[tuple[int, int, int]]:
    """Strides large enough to end with at most about 10×10 positions."""
    side = max(shape[:2])
    if side <= 12:
        return [(16, 3, 1)]
    if side <= 24:
        return [(16, 4, 2)]
    stride = max(2, round(side / 14))
    return [(16, 2 * stride, stride), (32, 3, 2)]


def _output_width(custom: UserNetwork, nesting: Any, shapes: list[tuple[int, ...]]) -> int:
    fields = [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes]
    try:
        output = jax.eval_shape(lambda x: custom(x), jax.tree.unflatten(nesting, fields))
        return math.prod(output.shape)
    except Exception as error:
        given = jax.tree.unflatten(nesting, [f"float32{list(shape)}" for shape in shapes])
        raise SettingError(
            f"Your network must map one observation, {given}, to one array of features, but it "
            f"failed with {type(error).__name__}: {error}"
        ) from error
