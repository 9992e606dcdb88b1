"""Starts a network from weights that others have saved."""

from typing import Any

import jax
import numpy as np

from tolman.errors import SettingError, StorageError
from tolman.networks import resnet
from tolman.settings.regimes import AgentSettings
from tolman.settings.schema import Settings
from tolman.storage import weights
from tolman.stored_names import MisfitError, by_name, from_names


def read_resnet(source: str) -> tuple[str, dict[str, np.ndarray]]:
    return resnet.from_timm(weights.read_safetensors(source), source)


def with_its_network(settings: AgentSettings) -> AgentSettings:
    """With the ResNet that `pretrained` holds, if it is one."""
    if weights.holds_npy_layers(settings.pretrained):
        return settings
    return settings.model_copy(update={"network": read_resnet(settings.pretrained)[0]})


def pretrain(network: Any, settings: Settings) -> None:
    """Writes the weights that `pretrained` names into a network's NumPy arrays."""
    if weights.holds_npy_layers(settings.pretrained):
        _write_layers(network, settings)
        return
    name, tensors = read_resnet(settings.pretrained)
    parts = jax.tree.leaves(network, is_leaf=lambda node: isinstance(node, resnet.ResNet))
    found = [part for part in parts if isinstance(part, resnet.ResNet)]
    if name != settings.network or not found:
        raise SettingError(f"{settings.pretrained} is a {name}: it needs images, network={name}.")
    for part in found:
        try:
            from_names(part, tensors)
        except MisfitError as error:
            raise SettingError(f"{settings.pretrained} is no plain {name}: {error}.") from None
        for key, array in by_name(part).items():
            array[...] = tensors[key]


def _write_layers(network: Any, settings: Settings) -> None:
    changed = settings.normalize or settings.layer_norm or settings.recurrent
    if changed or not (layers := getattr(network, "plain_layers", None)):
        raise SettingError(
            ".npy layers fit a plain Q-network, without normalisation, dueling or an LSTM. Use a "
            "classic preset, such as dqn-nature."
        )
    files = weights.read_npy_layers(settings.pretrained)
    if len(files) != 2 * len(layers):
        raise StorageError(
            f"{settings.pretrained} has {len(files) // 2} layers and this network has "
            f"{len(layers)}. Set `convs` and `hidden` to match, or choose another preset."
        )
    arrays = [array for layer in layers for array in (layer.weight, layer.bias)]
    for (path, given), array in zip(files.items(), arrays, strict=True):
        if given.shape != array.shape:
            is_last = path.name.startswith("q_value")
            fix = "`actions`" if is_last else "`convs`, `hidden`, `history`, `grey` or `frame_size`"
            raise StorageError(
                f"{path} has shape {list(given.shape)}, where this network needs "
                f"{list(array.shape)}. Set {fix} to match."
            )
        np.copyto(array, given)
