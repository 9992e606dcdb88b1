"""The settings of each family of algorithms."""

from collections.abc import Iterable
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from tolman.errors import SettingError, suggestion
from tolman.settings.schema import Settings
from tolman.settings.values import MOST_LAYERS, Count, Fraction, Positive, Several, Size


class ReplaySettings(Settings):
    """What Q-learning and DDPG share."""

    # Replay
    replay_size: Size = Field(100_000, description="Rows in the replay memory.")
    replacement: Literal["oldest", "random"] = Field(
        "oldest", description="What a full memory overwrites: its oldest rows, or a random block."
    )
    warmup: Count = Field(10_000, description="Steps of random play before learning starts.")
    updates: Size = Field(1, description="Updates in each round.")
    prioritized: bool = Field(False, description="Replay in proportion to the last error.")
    priority_exponent: Fraction = Field(0.5, description="Priority is the error to this power.")
    importance_exponent: Fraction = Field(
        0.4, description="The first exponent of the importance weights."
    )
    importance_exponent_end: Fraction = Field(1.0, description="Their last exponent.")

    # Targets and loss
    n_step: Size = Field(1, description="Steps of real reward in each target.")
    n_step_cut: bool = Field(
        False, description="End those steps before an exploratory action, which would bias them."
    )
    target: Literal["none", "hard", "soft"] = Field(
        "hard",
        description="The target network. Giving `target_every` alone selects `hard`, and giving "
        "`tau` alone selects `soft`.",
    )
    target_every: Size = Field(10_000, description="Steps between hard copies.")
    tau: float = Field(0.005, gt=0, le=1, description="How far a soft target moves each update.")
    loss: Literal["huber", "squared", "clamped"] = Field(
        "huber",
        description="`clamped` moves the target to within `loss_threshold` of Q, then squares.",
    )
    loss_threshold: float = Field(1.0, gt=0, description="Of the Huber and the clamped loss.")

    # Exploration
    epsilon_start: Fraction = Field(1.0, description="ε when the warm-up ends.")
    epsilon_end: Fraction = Field(0.1, description="Where ε comes to rest.")
    epsilon_steps: Positive = Field(900_000, description="Steps that ε takes to get there.")

    @property
    def window_rows(self) -> int:
        """The successive rows that one sample can read."""
        return self.history + self.n_step + 1

    @model_validator(mode="after")
    def _check_replay(self) -> Self:
        needed = self.num_envs * self.window_rows
        if self.replay_size < needed:
            raise ValueError(
                f"replay_size={self.replay_size} is too small: each of num_envs={self.num_envs} "
                f"copies needs {self.window_rows} rows for one sample, so {needed} in all"
            )
        return self


class QSettings(ReplaySettings):
    family: ClassVar[str] = "Q-learning"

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
    def window_rows(self) -> int:
        return super().window_rows + self.recurrent * (self.burn_in + self.sequence_length)


class DDPGSettings(ReplaySettings):
    """Sizes of actions and noise are on a scale on which the action space's bounds are ±1."""

    family: ClassVar[str] = "DDPG"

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

    @model_validator(mode="after")
    def _check_network(self) -> Self:
        if self.recurrent:
            raise ValueError("DDPG has no recurrent form. Use preset 'ppo', or set a `history`")
        if not self.hidden:
            raise ValueError("a critic needs at least one `hidden` layer, to join the action")
        return self


class PolicySettings(Settings):
    family: ClassVar[str] = "policy gradients"

    critic: Literal["none", "shared", "separate"] = Field(
        "shared", description="The value function: none, on the policy's encoder, or on its own."
    )
    n_step: Size = Field(
        32,
        description="The most steps of real reward in a return, and of an LSTM's gradient. With a "
        "critic, `train_every` is rounded to a multiple of `n_step` × `num_envs` unless you set "
        "it. Without one, a step waits until its episode has ended or this many have followed it.",
    )
    gae_lambda: Fraction = Field(
        1.0, description="λ of generalised advantage estimation; 1 gives n-step returns."
    )
    epochs: Size = Field(1, description="Passes over each rollout, in batches of `batch_size`.")
    clip: float = Field(
        0.0, ge=0, description="PPO's limit on the change in an action's probability; 0 for none."
    )
    normalize_advantages: bool = Field(
        False, description="Standardise the advantages of each rollout."
    )
    entropy_weight: float = Field(0.01, ge=0, description="The bonus for the policy's entropy.")
    value_weight: float = Field(0.5, gt=0, description="The weight of the value's squared error.")
    loss_reduction: Literal["mean", "sum"] = Field("mean", description="Over the steps of a batch.")
    communication_rounds: Annotated[Count, Field(lt=MOST_LAYERS)] = Field(
        0,
        description="Teams: this many dense layers, from the second on, also receive the mean "
        "output of the layer before over the other living members. `hidden` is lengthened to fit.",
    )
    team_spirit: Fraction = Field(
        0.0,
        description="Teams: this share of a member's advantage, times the correlation of "
        "teammates' rewards, is replaced by the mean of all who acted with it.",
    )
    initial_std: float = Field(
        0.6,
        gt=0,
        description="The first standard deviation of continuous actions, whose bounds are ±1.",
    )

    @model_validator(mode="after")
    def _check_rollout(self) -> Self:
        if self.train_every < self.num_envs:
            raise ValueError(
                f"train_every={self.train_every} counts the steps of all copies, so it must be at "
                f"least num_envs={self.num_envs}"
            )
        return self


FAMILIES: dict[str, type[Settings]] = {
    "q_learning": QSettings,
    "ddpg": DDPGSettings,
    "policy_gradient": PolicySettings,
}
"""By the `algorithm` that presets and checkpoints name."""


def check_names(names: Iterable[str], family: type[Settings] | None = None) -> None:
    """Raises for a name that is not a setting of `family`; without one, of any family."""
    candidates = FAMILIES.values() if family is None else [family]
    known = {name for candidate in candidates for name in candidate.model_fields}
    for name in (name for name in names if name not in known):
        owners = [other.family for other in FAMILIES.values() if name in other.model_fields]
        if family is not None and owners:
            cause = f"'{name}' is a setting of {' and '.join(owners)}, not of {family.family}."
        else:
            cause = f"Unknown setting '{name}'.{suggestion(name, known)}"
        raise SettingError(f"{cause} `tolman presets NAME` lists a preset's settings.")
