"""SAC's settings."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import Field

from tolman.settings.requirements import Requirement
from tolman.settings.schema import Widths
from tolman.settings.temporal_difference import (
    ActorCriticSettings,
    HeadSettings,
    SequenceSettings,
)
from tolman.settings.values import Fraction


class SACSettings(ActorCriticSettings, HeadSettings, SequenceSettings):
    """Sizes of actions are on a scale on which the action space's bounds are ±1."""

    title = "SAC"
    requirements: ClassVar[tuple[Requirement, ...]] = (
        Requirement("unit_weights", "batch_norm=true", lambda s: s.batch_norm),
        Requirement(
            "target_std",
            "continuous actions, and a temperature_rate above 0",
            lambda s: s.continuous and s.temperature_rate,
        ),
        Requirement(
            "target_entropy_share",
            "discrete actions, and a temperature_rate above 0",
            lambda s: (s.hybrid_choices or not s.continuous) and s.temperature_rate,
        ),
    )

    actor_hidden: Widths = Field(
        (),
        description="Widths of the actor's dense layers; empty for the critics', `hidden`. It is "
        "empty if you give only `hidden`.",
    )
    batch_norm: bool = Field(
        False, description="The critics have batch normalisation, in place of any `layer_norm`."
    )
    unit_weights: bool = Field(
        False,
        description="After each update, the weights into each of the critics' hidden units are "
        "scaled to a length of 1.",
    )
    temperature: float = Field(
        1.0,
        gt=0,
        description="The first weight α of the policy's entropy, in the unit of the rewards in "
        "the loss.",
    )
    temperature_rate: float = Field(
        1.0,
        ge=0,
        description="How fast log α moves the entropy to its target, as a share of the learning "
        "rate; 0 keeps α fixed.",
    )
    target_std: float = Field(
        0.15,
        gt=0,
        le=0.45,  # near here the uniform distribution has no more entropy
        description="Continuous actions aim at the entropy of a Gaussian this wide. The paper's "
        "-1 for each dimension is 0.089.",
    )
    target_entropy_share: Fraction = Field(
        0.2,
        description="Discrete actions aim at this share of a uniform choice's entropy.",
    )

    @classmethod
    def complete(cls, values: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
        follows = "hidden" in given and "actor_hidden" not in given
        return super().complete(values, given) | ({"actor_hidden": ()} if follows else {})
