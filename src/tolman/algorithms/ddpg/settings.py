"""DDPG's settings."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from tolman.settings.regimes import TDSettings
from tolman.settings.requirements import Requirement
from tolman.settings.values import Size


class DDPGSettings(TDSettings):
    """Sizes of actions and noise are on a scale on which the action space's bounds are ±1."""

    title = "DDPG"
    action_kinds = ("continuous",)
    requirements: ClassVar[tuple[Requirement, ...]] = (
        Requirement(
            "n_step",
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
    critics: Annotated[Size, Field(le=64)] = Field(
        1, description="Targets take the lowest value of this many critics."
    )
    actor_every: Size = Field(1, description="Updates of the critics for each one of the actor.")
    actor_rate: float = Field(
        1.0, gt=0, description="The actor's learning rate, as a share of the critics'."
    )
    target_noise: float = Field(
        0.0, ge=0, description="Gaussian noise on the target's action, cut at 2.5 times this."
    )
    exploration: Literal["epsilon", "extended"] = Field(
        "epsilon",
        description="With chance ε a uniform random action; `extended` holds it for a heavy-tailed "
        "time.",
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

    @classmethod
    def for_own_network(cls) -> dict[str, Any]:
        return {}

    @model_validator(mode="after")
    def _check_network(self) -> Self:
        if not self.hidden:
            raise ValueError("a critic needs at least one `hidden` layer, to join the action")
        return self
