"""Plays whole episodes with a frozen policy."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from tolman.agent.runtime import Runtime
from tolman.envs.factory import EnvFactory
from tolman.envs.info import EpisodeInfo
from tolman.envs.vector import VectorEnvs
from tolman.errors import EnvError
from tolman.experience import Action
from tolman.training.policies import Player, Policy, seated
from tolman.training.score import Score, joined
from tolman.training.step_log import env_seeds
from tolman.training.transcript import Transcript

_MOST_ENVS = 16
ENDLESS = 100_000  # steps after which an episode without a time limit is cut
_FIRST_WORD, _LATER_WORDS = 5.0, 20.0  # seconds before a long evaluation tells how it stands


class OutOfTimeError(Exception):
    """The episodes that have ended are the short ones, so they give no score."""


def play(
    player: Player,
    env: EnvFactory,
    episodes: int,
    entropy: tuple[int, ...],
    limit: int,
    seconds: float = math.inf,
    transcript: Transcript | None = None,
) -> Score:
    """Each environment's number of episodes is fixed beforehand, lest short ones be favoured.

    Raises `OutOfTimeError` so many `seconds` after the first step, which has to be compiled.
    """
    is_fixed = (
        isinstance(player, Runtime)
        and not env.is_game
        and not (player.settings.epsilon_frozen or player.settings.samples_frozen)
    )
    if episodes > 1 and env.declared.episodes_are_identical and is_fixed:
        return joined([play(player, env, 1, entropy, limit, seconds, transcript)] * episodes)
    limit = env.declared.cut_after(limit)
    with _seated(player, env, episodes, entropy, limit, bool(transcript)) as (
        envs,
        policy,
        reseeds,
    ):
        size, seeds = envs.layout.team_size, env_seeds(episodes + envs.streams, *entropy)
        envs.reset(seeds[: envs.streams])
        returns, lengths = np.zeros(episodes), np.zeros(episodes, np.int64)
        took_part, infos = np.zeros((episodes, size), bool), [EpisodeInfo()] * episodes
        episode, member = np.divmod(np.arange(envs.streams), size)
        end, progress = math.inf, _Progress(limit, may_be_endless=not env.declared.episode_limit)
        while (unfinished := episode < episodes).any():
            if (now := time.monotonic()) > end:
                raise OutOfTimeError
            if envs.is_disturbed:
                raise EnvError("Two evaluations share one environment. Give each its own.")
            progress.tell(now, lengths, episode)
            # A reset after the last episode might take a case that is not there.
            envs.restarts = envs.num_envs > 1 or episode[0] < episodes - 1
            if reseeds:
                following = np.minimum(episode[::size] + envs.num_envs, episodes).tolist()
                envs.next_seeds = [seeds[number] for number in following]
            active = envs.ready & unfinished
            acting = active if envs.percept.alive is None else active & envs.percept.alive
            own = policy.own
            acting = active & own if env.is_game else acting  # a game may end before one's turn
            took_part[episode[acting], member[acting]] = True
            chosen = policy.choose(envs, active)
            if transcript:
                transcript.begin_step(envs, chosen)
            reward, terminated, ended = step_frozen(policy, envs, chosen, active)
            reward = reward * own
            if transcript:
                transcript.end_step(envs, episode, active, reward, terminated, ended)
            end = min(end, time.monotonic() + seconds)
            playing = episode[active]
            np.add.at(returns, playing, reward[active])
            lengths[playing] += 1  # once, however many of a team's streams name the episode
            for stream in np.flatnonzero(ended & active).tolist():
                infos[episode[stream]] = envs.ended_infos[stream // size]
            episode += envs.num_envs * ended
    return Score(returns / took_part.sum(1), lengths, env.declared.baselines, infos)


@contextmanager
def _seated(
    player: Player,
    env: EnvFactory,
    episodes: int,
    entropy: tuple[int, ...],
    limit: int,
    is_watched: bool,
) -> Iterator[tuple[VectorEnvs, Policy, bool]]:
    """Also says whether each episode may have its own seed: one may start a list of cases over."""
    atari, processes, both = None, 1, (player, env.opponent)
    # A function plays one episode at a time, since it may remember its steps.
    has_function = any(map(callable, both))
    if runtime := next((each for each in both if isinstance(each, Runtime)), None):
        layout, atari = runtime.spec.layout_in(env), runtime.spec.atari
        processes = 1 if is_watched or has_function else runtime.settings.env_processes
    else:
        layout = env.plain_layout()
    is_apart = episodes == 1 or processes > 1 or env.has_independent_copies(layout)
    most = _MOST_ENVS if is_apart and not has_function else 1
    count = math.ceil(episodes / math.ceil(episodes / most))
    with env.parallel(layout, count, atari, limit, processes=processes) as envs:
        yield envs, seated(player, env, envs, entropy), is_apart and env.can_copy


class _Progress:
    def __init__(self, limit: int, *, may_be_endless: bool) -> None:
        self._limit, self._began = limit, math.inf
        self._owes_advice, self._due = may_be_endless and limit >= ENDLESS, _LATER_WORDS

    def tell(self, now: float, lengths: np.ndarray, playing: np.ndarray) -> None:
        """`lengths` are each episode's steps so far, and `playing` each stream's episode."""
        if self._began == math.inf and lengths.any():  # after the first step, which compiles
            self._began = now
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
    policy: Policy, envs: VectorEnvs, chosen: Action, active: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Takes a policy's actions. Gives the rewards, where it terminated, and where it ended."""
    _, reward, terminated, ended = envs.step(chosen, active)
    if not np.isfinite(reward).all():
        raise EnvError(f"In evaluation the reward is {reward[~np.isfinite(reward)][0]}.")
    policy.observe(terminated, ended, active)
    return reward, terminated, ended
