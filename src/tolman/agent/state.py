"""An agent's arrays, but for its replay, as one tree whose paths are their stable names."""

from collections.abc import Callable
from typing import Any

import jax

from tolman.agent.loops import Loops
from tolman.maths.packing import Packed


def get_state(loops: Loops) -> dict[str, Any]:
    """Each packed copy of the weights is a network again."""
    learner = loops.engine.get_learner()
    for name, network in loops.engine.system.algorithm.networks.items():
        learner.models[name] = _convert(learner.models[name], Packed, network.packing.unpack)
    return {
        "learner": learner,
        "recorder": None if loops.recorder is None else loops.recorder.get_state(),
        "players": {count: player.get_state() for count, player in loops.players.items()},
        "resetting": loops.resetting,
        "finals": loops.finals,
    }


def set_state(loops: Loops, state: dict[str, Any]) -> None:
    learner = state["learner"]
    for name, network in loops.engine.system.algorithm.networks.items():
        kind = type(network.example)
        learner.models[name] = _convert(learner.models[name], kind, network.packing.pack)
    loops.engine.set_learner(learner)
    loops.resetting, loops.finals = state["resetting"].copy(), state["finals"].copy()
    for count, player in loops.players.items():
        player.set_state(state["players"][count])
    if loops.recorder is not None:
        loops.recorder.set_state(state["recorder"])


def _convert(tree: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    def is_kind(node: Any) -> bool:
        return isinstance(node, kind)

    return jax.tree.map(lambda node: change(node) if is_kind(node) else node, tree, is_leaf=is_kind)
