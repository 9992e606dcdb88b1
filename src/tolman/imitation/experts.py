"""Makes a run folder of a Q-network that was saved as `.npy` layers."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tolman.agent import saving
from tolman.agent.blueprint import for_source
from tolman.agent.engine import Engine
from tolman.agent.loops import Loops
from tolman.envs.source import Source
from tolman.errors import StorageError
from tolman.storage.files import write_atomically
from tolman.storage.run_folder import Progress, RunFolder
from tolman.storage.weights import holds_npy_layers
from tolman.training.runs import config_of


def import_npy(
    layers: Path,
    env: str,
    out: Path,
    preset: str,
    env_args: Mapping[str, Any],
    settings: Mapping[str, Any],
) -> None:
    """The run has taken no step, so it needs no room for a replay until it is resumed."""
    if not holds_npy_layers(str(layers)):
        raise StorageError(f"{layers} is not a folder with l1_W.npy, l1_b.npy and so on.")
    folder = RunFolder(out).anchored()
    folder.check_unused()
    with Source(env, env_args) as source:
        blueprint = for_source(source, preset, None, 0, {**settings, "pretrained": layers})
        config = config_of(blueprint, source, blueprint.budget, 0)
    loops = Loops(Engine(blueprint))
    loops.engine.pretrain()
    loops.learning = False
    with folder.locked():
        saving.save(loops, folder.last, replay=False, run=Progress())
        write_atomically(folder.config, config.to_toml().encode())
