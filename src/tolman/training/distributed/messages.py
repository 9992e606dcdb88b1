"""What a learner and its workers say to each other."""

from typing import Any, NamedTuple

import numpy as np

from tolman.agent.spec import AgentSpec
from tolman.experience import Batch
from tolman.maths.packing import Packed
from tolman.networks.model import TrainState
from tolman.training.step_log import StepLog

REPLAY_STRETCH = 16  # the most steps of each environment in one request for rows
MOST_ROWS = 2 * REPLAY_STRETCH + 2  # that those add to a stream, if each step ends an episode


class WorkerSpec(NamedTuple):
    agent: AgentSpec  # with its share of the environments
    env: Any
    env_args: dict[str, Any]
    epsilon_power: float
    opponent: Any = None


class Request(NamedTuple):
    step: int  # the learner's count, for the schedules
    steps: int  # how many to play
    policy: Packed | None  # None to keep the one that the worker has
    wants_rollout: bool  # even beside its gradients, for the log
    revised: dict[str, Any]  # the settings that the learner has changed under way


class Response(NamedTuple):
    """With what the settings' `workers_send` names."""

    log: StepLog  # one stream for each environment, and steps counted from 0
    has_met_mask: bool
    rows: tuple[Packed, np.ndarray] | None = None  # [N, ...] stream after stream, and their counts
    rollout: Batch | None = None
    gradients: tuple[dict[str, Packed], np.ndarray] | None = None  # by model, and their metrics


def policy_part(state: TrainState) -> Any:
    """What acting and a gradient need: no target, and no state of the optimiser."""
    models = {name: (model.weights, model.statistics) for name, model in state.models.items()}
    return models, state.variables, state.normalizer


def with_policy(state: TrainState, policy: Any) -> TrainState:
    parts, variables, normalizer = policy
    models = {
        name: state.models[name]._replace(weights=weights, statistics=statistics)
        for name, (weights, statistics) in parts.items()
    }
    return state._replace(models=models, variables=variables, normalizer=normalizer)
