"""The settings of the built-in algorithms that train teams."""

from typing import Annotated

from pydantic import Field

from tolman.errors import SettingError
from tolman.settings.regimes import AgentSettings
from tolman.settings.requirements import Situation
from tolman.settings.values import MOST_LAYERS, Count


class TeamSettings(AgentSettings):
    supports_teams = True

    communication_rounds: Annotated[Count, Field(lt=MOST_LAYERS)] = Field(
        0,
        description="Teams: this many dense layers, from the second on, also receive the mean "
        "output of the layer before over the other living members. `hidden` is lengthened to fit.",
    )

    def check_suits(self, situation: Situation) -> None:
        super().check_suits(situation)
        if self.communication_rounds and not situation.team:
            raise SettingError("communication_rounds needs a team: a PettingZoo environment.")
