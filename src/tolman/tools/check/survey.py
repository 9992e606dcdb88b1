"""Plays an environment at random, and keeps what it showed."""

import copy
import re
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import VectorEnv
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.test import api_test, parallel_api_test

from tolman.agent.spec import AgentSpec
from tolman.envs.factory import EnvFactory
from tolman.envs.vector import SerialEnvs, VectorEnvs
from tolman.errors import EnvError

_MOST_STEPS, _MOST_EPISODES, _MOST_SECONDS = 10_000, 50, 8.0
_REPLAYED = 20  # steps, to see whether a seed fixes them
_MOST_KEPT = 2**24  # numbers of observations
# What these warn of does not hurt Tolman, or is found here with more to say.
_HARMLESS = re.compile(
    "unwrapped version|infinity|normalized space|not within the observation space|expecting|"
    "unconventional shape|upper and lower bounds|minimum values are equal|share an object|"
    "truncates after 1 step|render_fps|not a NumPy array|probably should be|all zeros|render\\(\\)|"
    "recommend agents|different observation space|different action space"
)


class _Witness(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Sees observations before Tolman copies them, and so converts them."""

    stray: Any = None  # the first that is not in the space
    reuses = False
    _arrays: tuple[Any, ...] = ()

    def reset(self, **arguments: Any) -> Any:
        return self._noting(self.env.reset(**arguments))

    def step(self, action: Any) -> Any:
        return self._noting(self.env.step(action))

    def _noting(self, result: Any) -> Any:
        if isinstance(result, tuple) and result:
            arrays = tuple(a for a in jax.tree.leaves(result[0]) if isinstance(a, np.ndarray))
            self.reuses |= any(map(np.shares_memory, arrays, self._arrays))
            self._arrays = arrays
            with warnings.catch_warnings(action="ignore"):
                if self.stray is None and not self.observation_space.contains(result[0]):
                    self.stray = copy.deepcopy(result[0])
        return result


class Survey:
    def __init__(self, factory: EnvFactory, spec: AgentSpec, seed: int) -> None:
        self._factory, self._spec, self.layout = factory, spec, spec.layout
        if factory.is_game:
            self.layout = spec.layout_in(factory)
        self.returns: list[float] = []
        self.lengths: list[int] = []
        self.rewards: list[float] = []  # of every member that acted
        self.vectors: list[np.ndarray] = []
        self.brightness = [(np.inf, -np.inf)] * len(self.layout.empty(0).observation.images)
        self.steps, self._seconds = 0, list[float]()
        self.may_be_endless = factory.declared.needs_time_limit or isinstance(
            factory.example, VectorEnv
        )
        self._is_masked, self._limit = False, spec.settings.max_episode_steps
        self.may_be_endless &= not self._limit
        self.time_outs = 0  # the episodes that were truncated
        is_plain = isinstance(factory.example, gymnasium.Env)
        self.witness = _Witness(factory.example) if is_plain else None
        with self._envs(self.witness) as envs:
            self._play(envs, seed)
        self.follows_seed = self._glimpse(seed) == self._glimpse(seed)

    @property
    def step_seconds(self) -> float:
        """The median, since the first steps may compile or load something."""
        return float(np.median(self._seconds))

    def complaints(self) -> list[str]:
        """Those of Gymnasium's checker, or of PettingZoo's."""
        env, found = self._factory.example, []
        with warnings.catch_warnings(record=True, action="always") as warned:
            try:
                if isinstance(env, gymnasium.Env):
                    check_env(env, skip_render_check=True, skip_close_check=True)
                elif isinstance(env, AECEnv):
                    with redirect_stdout(None):
                        api_test(env, num_cycles=20)
                elif isinstance(env, ParallelEnv):
                    parallel_api_test(env, num_cycles=20)
            except Exception as error:
                if not self._is_masked:  # else its own illegal actions may be the cause
                    found.append(str(error) or repr(error))
        found += [str(each.message) for each in warned or () if each.category is UserWarning]
        plain = (re.sub(r"\x1b\[\d+m|WARN: ", "", text).strip() for text in found)
        return [text for text in dict.fromkeys(plain) if not _HARMLESS.search(text)]

    @contextmanager
    def _envs(self, witness: _Witness | None) -> Iterator[VectorEnvs]:
        if witness is not None:
            yield SerialEnvs(self.layout, [witness], self._limit)
        else:
            atari = self._spec.atari
            with self._factory.parallel(self.layout, 1, atari, limit=self._limit) as envs:
                yield envs

    def _play(self, envs: VectorEnvs, seed: int) -> None:
        """Follows the first environment."""
        rng, own = np.random.default_rng(seed), slice(self.layout.team_size)
        deadline, total, length = time.perf_counter() + _MOST_SECONDS, 0.0, 0
        members = np.zeros(self.layout.team_size, bool)
        envs.reset([seed] * envs.streams)
        while self.steps < _MOST_STEPS and len(self.returns) < _MOST_EPISODES:
            self.layout.check(envs.percept, self.steps)
            alive = envs.ready if envs.percept.alive is None else envs.percept.alive
            acting = alive[own].copy()
            self._keep(envs, np.flatnonzero(acting))
            started = time.perf_counter()
            _, reward, terminated, ended = self._step(envs, rng)
            self._seconds.append(time.perf_counter() - started)
            if not np.isfinite(reward).all():
                raise EnvError(f"At step {self.steps + 1:,} the reward is not a finite number.")
            if acting.any():
                self.rewards += reward[own][acting | self._factory.is_game].tolist()
                self.steps, total, length = self.steps + 1, total + reward[own].sum(), length + 1
                members |= acting | self._factory.is_game
                if ended[0]:
                    self.returns.append(float(total / members.sum()))
                    self.lengths.append(length)
                    self.time_outs += not terminated[own].all()
                    total, length, members[:] = 0.0, 0, False
            if time.perf_counter() > deadline:
                return

    def _keep(self, envs: VectorEnvs, streams: np.ndarray) -> None:
        vector, images = envs.percept.observation
        if len(self.vectors) * vector.shape[1] < _MOST_KEPT:
            self.vectors += list(vector[streams])
        for place, image in enumerate(images if len(streams) else ()):
            low, high = self.brightness[place]
            self.brightness[place] = (
                min(low, float(image[streams].min())),
                max(high, float(image[streams].max())),
            )

    def _step(self, envs: VectorEnvs, rng: np.random.Generator) -> Any:
        actions, mask = self.layout.actions, envs.percept.mask
        if not mask[envs.ready].any(-1).all():
            raise EnvError(f"At step {self.steps:,} the action mask allows no action.")
        self._is_masked |= bool((mask != actions.all_legal).any())
        return envs.step(actions.at_random(mask, rng), envs.ready.copy())

    def _glimpse(self, seed: int) -> list[bytes]:
        rng = np.random.default_rng(seed)
        with self._envs(None) as envs:
            envs.reset([seed] * envs.streams)
            seen = [a.tobytes() for a in jax.tree.leaves(envs.percept)]
            for _ in range(min(_REPLAYED, int(1 / max(self.step_seconds, 1e-9)))):
                seen += [a.tobytes() for a in jax.tree.leaves(self._step(envs, rng))]
        return seen
