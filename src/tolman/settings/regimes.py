"""The two ways of using experience, off-policy and on-policy, and all that follows from each.

An algorithm's settings extend one of the two. The rest of Tolman reads what they declare.
"""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from tolman.errors import SettingError
from tolman.settings.requirements import Requirement, Situation
from tolman.settings.schema import Settings, TargetUpdate, between
from tolman.settings.values import Count, Fraction, OnHost, Positive, Size


class AgentSettings(Settings):
    buffer: ClassVar[Literal["replay", "rollout"]]
    size_setting: ClassVar[str]
    """The setting that decides how large the buffer is."""
    delay_setting: ClassVar[str]
    """The one that says how many steps an empty buffer needs before an update."""
    updates_before_acting: ClassVar[bool]
    """Whether a round that is due comes before the next action, and not beside it."""
    takes_random_actions: ClassVar[bool]

    @property
    def relabellings(self) -> int:
        """How often each step is stored again, under another goal."""
        return 0

    @property
    def updates_per_round(self) -> int:
        return 1

    @property
    def updates_per_step(self) -> float:
        """Steps of the optimiser, each on `batch_size` samples: the update-to-data ratio."""
        return self.updates_per_round / self.train_every

    @property
    def delay(self) -> int:
        return int(getattr(self, self.delay_setting))

    @property
    @abstractmethod
    def workers_send(self) -> Literal["rows", "rollouts", "gradients"]: ...

    def for_going_online(self) -> dict[str, Any]:
        """What has to change before the agent can learn from an environment."""
        return {}

    def epsilon_at(self, steps: int, power: float) -> float:
        """The schedule is raised to `power`, so that workers explore at different rates."""
        return 0.0

    def importance_exponent_at(self, steps: int) -> float:
        return 0.0


class OffPolicySettings(AgentSettings):
    """Of an algorithm that learns from `Transitions`, drawn from a replay buffer."""

    buffer = "replay"
    size_setting = "replay_size"
    delay_setting = "warmup"
    updates_before_acting = False
    takes_random_actions = True
    requirements: ClassVar[tuple[Requirement, ...]] = (
        Requirement(
            "priority_exponent importance_exponent importance_exponent_end",
            "prioritized=true",
            lambda s: s.prioritized,
            selects={"prioritized": True},
        ),
        Requirement(
            "compress_images random_shift",
            "images that no frozen `encoder` takes",
            lambda s: s.inputs != "vectors" and not s.is_encoded,
        ),
        Requirement("hindsight_goals", "hindsight=true", lambda s: s.hindsight),
        Requirement("n_step_cut", "an n_step above 1", lambda s: s.n_step > 1),
        Requirement("tau", "target=soft or periodic", lambda s: s.target in ("soft", "periodic")),
        Requirement(
            "target_every", "target=hard or periodic", lambda s: s.target in ("hard", "periodic")
        ),
    )

    shorten_horizons: OnHost[bool] = Field(
        False,
        description="Shorten the preset's fixed warm-up, ε schedule, target period and replay "
        "buffer to fit the budget. A budget of `minutes` selects it.",
    )

    # Replay
    replay_size: Size = Field(100_000, description="Rows in the replay buffer.")
    replacement: Literal["oldest", "random"] = Field(
        "oldest", description="What a full buffer overwrites: its oldest rows, or a random block."
    )
    compress_images: Literal["auto", "always", "never"] = Field(
        "auto",
        description="Compress the buffer's images, losslessly; `auto` does if they would take over "
        "a sixteenth of the machine's memory, and do not fit on a GPU.",
    )
    random_shift: Fraction = Field(
        0.0,
        description="Each time images are replayed they move by up to this share of their sides, "
        "rounded down to whole pixels.",
    )
    warmup: OnHost[Count] = Field(
        10_000, description="Steps of random play before learning starts."
    )
    updates: Size = Field(1, description="Updates in each round.")
    overlap: OnHost[bool] = Field(
        True, description="In `train`, learn while the environments step on slightly older weights."
    )
    prioritized: bool = Field(False, description="Replay in proportion to the last error.")
    priority_exponent: Fraction = Field(0.5, description="Priority is the error to this power.")
    importance_exponent: OnHost[Fraction] = Field(
        0.4, description="The first exponent of the importance weights."
    )
    importance_exponent_end: OnHost[Fraction] = Field(1.0, description="Their last exponent.")

    hindsight: OnHost[bool] = Field(
        False,
        description="In `train`, also store each step as if its goal had been one that the episode "
        "went on to achieve (hindsight experience replay). It needs the environment's "
        "`compute_reward`.",
    )
    hindsight_goals: OnHost[Annotated[Size, Field(le=64)]] = Field(
        4, description="How many such copies of each step are stored."
    )

    # Targets
    n_step: Size = Field(1, description="Steps of real reward in each target.")
    n_step_cut: bool = Field(
        False,
        description="End those steps before an exploratory action, which would bias them: a "
        "random one, or one that noise has changed.",
    )
    target: Literal["none", "hard", "soft", "periodic"] = Field(
        "hard",
        description="The target network is copied every `target_every` steps (`hard`), or moves "
        "`tau` of the way at each update (`soft`) or every `target_every` steps (`periodic`). "
        "Giving `target_every`, `tau` or both selects the one that uses them.",
    )
    target_every: Size = Field(
        10_000, description="Steps between moves of a hard or periodic target."
    )
    tau: float = Field(0.005, gt=0, le=1, description="How far a soft or periodic target moves.")

    # Exploration
    epsilon_start: OnHost[Fraction] = Field(1.0, description="ε when the warm-up ends.")
    epsilon_end: OnHost[Fraction] = Field(0.1, description="Where ε comes to rest.")
    epsilon_steps: OnHost[Positive] = Field(900_000, description="Steps that ε takes to get there.")

    @classmethod
    def layered(cls, base: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
        selected = [kind for name, kind in _TARGETS.items() if name in given]
        if selected and base.get("target") != "periodic":
            base = {**base, "target": selected[0] if len(selected) == 1 else "periodic"}
        return super().layered(base, given)

    @classmethod
    def complete(cls, values: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
        gives_way = "hindsight" not in given and _bars_hindsight(values)
        return super().complete(values, given) | ({"hindsight": False} if gives_way else {})

    def check_suits(self, situation: Situation) -> None:
        super().check_suits(situation)
        if self.hindsight and not situation.goal_size:
            raise SettingError(
                "hindsight needs goals: a Dict observation whose `achieved_goal` and "
                "`desired_goal` are alike, and in `train` an environment with `compute_reward`."
            )
        if self.hindsight and _bars_hindsight(dict(self)):
            raise SettingError("hindsight cannot go with action_repeat, an encoder or a predictor.")

    @property
    def updates_per_round(self) -> int:
        return self.updates

    @property
    def relabellings(self) -> int:
        return self.hindsight * self.hindsight_goals

    @property
    def workers_send(self) -> Literal["rows"]:
        return "rows"

    @property
    def target_update(self) -> TargetUpdate | None:
        return {
            "none": None,
            "hard": TargetUpdate(each_period=1, period=self.target_every),
            "soft": TargetUpdate(each_update=self.tau),
            "periodic": TargetUpdate(each_period=self.tau, period=self.target_every),
        }[self.target]

    @property
    def samples_teams(self) -> bool:
        """Whether a batch holds whole teams, their members side by side."""
        return False

    @property
    def sequence(self) -> tuple[int, int]:
        """With an LSTM: the steps of a sampled sequence's burn-in, and those that are learnt."""
        return 0, 1

    @property
    def sample_rows(self) -> int:
        """The successive rows that one sample can read."""
        return self.history + self.n_step + 1 + self.recurrent * sum(self.sequence)

    def epsilon_at(self, steps: int, power: float) -> float:
        window = 0 if self.past_actions == "none" else self.history - 1
        if steps < max(self.warmup, window):
            return 1.0
        return float(self._epsilon_after(steps - self.warmup) ** power)

    def importance_exponent_at(self, steps: int) -> float:
        progress = self.annealed_at(steps)
        return between(self.importance_exponent, self.importance_exponent_end, progress)

    def _epsilon_after(self, steps: int) -> float:
        return between(self.epsilon_start, self.epsilon_end, steps / self.epsilon_steps)

    @model_validator(mode="after")
    def _check_replay(self) -> Self:
        needed = self.num_envs * self.sample_rows
        if self.replay_size < needed:
            raise ValueError(
                f"replay_size={self.replay_size} is too small: each of num_envs={self.num_envs} "
                f"environments needs {self.sample_rows} rows for one sample, so {needed} in all"
            )
        return self


def _bars_hindsight(values: Mapping[str, Any]) -> bool:
    """With these, the rows that are stored are not the environment's own steps."""
    return bool(values["action_repeat"] != 1 or values["encoder"] or values["predictor"])


_TARGETS = {"tau": "soft", "target_every": "hard"}


class OnPolicySettings(AgentSettings):
    """Of an algorithm that learns from each `Rollout` of `train_every` steps, once."""

    buffer = "rollout"
    size_setting = "train_every"
    delay_setting = "train_every"
    updates_before_acting = True
    takes_random_actions = False

    @property
    def workers_send(self) -> Literal["rollouts", "gradients"]:
        return "rollouts"

    @property
    def updates_per_step(self) -> float:
        return float(getattr(self, "epochs", 1)) / min(self.batch_size, self.train_every)

    @property
    def episode_wait(self) -> int:
        """A step is held back until its episode has ended, or this many steps have followed it."""
        return 0

    def rollout_length(self, num_envs: int) -> int:
        return -(-self.train_every // num_envs)

    @model_validator(mode="after")
    def _check_rollout(self) -> Self:
        if self.train_every < self.num_envs:
            raise ValueError(
                f"train_every={self.train_every} counts the steps of all environments, so it must "
                f"be at least num_envs={self.num_envs}"
            )
        return self
