"""Exploration from outside the policy: noise on continuous actions, then ε-greedy random ones."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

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


class Noise(NamedTuple):
    """Ornstein-Uhlenbeck noise."""

    scale: float
    reversion: float
    is_exploratory: bool


class Exploration:
    def __init__(
        self,
        settings: AgentSettings,
        spec: ActionSpec,
        *,
        holds: bool = False,
        prior: tuple[float, ...] = (),
        noise: Noise | None = None,
    ) -> None:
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
    ) -> tuple[ExplorationState, Action, Array]:
        """Also gives where the action [B, ...] counts as exploratory."""
        (held, noise), own = state, action
        if self._noise and noise is not None:
            noise = drift(noise, row.first, self._noise.reversion, randomness.fold(key, 2))
            action = Action(own.discrete, (own.continuous + self._noise.scale * noise).clip(-1, 1))
            own = own if self._noise.is_exploratory else action
        if self._settings.epsilon_frozen if is_frozen else self._settings.takes_random_actions:
            key = randomness.fold(key, 1)
            action, held = epsilon_greedy(
                action, row.mask, row.first, epsilon, held, key, self._prior
            )
        differs = jnp.hstack([a != b for a, b in zip(action, own, strict=True)])
        return ExplorationState(held, noise), action, differs.any(1)


def read_prior(prior: tuple[float, ...], branches: tuple[int, ...]) -> np.ndarray | None:
    """The setting `action_prior` as [branches, actions]; None if it is empty."""
    if not prior:
        return None
    if len(prior) != sum(branches):
        raise SettingError(
            f"action_prior has {len(prior)} numbers, but the agent has {sum(branches)} actions."
        )
    is_real = ActionSpec(branches).is_real
    table = np.zeros(is_real.shape, np.float32)
    table[is_real] = prior
    for total in (total for total in table.sum(1) if abs(total - 1) > _PRIOR_TOLERANCE):
        each = " for each entry of the action" * (len(branches) > 1)
        raise SettingError(f"action_prior must sum to 1{each}, not to {total:.6g}.")
    return table
