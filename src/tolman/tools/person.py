"""Lets a person play a game against an agent, in the terminal."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from tolman.agent.runtime import Runtime
from tolman.envs.factory import EnvFactory
from tolman.envs.turns import game_inside
from tolman.envs.vector import VectorEnvs
from tolman.errors import SettingError, UsageError
from tolman.experience import Action
from tolman.maths.randomness import Purpose
from tolman.settings.values import read_assignments
from tolman.spaces.leaves import MASK_KEY
from tolman.spaces.team import TeamLayout
from tolman.training.playing import step_frozen
from tolman.training.policies import Match, Policy, policy_of
from tolman.training.step_log import env_seeds

_MARKS = "XO+*#"


class Person(Policy):
    def __init__(self, env: EnvFactory, team: TeamLayout, renders: bool) -> None:
        self._env, self._team, self._renders = env, team, renders

    def choose(self, envs: VectorEnvs, active: np.ndarray) -> Action:
        team, chosen = self._team, envs.layout.actions.blank(envs.streams)
        for seat in np.flatnonzero(active & team.alive(envs.percept, 0)).tolist():
            name, actions = team.names[seat], team.layouts[seat].actions
            legal = team.own_scores(envs.percept.mask[seat], seat)
            moves: object = actions.space
            self.show(envs.observations[0][name], legal)
            if isinstance(moves, Discrete):
                moves = ", ".join(
                    map(str, actions.each(Action.from_discrete(np.argwhere(legal[0]))))
                )
            while True:
                move = read_assignments([f"move={input(f'Your move ({moves}): ')}"], "")["move"]
                with suppress(UsageError, ValueError):
                    team.override(chosen, {name: move})
                    choices = team.own_part(chosen, seat).discrete[0]
                    if legal[np.arange(len(choices)), choices].all():
                        break
                print("That is not a legal move.")
        return chosen

    def show(self, obs: Any, legal: np.ndarray) -> None:
        text = self._env.example.render() if self._renders else None
        print(f"\n{text if isinstance(text, str) else pictured(obs, legal.size)}")


def pictured(obs: Any, moves: int) -> str:
    """Planes of stones become a board, on which a free cell, or a column, shows its move."""
    if isinstance(obs, Mapping):
        parts = {key: pictured(part, moves) for key, part in obs.items() if key != MASK_KEY}
        return "\n".join(f"{key}:\n" * (len(parts) > 1) + text for key, text in parts.items())
    planes = np.asarray(obs, object)
    if not (planes.ndim == 3 and planes.shape[2] <= len(_MARKS) and {*planes.flat} <= {0, 1}):
        return str(obs)
    height, width, _ = planes.shape
    free = np.arange(moves).reshape(height, width) if moves == height * width else "."
    cells = np.where(planes.any(2), np.array([*_MARKS])[planes.argmax(2)], np.asarray(free, str))
    rows = [*cells, *[range(width)] * (moves == width)]
    return "\n".join(" ".join(f"{cell:>{len(str(moves - 1))}}" for cell in row) for row in rows)


def play_person(runtime: Runtime, env: EnvFactory, seat: int, games: int, seed: int) -> None:
    """The person has that `seat` in the first game, and the next one in each game after."""
    env.play_as_game()
    runtime.spec.enter(env)
    assert env.team is not None
    if seat >= env.team.size:
        raise SettingError(f"--seat is {seat}, but the seats are 0 to {env.team.size - 1}.")
    with env.parallel(layout := runtime.spec.layout_in(env), 1, None) as envs:
        team, envs.restarts = TeamLayout(env.team, layout), False
        person = Person(env, team, getattr(env.example, "render_mode", None) == "ansi")
        match = Match(person, policy_of(runtime, env, envs, (seed, Purpose.PERSON)), envs, seat)
        for game_seed in env_seeds(games, seed, Purpose.PERSON):
            own, total, ended = int(match.own.argmax()), 0.0, np.zeros(1, bool)
            print(f"\nYou are {team.names[own]}.")
            envs.reset([game_seed])
            while not ended[0]:
                chosen, others = (
                    match.choose(envs, envs.ready),
                    ~match.own & team.alive(envs.percept, 0),
                )
                for name, move in team.to_env(chosen, others).items():
                    print(f"{name} plays {move}.")
                reward, _, ended = step_frozen(match, envs, chosen, envs.ready)
                total += reward[own]
            if (game := game_inside(env.example)) and team.names[own] in game.agents:
                person.show(game.observe(team.names[own]), team.layouts[own].actions.all_legal)
            print(f"The game is over. Your return: {total:g}.")
