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


def anneals(settings: Any) -> bool:
    """Whether any schedule follows `anneal_steps`."""
    falls = min(settings.learning_rate_end, getattr(settings, "entropy_weight_end", 1)) < 1
    return bool(falls or settings.novelty or getattr(settings, "prioritized", False))


_OUR_OPTIMIZER = "one of Tolman's optimisers, as yours has its own"
SHARED_REQUIREMENTS: tuple[Requirement, ...] = (
    Requirement("stacked grey crop frame_size channels", "images", lambda s: s.inputs != "vectors"),
    Requirement(
        "network conv_init",
        "images that no frozen `encoder` takes",
        lambda s: s.network == "custom" or (s.inputs != "vectors" and not s.is_encoded),
    ),
    Requirement(
        "convs",
        "images, and network=auto, convlstm or impala",
        lambda s: (
            s.inputs != "vectors"
            and s.network in ("auto", "convlstm", "impala")
            and not s.is_encoded
        ),
    ),
    Requirement(
        "motion",
        "a `history` of images that no frozen `encoder` takes",
        lambda s: s.inputs != "vectors" and s.history > 1 and not s.is_encoded,
    ),
    Requirement("resnet_grid", "a ResNet", lambda s: "resnet" in s.network or s.encoder),
    Requirement(
        "categorical_grids",
        "a small grid of whole numbers",
        lambda s: s.grid_cells or not s.categorical_grids,
    ),
    Requirement("novelty_weight", "novelty=true", lambda s: s.novelty, selects={"novelty": True}),
    Requirement("max_entities", "a Sequence observation", lambda s: s.sequences),
    Requirement("goal_difference", "an achieved and a desired goal", lambda s: s.goal_parts),
    Requirement("groups", "a team", lambda s: s.team or s.groups == "none"),
    Requirement("pool_size pool_share pool_every", "a game", lambda s: s.players),
    Requirement("life_loss", "an Atari game", lambda s: s.inputs == "atari"),
    Requirement("lstm_size lstm_sees_action after_lstm", "recurrent=true", lambda s: s.recurrent),
    Requirement(
        "rms_decay optimizer_eps", "an optimizer other than sgd", lambda s: s.optimizer != "sgd"
    ),
    Requirement(
        "learning_rate learning_rate_end learning_rate_decay",
        _OUR_OPTIMIZER,
        lambda s: s.optimizer != "custom" or getattr(s, "temperature_rate", 0),
    ),
    Requirement(
        "actor_rate momentum rms_decay optimizer_eps",
        _OUR_OPTIMIZER,
        lambda s: s.optimizer != "custom",
    ),
    Requirement("anneal_steps anneal_revisions", "a learning_rate_end below 1", anneals),
    Requirement("eval_episodes final_episodes", "an eval_every above 0", lambda s: s.eval_every),
)
"""Of the settings that every algorithm has."""
NO_SAMPLING = Requirement(
    "sample_frozen", "a stochastic policy, as of `ppo` or `sac`", lambda s: not s.sample_frozen
)
"""For an algorithm whose policy is greedy."""
