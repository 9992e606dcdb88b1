"""The settings that every algorithm has, with their types, ranges and descriptions.

The defaults are those that the classic agents share; a preset states only what it changes. Zero
or an empty list switches a feature off, since TOML has no null.
"""

from typing import Annotated, ClassVar, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from tolman.errors import SettingError
from tolman.settings.layering import Layered
from tolman.settings.requirements import SHARED_REQUIREMENTS, Situation
from tolman.settings.values import (
    HOST_ONLY,
    MOST_LAYERS,
    Count,
    Fraction,
    Integer,
    OnHost,
    Place,
    Positive,
    Several,
    Size,
)

Network = Literal[
    "auto", "mlp", "convlstm", "impala", "resnet18", "resnet50", "resnet152", "custom"
]
Activation = Literal["relu", "tanh", "elu", "gelu", "silu", "leaky_relu"]
Widths = Annotated[Several[Size], Field(max_length=MOST_LAYERS)]
Conv = tuple[Size, Annotated[Size, Field(le=1024)], Annotated[Size, Field(le=1024)]]


OPTIMIZER = {"optimizer", "momentum", "rms_decay", "optimizer_eps", "max_grad_norm"}
OPTIMIZER |= {"l1_penalty", "l2_penalty"}
"""The settings that each trained network may have its own values of."""
_NOVELTY_LASTS = 0.75  # of the annealing, so that the last policy has sought real rewards alone


class TargetUpdate(NamedTuple):
    """How far a target network moves towards the online one: at each update, and once a period."""

    each_update: float = 0
    each_period: float = 0
    period: int = 0  # in steps


class Settings(Layered):
    """Every count of steps is summed over the parallel environments; a team's joint move is one.

    The class variables, properties and methods are what an algorithm declares to the rest.
    """

    title: ClassVar[str] = "this algorithm"
    action_kinds: ClassVar[tuple[str, ...]] = ("discrete", "continuous")
    supports_recurrence: ClassVar[bool] = False
    supports_teams: ClassVar[bool] = False
    requirements = SHARED_REQUIREMENTS

    # Observations and actions
    normalize: bool = Field(
        False,
        description="Standardise real numbers and images by running statistics. Otherwise numbers "
        "stay raw and images are scaled to [0, 1] by their bounds.",
    )
    history: Annotated[Size, Field(le=4096)] = Field(
        1, description="How many of the latest observations the network sees."
    )
    past_actions: Literal["none", "plain", "scaled"] = Field(
        "none",
        description="It also sees the actions between those observations, one-hot if discrete; "
        "`scaled` multiplies them by the number of entries in an observation, up to 4.",
    )
    stacked: bool = Field(
        False,
        description="Each image already is a stack of the last `history` frames, on its first "
        "axis, zero-padded when an episode starts. Only the newest is stored. Set for Atari.",
    )
    motion: float = Field(
        0.0,
        ge=0,
        lt=1,
        description="Above 0, the network sees how each frame of the `history` differs from the "
        "next, and the newest frame dimmed by this share, so what stands still counts less.",
    )
    grey: bool = Field(False, description="Turn RGB images grey.")
    crop: Annotated[Several[Count], Field(max_length=4)] = Field(
        (), description="Pixels cut from the top, bottom, left and right of images."
    )
    frame_size: Annotated[Several[Size], Field(max_length=2)] = Field(
        (), description="Larger images shrink to this height and width (one number for both)."
    )
    channels: Literal["auto", "first", "last"] = Field(
        "auto", description="The channel axis of images; `auto` tells it from the shape."
    )
    categorical_grids: bool = Field(
        False,
        description="Read a small grid of whole numbers as categories, and not as a picture. A "
        "setting for pictures, or a `network`, turns that off unless you give this too.",
    )
    max_entities: Annotated[Size, Field(le=4096)] = Field(
        32, description="The network sees at most this many entities of a Sequence: the first."
    )
    goal_difference: bool = Field(
        False, description="The network also sees `desired_goal` less `achieved_goal`."
    )
    action_repeat: OnHost[Size] = Field(
        1, description="Hold each action for this many steps, and sum their rewards."
    )
    actions: Several[Annotated[Integer, Field(ge=-(2**63), lt=2**63)]] = Field(
        (), description="Use only these actions of a Discrete space; empty for all."
    )

    # Network
    network: Network = Field(
        "auto",
        description="What images pass through: `auto` is `convs`, and `mlp` flattens them. "
        "`convlstm` makes the first of `convs` an LSTM over the history's frames. `impala` puts "
        "pooling and two residual blocks after each. Also your own Equinox module, which is "
        "recorded as `custom`.",
    )
    embed_above: Count = Field(
        1024,
        description="An observed category with more values than this has a learnt embedding, and "
        "is not one-hot; 0 for none. Your own network is always given one-hot vectors.",
    )
    resnet_grid: Size = Field(
        1, description="A ResNet's last map is averaged down to at most this many cells a side."
    )
    pretrained: Place = Field(
        "",
        description="Start from these weights: a ResNet of timm's, as timm/NAME or a safetensors "
        "file; or a folder of a Q-network's .npy layers.",
    )
    encoder: Place = Field(
        "",
        description="A frozen encoder, whose features replace the images that it takes: a ResNet, "
        "named as for `pretrained`, or the folder of a run or an agent. Also your own "
        "function or module, which is recorded as `custom`.",
    )
    predictor: Place = Field(
        "",
        description="A folder made by `tolman fit-predictor`. Its expert is the frozen encoder, "
        "and a step without a reward earns 1 if it was foreseen, else -1.",
    )
    convs: Annotated[Several[Conv], Field(max_length=MOST_LAYERS)] = Field(
        (),
        description="[channels, kernel, stride] of each convolution; empty to choose them from "
        "the image's size.",
    )
    hidden: Widths = Field((512,), description="Widths of the dense layers.")
    activation: Activation = Field(
        "relu",
        description="After the dense layers and `convs`. Residual networks keep ReLU.",
    )
    layer_norm: bool = Field(False, description="Layer normalisation before every activation.")
    init: Literal["normal", "uniform"] = Field("normal", description="How the weights are drawn.")
    conv_init: float = Field(
        2.0, gt=0, description="Convolutions start with this variance, divided by their fan-in."
    )
    dense_init: float = Field(
        2.0, gt=0, description="Dense weights start with this variance, divided by their fan-in."
    )

    # Recurrence
    recurrent: bool = Field(False, description="Add an LSTM after the dense layers.")
    lstm_size: Count = Field(0, description="Its width; 0 for that of the layer before it.")
    lstm_sees_action: bool = Field(True, description="It is also given the previous action.")
    after_lstm: Widths = Field(
        (), description="Widths of dense layers after it. The first also sees the LSTM's input."
    )

    # Optimisation
    train_every: Size = Field(1, description="Steps between rounds of updates.")
    batch_size: Size = Field(32, description="Steps in each update.")
    gamma: Fraction = Field(0.99, description="The discount.")
    reward_clip: Literal["none", "sign", "clamp"] = Field(
        "none", description="The learner sees the reward, its sign, or it clamped to [-1, 1]."
    )
    normalize_rewards: bool = Field(
        False,
        description="Learn values in units that follow the size of the rewards. "
        "A distributional head follows `value_limit` instead.",
    )
    reward_scale: float = Field(
        1.0, gt=0, description="A factor on rewards in the loss, after any normalisation."
    )
    optimizer: Literal["adam", "sgd", "rmsprop", "graves", "custom"] = Field(
        "adam",
        description="`rmsprop` has its ε inside the root, and `graves` is that, centred. Choosing "
        "another than the preset's brings its usual `momentum`, `rms_decay` and `optimizer_eps`. "
        "Also an Optax optimiser, which is recorded as `custom`.",
    )
    learning_rate: OnHost[float] = Field(
        2.5e-4,
        gt=0,
        description="The first learning rate. An Optax schedule here stands for "
        "optimizer=optax.adam(schedule).",
    )
    learning_rate_end: OnHost[float] = Field(
        1.0, gt=0, le=1, description="The last learning rate, as a share of the first."
    )
    learning_rate_decay: OnHost[float] = Field(
        0.0, ge=0, description="The learning rate is also divided by 1 + this × the steps so far."
    )
    anneal_steps: OnHost[Positive] = Field(
        1_000_000,
        description="Steps over which the learning rate, and the importance exponent of "
        "prioritised replay, move linearly to their last values.",
    )
    anneal_revisions: OnHost[Several[tuple[Count, Count]]] = Field(
        (),
        description="[step, new `anneal_steps`] pairs: from that step on, what is left of the way "
        "is spread up to the new end. A run with `minutes` records its own here.",
    )
    momentum: float = Field(0.0, ge=0, lt=1, description="Momentum on the optimiser's steps.")
    rms_decay: float = Field(
        0.999, ge=0, lt=1, description="Decay of the mean squared gradient (Adam's β₂)."
    )
    optimizer_eps: float = Field(1e-8, gt=0, description="The ε of Adam or RMSprop.")
    max_grad_norm: float = Field(0.0, ge=0, description="Clip the gradient's norm; 0 for never.")
    l1_penalty: float = Field(
        0.0, ge=0, description="The loss gains this × |w| for each weight, but no bias."
    )
    l2_penalty: float = Field(0.0, ge=0, description="Likewise, this × w² / 2.")

    # Exploration
    novelty: bool = Field(
        False,
        description="For rare rewards: a bonus for observations unlike the earlier ones, by random "
        "network distillation. It is gone after three quarters of `anneal_steps`.",
    )
    novelty_weight: OnHost[float] = Field(
        0.3, gt=0, description="Its first size, as a share of the rewards' root mean square."
    )

    # Teams and games
    groups: OnHost[Literal["auto", "none"] | Several[Several[str | int]]] = Field(
        "auto",
        description="A team's groups, each with a policy of its own: lists of members' names or "
        "roles. `auto` finds them from the spaces and the names; `none` makes all members alike.",
    )
    state_size: Annotated[Count, Field(le=2**20)] = Field(
        0,
        description="The numbers in a team's `env.state()`, for a central critic or a mixer. "
        "`train` finds it out; with 0 they see the members' observations alone.",
    )
    pool_size: OnHost[Annotated[Count, Field(le=1024)]] = Field(
        16, description="Self-play: how many of its latest past selves the agent keeps."
    )
    pool_share: OnHost[Fraction] = Field(
        0.25, description="The share of games against those. In the others it has every seat."
    )
    pool_every: OnHost[Positive] = Field(10_000, description="Steps between two past selves.")

    # The run
    num_envs: OnHost[Annotated[Size, Field(le=2**20)]] = Field(
        1, description="The number of parallel environments."
    )
    env_processes: OnHost[Count] = Field(
        0,
        description="The processes that share out the parallel environments, this one included; 0 "
        "for as many as pay.",
    )
    max_episode_steps: OnHost[Count] = Field(
        0, description="Truncate training episodes at this length; 0 for no cap."
    )
    life_loss: OnHost[bool] = Field(
        False, description="Atari: losing a life ends the learner's return, but not the episode."
    )
    epsilon_frozen: Fraction = Field(
        0.05, description="A frozen agent's chance of a random action."
    )
    sample_frozen: OnHost[bool | Literal["auto"]] = Field(
        False,
        description="A frozen agent draws from its policy, and does not take its mode. It is on "
        "in games with chance or hidden information, where the best strategy may be mixed. `auto` "
        "turns into true at the end of a run if that scores clearly better.",
    )
    log_every: OnHost[Positive] = Field(
        10_000, description="Steps between lines of learning statistics."
    )
    eval_every: OnHost[Count] = Field(250_000, description="Steps between evaluations; 0 for none.")
    eval_episodes: OnHost[Size] = Field(10, description="Episodes in each of those evaluations.")
    final_episodes: OnHost[Count] = Field(
        400,
        description="The last evaluation plays on, up to this many episodes and a tenth of the "
        "run's steps, for a standard error of 0.5%. Giving `eval_episodes` alone turns that off.",
    )

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if len(self.crop) not in (0, 4):
            raise ValueError("crop takes four numbers: top, bottom, left, right")
        if len(set(self.actions)) < len(self.actions):
            raise ValueError(f"actions={list(self.actions)} names an action twice")
        if self.past_actions != "none" and self.history == 1:
            raise ValueError("past_actions lie between observations, so history must be 2 or more")
        if self.encoder and self.predictor:
            raise ValueError("a predictor brings its expert's encoder: leave `encoder` out")
        if self.recurrent and not self.supports_recurrence:
            raise ValueError(
                f"{self.title} has no recurrent form. Use preset 'ppo', or set a `history`"
            )
        return self

    def check_suits(self, situation: Situation) -> None:
        if situation.team and self.action_repeat > 1:
            raise SettingError("A team cannot use action_repeat, since members join and leave.")
        if situation.players and self.action_repeat > 1:
            raise SettingError("A player of a game cannot use action_repeat.")
        if self.state_size and (self.encoder or not (situation.team and self.sees_state)):
            raise SettingError(
                "state_size needs a team with critic=central or mixer=monotonic, and no `encoder`."
            )
        if (situation.team or situation.players) and self.predictor:
            raise SettingError("A predictor follows one expert, so a team cannot use it.")

    def for_compiled_code(self) -> Self:
        """Without those that are `OnHost`. Reading one of them from the result is an error."""
        copy = self.model_copy()
        for name, field in type(self).model_fields.items():
            if HOST_ONLY in field.metadata:
                del copy.__dict__[name]
        return copy

    @property
    def samples_frozen(self) -> bool:
        return self.sample_frozen is True

    @property
    def sees_state(self) -> bool:
        """Whether it has a use for the state of a team's environment."""
        return False

    @property
    def target_update(self) -> TargetUpdate | None:
        """None if there are no target networks."""
        return None

    def annealed_at(self, steps: int) -> float:
        """How far annealing has come, from 0 to 1."""
        done, start, end = 0.0, 0, self.anneal_steps
        for step, revised in self.anneal_revisions:
            if step >= steps:
                break
            done, start, end = between(done, 1, (step - start) / max(end - start, 1)), step, revised
        return between(done, 1, (steps - start) / max(end - start, 1))

    def learning_rate_at(self, steps: int) -> float:
        share = between(1, self.learning_rate_end, self.annealed_at(steps))
        return self.learning_rate * share / (1 + self.learning_rate_decay * steps)

    def novelty_weight_at(self, steps: int) -> float:
        return between(self.novelty_weight, 0, self.annealed_at(steps) / _NOVELTY_LASTS)


def between(start: float, end: float, progress: float) -> float:
    """A linear schedule, which rests at its end."""
    return end if progress >= 1 else start + (end - start) * progress
