"""DDPG's settings."""

from typing import ClassVar, Literal

from pydantic import Field

from tolman.settings.requirements import NO_SAMPLING, Requirement
from tolman.settings.temporal_difference import ActorCriticSettings


class DDPGSettings(ActorCriticSettings):
    """Sizes of actions and noise are on a scale on which the action space's bounds are ±1."""

    title = "DDPG"
    action_kinds = ("continuous",)
    requirements: ClassVar[tuple[Requirement, ...]] = (
        NO_SAMPLING,
        Requirement(
            "n_step n_step_cut",
            "n_step_cut=false or noise_cuts=false, as noise changes every action",
            lambda s: not (s.n_step_cut and s.noise_cuts and s.noise != "none" and s.noise_scale),
        ),
        Requirement("noise_cuts", "n_step_cut=true", lambda s: s.n_step_cut),
        Requirement(
            "noise_scale", "a `noise`", lambda s: s.noise != "none", selects={"noise": "gaussian"}
        ),
        Requirement(
            "noise_reversion", "noise=ou", lambda s: s.noise == "ou", selects={"noise": "ou"}
        ),
    )

    bounding: Literal["invert", "squash"] = Field(
        "invert",
        description="What keeps the actor within the bounds: inverting gradients, or a tanh.",
    )
    target_noise: float = Field(
        0.0, ge=0, description="Gaussian noise on the target's action, cut at 2.5 times this."
    )
    noise: Literal["none", "gaussian", "ou"] = Field(
        "none", description="Added to the other actions: independent, or Ornstein-Uhlenbeck."
    )
    noise_scale: float = Field(
        0.1, ge=0, description="Its standard deviation, where the actions' bounds are ±1."
    )
    noise_reversion: float = Field(
        0.15, gt=0, le=1, description="The share of Ornstein-Uhlenbeck noise that fades each step."
    )
    noise_cuts: bool = Field(
        True, description="`n_step_cut` cuts at noisy actions, and not only at random ones."
    )
