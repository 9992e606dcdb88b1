"""Writes what a policy does as a Minari data set."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any

import jax
import numpy as np

from tolman.agent.runtime import Runtime
from tolman.data import minari_format
from tolman.envs.factory import EnvFactory
from tolman.envs.vector import VectorEnvs
from tolman.errors import UsageError
from tolman.maths.randomness import Purpose
from tolman.maths.trees import take
from tolman.settings.values import read_count
from tolman.spaces.leaves import MASK_KEY
from tolman.training.evaluation import player_in
from tolman.training.playing import ENDLESS, step_frozen
from tolman.training.policies import Policy, policy_of
from tolman.training.step_log import env_seeds


def collect(
    policy: Any,
    env: Any,
    dataset_id: str,
    *,
    episodes: int = 100,
    seed: int = 0,
    env_args: Mapping[str, Any] | None = None,
) -> Any:
    """Plays some `episodes`, as `evaluate` does, and returns them as a new Minari data set."""
    episodes, seed = read_count("episodes", episodes), read_count("seed", seed, minimum=0)
    minari_format.check_unused(dataset_id)
    with EnvFactory(env, env_args) as factory:
        if factory.team is not None or (factory.fixed_count or 1) > 1:
            raise UsageError("A Minari data set is of one agent, in one environment at a time.")
        player = player_in(factory, policy)
        spec = player.spec if isinstance(player, Runtime) else None
        layout, atari = (spec.layout, spec.atari) if spec else (factory.plain_layout(), None)
        minari_format.check_spaces(spaces := factory.spaces(atari))
        with factory.parallel(layout, 1, atari, factory.declared.cut_after(ENDLESS)) as envs:
            chooser, envs.restarts = (
                policy_of(player, factory, envs, (seed, Purpose.COLLECTING)),
                False,
            )
            played = [
                _episode(chooser, envs, each)
                for each in env_seeds(episodes, seed, Purpose.COLLECTING)
            ]
        if all(each["infos"][MASK_KEY].all() for each in played) or layout.has_mask:
            played = [each | {"infos": None} for each in played]
        is_by_id = factory.name is not None and not factory.atari
        env_spec = getattr(factory.example, "spec", None) if is_by_id else None
        return minari_format.write(dataset_id, played, spaces, env_spec)


def _episode(policy: Policy, envs: VectorEnvs, seed: int) -> dict[str, Any]:
    def shown() -> tuple[Any, Any]:
        legal = envs.layout.actions.over_space(np.asarray(envs.percept.mask[0], float))
        flat = np.concatenate([np.zeros(0), *jax.tree.leaves(legal)]) > 0
        return deepcopy(envs.observations[0]), flat

    def steps() -> Iterator[tuple[Any, ...]]:
        ended: Any = False
        while not ended:
            action = deepcopy(envs.layout.actions.each(chosen := policy.choose(envs, active))[0])
            reward, terminated, ended = take(step_frozen(policy, envs, chosen, active), 0)
            seen.append(shown())
            yield action, reward, terminated & ended, ended & ~terminated

    envs.start_over([seed])
    seen, active = [shown()], np.ones(1, bool)
    actions, rewards, terminations, truncations = _stacked(list(steps()))
    observations, masks = _stacked(seen)
    outcome = {"rewards": rewards, "terminations": terminations, "truncations": truncations}
    return {
        "observations": observations,
        "actions": actions,
        "infos": {MASK_KEY: masks},
        "seed": seed,
    } | outcome


def _stacked(steps: list[Any]) -> Any:
    def stack(*parts: Any) -> Any:
        return list(parts) if isinstance(parts[0], str) else np.stack(parts)

    return jax.tree.map(stack, *steps, is_leaf=lambda node: isinstance(node, list))
