"""Brings checkpoints of earlier formats up to the present one."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tolman.storage.checkpoint import read_tensors

Arrays = dict[str, np.ndarray]


def upgraded(manifest: dict[str, Any]) -> dict[str, Any]:
    """An agent's manifest, with settings under which it trains on as it did."""
    return manifest | {"settings": upgraded_settings(manifest["settings"])}


def upgraded_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Complete settings. Where an older one is among them, a newer one that is not was so."""
    earlier = (
        ("resnet_grid", "embed_above", 0),
        ("resnet_grid", "motion", 0),
        ("resnet_grid", "categorical_grids", False),
        ("resnet_grid", "goal_difference", False),
        ("resnet_grid", "groups", "none"),
        ("priority_exponent", "hindsight", False),
        ("bounding", "noise_cuts", False),
        ("gae_lambda", "n_step_returns", True),
        ("gae_lambda", "max_kl", 0),
    )
    return {new: value for old, new, value in earlier if old in settings} | settings


def is_listing_of_format_1(settings: Mapping[str, Any]) -> bool:
    """Whether 0.1.0's `tolman presets NAME` printed them, which left no other mark."""
    return {"resnet_grid", "lstm_sees_action"} <= settings.keys() and "activation" not in settings


def read_arrays(folder: Path, manifest: Mapping[str, Any], name: str) -> Arrays:
    """One file of the checkpoint, as the present format would hold it."""
    arrays = read_tensors(folder, name)
    return _from_format_1(arrays, manifest) if manifest["format_version"] == 1 else arrays


def _from_format_1(old: Arrays, manifest: Mapping[str, Any]) -> Arrays:
    new = {}
    for name, array in old.items():
        last = "" if name.startswith("learner.") else name.rpartition(".")[2]
        if last == "action":  # it was one array, of either kind
            name += ".continuous" if array.dtype.kind == "f" else ".discrete"
        elif name == "finals":  # checksums of final observations, or -1 for none
            name, array = "has_final", array != -1
        elif last == "explored" and manifest.get("algorithm") == "policy_gradient":
            # Rollouts had no log-probabilities. NaN says that a step's is not known.
            unknown = np.full(array.shape, np.nan, np.float32)
            new[name.removesuffix(last) + "log_probability"] = unknown
        new[name] = array
    return new
