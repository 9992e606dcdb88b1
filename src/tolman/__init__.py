"""Tolman: deep reinforcement learning, from an environment to a good policy.

The names in `__all__` are the public interface. Everything else is private and may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tolman import process as _process
from tolman import tasks as _tasks
from tolman.errors import (
    ClusterError,
    DataError,
    DivergenceError,
    EnvError,
    ExportError,
    SettingError,
    SpaceError,
    StorageError,
    TolmanError,
    UsageError,
)

if TYPE_CHECKING:
    from tolman.agent.agent import Agent, load
    from tolman.algorithms.base import Algorithm, PolicyInput, PolicyOutput, Update
    from tolman.algorithms.ddpg.algorithm import DDPG
    from tolman.algorithms.policy_gradient.algorithm import PolicyGradient
    from tolman.algorithms.q_learning.algorithm import QLearning
    from tolman.algorithms.sac.algorithm import SAC
    from tolman.envs.compiled import CompiledEnv
    from tolman.envs.compiled_team import CompiledTeam
    from tolman.experience import Action, Rollout, Transitions
    from tolman.networks.model import TrainState
    from tolman.process import tune_process
    from tolman.settings.regimes import OffPolicySettings, OnPolicySettings
    from tolman.tools.collecting import collect
    from tolman.tools.export.writing import export
    from tolman.training.evaluation import evaluate
    from tolman.training.events import Event
    from tolman.training.offline.fitting import fit
    from tolman.training.resuming import resume
    from tolman.training.runs import train, train_seeds
    from tolman.training.score import Difference, Score

__version__ = "0.2.0"
__all__ = [
    "DDPG",
    "SAC",
    "Action",
    "Agent",
    "Algorithm",
    "ClusterError",
    "CompiledEnv",
    "CompiledTeam",
    "DataError",
    "Difference",
    "DivergenceError",
    "EnvError",
    "Event",
    "ExportError",
    "OffPolicySettings",
    "OnPolicySettings",
    "PolicyGradient",
    "PolicyInput",
    "PolicyOutput",
    "QLearning",
    "Rollout",
    "Score",
    "SettingError",
    "SpaceError",
    "StorageError",
    "TolmanError",
    "TrainState",
    "Transitions",
    "Update",
    "UsageError",
    "collect",
    "evaluate",
    "export",
    "fit",
    "load",
    "resume",
    "train",
    "train_seeds",
    "tune_process",
]

# Imported on first use, so that the command line can answer without loading JAX.
_LAZY = {
    "agent.agent": ("Agent", "load"),
    "algorithms.base": ("Algorithm", "PolicyInput", "PolicyOutput", "Update"),
    "algorithms.ddpg.algorithm": ("DDPG",),
    "algorithms.policy_gradient.algorithm": ("PolicyGradient",),
    "algorithms.q_learning.algorithm": ("QLearning",),
    "experience": ("Action", "Rollout", "Transitions"),
    "networks.model": ("TrainState",),
    "settings.regimes": ("OffPolicySettings", "OnPolicySettings"),
    "algorithms.sac.algorithm": ("SAC",),
    "envs.compiled": ("CompiledEnv",),
    "envs.compiled_team": ("CompiledTeam",),
    "process": ("tune_process",),
    "tools.collecting": ("collect",),
    "training.offline.fitting": ("fit",),
    "tools.export.writing": ("export",),
    "training.evaluation": ("evaluate",),
    "training.events": ("Event",),
    "training.resuming": ("resume",),
    "training.runs": ("train", "train_seeds"),
    "training.score": ("Difference", "Score"),
}

_tasks.register()


def __getattr__(name: str) -> Any:
    for module, names in _LAZY.items():
        if name in names:
            with _process.loading():
                return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
