"""When a setting has an effect, so that none that a user gives is dropped in silence."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

InputKind = Literal["vectors", "images", "atari"]


class Situation(NamedTuple):
    """All that a preset may depend on, but the budget."""

    inputs: InputKind = "vectors"
    continuous: bool = False
    recurrent: bool = False
    team: bool = False
    observation_size: int = 0  # the numbers that are no image; a category is one
    action_size: int = 0  # dimensions, or choices
    episode_limit: int = 0  # in steps; 0 if none is declared
    hybrid_choices: int = 0  # the discrete choices of an action that is also continuous
    goal_size: int = 0  # the numbers of a goal, if the environment can compute its reward
    grid_cells: int = 0  # of the grids that are read as categories
    players: int = 0  # of a game in which the agent takes one seat
    perfect_information: int = 0  # 1 if that game has no chance, and hides nothing
    sequences: int = 0  # among the observation's parts
    goal_parts: int = 0  # those of `achieved_goal` that `desired_goal` has too

    @property
    def sizes(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in self._fields[4:]}

    @property
    def is_grid_world(self) -> bool:
        """Such worlds step quickly, and pay late and seldom, which PPO copes with best."""
        return self.grid_cells > 0 and self.inputs == "vectors" and not self.continuous

    def with_sizes(self, sizes: Mapping[str, int]) -> "Situation":
        return Situation(*self[:4], *(sizes.get(name, 0) for name in self.sizes))

    def __str__(self) -> str:
        return " ".join([*(flag for flag in self._fields[1:4] if getattr(self, flag)), self.inputs])


class Requirement(NamedTuple):
    """Some settings, and what they need in order to have an effect."""

    names: str  # separated by spaces
    needs: str  # in words
    holds: Callable[[Any], object]  # of the settings, and the situation's fields, as attributes
    selects: Mapping[str, Any] = {}  # what giving one of them switches on, unless that is given too
