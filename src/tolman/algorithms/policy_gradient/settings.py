"""The settings of policy gradients."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from pydantic import Field

from tolman.errors import SettingError
from tolman.settings.regimes import OnPolicySettings
from tolman.settings.requirements import Requirement, Situation
from tolman.settings.schema import TargetUpdate
from tolman.settings.teams import TeamSettings
from tolman.settings.values import Fraction, Size, validate

_USUAL_LENGTH = 32


class PolicySettings(OnPolicySettings, TeamSettings):
    title = "policy gradients"
    supports_recurrence = True
    requirements: ClassVar[tuple[Requirement, ...]] = (
        Requirement(
            "gae_lambda value_weight n_step_returns", "a critic", lambda s: s.critic != "none"
        ),
        Requirement(
            "n_step",
            "n_step_returns=true or an LSTM",
            lambda s: s.n_step_returns or s.recurrent or s.critic == "none",
            selects={"n_step_returns": True},
        ),
        Requirement("magnet_steps", "a magnet_weight", lambda s: s.magnet_weight),
        Requirement("team_spirit", "a team", lambda s: s.team),
        Requirement("initial_std", "continuous actions", lambda s: s.continuous),
    )

    critic: Literal["none", "shared", "separate", "central"] = Field(
        "shared",
        description="The value function: none, on the policy's encoder, or on its own. For a team, "
        "`central` is one of its own that also sees the teammates, and the environment's state.",
    )
    n_step: Size = Field(
        _USUAL_LENGTH,
        description="The most steps of an LSTM's gradient, and with `n_step_returns` of real "
        "reward in a return. With a critic, `train_every` is rounded to a multiple of `n_step` × "
        "`num_envs` unless you set it. Without one, a step waits until its episode has ended or "
        "this many have followed it.",
    )
    n_step_returns: bool = Field(
        True,
        description="Cut returns every `n_step` steps. Otherwise advantages are estimated over the "
        "whole rollout. Giving `n_step` to an agent without an LSTM selects this.",
    )
    gae_lambda: Fraction = Field(
        1.0, description="λ of generalised advantage estimation; 1 gives plain returns."
    )
    epochs: Size = Field(1, description="Passes over each rollout, in batches of `batch_size`.")
    clip: float = Field(
        0.0, ge=0, description="PPO's limit on the change in an action's probability; 0 for none."
    )
    max_kl: float = Field(
        0.0,
        ge=0,
        description="A rollout's updates stop after a batch on which the policy is this far, in KL "
        "divergence, from the one that acted; 0 for no limit.",
    )
    normalize_advantages: bool = Field(
        False, description="Standardise the advantages of each rollout."
    )
    entropy_weight: float = Field(0.01, ge=0, description="The bonus for the policy's entropy.")
    entropy_weight_end: float = Field(
        1.0, gt=0, le=1, description="It falls geometrically to this share, over `anneal_steps`."
    )
    magnet_weight: float = Field(
        0.0,
        ge=0,
        description="A penalty on the KL divergence from the magnet, an average of the recent "
        "policies. It keeps self-play from going in circles.",
    )
    magnet_steps: Size = Field(100_000, description="The steps over which that averages.")
    value_weight: float = Field(0.5, gt=0, description="The weight of the value's squared error.")
    loss_reduction: Literal["mean", "sum"] = Field("mean", description="Over the steps of a batch.")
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

    @classmethod
    def complete(cls, values: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
        values = super().complete(values, given)
        if "train_every" in given:
            if "num_envs" in given:
                return dict(values)
            most = validate(cls, {**values, "num_envs": 1}).train_every
            return {**values, "num_envs": min(values["num_envs"], most)}
        draft = validate(cls, {**values, "train_every": 2**31 - 1})
        length = draft.n_step if draft.n_step_returns or draft.recurrent else _USUAL_LENGTH
        least = draft.num_envs * (1 if draft.critic == "none" else length)
        return {**values, "train_every": max(round(values["train_every"] / least), 1) * least}

    def check_suits(self, situation: Situation) -> None:
        super().check_suits(situation)
        if self.sees_state and not situation.team:
            raise SettingError("critic=central needs a team: a PettingZoo environment.")

    @property
    def target_update(self) -> TargetUpdate | None:
        """The magnet is the policy's target network, and moves after each rollout."""
        return TargetUpdate() if self.magnet_weight else None

    @property
    def sees_state(self) -> bool:
        return self.critic == "central"

    @property
    def workers_send(self) -> Literal["rollouts", "gradients"]:
        """A gradient will do only for one step of the optimiser, with no running statistics."""
        is_one_step = self.epochs == 1 and self.batch_size >= self.train_every
        has_statistics = self.normalize or self.normalize_rewards
        return "gradients" if is_one_step and not has_statistics else "rollouts"

    @property
    def episode_wait(self) -> int:
        return self.n_step if self.critic == "none" else 0

    def sequences_in(self, length: int) -> int:
        """How many sequences of up to `n_step` steps make up a rollout of this length."""
        return 1 if self.episode_wait else -(-length // self.n_step)

    def rollout_length(self, num_envs: int) -> int:
        count = self.sequences_in(length := super().rollout_length(num_envs))
        return -(-length // count) * count
