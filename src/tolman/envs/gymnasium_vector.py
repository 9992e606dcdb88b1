"""Gymnasium's own vector environments, behind Tolman's interface."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import iterate

from tolman.envs.info import flatten, split
from tolman.envs.vector import Outcome, Seeds, Task, VectorEnvs, idle, seeded_reset
from tolman.errors import EnvError
from tolman.experience import Action, any_true, copy_percept
from tolman.spaces.layout import Layout
from tolman.spaces.leaves import MASK_KEY


class GymnasiumVectorEnvs(VectorEnvs):
    """A Gymnasium vector environment, under any autoreset mode. A `limit` needs `reset_mask`."""

    def __init__(self, layout: Layout, env: VectorEnv[Any, Any, Any], limit: int = 0) -> None:
        super().__init__(layout, env.num_envs, limit)
        self._env = env
        # Some vector environments share `metadata` between instances, so the attribute comes first.
        mode = getattr(env.unwrapped, "autoreset_mode", env.metadata.get("autoreset_mode"))
        self._mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        self._asks_for_masks, self._restart_themselves = False, np.zeros(self.streams, bool)
        self._shown: tuple[Any, dict[str, Any]]

    @property
    def observations(self) -> list[Any]:
        return list(iterate(self._env.observation_space, self._shown[0]))

    def reset(self, seeds: Sequence[int]) -> None:
        self.ready[:] = True
        result = seeded_reset(self._env, seeds[0])
        if hasattr(self._env.unwrapped, "call"):
            self._asks_for_masks = all(self._env.unwrapped.call("has_wrapper_attr", "action_masks"))
        self._write(*result)

    def _step(self, chosen: Action, active: np.ndarray, meanwhile: Task = idle) -> Outcome:
        meanwhile()
        if self.layout.actions.spec.branches and not active.all():
            # They cannot sit the step out, so they need legal actions too.
            legal = np.where(active[:, None], chosen.discrete, self.percept.mask.argmax(-1))
            chosen = chosen._replace(discrete=legal)
        outcome = self._receive(*self._env.step(self.layout.actions.to_env(chosen)))
        infos = split(self._shown[1], self.num_envs)
        self.given_infos[:] = [info.get("final_info", info) for info in infos]
        self.infos[:] = map(flatten, self.given_infos)
        return outcome

    def _receive(
        self, observation: Any, reward: Any, terminated: Any, truncated: Any, info: Any
    ) -> Outcome:
        terminated = np.array(terminated, bool)
        ended = terminated | np.array(truncated, bool)
        self._write(observation, info)
        self._restart_themselves = ended & (self._mode != AutoresetMode.DISABLED)
        if self._mode == AutoresetMode.NEXT_STEP:
            self.ready = ~ended
        elif self._mode == AutoresetMode.SAME_STEP and any_true(ended):
            if self._asks_for_masks and self.is_learnt_from and any_true(ended & ~terminated):
                raise EnvError(
                    "Under SAME_STEP autoreset, `action_masks` cannot be asked for the mask of a "
                    "truncated episode's last observation, which learning needs. Use another "
                    "autoreset_mode, or give the mask as info['action_mask']."
                )
            masks = self._masks_in(info.get("final_info", {}))
            for index in np.flatnonzero(ended).tolist():
                self.layout.write(self.percept, index, info["final_obs"][index], masks[index])
        return np.array(reward, np.float64), terminated, ended

    def _restart(self, which: np.ndarray, seeds: Seeds) -> None:
        if self._mode == AutoresetMode.SAME_STEP:
            self._write(*self._shown)
        if (which := which & ~self._restart_themselves).any():
            copy_percept(self.percept, others := self.layout.empty(self.streams))
            self._write(*self._env.reset(options={"reset_mask": which}))
            copy_percept(others, self.percept, ~which)

    def _write(self, observation: Any, info: dict[str, Any]) -> None:
        self._shown, masks = (observation, info), info.get(MASK_KEY)
        is_batch = f"_{MASK_KEY}" not in info and not self._asks_for_masks
        self.layout.write(self.percept, None, observation, masks if is_batch else None)
        if not is_batch:
            env: Any = self._env.unwrapped
            masks = env.call("action_masks") if self._asks_for_masks else self._masks_in(info)
            for index, mask in enumerate(masks):
                if mask is not None:
                    self.percept.mask[index] = self.layout.actions.read_mask(mask, ())

    def _masks_in(self, info: dict[str, Any]) -> list[Any]:
        """One for each environment; None where it gave none, and Gymnasium has put a filler."""
        own = {key: info[key] for key in (MASK_KEY, f"_{MASK_KEY}") if key in info}
        return [each.get(MASK_KEY) for each in split(own, self.streams)]
