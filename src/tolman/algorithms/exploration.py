"""Exploration from outside the policy: noise on continuous actions, then ε-greedy random ones."""

from typing import NamedTuple

import numpy as np

from tolman.errors import SettingError
from tolman.experience import Action, ActionSpec, AnyArray, Row
from tolman.maths import randomness
from tolman.maths.exploration import HeldAction, drift, epsilon_greedy
from tolman.settings.regimes import AgentSettings
from tolman.stored_names import stored_as

_PRIOR_TOLERANCE = 2e-3  # so that 0.333 will do for a third


@stored_as("hold", "noise")
class ExplorationState(NamedTuple):
    held: HeldAction | None = None
    noise: AnyArray | None = None  # [B, dimensions]


class Exploration:
    def __init__(
        self,
        settings: AgentSettings,
        spec: ActionSpec,
        *,
        holds: bool = False,
        prior: tuple[float, ...] = (),
        noise: tuple[float, float] | None = None,
    ) -> None:
        """`noise` is the scale and the reversion of Ornstein-Uhlenbeck noise."""
        self._settings, self._holds, self._noise = settings, holds, noise
        self._prior = read_prior(prior, spec.branches)

    def initial_state(self, blank: Action) -> ExplorationState:
        held = HeldAction(blank, np.zeros(len(blank.discrete), np.int32)) if self._holds else None
        return ExplorationState(held, blank.continuous if self._noise else None)

    def __call__(
        self,
        state: ExplorationState,
        action: Action,
        row: Row,
        epsilon: AnyArray,
        key: AnyArray,
        *,
        is_frozen: bool,
    ) -> tuple[ExplorationState, Action]:
        held, noise = state
        if self._noise and noise is not None:
            noise = drift(noise, row.first, self._noise[1], randomness.fold(key, 2))
            action = action._replace(
                continuous=(action.continuous + self._noise[0] * noise).clip(-1, 1)
            )
        if self._settings.epsilon_frozen if is_frozen else self._settings.takes_random_actions:
            key = randomness.fold(key, 1)
            action, held = epsilon_greedy(
                action, row.mask, row.first, epsilon, held, key, self._prior
            )
        return ExplorationState(held, noise), action


def read_prior(prior: tuple[float, ...], branches: tuple[int, ...]) -> np.ndarray | None:
    """The setting `action_prior` as [branches, actions]; None if it is empty."""
    if not prior:
        return None
    if len(prior) != sum(branches):
        raise SettingError(
            f"action_prior has {len(prior)} numbers, but the agent has {sum(branches)} actions."
        )
    table = np.zeros((len(branches), max(branches)), np.float32)
    table[np.arange(max(branches)) < np.array(branches)[:, None]] = prior
    for total in (total for total in table.sum(1) if abs(total - 1) > _PRIOR_TOLERANCE):
        each = " for each entry of the action" * (len(branches) > 1)
        raise SettingError(f"action_prior must sum to 1{each}, not to {total:.6g}.")
    return table
