"""DeepMind's environments, through Shimmy."""

from typing import Any

from tolman.errors import EnvError


def from_dm_env(env: Any) -> Any:
    try:
        from shimmy.dm_control_compatibility import DmControlCompatibilityV0
    except ImportError as error:
        raise EnvError(f"This needs Shimmy: pip install 'shimmy[dm-control]' ({error}).") from None
    try:
        return DmControlCompatibilityV0(env)
    except AttributeError as error:
        raise EnvError(
            f"Shimmy takes only dm_control's kind of dm_env environment: {error}."
        ) from None
