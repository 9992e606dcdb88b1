"""The settings of implicit Q-learning."""

from typing import Any, ClassVar

from pydantic import Field

from tolman.settings.regimes import OffPolicySettings
from tolman.settings.requirements import Requirement

_USUAL_SCALE = 6.0


class IQLSettings(OffPolicySettings):
    title = "implicit Q-learning"
    requirements: ClassVar[tuple[Requirement, ...]] = (
        Requirement("expectile", "an advantage_scale above 0", lambda s: s.advantage_scale),
    )

    advantage_scale: float = Field(
        _USUAL_SCALE,
        ge=0,
        description="An action is cloned with the weight exp(this × its advantage), in standard "
        "deviations of the advantages. 0 is plain behaviour cloning.",
    )
    expectile: float = Field(
        0.6,
        ge=0.5,
        lt=1,
        description="A state is valued at this expectile of its actions in the data: 0.5 is their "
        "mean, and near 1 their best.",
    )
    fitted_q: bool = Field(
        False,
        description="Also learn the value of the frozen policy itself (fitted Q evaluation), which "
        "`values` then gives. `fit` turns it on for data with rewards.",
    )

    def for_going_online(self) -> dict[str, Any]:
        """To clone itself would teach an agent nothing."""
        return {} if self.advantage_scale else {"advantage_scale": _USUAL_SCALE}
