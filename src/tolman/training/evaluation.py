"""Scores the user's policy on their environment."""

import warnings
from collections.abc import Callable, Mapping
from functools import wraps
from os import PathLike
from typing import Any, Literal, ParamSpec

from tolman.agent.agent import Agent
from tolman.envs.factory import EnvFactory
from tolman.errors import StorageError, UsageError
from tolman.maths.randomness import Purpose
from tolman.paths import user_path
from tolman.settings.values import read_count
from tolman.training.opponents import Opponent, seat_opponent
from tolman.training.playing import (
    ENDLESS,
    play,
)
from tolman.training.policies import Function, Player
from tolman.training.score import Score
from tolman.training.transcript import Transcript

Given = ParamSpec("Given")


def _also_as_policy(function: Callable[Given, Score]) -> Callable[Given, Score]:
    """`agent` is the first argument's released name, and `policy` the truer one."""

    @wraps(function)
    def either(*arguments: Given.args, **keywords: Given.kwargs) -> Score:
        if "policy" in keywords and "agent" not in keywords:
            keywords["agent"] = keywords.pop("policy")
        return function(*arguments, **keywords)

    return either


@_also_as_policy
def evaluate(
    agent: Agent | Function | Literal["random"],
    env: Any,
    *,
    episodes: int = 100,
    seed: int = 0,
    env_args: Mapping[str, Any] | None = None,
    csv: str | PathLike[str] | None = None,
    opponent: Opponent = None,
) -> Score:
    """Plays some `episodes` with a policy: an agent, a function of one observation, or "random".

    An agent plays frozen, and is left unchanged. `policy` is another name for the first argument.
    Policies that are given one `seed` meet the same episodes. `csv` is a file for every step.
    In a game the policy takes each seat equally often, and the `opponent`, by default "random",
    takes the others.
    If the environment declares no time limit, an episode is cut after 100,000 steps.
    `tolman/Market-v0` gives its held-out period, unless `env_args` names a `period`.
    """
    episodes, seed = read_count("episodes", episodes), read_count("seed", seed, minimum=0)
    file = None if csv is None else user_path(csv).absolute()
    if file is not None and file.is_dir():
        raise StorageError(f"{csv} is a folder. Name a file for the episodes.")
    with EnvFactory(env, env_args, held_out=True) as factory:
        seat_opponent(opponent, factory)
        given = player_in(factory, agent)
        factory.declared.warn_of_statistics(factory.warnings)
        transcript = None if file is None else Transcript(factory.team)
        entropy = seed, Purpose.EVALUATION
        score = play(given, factory, episodes, entropy, ENDLESS, transcript=transcript)
        if cut := factory.declared.count_cut(score.lengths, ENDLESS):
            limit = factory.declared.cut_after(ENDLESS)
            warnings.warn(f"{cut} episodes were cut after {limit:,} steps.", stacklevel=3)
    if file and transcript:
        transcript.write(file)
    return score


def player_in(env: EnvFactory, given: Any) -> Player:
    if isinstance(given, Agent):
        given._spec.enter(env, env.opponent)
        return given._runtime
    is_function = callable(given) and not isinstance(given, type)
    if not (is_function or (type(given), given) == (str, "random")):
        raise UsageError(
            f'A policy is an Agent, a function of one observation or "random", not {given!r}. '
            "`tolman.load` opens an agent."
        )
    player: Player = given
    return player
