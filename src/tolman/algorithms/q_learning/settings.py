"""Q-learning's settings."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from tolman.settings.regimes import TDSettings
from tolman.settings.requirements import Requirement
from tolman.settings.values import Count, Fraction, Several, Size

CountOrFlag = Annotated[Count, BeforeValidator(lambda n: 32 * n if isinstance(n, bool) else n)]


class QSettings(TDSettings):
    title = "Q-learning"
    action_kinds = ("discrete",)
    supports_recurrence = True
    requirements: ClassVar[tuple[Requirement, ...]] = (
        Requirement("double", "a target network", lambda s: s.target != "none"),
        Requirement(
            "dueling_streams",
            "dueling=true and a dense layer",
            lambda s: s.dueling and (s.after_lstm if s.recurrent else s.hidden),
        ),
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
            "epsilon_start epsilon_end epsilon_steps",
            "exploration=epsilon or extended",
            lambda s: s.exploration != "noisy",
        ),
        Requirement("sequence_length burn_in", "recurrent=true", lambda s: s.recurrent),
    )

    double: bool = Field(False, description="The online network picks the target's action.")
    dueling: bool = Field(False, description="Q = V + A - mean(A).")
    dueling_streams: bool = Field(
        True, description="When dueling, V and A each have their own last dense layer."
    )
    head_init: float = Field(
        0.0, ge=0, description="The output layer starts with this variance, divided by its fan-in."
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
    loss_reduction: Literal["mean", "sum", "mean_over_actions"] = Field(
        "mean", description="Over the batch; the last divides by batch size × number of actions."
    )
    exploration: Literal["epsilon", "extended", "noisy"] = Field(
        "epsilon",
        description="ε-greedy; ε-greedy with each random action held for a heavy-tailed time; or "
        "noisy weights in place of ε.",
    )
    action_prior: Several[Fraction] = Field(
        (),
        description="The chance of each of the agent's actions, when one is random; empty for "
        "uniform. For a MultiDiscrete, those of each entry in turn.",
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

    def _epsilon_after(self, steps: int) -> float:
        return 0.0 if self.exploration == "noisy" else super()._epsilon_after(steps)

    @model_validator(mode="after")
    def _check_head(self) -> Self:
        if self.distributional and self.quantiles:
            raise ValueError("`distributional` and `quantiles` are two kinds of head: choose one")
        return self
