"""Q-learning's settings."""

from typing import ClassVar, Literal

from pydantic import Field

from tolman.errors import SettingError
from tolman.settings.requirements import NO_SAMPLING, Requirement, Situation
from tolman.settings.teams import TeamSettings
from tolman.settings.temporal_difference import HeadSettings, SequenceSettings
from tolman.settings.values import Fraction, Several


class QSettings(HeadSettings, SequenceSettings, TeamSettings):
    title = "Q-learning"
    action_kinds = ("discrete",)
    requirements: ClassVar[tuple[Requirement, ...]] = (
        NO_SAMPLING,
        Requirement("double", "a target network", lambda s: s.target != "none"),
        Requirement(
            "dueling_streams",
            "dueling=true and a dense layer",
            lambda s: s.dueling and (s.after_lstm if s.recurrent else s.hidden),
        ),
        Requirement(
            "epsilon_start epsilon_end epsilon_steps",
            "exploration=epsilon or extended",
            lambda s: s.exploration != "noisy",
        ),
    )

    double: bool = Field(False, description="The online network picks the target's action.")
    dueling: bool = Field(False, description="Q = V + A - mean(A).")
    dueling_streams: bool = Field(
        True, description="When dueling, V and A each have their own last dense layer."
    )
    mixer: Literal["none", "sum", "monotonic"] = Field(
        "none",
        description="A team learns one value: the sum of its members' Q (VDN), or a function that "
        "rises with each and depends on the state (QMIX). With `none` each learns its own.",
    )
    head_init: float = Field(
        0.0, ge=0, description="The output layer starts with this variance, divided by its fan-in."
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

    def check_suits(self, situation: Situation) -> None:
        super().check_suits(situation)
        if self.samples_teams and not situation.team:
            raise SettingError(f"mixer={self.mixer} needs a team: a PettingZoo environment.")
        if self.communication_rounds and not self.samples_teams:
            raise SettingError("In Q-learning, communication_rounds needs a `mixer`.")
        if self.samples_teams and (self.distributional or self.quantiles):
            raise SettingError("A mixer takes plain values, not `distributional` or `quantiles`.")

    @property
    def samples_teams(self) -> bool:
        return self.mixer != "none"

    @property
    def sees_state(self) -> bool:
        return self.mixer == "monotonic"

    def _epsilon_after(self, steps: int) -> float:
        return 0.0 if self.exploration == "noisy" else super()._epsilon_after(steps)
