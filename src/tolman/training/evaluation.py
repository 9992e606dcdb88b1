"""Plays whole episodes with a frozen policy."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tolman.agent.agent import Agent
from tolman.agent.driver import Driver
from tolman.agent.engine import Engine
from tolman.envs.copies import Copies
from tolman.envs.source import Source
from tolman.errors import EnvError, UsageError
from tolman.experience import Tensor
from tolman.maths import randomness
from tolman.settings.values import read_count
from tolman.training.trace import env_seeds

_MOST_COPIES = 16
_ENDLESS = 100_000  # steps after which an episode without a time limit is cut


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
    with Source(env, env_args, held_out=True) as source:
        source.check_fits(agent._blueprint.layout, agent._blueprint.atari)
        score = play(agent._engine, source, episodes, (seed, 4), _ENDLESS)
        if source.needs_time_limit and (cut := np.count_nonzero(score.lengths == _ENDLESS)):
            warnings.warn(f"{cut} episodes were cut after {_ENDLESS:,} steps.", stacklevel=2)
    return score


def play(
    engine: Engine, source: Source, episodes: int, entropy: tuple[int, ...], limit: int
) -> Score:
    """Each copy plays a number of episodes fixed beforehand, so short ones are not favoured."""
    if episodes > 1 and source.episodes_are_identical and not engine.settings.epsilon_frozen:
        one = play(engine, source, 1, entropy, limit)
        return replace(
            one, returns=one.returns.repeat(episodes), lengths=one.lengths.repeat(episodes)
        )
    engine = engine.for_team(source.team)
    blueprint, seats = engine.blueprint, engine.blueprint.layout.seats
    count = math.ceil(episodes / math.ceil(episodes / _MOST_COPIES))
    limit = limit if source.needs_time_limit else 0
    with source.copies(blueprint.layout, count, blueprint.atari, limit=limit) as copies:
        driver = Driver(engine, copies.count, randomness.make_key(*entropy), recording=False)
        copies.reset(env_seeds(copies.count, *entropy))
        returns, lengths = np.zeros(episodes), np.zeros(episodes, np.int64)
        members, episode = np.zeros(episodes), np.arange(copies.count) // seats
        while (unfinished := episode < episodes).any():
            active = copies.ready & unfinished
            chosen = driver.act(copies.percept, active)
            reward, ended = step_frozen(driver, copies, chosen, active)
            playing = episode[active]
            np.add.at(returns, playing, reward[active])
            lengths[playing] += 1  # once, however many of a team's lanes name the episode
            if driver.joined is not None:
                np.add.at(members, playing, driver.joined[active])
            episode += copies.count // seats * ended
    return Score(returns / np.maximum(members, 1), lengths, source.baselines)


def step_frozen(
    driver: Driver, copies: Copies, chosen: Tensor, active: Tensor
) -> tuple[Tensor, Tensor]:
    """Takes a frozen driver's actions. Gives each lane's reward, and whether its episode ended."""
    _, reward, terminated, truncated, _ = copies.step(chosen, active, lambda: None)
    if not np.isfinite(reward).all():
        raise EnvError(f"In evaluation the reward is {reward[~np.isfinite(reward)][0]}.")
    ended = (terminated | truncated) & active
    driver.observe(None, reward, terminated, ended, active)
    return reward, ended
