"""Other libraries' environments, known by their base classes. None of them is a dependency."""

from importlib import import_module
from typing import Any

from tolman.envs.suites.tuple_team import TupleTeam, is_tuple_team

_ADAPTERS = {  # the package and name of a base class, and the module and name of its adapter
    ("brax", "Env"): ("jax_suites", "Brax"),
    ("jumanji", "Environment"): ("jax_suites", "Jumanji"),
    ("pgx", "Env"): ("jax_suites", "Pgx"),
    ("envpool", "EnvPoolMixin"): ("env_pool", "EnvPool"),
    ("dm_env", "Environment"): ("dm_control", "from_dm_env"),
}


def adapted(env: Any) -> Any:
    """As Tolman takes it, if it is of one of those libraries; else itself."""
    bases = {(base.__module__.partition(".")[0], base.__name__) for base in type(env).__mro__}
    for module, name in (adapter for base, adapter in _ADAPTERS.items() if base in bases):
        return getattr(import_module(f"{__name__}.{module}"), name)(env)
    return TupleTeam(env) if is_tuple_team(env) else env
