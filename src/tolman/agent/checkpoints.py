"""Saves and loads an agent: the one place where its state meets stored names.

A checkpoint may be damaged, or a stranger's. The names below, and those that classes declare by
`stored_as`, are the format: changing one takes a new version and a migration.
"""

import logging
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import jax
import numpy as np

from tolman.agent import past_selves
from tolman.agent.choosing import check_algorithm
from tolman.agent.collectors import Collectors
from tolman.agent.runtime import PastSelf, Runtime
from tolman.agent.spec import AgentSpec
from tolman.algorithms import built_in, name_of
from tolman.buffers import pieces
from tolman.buffers.compression import CompressedImages
from tolman.buffers.ring import BufferState
from tolman.envs.atari import Preprocessing
from tolman.errors import SettingError, SpaceError, StorageError, diverged
from tolman.experience import Row
from tolman.maths.optimizers import own_optimizer
from tolman.maths.trees import bytes_of
from tolman.networks.weight_limit import WeightLimitError
from tolman.pretrained import encoders
from tolman.settings.values import validate
from tolman.spaces.descriptions import (
    describe_groups,
    describe_spaces,
    describe_team,
    rebuild_groups,
    rebuild_spaces,
    rebuild_team,
)
from tolman.storage import checkpoint
from tolman.storage.checkpoint import CheckpointWriter, DamageError, StoredFile, restoring
from tolman.storage.compressed import compressed, expanded
from tolman.storage.manifest import CUSTOM, AgentManifest, Piece, SavedReplay, SavedSelf
from tolman.storage.migrations import read_arrays, upgraded
from tolman.storage.run_folder import Progress
from tolman.stored_names import MisfitError, by_name, from_names, part_of

_WAY_OUT = "The agent opens without its replay buffer, by tolman.load(path, replay=False)."


class ReplayDamageError(DamageError):
    """Only the replay buffer is damaged."""


def get_arrays(collectors: Collectors) -> dict[str, Any]:
    """All of an agent's but its buffer's, and its past selves'."""
    return {
        "learner": collectors.runtime.unpacked_state(),
        "recorder": collectors.recorder and collectors.recorder.get_state(),
        "players": {streams: player.get_state() for streams, player in collectors.players.items()},
        "resetting": collectors.resetting,
        "has_final": collectors.has_final,
    }


def set_arrays(collectors: Collectors, arrays: dict[str, Any]) -> None:
    collectors.runtime.set_unpacked_state(arrays["learner"])
    collectors.resetting[:], collectors.has_final[:] = arrays["resetting"], arrays["has_final"]
    for streams, player in collectors.players.items():
        player.set_state(arrays["players"][streams])
    if collectors.recorder is not None:
        collectors.recorder.set_state(arrays["recorder"])


def is_optimizers(name: str) -> bool:
    return part_of(name)[1] == "optimizer"


def save(
    collectors: Collectors,
    folder: Path,
    *,
    replay: bool,
    run: Progress | None = None,
    previous: Path | None = None,
) -> int:
    """Gives the bytes written. What `folder` held goes to `previous`, if that is given."""
    runtime, spec, arrays = collectors.runtime, collectors.runtime.spec, get_arrays(collectors)
    # An optimiser's moments may overflow and do no harm, but a NaN anywhere spreads.
    weights = jax.tree.leaves([model.weights for model in arrays["learner"].models.values()])
    has_nan = any(np.isnan(a).any() for a in jax.tree.leaves(arrays["learner"]))
    if has_nan or any(np.isinf(a).any() for a in weights):
        raise diverged(runtime.clock.steps)
    spaces, files = (spec.observation_space, spec.action_space), dict[object, StoredFile]()
    with CheckpointWriter(folder) as writer:

        def write(kind: str, content: object, tree: Callable[[], Any]) -> str:
            """Unless an earlier save has left the same `content` there."""
            file = runtime.saved_files.get(content)
            if not (file and writer.keep(file)):
                file = writer.add(kind, by_name(tree()))
            files[content] = file
            return file.name

        encoder = spec.encoder and write("encoder", "encoder", lambda: runtime.encoder_weights)
        manifest = AgentManifest(
            preset=spec.preset,
            algorithm=name_of(spec.algorithm) or CUSTOM + spec.algorithm.__name__,
            budget=spec.budget,
            seed=spec.seed,
            steps=runtime.clock.steps,
            next_round=runtime.clock.next_round,
            schedule_start=spec.schedule_start,
            trained_on=runtime.trained_on,
            has_met_mask=runtime.has_met_mask,
            learning=collectors.learning,
            has_gap=collectors.has_gap,
            autoreset=collectors.autoreset,
            recorder=collectors.recorder.streams if collectors.recorder else None,
            players=list(collectors.players),
            **describe_spaces(*spaces),
            atari=spec.atari,
            members=describe_team(spec.team, *spaces) if spec.team else None,
            seats=describe_team(spec.seats, *spaces) if spec.seats else None,
            has_guessed_spaces=spec.has_guessed_spaces,
            groups=describe_groups(spec.groups),
            past_selves=[
                SavedSelf(step=step, rating=rating, file=write("pool", ("pool", step), own.copy))
                for step, rating, own in runtime.past_selves * replay
            ],
            settings=spec.settings.model_dump(mode="json"),
            encoder=encoders.describe(spec.encoder, str(encoder)) if spec.encoder else None,
            state=writer.add("state", by_name(arrays)).name,
            replay=_save_buffer(runtime, writer, write) if replay else None,
            run=run.model_dump() if run else None,
        )
        runtime.saved_files = files if replay else runtime.saved_files | files
        # With one state between them, both checkpoints would be damaged at once.
        if previous is not None and manifest.state not in checkpoint.listed_in(folder):
            checkpoint.mirror(folder, previous)
        writer.commit("agent", manifest.model_dump())
    return writer.bytes_written


def _save_buffer(
    runtime: Runtime, writer: CheckpointWriter, write: Callable[..., str]
) -> SavedReplay | None:
    if (state := runtime.buffer) is None:
        return None
    buffer, saved = runtime.core.buffer(state.status.streams), []

    def arrays_of(slots: range) -> dict[str, np.ndarray]:
        arrays = by_name(pieces.read(buffer, state, slots, runtime.images))
        return compressed(arrays, "observation.images.") if buffer.compresses else arrays

    for slots, writes in pieces.spans(buffer, state.status):
        file = write("replay", (slots, writes), partial(arrays_of, slots))
        saved.append(Piece(start=slots.start, stop=slots.stop, writes=writes, file=file))
    status = writer.add("replay", by_name(jax.tree.map(np.array, state.status))).name
    return SavedReplay(
        streams=buffer.streams, status=status, pieces=saved, data_streams=runtime.data_streams
    )


def load(folder: Path, own_code: Mapping[str, Any], *, replay: bool) -> Collectors:
    """`own_code` is as in `AgentSpec`.

    A run in progress may replace the checkpoint while it is being read: then it starts over.
    """
    manifest = checkpoint.read_manifest(folder)
    while True:
        try:
            with restoring(folder):
                return _restore(folder, manifest, own_code, replay)
        except DamageError:
            if manifest == (manifest := checkpoint.read_manifest(folder)):
                raise


def needed_code(folder: Path) -> set[str]:
    """The parts of the user's own, without which a saved agent does not open."""
    manifest = checkpoint.read_manifest(folder)
    with restoring(folder):
        return _needed_code(AgentManifest.of(upgraded(manifest)))


def _needed_code(saved: AgentManifest) -> set[str]:
    own = {name for name in ("network", "encoder") if saved.settings[name] == "custom"}
    return own | ({"algorithm"} if saved.algorithm.startswith(CUSTOM) else set())


def copy(collectors: Collectors) -> Collectors:
    """Through a checkpoint, since the agent's arrays are views of each other."""
    runtime, files = collectors.runtime, collectors.runtime.saved_files
    with TemporaryDirectory() as folder:
        try:
            save(collectors, Path(folder), replay=True)
        finally:
            runtime.saved_files = files
        return load(Path(folder), runtime.spec.own_code, replay=True)


def _restore(
    folder: Path, manifest: dict[str, Any], own_code: Mapping[str, Any], replay: bool
) -> Collectors:
    saved = AgentManifest.of(upgraded(manifest))
    arrays = read_arrays(folder, manifest, saved.state)
    try:
        collectors = _blank(_spec(folder, saved, own_code), saved, bytes_of(arrays))
        has_both = own_code.get("optimizer") is not None and any(map(is_optimizers, arrays))
        if saved.settings["optimizer"] == "custom" and not has_both:  # then its state starts anew
            blank = by_name(get_arrays(collectors))
            arrays = {name: array for name, array in arrays.items() if not is_optimizers(name)}
            arrays |= {name: array for name, array in blank.items() if is_optimizers(name)}
        set_arrays(collectors, from_names(get_arrays(collectors), arrays))
    except (MisfitError, WeightLimitError, SpaceError) as error:
        own = [name for name, code in own_code.items() if code is not None and name != "encoder"]
        if not own or isinstance(error, SpaceError):
            raise DamageError(f"{folder} is damaged: {str(error).rstrip('.')}.") from None
        raise StorageError(f"{folder} does not fit this {' and '.join(own)}: {error}.") from None
    if replay:
        _load_pool(collectors.runtime, folder, manifest, saved.past_selves)
    if replay and saved.replay is not None:
        _load_buffer(collectors.runtime, folder, manifest, saved.replay)
    elif saved.recorder is not None or saved.steps:
        if collectors.has_gap or not collectors.learning:  # its episodes are over
            collectors.recorder, collectors.has_gap = None, True
        collectors.runtime.clock.wait_for_warmup()
    return collectors


def _spec(folder: Path, saved: AgentManifest, own_code: Mapping[str, Any]) -> AgentSpec:
    network, encoder, given = map(own_code.get, ("network", "encoder", "algorithm"))
    optimizer = own_optimizer({"optimizer": own_code.get("optimizer")})[1]
    is_custom = "algorithm" in (needed := _needed_code(saved))
    algorithm = given if is_custom else built_in(saved.algorithm)
    for name, is_needed, code in [
        ("network", "network" in needed, network),
        ("encoder", "encoder" in needed, encoder),
        ("optimizer", optimizer is not None and saved.settings["optimizer"] == "custom", optimizer),
        ("algorithm", is_custom, given if is_custom or given is not algorithm else None),
    ]:
        if is_needed != (code is not None):
            called = f" {saved.algorithm.removeprefix(CUSTOM):.100}" * (name == "algorithm")
            raise SettingError(
                f"The {name} of {folder} is your own{called}, which a file cannot hold. Pass the "
                f"same kind again: --{name} file.py:name, or tolman.load(path, {name}=...)."
                if is_needed
                else f"{folder} has no {name} of your own, so `{name}` must be left out."
            )
    algorithm = check_algorithm(algorithm)
    if is_custom and (stored := saved.algorithm.removeprefix(CUSTOM)) != algorithm.__name__:
        warning = f"{folder} was saved by {stored:.100}, and is opened as {algorithm.__name__}."
        logging.getLogger("tolman").warning(warning)
    try:
        settings = validate(algorithm.Settings, saved.settings)
    except SettingError as error:
        raise MisfitError(f"its setting {str(error).rstrip('.')}") from None
    return AgentSpec(
        *(spaces := rebuild_spaces(dict(saved))),
        algorithm=algorithm,
        preset=saved.preset,
        budget=saved.budget,
        seed=saved.seed,
        settings=settings,
        network=network,
        optimizer=optimizer,
        schedule_start=saved.schedule_start,
        atari=None if saved.atari is None else Preprocessing(**saved.atari).model_dump(),
        team=None if saved.members is None else rebuild_team(saved.members, *spaces),
        seats=None if saved.seats is None else rebuild_team(saved.seats, *spaces),
        has_guessed_spaces=saved.has_guessed_spaces,
        groups=rebuild_groups(saved.groups),
        encoder=encoders.rebuild(folder, saved.encoder, encoder) if saved.encoder else None,
    )


def _blank(spec: AgentSpec, saved: AgentManifest, stored_bytes: int) -> Collectors:
    """An agent of the saved one's shape. What the file could not fill is refused unmade."""
    collectors = Collectors(runtime := Runtime(spec, stored_bytes))
    runtime.clock.steps, runtime.clock.next_round = saved.steps, saved.next_round
    runtime.has_met_mask, runtime.trained_on = saved.has_met_mask, saved.trained_on
    collectors.learning, collectors.has_gap = saved.learning, saved.has_gap
    collectors.autoreset = saved.autoreset
    streams = sum(saved.players) + (saved.recorder or 0)
    actor = runtime.core.actor(1, np.zeros(0), exploring=False)
    if streams * (runtime.jitted.step_input.nbytes + bytes_of(actor)) > stored_bytes:
        raise MisfitError(f"it has no state for {streams:,} open episodes")
    collectors.players = {count: collectors.new(count) for count in saved.players}
    collectors.recorder = collectors.new(saved.recorder, recording=True) if saved.recorder else None
    return collectors


def _load_pool(
    runtime: Runtime, folder: Path, manifest: dict[str, Any], saved: list[SavedSelf]
) -> None:
    try:
        with restoring(folder):
            for each in saved:
                past = PastSelf(each.step, each.rating, read_arrays(folder, manifest, each.file))
                past_selves.become(runtime.without_experience(), past)  # refuses a misfit
                runtime.past_selves += (past,)
    except (DamageError, MisfitError) as error:
        raise ReplayDamageError(f"A past self in {folder} is damaged: {error} {_WAY_OUT}") from None


def _load_buffer(
    runtime: Runtime, folder: Path, manifest: dict[str, Any], saved: SavedReplay
) -> None:
    buffer, files = runtime.core.buffer(saved.streams), dict[object, StoredFile]()

    def read() -> Iterator[tuple[int, Row]]:
        slots = range(0)
        for piece in saved.pieces:
            if not slots.stop == piece.start < piece.stop <= buffer.length:
                raise ValueError("the pieces of its replay buffer do not follow each other")
            slots = range(piece.start, piece.stop)
            blank = buffer.packing.unpack(buffer.packing.zeros(len(slots), buffer.streams))
            arrays = expanded(read_arrays(folder, manifest, piece.file), by_name(blank))
            yield slots.start, from_names(blank, arrays)
            files[slots, piece.writes] = StoredFile.of(folder, piece.file)

    def make(images: CompressedImages | None) -> BufferState:
        status = from_names(buffer.empty_status(), read_arrays(folder, manifest, saved.status))
        return pieces.assemble(buffer, status, read(), images)

    try:
        with restoring(folder):
            runtime.install(buffer, make)
            runtime.data_streams = saved.data_streams
    except DamageError as error:
        raise ReplayDamageError(f"{error} {_WAY_OUT}") from None
    except SettingError as error:
        raise SettingError(f"{folder} does not fit this machine: {error} {_WAY_OUT}") from None
    # A later save may keep these files only if it would write the same.
    runtime.saved_files = files if manifest["format_version"] == checkpoint.FORMAT_VERSION else {}
