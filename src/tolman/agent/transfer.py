"""Weights from elsewhere: frozen encoders, and networks that start pretrained."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from tolman.envs.actions import Actions
from tolman.envs.descriptions import rebuild
from tolman.envs.layout import Layout
from tolman.errors import SettingError, StorageError
from tolman.experience import Field, Tensor
from tolman.maths.trees import MisfitError, by_name, from_names
from tolman.networks import resnet
from tolman.networks.encoder import UserNetwork
from tolman.networks.frames import Frames
from tolman.networks.front import FrontPlan, Port
from tolman.networks.q_network import QNetwork
from tolman.settings.schema import Settings
from tolman.settings.values import validate
from tolman.storage import weights
from tolman.storage.checkpoint import MANIFEST, read_manifest, read_tensors, restoring
from tolman.storage.run_folder import RunFolder

_FRAME_SETTINGS = {"stacked", "grey", "crop", "frame_size", "channels", "resnet_grid"}
_OF_THE_ENCODER = re.compile(r"learner\.(?:models\.(?:q|policy|actor)\.weights\.)?")


def describe_front(plan: FrontPlan, file: str) -> dict[str, Any]:
    """For a manifest. `file` holds its arrays."""
    return {
        "settings": plan.settings.model_dump(),
        "ports": [port._asdict() for port in plan.ports],
        "predictor_size": plan.predictor_size,
        "file": file,
    }


def rebuild_front(folder: Path, record: Mapping[str, Any], custom: UserNetwork | None) -> FrontPlan:
    ports = tuple(
        Port(port["name"], port["kind"], tuple(port["shape"]), tuple(port["categories"]))
        for port in record["ports"]
    )
    settings, tensors = validate(Settings, record["settings"]), read_tensors(folder, record["file"])
    return FrontPlan(settings, ports, tensors, custom, record["predictor_size"])


def stored_front(settings: Settings) -> FrontPlan | None:
    """The front that `predictor` or `encoder` names, if that is one of Tolman's own folders."""
    if settings.predictor:
        path = Path(settings.predictor).expanduser()
        with restoring(path):
            return rebuild_front(path, read_manifest(path, "predictor")["encoder"], None)
    folder = RunFolder(settings.encoder)
    is_ours = any((path / MANIFEST).is_file() for path in (folder.path, folder.last))
    if settings.encoder in ("", "custom") or not is_ours:
        return None
    with restoring(folder.path):
        return front_of(folder.checkpoint(best=False))


def front_of(folder: Path) -> FrontPlan:
    """A saved agent's frozen encoder; else its convolutions; else its dense layers."""
    manifest = read_manifest(folder, None)
    is_frozen = manifest["encoder"] is not None
    stored = (manifest["encoder"] if is_frozen else manifest)["settings"]
    if stored["network"] == "custom" or manifest.get("members"):
        kind = "a team's" if manifest.get("members") else "your own, which a file cannot hold"
        raise SettingError(f"The network of {folder} is {kind}, so it cannot be an encoder.")
    if is_frozen:
        return replace(rebuild_front(folder, manifest["encoder"], None), predictor_size=0)
    state = read_tensors(folder, manifest["state"])
    tensors = {_OF_THE_ENCODER.sub("", name, 1): array for name, array in state.items()}
    spaces = rebuild(manifest["observation_space"]), rebuild(manifest["action_space"])
    layout = Layout(spaces[0], Actions.of(spaces[1]))
    dense = 0 if layout.has_images and stored["network"] != "mlp" else len(stored["hidden"])
    hidden = [len(tensors[f"encoder.dense.{depth}.bias"]) for depth in range(dense)]
    shared = {name: value for name, value in stored.items() if name in Settings.model_fields}
    settings = validate(Settings, shared | {"hidden": hidden, "recurrent": False})
    return FrontPlan(settings, tuple(map(Port.of, jax.tree.leaves(layout.fields))), tensors)


def pictures(layout: Layout, settings: Settings) -> list[Field]:
    """What a ResNet or the user's encoder takes: the colour images, or else those of bytes."""
    images = [each for each in jax.tree.leaves(layout.fields) if each.kind == "image"]
    in_colour = settings.model_copy(update={"grey": False})
    coloured = [each for each in images if Frames(each, in_colour).shape[-1] == 3]
    return coloured or [each for each in images if each.dtype == "uint8"]


def new_front(layout: Layout, settings: Settings, custom: UserNetwork | None) -> FrontPlan:
    """Of the user's module, or of the ResNet that `encoder` names."""
    taken = pictures(layout, settings)
    values = settings.model_dump(include=_FRAME_SETTINGS) | {"hidden": ()}
    if custom is not None:
        ports = tuple(map(Port.of, taken or jax.tree.leaves(layout.fields)))
        return FrontPlan(validate(Settings, values | {"network": "custom"}), ports, None, custom)
    if weights.holds_npy_layers(settings.encoder):
        raise SettingError(
            f"{settings.encoder} holds .npy files. Make an agent of them by `tolman import-npy`, "
            "and give its folder as the encoder."
        )
    network, arrays = read_resnet(settings.encoder)
    if not taken:
        raise SettingError(f"encoder={settings.encoder} takes pictures; {layout.space} has none.")
    tensors = {
        f"encoder.image_nets.{index}.{name}": array
        for index in range(len(taken))
        for name, array in arrays.items()
    }
    values |= {"network": network, "pretrained": settings.encoder}
    return FrontPlan(validate(Settings, values), tuple(map(Port.of, taken)), tensors)


def read_resnet(source: str) -> tuple[str, dict[str, Tensor]]:
    return resnet.from_timm(weights.read_safetensors(source), source)


def with_its_network(settings: Settings) -> Settings:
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
    if changed or not isinstance(network, QNetwork) or network.dueling or network.atoms > 1:
        raise SettingError(
            ".npy layers fit a plain Q-network, without normalisation, dueling or an LSTM. Use a "
            "classic preset, such as dqn-nature."
        )
    files = weights.read_npy_layers(settings.pretrained)
    convs = [conv for field in network.encoder.convs for conv in field]
    layers: list[Any] = [*convs, *network.encoder.dense, network.head]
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
