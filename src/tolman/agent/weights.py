"""An agent's trained arrays, by name."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tolman.agent.runtime import Runtime
from tolman.errors import UsageError, suggestion
from tolman.networks.model import TrainState
from tolman.stored_names import by_name


def get_weights(runtime: Runtime) -> dict[str, np.ndarray]:
    return _views(runtime, runtime.get_state(), "weights")


def set_weights(runtime: Runtime, given: Mapping[str, Any]) -> None:
    if not isinstance(given, Mapping):
        raise UsageError(f"`set_weights` takes a dict, as `get_weights` gives, not {given!r:.100}.")
    state = runtime.get_state()
    online, target = (_views(runtime, state, copy) for copy in ("weights", "target"))
    for name, value in given.items():
        if name not in online:
            raise UsageError(f"The agent has no weights {name!r}.{suggestion(str(name), online)}")
        array, shape = np.asarray(value), online[name].shape
        if array.shape != shape or array.dtype.kind not in "iuf" or not np.isfinite(array).all():
            raise UsageError(
                f"{name} takes finite numbers of shape {shape}, not {array.dtype}{array.shape}."
            )
        online[name][...] = target.get(name, online[name])[...] = array
    runtime.set_state(state)


def _views(runtime: Runtime, state: TrainState, copy: str) -> dict[str, np.ndarray]:
    packed = {name: getattr(own, copy) for name, own in state.models.items()}
    models = runtime.core.models
    return by_name(
        {name: each and models[name].packing.unpack(each) for name, each in packed.items()}
    )
