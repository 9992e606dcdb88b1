"""Calls the user's factory, and says why if that gives no environment."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv
from pettingzoo import AECEnv, ParallelEnv

from tolman.envs.compiled import CompiledEnv
from tolman.envs.suites import adapted
from tolman.errors import EnvError

INSTANCES = (gymnasium.Env, VectorEnv, CompiledEnv, ParallelEnv, AECEnv)
_EXTRAS = {"mujoco": "mujoco", "Box2D": "box2d"}  # by the module that is missing


def make_env(factory: Callable[..., Any], name: str | None, env_args: Mapping[str, Any]) -> Any:
    label = name or getattr(factory, "__name__", "the environment")
    try:
        env = adapted(factory(**env_args))
    except (gymnasium.error.Error, ImportError) as error:
        raise EnvError(f"Cannot make {label}: {_missing_extra(error) or error}") from error
    except (TypeError, ValueError, LookupError, AssertionError) as error:
        is_the_call = error.__traceback__ is not None and error.__traceback__.tb_next is None
        if not (env_args or is_the_call):
            raise  # a fault in the user's code, whose traceback they need
        raise EnvError(f"Cannot make {label} with env_args {env_args}: {error}") from error
    if not isinstance(env, INSTANCES):
        raise EnvError(
            f"{label} gave a {type(env).__name__}, not a Gymnasium or PettingZoo environment."
            f"{gym_hint(env)}"
        )
    return env


def _missing_extra(error: Exception) -> str:
    """The way to install it, if the cause is a package that one of Tolman's extras brings."""
    cause = error if isinstance(error, ImportError) else error.__cause__
    extra = _EXTRAS.get(str(getattr(cause, "name", "")).partition(".")[0])
    return f"it needs the extra `{extra}`: pip install 'tolman[{extra}]'." if extra else ""


def gym_hint(env: Any) -> str:
    is_old = any(kind.__module__.startswith("gym.") for kind in type(env).__mro__)
    return " It is of the old Gym: subclass gymnasium.Env, or wrap it by Shimmy." * is_old
