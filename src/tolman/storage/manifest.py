"""What an agent's `tolman.json` holds. It is checked on the way out, and on the way in."""

from typing import Annotated, Any

from pydantic import ConfigDict, Field

from tolman.settings.values import Count, Positive, Size, Strict

CUSTOM = "custom:"


class Piece(Strict):
    start: Count
    stop: Size
    writes: Count
    file: str


class SavedReplay(Strict):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    streams: Annotated[Size, Field(alias="lanes")]
    status: Annotated[str, Field(alias="ledger")]  # its file
    pieces: list[Piece]
    data_streams: Count = 0


class SavedSelf(Strict):
    step: Count
    rating: float
    file: str


class AgentManifest(Strict):
    preset: str
    algorithm: str  # a built-in's name, or `custom:` and that of a user's class
    budget: Positive
    seed: Count
    steps: Count
    next_round: Count
    learning: bool
    has_met_mask: bool
    has_gap: bool
    autoreset: bool
    recorder: Size | None  # its number of streams,
    players: list[Size]  # and those of the frozen collectors
    observation_space: dict[str, Any]
    action_space: dict[str, Any]
    atari: dict[str, Any] | None
    members: Annotated[list[dict[str, Any]], Field(min_length=1)] | None
    settings: dict[str, Any]
    encoder: dict[str, Any] | None
    state: str
    replay: SavedReplay | None
    run: dict[str, Any] | None
    schedule_start: Count = 0
    trained_on: dict[str, str] | None = None  # what told its last environment from others
    has_guessed_spaces: bool = False
    seats: Annotated[list[dict[str, Any]], Field(min_length=1)] | None = None
    groups: list[dict[str, Any]] = Field(default_factory=list)
    past_selves: Annotated[list[SavedSelf], Field(max_length=1024)] = Field(default_factory=list)

    @staticmethod
    def of(manifest: dict[str, Any]) -> "AgentManifest":
        fields = AgentManifest.model_fields.items()
        names = (name for name, field in fields if field.is_required() or name in manifest)
        return AgentManifest.model_validate({name: manifest[name] for name in names})
