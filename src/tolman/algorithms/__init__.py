"""Learning rules as pure functions. They see no environment, no buffer and no loop.

Each has a folder with all that is particular to it. Its settings import no JAX.
"""

from collections.abc import Iterable
from importlib import import_module
from typing import TYPE_CHECKING

from tolman.algorithms.ddpg.settings import DDPGSettings
from tolman.algorithms.iql.settings import IQLSettings
from tolman.algorithms.policy_gradient.settings import PolicySettings
from tolman.algorithms.q_learning.settings import QSettings
from tolman.algorithms.sac.settings import SACSettings
from tolman.settings.regimes import AgentSettings

if TYPE_CHECKING:
    from tolman.algorithms.base import Algorithm

BUILT_IN: dict[str, type[AgentSettings]] = {
    "q_learning": QSettings,
    "ddpg": DDPGSettings,
    "sac": SACSettings,
    "policy_gradient": PolicySettings,
    "iql": IQLSettings,
}
"""By their folders, which are also the names that presets and checkpoints give."""


def built_in(name: str) -> "type[Algorithm]":
    module, schema = import_module(f"{__name__}.{name}.algorithm"), BUILT_IN[name]
    classes: Iterable[type[Algorithm]] = vars(module).values()
    return next(each for each in classes if getattr(each, "Settings", None) is schema)


def name_of(algorithm: "type[Algorithm]") -> str | None:
    """None for a user's own."""
    names = (name for name, schema in BUILT_IN.items() if schema is algorithm.Settings)
    return next((name for name in names if built_in(name) is algorithm), None)
