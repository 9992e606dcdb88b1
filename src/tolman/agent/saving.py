"""Writes an agent as a checkpoint."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

from tolman.agent import fronts
from tolman.agent.driver import diverged
from tolman.agent.engine import Engine
from tolman.agent.loops import Loops
from tolman.agent.manifest import AgentManifest, Piece, SavedReplay
from tolman.agent.state import get_state
from tolman.envs.descriptions import describe_spaces, describe_team
from tolman.maths.trees import by_name
from tolman.memory import pieces
from tolman.settings.families import FAMILIES
from tolman.storage.checkpoint import CheckpointWriter, listed_in, mirror
from tolman.storage.run_folder import Progress


def save(
    loops: Loops,
    folder: Path,
    *,
    replay: bool,
    run: Progress | None = None,
    previous: Path | None = None,
) -> int:
    """Gives the bytes written. What `folder` held goes to `previous`, if that is given."""
    engine, blueprint = loops.engine, loops.engine.blueprint
    state = get_state(loops)
    if _has_diverged(state["learner"]):
        raise diverged(engine.clock.steps)
    spaces = blueprint.observation_space, blueprint.action_space
    family = type(blueprint.settings)
    with CheckpointWriter(folder) as writer:
        manifest = {
            "preset": blueprint.preset,
            "algorithm": next(name for name, kind in FAMILIES.items() if kind is family),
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
            **describe_spaces(*spaces),
            "atari": blueprint.atari,
            "members": blueprint.team and describe_team(blueprint.team, *spaces),
            "settings": blueprint.settings.model_dump(),
            "encoder": _save_front(engine, writer),
            "state": writer.add("state", by_name(state)).name,
            "replay": _save_replay(engine, writer) if replay else None,
            "run": run and run.model_dump(),
        }
        # With one state between them, both checkpoints would be damaged at once.
        if previous is not None and manifest["state"] not in listed_in(folder):
            mirror(folder, previous)
        writer.commit("agent", AgentManifest.of(manifest).model_dump())
    return writer.bytes_written


def _has_diverged(learner: Any) -> bool:
    """An optimiser's moments may overflow and do no harm, but a NaN anywhere spreads."""
    weights = jax.tree.leaves([model.weights for model in learner.models.values()])
    has_nan = any(np.isnan(array).any() for array in jax.tree.leaves(learner))
    return has_nan or any(np.isinf(array).any() for array in weights)


def _save_front(engine: Engine, writer: CheckpointWriter) -> dict[str, Any] | None:
    if (plan := engine.blueprint.front) is None:
        return None
    if engine.saved_frozen is None or not writer.keep(engine.saved_frozen):
        engine.saved_frozen = writer.add("encoder", by_name(engine.frozen))
    return fronts.describe_front(plan, engine.saved_frozen.name)


def _save_replay(engine: Engine, writer: CheckpointWriter) -> SavedReplay | None:
    memory = engine.memory
    if memory is None:
        return None
    replay = engine.system.ring(memory.ledger.lanes)
    files = {}
    for span in pieces.spans(replay, memory.ledger):
        file = engine.saved_pieces.get(span)
        if file is None or not writer.keep(file):
            file = writer.add("replay", by_name(pieces.read(replay, memory, span[0])))
        files[span] = file
    engine.saved_pieces = files
    return SavedReplay(
        lanes=replay.lanes,
        ledger=writer.add("replay", by_name(jax.tree.map(np.array, memory.ledger))).name,
        pieces=[
            Piece(start=slots.start, stop=slots.stop, writes=writes, file=file.name)
            for (slots, writes), file in files.items()
        ],
    )
