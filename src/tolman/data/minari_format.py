"""Reads and writes Minari's data sets."""

import sys
import warnings
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from tolman.data.logs import Logs, check_finite, check_fits_memory
from tolman.errors import DataError, StorageError
from tolman.maths.trees import bytes_of, take
from tolman.spaces.descriptions import Spaces
from tolman.spaces.leaves import MASK_KEY


def minari() -> Any:
    try:
        import_module("h5py")
        return import_module("minari")
    except ImportError as error:
        raise DataError(f"That needs Minari: pip install 'tolman[minari]' ({error}).") from None


def folder_of(dataset_id: str) -> Path:
    return Path(minari().storage.get_dataset_path(dataset_id))


def open_folder(folder: Path) -> Any:
    """Minari would import the environment that a data set names, if that stated no spaces."""
    package, inner = minari(), folder / "data" if (folder / "data").is_dir() else folder
    try:
        stated = package.dataset.minari_storage.MinariStorage.read_raw_metadata(inner)
        if not {"observation_space", "action_space"} <= stated.keys():
            raise ValueError("it does not state its spaces. Open it yourself, and pass the object")
        return package.MinariDataset(inner)
    except (OSError, ValueError, LookupError, AssertionError, ImportError) as error:
        raise DataError(f"{folder} cannot be read as a Minari data set: {error}.") from None


def from_dataset(dataset: Any) -> Logs:
    episodes: list[Logs] = []
    shown = tqdm(
        dataset, "Reading", len(dataset), False, sys.stderr, unit=" episodes", delay=1, disable=None
    )
    try:
        for episode in (each for each in shown if len(each.rewards)):
            episodes.append(new := _from_episode(episode))
            if len(episodes) == 1:
                size = bytes_of(new)
                check_fits_memory(size * dataset.total_steps // len(new.ended))
    except (OSError, LookupError) as error:
        raise DataError(f"The Minari data set is damaged: {error}.") from None
    if not episodes:
        raise DataError("The data has no rows.")
    if any(episode.masks is None for episode in episodes):
        episodes = [episode._replace(masks=None) for episode in episodes]
    logs: Logs = jax.tree.map(lambda *parts: np.concatenate(parts), *episodes)
    for name in ("observations", "actions", "rewards", "final_observations"):
        for leaf in jax.tree.leaves(getattr(logs, name)):
            check_finite(name, leaf)
    return logs._replace(spaces=(dataset.observation_space, dataset.action_space))


def _from_episode(episode: Any) -> Logs:
    seen, actions = jax.tree.map(
        np.asarray, (episode.observations, episode.actions), is_leaf=lambda x: isinstance(x, list)
    )
    count, masks = len(episode.rewards), (episode.infos or {}).get(MASK_KEY)
    ended = np.arange(count) == count - 1
    outcome = np.asarray(episode.rewards, np.float32), ended & bool(episode.terminations[-1]), ended
    now, masks = take((seen, masks), slice(count))
    return Logs(now, actions, *outcome, take(seen, slice(count, None)), masks)


def check_unused(dataset_id: str) -> None:
    try:
        minari().dataset.minari_dataset.parse_dataset_id(dataset_id)
    except (ValueError, TypeError):
        raise DataError(f"A Minari id is like cartpole/expert-v0, not {dataset_id!r}.") from None
    if (folder := folder_of(dataset_id)).exists():
        raise StorageError(
            f"The data set {dataset_id} is there already, in {folder}. Give another id."
        )


def check_spaces(spaces: Spaces) -> None:
    for space in spaces:
        try:
            minari().serialization.serialize_space(space)
        except NotImplementedError:
            raise DataError(f"Minari cannot store {space}.") from None


def write(
    dataset_id: str, episodes: Iterable[dict[str, Any]], spaces: Spaces, env_spec: Any
) -> Any:
    """Each of `episodes` has the fields of Minari's `EpisodeBuffer`. Images lose nothing."""
    package = minari()
    buffers = [package.data_collector.EpisodeBuffer(**episode) for episode in episodes]
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of authors and links
        return package.create_dataset_from_buffers(
            dataset_id,
            buffers,
            env=env_spec,
            observation_space=spaces[0],
            action_space=spaces[1],
            jpeg_encoding=False,
        )
