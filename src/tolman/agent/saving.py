"""Saves an agent's whole state under stable names, and restores it."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from tolman.agent import transfer
from tolman.agent.blueprint import Blueprint
from tolman.agent.driver import diverged
from tolman.agent.engine import Engine
from tolman.agent.loops import Loops
from tolman.envs.descriptions import describe, describe_team, rebuild, rebuild_team
from tolman.errors import SettingError, SpaceError, StorageError
from tolman.experience import Row, Tensor
from tolman.maths.packing import Packed
from tolman.maths.trees import MisfitError, by_name, from_names
from tolman.memory import pieces
from tolman.networks.encoder import UserNetwork
from tolman.settings.families import FAMILIES
from tolman.settings.values import validate
from tolman.storage.checkpoint import CheckpointWriter, read_manifest, read_tensors, restoring


def save(loops: Loops, folder: Path, *, replay: bool, run: Mapping[str, Any] | None = None) -> None:
    """`run` is the trainer's own progress, which must be replaced together with the agent."""
    engine, blueprint = loops.engine, loops.engine.blueprint
    state = _state(loops)
    weights = jax.tree.leaves([model.weights for model in state["learner"].models.values()])
    if not all(np.isfinite(weight).all() for weight in weights):
        raise diverged(engine.clock.steps)
    writer = CheckpointWriter(folder)
    spaces = blueprint.observation_space, blueprint.action_space
    manifest = {
        "preset": blueprint.preset,
        "algorithm": next(k for k, kind in FAMILIES.items() if type(blueprint.settings) is kind),
        "budget": blueprint.budget,
        "seed": blueprint.seed,
        "steps": engine.clock.steps,
        "next_round": engine.clock.next_round,
        "learning": loops.learning,
        "has_met_mask": engine.has_met_mask,
        "has_gap": loops.has_gap,
        "autoreset": loops.autoreset,
        "recorder": None if loops.recorder is None else loops.recorder.count,
        "players": list(loops.players),
        "observation_space": describe(blueprint.observation_space),
        "action_space": describe(blueprint.action_space),
        "atari": blueprint.atari,
        "members": None if blueprint.team is None else describe_team(blueprint.team, *spaces),
        "settings": blueprint.settings.model_dump(),
        "encoder": _save_front(engine, writer),
        "state": writer.add("state", by_name(state)),
        "replay": _save_replay(engine, writer) if replay else None,
        "run": run,
    }
    writer.commit("agent", manifest)


def load(
    folder: Path, *, replay: bool, network: UserNetwork | None, encoder: UserNetwork | None
) -> Loops:
    manifest = read_manifest(folder)
    with restoring(folder):
        for name, module in {"network": network, "encoder": encoder}.items():
            if (manifest["settings"][name] == "custom") != (module is not None):
                raise SettingError(
                    f"The {name} of {folder} is your own, which a file cannot hold. Pass the same "
                    f"kind of module again: tolman.load(path, {name}=...)."
                    if module is None
                    else f"{folder} has no {name} of your own, so `{name}` must be left out."
                )
        try:
            return _restore(folder, manifest, replay, network, encoder)
        except SpaceError as error:
            raise ValueError(error) from error


def _restore(
    folder: Path,
    manifest: dict[str, Any],
    replay: bool,
    network: UserNetwork | None,
    encoder: UserNetwork | None,
) -> Loops:
    settings = validate(FAMILIES[manifest["algorithm"]], manifest["settings"])
    spaces = rebuild(manifest["observation_space"]), rebuild(manifest["action_space"])
    fixed = {name: manifest[name] for name in ("preset", "budget", "seed", "atari")}
    team = None if manifest["members"] is None else rebuild_team(manifest["members"], *spaces)
    if manifest["encoder"] is not None:
        fixed["front"] = transfer.rebuild_front(folder, manifest["encoder"], encoder)
    engine = Engine(Blueprint(*spaces, settings=settings, network=network, team=team, **fixed))
    engine.clock.steps, engine.clock.next_round = manifest["steps"], manifest["next_round"]
    engine.has_met_mask = manifest["has_met_mask"]
    loops = Loops(engine)
    loops.learning, loops.has_gap = manifest["learning"], manifest["has_gap"]
    loops.autoreset = manifest["autoreset"]
    loops.players = {n: loops.new_driver(n, recording=False) for n in manifest["players"]}
    if manifest["recorder"] is not None:
        loops.recorder = loops.new_driver(manifest["recorder"], recording=True)

    state = _fill(_state(loops), read_tensors(folder, manifest["state"]), folder)
    engine.set_learner(_with_networks_packed(engine, state["learner"]))
    loops.resetting, loops.finals = state["resetting"].copy(), state["finals"].copy()
    for count, player in loops.players.items():
        player.set_state(state["players"][count])
    if loops.recorder is not None:
        loops.recorder.set_state(state["recorder"])

    if replay and manifest["replay"] is not None:
        _load_replay(engine, folder, manifest["replay"])
    elif manifest["recorder"] is not None or engine.clock.steps:
        if loops.has_gap or not loops.learning:  # its episodes are over, and have nowhere to go
            loops.recorder, loops.has_gap = None, True
        engine.clock.wait_for_warmup()
    return loops


def _state(loops: Loops) -> dict[str, Any]:
    """Everything but the replay, with each packed copy of the weights as a network again."""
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


def _with_networks_packed(engine: Engine, learner: Any) -> Any:
    for name, network in engine.system.algorithm.networks.items():
        kind = type(network.example)
        learner.models[name] = _convert(learner.models[name], kind, network.packing.pack)
    return learner


def _convert(tree: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    def is_kind(node: Any) -> bool:
        return isinstance(node, kind)

    return jax.tree.map(lambda node: change(node) if is_kind(node) else node, tree, is_leaf=is_kind)


def _save_front(engine: Engine, writer: CheckpointWriter) -> dict[str, Any] | None:
    if (plan := engine.blueprint.front) is None:
        return None
    if not writer.keep(engine.saved_frozen):
        engine.saved_frozen = writer.add("encoder", by_name(engine.frozen))
    return transfer.describe_front(plan, engine.saved_frozen)


def _save_replay(engine: Engine, writer: CheckpointWriter) -> dict[str, Any] | None:
    memory = engine.memory
    if memory is None:
        return None
    replay = engine.system.ring(memory.ledger.lanes)
    files = {}
    for span in pieces.spans(replay, memory.ledger):
        name = engine.saved_pieces.get(span)
        if name is None or not writer.keep(name):
            name = writer.add("replay", by_name(pieces.read(replay, memory, span[0])))
        files[span] = name
    engine.saved_pieces = files
    return {
        "lanes": replay.lanes,
        "ledger": writer.add("replay", by_name(jax.tree.map(np.array, memory.ledger))),
        "pieces": [
            {"start": slots.start, "stop": slots.stop, "writes": writes, "file": name}
            for (slots, writes), name in files.items()
        ],
    }


def _load_replay(engine: Engine, folder: Path, saved: dict[str, Any]) -> None:
    replay = engine.system.ring(saved["lanes"])
    files = {(range(p["start"], p["stop"]), p["writes"]): p["file"] for p in saved["pieces"]}

    def read() -> Iterator[tuple[int, Row]]:
        for (slots, _), name in files.items():
            blank = replay.packing.unpack(replay.packing.zeros(len(slots), replay.lanes))
            yield slots.start, _fill(blank, read_tensors(folder, name), folder)

    def make() -> Any:
        ledger = _fill(replay.empty_ledger(), read_tensors(folder, saved["ledger"]), folder)
        return pieces.assemble(replay, ledger, read())

    engine.install(replay, make)
    engine.saved_pieces = files


def _fill(template: Any, tensors: Mapping[str, Tensor], folder: Path) -> Any:
    try:
        return from_names(template, tensors)
    except MisfitError as error:
        cause = "does not fit this network" if ".custom." in str(error) else "is damaged"
        raise StorageError(f"{folder} {cause}: {error}.") from None
