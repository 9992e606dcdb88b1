"""The settings that every algorithm has, with their types, ranges and descriptions.

The defaults are those that the classic agents share; a preset states only what it changes. Zero
or an empty list switches a feature off, since TOML has no null.
"""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from tolman.settings.values import (
    MOST_LAYERS,
    Count,
    Fraction,
    Integer,
    Place,
    Positive,
    Several,
    Size,
    Strict,
)

Network = Literal["auto", "mlp", "convlstm", "resnet18", "resnet50", "resnet152", "custom"]
Widths = Annotated[Several[Size], Field(max_length=MOST_LAYERS)]
Conv = tuple[Size, Annotated[Size, Field(le=1024)], Annotated[Size, Field(le=1024)]]


class Settings(Strict):
    """Every count of steps is in environment steps, over all copies; a joint move is one."""

    family: ClassVar[str]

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
    action_repeat: Size = Field(
        1, description="Hold each action for this many steps, and sum their rewards."
    )
    actions: Several[Annotated[Integer, Field(ge=-(2**63), lt=2**63)]] = Field(
        (), description="Use only these actions of a Discrete space; empty for all."
    )

    # Network
    network: Network = Field(
        "auto",
        description="What images pass through: `auto` is `convs`, and `mlp` flattens them. "
        "`convlstm` makes the first of `convs` an LSTM over the history's frames. In Python also "
        "your own Equinox module, which is recorded as `custom`.",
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
        "named as for `pretrained`, or the folder of a run or an agent. In Python also your own "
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
    layer_norm: bool = Field(False, description="Layer normalisation before every ReLU.")
    init: Literal["normal", "uniform"] = Field("normal", description="How the weights are drawn.")
    conv_init: float = Field(
        2.0, gt=0, description="Convolutions start with this variance, divided by their fan-in."
    )
    dense_init: float = Field(
        2.0, gt=0, description="Dense weights start with this variance, divided by their fan-in."
    )

    # Memory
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
    optimizer: Literal["adam", "sgd", "rmsprop", "graves"] = Field(
        "adam", description="`rmsprop` has its ε inside the root, and `graves` is that, centred."
    )
    learning_rate: float = Field(2.5e-4, gt=0, description="The first learning rate.")
    learning_rate_end: float = Field(
        1.0, gt=0, le=1, description="The last learning rate, as a share of the first."
    )
    learning_rate_decay: float = Field(
        0.0, ge=0, description="The learning rate is also divided by 1 + this × the steps so far."
    )
    anneal_steps: Positive = Field(
        1_000_000,
        description="Steps over which the learning rate, and the importance exponent of "
        "prioritised replay, move linearly to their last values.",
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

    # The run
    num_envs: Annotated[Size, Field(le=2**20)] = Field(
        1, description="Copies of the environment that run side by side."
    )
    max_episode_steps: Count = Field(
        0, description="Truncate training episodes at this length; 0 for no cap."
    )
    life_loss: bool = Field(
        False, description="Atari: losing a life ends the learner's return, but not the episode."
    )
    epsilon_frozen: Fraction = Field(
        0.05, description="A frozen agent's chance of a random action."
    )
    log_every: Positive = Field(10_000, description="Steps between lines of learning statistics.")
    eval_every: Count = Field(250_000, description="Steps between evaluations; 0 for none.")
    eval_episodes: Size = Field(10, description="Episodes in each of those evaluations.")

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
        return self
