"""Looks through an environment's wrappers."""

from collections.abc import Iterator
from typing import Any

import gymnasium
from gymnasium.vector import SyncVectorEnv, VectorEnv

from tolman.envs.compiled import CompiledEnv, GymnasiumAdapter
from tolman.envs.compiled_team import PettingZooAdapter
from tolman.errors import EnvError


def layers_of(env: Any) -> Iterator[Any]:
    """Its wrappers, from the outermost, and then itself."""
    while env is not None:
        yield env
        env = vars(env).get("env") if env is not getattr(env, "unwrapped", env) else None


def members_of(env: Any) -> list[Any]:
    """Those of a vector environment that are in this process."""
    return list(inner.envs) if isinstance(inner := innermost(env), SyncVectorEnv) else []


def innermost(env: Any) -> Any:
    return getattr(env, "unwrapped", env)


def bare(env: Any) -> Any:
    """Without the wrappers that only check it. Any other may change what it does."""
    while isinstance(env, gymnasium.wrappers.OrderEnforcing | gymnasium.wrappers.PassiveEnvChecker):
        env = env.env
    return env


def compiled_inside(env: Any) -> CompiledEnv | None:
    env = bare(env)
    if isinstance(env, GymnasiumAdapter | PettingZooAdapter):
        return env.compiled
    return env if isinstance(env, CompiledEnv) else None


def spaces_of(env: Any) -> tuple[gymnasium.Space[Any], gymnasium.Space[Any]]:
    prefix = "single_" if isinstance(env, VectorEnv) else ""
    try:
        return getattr(env, f"{prefix}observation_space"), getattr(env, f"{prefix}action_space")
    except AttributeError as error:
        raise EnvError(f"The environment must declare its spaces: {error}.") from None


def holder_of(name: str, env: Any) -> Any:
    """The outermost layer that has this attribute, which as a property may not work yet."""
    while not (hasattr(type(env), name) or name in vars(env)):
        if not isinstance(env, gymnasium.Wrapper):
            return env if hasattr(env, name) else None
        env = env.env
    return env
