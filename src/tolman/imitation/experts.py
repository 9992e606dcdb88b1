"""Makes a run folder of a Q-network that was saved as `.npy` layers."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tolman.agent import checkpoints
from tolman.agent.choosing import for_env
from tolman.agent.collectors import Collectors
from tolman.agent.runtime import Runtime
from tolman.envs.factory import EnvFactory
from tolman.errors import StorageError
from tolman.storage.files import write_atomically
from tolman.storage.run_folder import Progress, RunFolder
from tolman.storage.weights import holds_npy_layers
from tolman.training.starting import config_of


def import_npy(
    layers: Path,
    env: str,
    out: Path,
    preset: str,
    env_args: Mapping[str, Any],
    settings: Mapping[str, Any],
) -> None:
    """The run has taken no step, so it needs no room for a replay buffer until it is resumed."""
    if not holds_npy_layers(str(layers)):
        raise StorageError(f"{layers} is not a folder with l1_W.npy, l1_b.npy and so on.")
    folder = RunFolder(out).anchored()
    folder.check_unused()
    with EnvFactory(env, env_args) as factory:
        spec = for_env(factory, preset, None, 0, {**settings, "pretrained": layers})
        config = config_of(spec, factory, spec.budget, 0)
    collectors = Collectors(Runtime.fresh(spec, trains=False))
    collectors.learning = False
    with folder.locked():
        checkpoints.save(collectors, folder.last, replay=False, run=Progress())
        write_atomically(folder.config, config.to_toml().encode())
