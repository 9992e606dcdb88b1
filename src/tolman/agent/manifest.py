"""What an agent's `tolman.json` holds. It is checked on the way out, and on the way in."""

from typing import Annotated, Any

from pydantic import Field

from tolman.envs.atari import Preprocessing
from tolman.settings.values import Count, Positive, Size, Strict


class Piece(Strict):
    start: Count
    stop: Size
    writes: Count
    file: str


class SavedReplay(Strict):
    lanes: Size
    ledger: str
    pieces: list[Piece]


class AgentManifest(Strict):
    preset: str
    algorithm: str
    budget: Positive
    seed: Count
    steps: Count
    next_round: Count
    learning: bool
    has_met_mask: bool
    has_gap: bool
    autoreset: bool
    recorder: Size | None  # its number of lanes,
    players: list[Size]  # and those of the frozen drivers
    observation_space: dict[str, Any]
    action_space: dict[str, Any]
    atari: Preprocessing | None
    members: Annotated[list[dict[str, Any]], Field(min_length=1)] | None
    settings: dict[str, Any]
    encoder: dict[str, Any] | None
    state: str
    replay: SavedReplay | None
    run: dict[str, Any] | None

    @staticmethod
    def of(manifest: dict[str, Any]) -> "AgentManifest":
        return AgentManifest.model_validate({k: manifest[k] for k in AgentManifest.model_fields})
