"""Every setting, with its type, range and description.

The defaults are those that the classic agents share; a preset states only what it changes. Zero
or an empty list switches a feature off, since TOML has no null.
"""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from tolman.settings.values import Count, Fraction, Integer, Positive, Several, Size, Strict


class Settings(Strict):
    """What every algorithm has. Every count of steps is in environment steps, over all copies."""

    # Observations and actions
    normalize: bool = Field(
        False,
        description="Standardise real numbers and images by running statistics. Otherwise numbers "
        "stay raw and images are scaled to [0, 1] by their bounds.",
    )
    history: Size = Field(1, description="How many of the latest observations the network sees.")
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
    actions: Several[Integer] = Field(
        (), description="Use only these actions of a Discrete space; empty for all."
    )

    # Network
    network: Literal["auto", "mlp", "custom"] = Field(
        "auto",
        description="`auto` passes images through convolutions and `mlp` flattens them. In Python "
        "also your own Equinox module, which is recorded as `custom`.",
    )
    convs: Several[tuple[Size, Size, Size]] = Field(
        (),
        description="[channels, kernel, stride] of each convolution; empty to choose them from "
        "the image's size.",
    )
    hidden: Several[Size] = Field((512,), description="Widths of the dense layers.")
    layer_norm: bool = Field(False, description="Layer normalisation before every ReLU.")
    conv_init: float = Field(
        2.0, gt=0, description="Convolutions start with this variance, divided by their fan-in."
    )
    dense_init: float = Field(
        2.0, gt=0, description="Dense weights start with this variance, divided by their fan-in."
    )

    # Optimisation
    gamma: Fraction = Field(0.99, description="The discount.")
    reward_clip: Literal["none", "sign", "clamp"] = Field(
        "none", description="The learner sees the reward, its sign, or it clamped to [-1, 1]."
    )
    normalize_rewards: bool = Field(
        False,
        description="Learn values in units of the rewards' running size. "
        "A distributional head follows `value_limit` instead.",
    )
    reward_scale: float = Field(
        1.0, gt=0, description="A factor on rewards in the loss, after any normalisation."
    )
    optimizer: Literal["adam", "sgd", "graves"] = Field(
        "adam", description="`graves` is centred RMSprop with ε inside the root."
    )
    learning_rate: float = Field(2.5e-4, gt=0, description="The first learning rate.")
    learning_rate_end: float = Field(
        1.0, gt=0, le=1, description="The last learning rate, as a share of the first."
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

    # The run
    num_envs: Size = Field(1, description="Copies of the environment that run side by side.")
    max_episode_steps: Count = Field(
        0, description="Truncate training episodes at this length; 0 for no cap."
    )
    life_loss: bool = Field(
        False, description="Atari: losing a life ends the learner's return, but not the episode."
    )
    log_every: Positive = Field(10_000, description="Steps between lines of learning statistics.")
    eval_every: Count = Field(250_000, description="Steps between evaluations; 0 for none.")
    eval_episodes: Size = Field(10, description="Episodes in each of those evaluations.")

    @model_validator(mode="after")
    def _check_lists(self) -> Self:
        if len(self.crop) not in (0, 4):
            raise ValueError("crop takes four numbers: top, bottom, left, right")
        if len(set(self.actions)) < len(self.actions):
            raise ValueError(f"actions={list(self.actions)} names an action twice")
        return self


class QSettings(Settings):
    """Q-learning."""

    # Replay
    replay_size: Size = Field(100_000, description="Rows in the replay memory.")
    warmup: Count = Field(10_000, description="Steps of random play before learning starts.")
    train_every: Size = Field(1, description="Steps between rounds of updates.")
    updates: Size = Field(1, description="Updates in each round.")
    batch_size: Size = Field(32, description="Transitions in each update.")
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
    double: bool = Field(False, description="The online network picks the target's action.")
    dueling: bool = Field(False, description="Q = V + A - mean(A).")
    dueling_streams: bool = Field(
        True, description="When dueling, V and A each have their own last dense layer."
    )
    distributional: bool = Field(
        False, description="Learn a categorical distribution of returns, by cross-entropy."
    )
    atoms: Annotated[Size, Field(ge=2)] = Field(51, description="Points of that distribution.")
    value_limit: float = Field(
        0.0,
        ge=0,
        description="Its points lie evenly within ± this return. With 0 they cover every return "
        "that "
        "the largest reward so far allows, and lie closest near zero.",
    )
    loss: Literal["huber", "squared", "clamped"] = Field(
        "huber",
        description="`clamped` moves the target to within `loss_threshold` of Q, then squares.",
    )
    loss_threshold: float = Field(1.0, gt=0, description="Of the Huber and the clamped loss.")
    loss_reduction: Literal["mean", "sum", "mean_over_actions"] = Field(
        "mean", description="Over the batch; the last divides by batch size × number of actions."
    )

    # Exploration
    exploration: Literal["epsilon", "extended", "noisy"] = Field(
        "epsilon",
        description="ε-greedy; ε-greedy with each random action held for a heavy-tailed time; or "
        "noisy weights in place of ε.",
    )
    epsilon_start: Fraction = Field(1.0, description="ε when the warm-up ends.")
    epsilon_end: Fraction = Field(0.1, description="Where ε comes to rest.")
    epsilon_steps: Positive = Field(900_000, description="Steps that ε takes to get there.")
    epsilon_frozen: Fraction = Field(0.05, description="ε of a frozen agent.")

    @model_validator(mode="after")
    def _check_replay(self) -> Self:
        needed = self.num_envs * (self.history + self.n_step + 1)
        if self.replay_size < needed:
            raise ValueError(
                f"replay_size={self.replay_size} is too small for num_envs, history and n_step: "
                f"it needs at least {needed}"
            )
        return self
