"""Plays whole episodes with a frozen policy."""

import logging
import math
import time
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tolman.agent.agent import Agent
from tolman.agent.collector import Collector
from tolman.agent.runtime import Runtime
from tolman.envs.factory import EnvFactory
from tolman.envs.vector import VectorEnvs
from tolman.errors import EnvError, UsageError
from tolman.experience import Action
from tolman.settings.values import read_count
from tolman.training.step_log import env_seeds

_MOST_ENVS = 16
_ENDLESS = 100_000  # steps after which an episode without a time limit is cut
_FIRST_WORD, _LATER_WORDS = 5.0, 20.0  # seconds before a long evaluation tells how it stands


class OutOfTimeError(Exception):
    """The episodes that have ended are the short ones, so they give no score."""


@dataclass(frozen=True)
class Score:
    """The raw return and the length of each episode. A team's return is its members' mean."""

    returns: NDArray[np.float64]
    lengths: NDArray[np.int64]
    baselines: dict[str, float] = field(default_factory=dict)
    """The returns of simple policies, by name, where the environment declares them."""

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def std(self) -> float:
        return float(self.returns.std())

    def __repr__(self) -> str:
        own = f"{self.mean:.6g} ± {self.std:.3g} over {len(self.returns)} episodes"
        beside = "".join(f"; {name} {value:.6g}" for name, value in self.baselines.items())
        return f"<tolman.Score {own}{beside}>"


def evaluate(
    agent: Agent,
    env: Any,
    *,
    episodes: int = 100,
    seed: int = 0,
    env_args: Mapping[str, Any] | None = None,
) -> Score:
    """Plays `episodes` episodes with the agent frozen, and leaves the agent unchanged.

    If the environment declares no time limit, an episode is cut after 100,000 steps.
    `tolman/Market-v0` gives its held-out period, unless `env_args` names a `period`.
    """
    if not isinstance(agent, Agent):
        raise UsageError(f"evaluate takes an Agent, not {agent!r}. `tolman.load` opens one.")
    episodes, seed = read_count("episodes", episodes), read_count("seed", seed, minimum=0)
    with EnvFactory(env, env_args, held_out=True) as factory:
        factory.check_fits(agent._spec.layout, agent._spec.atari)
        factory.warn_of_statistics()
        score = play(agent._runtime, factory, episodes, (seed, 4), _ENDLESS)
        if cut := np.count_nonzero(score.lengths == (limit := factory.cut_after(_ENDLESS))):
            warnings.warn(f"{cut} episodes were cut after {limit:,} steps.", stacklevel=2)
    return score


def play(
    runtime: Runtime,
    env: EnvFactory,
    episodes: int,
    entropy: tuple[int, ...],
    limit: int,
    seconds: float = math.inf,
) -> Score:
    """Each environment's number of episodes is fixed beforehand, lest short ones be favoured.

    Raises `OutOfTimeError` so many `seconds` after the first step, which has to be compiled.
    """
    if episodes > 1 and env.episodes_are_identical and not runtime.settings.epsilon_frozen:
        one = play(runtime, env, 1, entropy, limit, seconds)
        return replace(
            one, returns=one.returns.repeat(episodes), lengths=one.lengths.repeat(episodes)
        )
    runtime = runtime.with_team(env.team)
    spec, team_size = runtime.spec, runtime.spec.layout.team_size
    count = math.ceil(episodes / math.ceil(episodes / _MOST_ENVS))
    limit, processes = env.cut_after(limit), spec.settings.env_processes
    if count > 1 and processes < 2 and not env.has_independent_copies(spec.layout):
        count = 1
    with env.parallel(spec.layout, count, spec.atari, limit, processes=processes) as envs:
        collector = Collector(runtime, envs.streams, entropy)
        envs.reset(env_seeds(envs.streams, *entropy))
        returns, lengths = np.zeros(episodes), np.zeros(episodes, np.int64)
        members, episode = np.zeros(episodes), np.arange(envs.streams) // team_size
        end, progress = math.inf, _Progress(limit, may_be_endless=not env.episode_limit)
        while (unfinished := episode < episodes).any():
            if (now := time.monotonic()) > end:
                raise OutOfTimeError
            if envs.is_disturbed:
                raise EnvError("Two evaluations share one environment. Give each its own.")
            progress.tell(now, lengths, episode)
            # A reset after the last episode might take a case that is not there.
            envs.restarts = envs.num_envs > 1 or episode[0] < episodes - 1
            active = envs.ready & unfinished
            chosen = collector.choose(envs.percept, active)
            reward, ended = step_frozen(collector, envs, chosen, active)
            end = min(end, time.monotonic() + seconds)
            playing = episode[active]
            np.add.at(returns, playing, reward[active])
            lengths[playing] += 1  # once, however many of a team's streams name the episode
            if collector.joined is not None:
                np.add.at(members, playing, collector.joined[active])
            episode += envs.streams // team_size * ended
    return Score(returns / np.maximum(members, 1), lengths, env.baselines)


class _Progress:
    def __init__(self, limit: int, *, may_be_endless: bool) -> None:
        self._limit, self._began = limit, time.monotonic()
        self._owes_advice, self._due = may_be_endless and limit >= _ENDLESS, _LATER_WORDS

    def tell(self, now: float, lengths: np.ndarray, playing: np.ndarray) -> None:
        """`lengths` are each episode's steps so far, and `playing` each stream's episode."""
        if (seconds := now - self._began) < (_FIRST_WORD if self._owes_advice else self._due):
            return
        begun = np.flatnonzero(lengths)
        ended, log = len(np.setdiff1d(begun, playing)), logging.getLogger("tolman")
        if self._owes_advice and not ended:
            log.warning(
                f"No episode has ended in {lengths.max():,} steps, and the environment declares no "
                f"time limit, so each may last for {self._limit:,}. To set one, wrap it in "
                "gymnasium.wrappers.TimeLimit; for an id, use --env-arg max_episode_steps=N."
            )
        if seconds >= self._due:
            log.warning(f"Evaluating: {ended} of {len(lengths)} episodes, {lengths.sum():,} steps.")
            self._due = seconds + _LATER_WORDS
        self._owes_advice = False


def step_frozen(
    collector: Collector, envs: VectorEnvs, chosen: Action, active: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Takes a frozen collector's actions. Gives the rewards, and where an episode ended."""
    _, reward, terminated, ended = envs.step(chosen, active)
    if not np.isfinite(reward).all():
        raise EnvError(f"In evaluation the reward is {reward[~np.isfinite(reward)][0]}.")
    collector.add_step(None, reward, terminated, ended, active)
    return reward, ended
