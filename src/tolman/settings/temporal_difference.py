"""Groups of settings that several off-policy algorithms share."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from tolman.settings.regimes import OffPolicySettings
from tolman.settings.requirements import Requirement
from tolman.settings.values import Count, Size

CountOrFlag = Annotated[Count, BeforeValidator(lambda n: 32 * n if isinstance(n, bool) else n)]


class TDSettings(OffPolicySettings):
    """With a choice of loss on temporal-difference errors."""

    requirements: ClassVar[tuple[Requirement, ...]] = (
        Requirement(
            "loss_threshold",
            "loss=huber or clamped",
            lambda s: s.loss != "squared",
            selects={"loss": "huber"},
        ),
    )

    loss: Literal["huber", "squared", "clamped"] = Field(
        "huber",
        description="`clamped` moves the target to within `loss_threshold` of Q, then squares.",
    )
    loss_threshold: float = Field(1.0, gt=0, description="Of the Huber and the clamped loss.")


class HeadSettings(TDSettings):
    """With a choice of `ValueHead`."""

    requirements: ClassVar[tuple[Requirement, ...]] = (
        Requirement(
            "atoms value_limit",
            "distributional=true",
            lambda s: s.distributional,
            selects={"distributional": True, "quantiles": 0},
        ),
        Requirement(
            "quantiles",
            "distributional=false",
            lambda s: not (s.quantiles and s.distributional),
            selects={"distributional": False},
        ),
        Requirement(
            "loss loss_threshold normalize_rewards",
            "distributional=false",
            lambda s: not s.distributional,
        ),
        Requirement(
            "loss_threshold",
            "loss=huber, with quantiles",
            lambda s: not (s.quantiles and s.loss == "clamped"),
        ),
    )

    distributional: bool = Field(
        False, description="Learn a categorical distribution of returns, by cross-entropy."
    )
    atoms: Annotated[Size, Field(ge=2)] = Field(51, description="Points of that distribution.")
    value_limit: float = Field(
        0.0,
        ge=0,
        description="Its points lie evenly within ± this return. With 0 they cover every return "
        "that the largest reward so far allows, and lie closest near zero.",
    )
    quantiles: CountOrFlag = Field(
        0,
        description="Learn this many quantiles of the return (QR-DQN); true for 32. The loss is "
        "the quantile Huber loss with loss=huber, and otherwise the plain, unbiased quantile loss.",
    )

    @property
    def head_size(self) -> int:
        return self.atoms if self.distributional else max(self.quantiles, 1)

    @model_validator(mode="after")
    def _check_head(self) -> Self:
        if self.distributional and self.quantiles:
            raise ValueError("`distributional` and `quantiles` are two kinds of head: choose one")
        return self


class SequenceSettings(OffPolicySettings):
    """With an LSTM, which learns along sequences from the replay buffer."""

    supports_recurrence = True
    requirements: ClassVar[tuple[Requirement, ...]] = (
        Requirement("sequence_length burn_in", "recurrent=true", lambda s: s.recurrent),
    )

    sequence_length: Size = Field(
        16, description="When recurrent, a batch is made of sequences of this many steps."
    )
    burn_in: Count = Field(
        8, description="Steps before each sequence that only refresh the LSTM's stored state."
    )

    @property
    def sequence(self) -> tuple[int, int]:
        return self.burn_in, self.sequence_length


class ActorCriticSettings(TDSettings):
    """With an actor that climbs its critics."""

    critics: Annotated[Size, Field(le=64)] = Field(
        1, description="Targets take the lowest value of this many critics."
    )
    actor_every: Size = Field(1, description="Updates of the critics for each one of the actor.")
    actor_rate: float = Field(
        1.0, gt=0, description="The actor's learning rate, as a share of the critics'."
    )
    exploration: Literal["epsilon", "extended"] = Field(
        "epsilon",
        description="With chance ε a uniform random action; `extended` holds it for a heavy-tailed "
        "time.",
    )

    @classmethod
    def for_own_network(cls) -> dict[str, Any]:
        return {"motion": 0}

    @model_validator(mode="after")
    def _check_network(self) -> Self:
        if not self.hidden:
            raise ValueError("a critic needs at least one `hidden` layer, to join the action")
        return self
