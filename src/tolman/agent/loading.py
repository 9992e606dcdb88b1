"""Makes an agent of a checkpoint, which may be damaged or a stranger's."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from tolman.agent import fronts
from tolman.agent.blueprint import Blueprint
from tolman.agent.engine import Engine
from tolman.agent.loops import Loops
from tolman.agent.manifest import AgentManifest, SavedReplay
from tolman.agent.state import get_state, set_state
from tolman.envs.descriptions import rebuild_spaces, rebuild_team
from tolman.errors import SettingError, SpaceError, StorageError
from tolman.experience import Row, Tensor
from tolman.maths import randomness
from tolman.maths.trees import MisfitError, from_names
from tolman.memory import pieces
from tolman.networks.encoder import UserNetwork
from tolman.networks.ration import RationError
from tolman.settings.families import FAMILIES
from tolman.storage.checkpoint import DamageError, Stored, read_manifest, read_tensors, restoring


class ReplayDamageError(DamageError):
    """Only the replay is damaged."""


def load(
    folder: Path, *, replay: bool, network: UserNetwork | None, encoder: UserNetwork | None
) -> Loops:
    """A run in progress may replace the checkpoint while it is being read: then it starts over."""
    manifest = read_manifest(folder)
    while True:
        try:
            with restoring(folder):
                return _restore(folder, AgentManifest.of(manifest), replay, network, encoder)
        except DamageError:
            if manifest == (manifest := read_manifest(folder)):
                raise


def _restore(
    folder: Path,
    saved: AgentManifest,
    replay: bool,
    network: UserNetwork | None,
    encoder: UserNetwork | None,
) -> Loops:
    for name, module in {"network": network, "encoder": encoder}.items():
        if (saved.settings[name] == "custom") != (module is not None):
            raise SettingError(
                f"The {name} of {folder} is your own, which a file cannot hold. Pass the same "
                f"kind of module again: tolman.load(path, {name}=...)."
                if module is None
                else f"{folder} has no {name} of your own, so `{name}` must be left out."
            )
    tensors = read_tensors(folder, saved.state)
    try:
        loops = _blank(_blueprint(folder, saved, network, encoder), saved, tensors)
        set_state(loops, from_names(get_state(loops), tensors))
    except (MisfitError, RationError, SpaceError) as error:
        if network is None or isinstance(error, SpaceError):
            raise DamageError(f"{folder} is damaged: {str(error).rstrip('.')}.") from None
        raise StorageError(f"{folder} does not fit this network: {error}.") from None
    if replay and saved.replay is not None:
        _load_replay(loops.engine, folder, saved.replay)
    elif saved.recorder is not None or saved.steps:
        if loops.has_gap or not loops.learning:  # its episodes are over, and have nowhere to go
            loops.recorder, loops.has_gap = None, True
        loops.engine.clock.wait_for_warmup()
    return loops


def _blueprint(
    folder: Path, saved: AgentManifest, network: UserNetwork | None, encoder: UserNetwork | None
) -> Blueprint:
    spaces = rebuild_spaces(dict(saved))
    return Blueprint(
        *spaces,
        preset=saved.preset,
        budget=saved.budget,
        seed=saved.seed,
        settings=FAMILIES[saved.algorithm].model_validate(saved.settings),
        network=network,
        atari=None if saved.atari is None else saved.atari.model_dump(),
        team=None if saved.members is None else rebuild_team(saved.members, *spaces),
        front=fronts.rebuild_front(folder, saved.encoder, encoder) if saved.encoder else None,
    )


def _blank(blueprint: Blueprint, saved: AgentManifest, tensors: dict[str, Tensor]) -> Loops:
    """An agent of the saved one's shape. What `tensors` could not fill is refused unmade."""
    engine = Engine(blueprint, stored_bytes := _bytes_of(tensors))
    engine.clock.steps, engine.clock.next_round = saved.steps, saved.next_round
    engine.has_met_mask = saved.has_met_mask
    lanes = sum(saved.players) + (saved.recorder or 0)
    actor = engine.system.actor(1, randomness.make_key(0), exploring=False)._replace(key=None)
    if lanes * (engine.programs.arrival.nbytes + _bytes_of(actor)) > stored_bytes:
        raise MisfitError(f"it has no state for {lanes:,} open episodes")
    loops = Loops(engine)
    loops.learning, loops.has_gap, loops.autoreset = saved.learning, saved.has_gap, saved.autoreset
    loops.players = {count: loops.new_driver(count, recording=False) for count in saved.players}
    if saved.recorder is not None:
        loops.recorder = loops.new_driver(saved.recorder, recording=True)
    return loops


def _bytes_of(tree: Any) -> int:
    return sum(array.nbytes for array in jax.tree.leaves(tree))


def _load_replay(engine: Engine, folder: Path, saved: SavedReplay) -> None:
    replay, files = engine.system.ring(saved.lanes), {}

    def read() -> Iterator[tuple[int, Row]]:
        slots = range(0)
        for piece in saved.pieces:
            if not slots.stop == piece.start < piece.stop <= replay.length:
                raise ValueError("the pieces of its replay do not follow each other")
            slots = range(piece.start, piece.stop)
            blank = replay.packing.unpack(replay.packing.zeros(len(slots), replay.lanes))
            yield slots.start, from_names(blank, read_tensors(folder, piece.file))
            files[slots, piece.writes] = Stored.of(folder, piece.file)

    def make() -> Any:
        ledger = from_names(replay.empty_ledger(), read_tensors(folder, saved.ledger))
        return pieces.assemble(replay, ledger, read())

    way_out = "The agent opens without its replay, by tolman.load(path, replay=False)."
    try:
        with restoring(folder):
            engine.install(replay, make)
    except DamageError as error:
        raise ReplayDamageError(f"{error} {way_out}") from None
    except SettingError as error:
        raise SettingError(f"{folder} does not fit this machine: {error} {way_out}") from None
    engine.saved_pieces = files
