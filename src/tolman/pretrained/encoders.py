"""Where a frozen encoder comes from: a saved agent, a predictor, a ResNet or the user's module."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax

from tolman.errors import SettingError
from tolman.experience import Field
from tolman.networks.encoder import UserNetwork
from tolman.networks.frames import Frames
from tolman.networks.transforms import EncoderInput, EncoderSpec
from tolman.paths import user_path
from tolman.pretrained.weights import read_resnet
from tolman.settings.schema import Settings
from tolman.settings.values import validate
from tolman.spaces.actions import Actions
from tolman.spaces.descriptions import rebuild_spaces
from tolman.spaces.layout import Layout
from tolman.storage import weights
from tolman.storage.checkpoint import MANIFEST, read_manifest, read_tensors, restoring
from tolman.storage.migrations import upgraded_settings
from tolman.storage.run_folder import RunFolder

_FRAME_SETTINGS = {"stacked", "grey", "crop", "frame_size", "channels", "resnet_grid"}
_ENCODER_ARRAY = re.compile(r"(learner\.models\.\w+\.weights\.)encoder\.")


def describe(spec: EncoderSpec, file: str) -> dict[str, Any]:
    """For a manifest. `file` holds its arrays."""
    return {
        "settings": spec.settings.model_dump(),
        "ports": [each._asdict() for each in spec.takes],
        "predictor_size": spec.predictor_size,
        "file": file,
    }


def rebuild(folder: Path, record: Mapping[str, Any], custom: UserNetwork | None) -> EncoderSpec:
    inputs = tuple(
        EncoderInput(each["name"], each["kind"], tuple(each["shape"]), tuple(each["categories"]))
        for each in record["ports"]
    )
    settings = validate(Settings, upgraded_settings(record["settings"]))
    tensors = read_tensors(folder, record["file"])
    return EncoderSpec(settings, inputs, tensors, custom, record["predictor_size"])


def from_settings(settings: Settings) -> EncoderSpec | None:
    """The encoder that `predictor` or `encoder` names, if that is one of Tolman's own folders."""
    if settings.predictor:
        path = user_path(settings.predictor)
        with restoring(path):
            return rebuild(path, read_manifest(path, "predictor")["encoder"], None)
    folder = RunFolder(settings.encoder)
    is_ours = any((path / MANIFEST).is_file() for path in (folder.path, folder.last))
    if settings.encoder in ("", "custom") or not is_ours:
        return None
    return of_agent(folder.checkpoint(best=False))


def of_agent(folder: Path) -> EncoderSpec:
    """A saved agent's frozen encoder; else its convolutions; else its dense layers."""
    with restoring(folder):
        return _encoder_in(folder, read_manifest(folder, None))


def _encoder_in(folder: Path, manifest: Mapping[str, Any]) -> EncoderSpec:
    is_frozen = manifest["encoder"] is not None
    stored = upgraded_settings((manifest["encoder"] if is_frozen else manifest)["settings"])
    if stored["network"] == "custom" or manifest.get("members"):
        kind = "a team's" if manifest.get("members") else "your own, which a file cannot hold"
        raise SettingError(f"The network of {folder} is {kind}, so it cannot be an encoder.")
    if is_frozen:
        return replace(rebuild(folder, manifest["encoder"], None), predictor_size=0)
    state = read_tensors(folder, manifest["state"])
    first = min((found[1] for found in map(_ENCODER_ARRAY.match, state) if found), default="")
    tensors = {name.removeprefix(first).removeprefix("learner."): a for name, a in state.items()}
    spaces = rebuild_spaces(manifest)
    layout = Layout(spaces[0], Actions.of(spaces[1]), max_entities=stored.get("max_entities", 0))
    has_pictures = layout.has_pictures(categorical_grids=stored["categorical_grids"])
    dense = 0 if has_pictures and stored["network"] != "mlp" else len(stored["hidden"])
    hidden = [len(tensors[f"encoder.dense.{depth}.bias"]) for depth in range(dense)]
    shared = {name: value for name, value in stored.items() if name in Settings.model_fields}
    settings = validate(Settings, shared | {"hidden": hidden, "recurrent": False})
    return EncoderSpec(
        settings, tuple(map(EncoderInput.of, jax.tree.leaves(layout.fields))), tensors
    )


def pictures(layout: Layout, settings: Settings) -> list[Field]:
    """What a ResNet or the user's encoder takes: the colour images, or else those of bytes."""
    images = [each for each in jax.tree.leaves(layout.fields) if each.kind == "image"]
    in_colour = settings.model_copy(update={"grey": False})
    coloured = [each for each in images if Frames(each, in_colour).shape[-1] == 3]
    return coloured or [each for each in images if each.dtype == "uint8"]


def from_module(layout: Layout, settings: Settings, custom: UserNetwork | None) -> EncoderSpec:
    """Of the user's module, or of the ResNet that `encoder` names."""
    taken = pictures(layout, settings)
    values = settings.model_dump(include=_FRAME_SETTINGS) | {"hidden": ()}
    if custom is not None:
        inputs = tuple(map(EncoderInput.of, taken or jax.tree.leaves(layout.fields)))
        return EncoderSpec(validate(Settings, values | {"network": "custom"}), inputs, None, custom)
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
    return EncoderSpec(validate(Settings, values), tuple(map(EncoderInput.of, taken)), tensors)
