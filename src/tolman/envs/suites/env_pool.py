"""An EnvPool, as a plain Gymnasium vector environment."""

from typing import Any

from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space

from tolman.errors import EnvError

_NO_LIMIT = 2**31 - 1
_BOOKKEEPING = "env_id", "players", "elapsed_step"


class EnvPool(VectorEnv[Any, Any, Any]):
    """Its seeds were fixed when it was made."""

    def __init__(self, pool: Any) -> None:
        if VectorEnv not in type(pool).__mro__ or pool.is_async:
            raise EnvError(
                "Make the EnvPool by envpool.make_gymnasium(task, num_envs=N), with no smaller "
                "batch_size."
            )
        self._pool = pool
        self.num_envs, self.metadata = pool.num_envs, pool.metadata
        self.single_observation_space = pool.single_observation_space
        self.single_action_space = pool.single_action_space
        self.observation_space = batch_space(pool.single_observation_space, self.num_envs)
        self.action_space = batch_space(pool.single_action_space, self.num_envs)
        limit = pool.config["max_episode_steps"]
        self.spec = EnvSpec("EnvPool", max_episode_steps=None if limit == _NO_LIMIT else limit)

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        observation, info = self._pool.reset(options=options)
        return observation, _own(info)

    def step(self, actions: Any) -> Any:
        *result, info = self._pool.step(actions)
        return *result, _own(info)

    def close_extras(self, **_: Any) -> None:
        self._pool.close()


def _own(info: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in info.items() if key not in _BOOKKEEPING}
