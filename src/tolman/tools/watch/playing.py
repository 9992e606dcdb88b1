"""Plays a frozen agent in one instance of its environment, and notes each picture and choice."""

import inspect
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, NamedTuple, cast

import gymnasium
import jax
import numpy as np
from gymnasium.envs.registration import EnvSpec

from tolman.agent.runtime import Runtime
from tolman.code_names import anchored
from tolman.envs.factory import EnvFactory
from tolman.envs.names import find
from tolman.envs.vector import VectorEnvs
from tolman.errors import EnvError
from tolman.experience import Action
from tolman.maths.randomness import Purpose
from tolman.maths.trees import take
from tolman.networks.frames import Frames
from tolman.spaces.actions import Actions
from tolman.spaces.team import TeamLayout
from tolman.training.opponents import Opponent, seat_opponent
from tolman.training.playing import step_frozen
from tolman.training.policies import AgentPolicy, Match, seated
from tolman.training.step_log import env_seeds

_SCREEN = {"img_height": 210, "img_width": 160, "grayscale": False, "stack_num": 1}


class Bar(NamedTuple):
    label: str
    size: float
    text: str
    is_chosen: bool


class Moment(NamedTuple):
    picture: Any  # an array [H, W, channels], until it is drawn; None if there is nothing to see
    bars: list[Bar]
    caption: str


class Filming:
    """Use it in a `with` block."""

    def __init__(
        self,
        runtime: Runtime,
        env: str,
        env_args: Mapping[str, Any],
        seed: int,
        opponent: Opponent = None,
    ) -> None:
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # pygame then needs no screen
        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        with ExitStack() as stack:
            self._factory = factory = stack.enter_context(drawing(env, env_args))
            seat_opponent(opponent, factory)
            runtime.spec.enter(factory, factory.opponent)
            self._runtime = runtime
            self._layout, atari = runtime.spec.layout_in(factory), runtime.spec.atari
            self._team = TeamLayout(factory.team, self._layout) if factory.team else None
            self._envs: VectorEnvs = stack.enter_context(factory.parallel(self._layout, 1, atari))
            self._seed, self._screen = seed, None
            if factory.atari is not None:  # the agent's frames are small and grey: play a twin too
                self._screen = factory.atari.make(1, (atari or {}) | _SCREEN)
                stack.callback(self._screen.close)
            self._stack = stack.pop_all()
        self.returns: list[float] = []
        self.has_picture = False
        metadata = getattr(factory.example, "metadata", {})
        self.fps: float = 15 if factory.atari else metadata.get("render_fps") or 15
        has_choices = self._layout.actions.spec.branches
        self.title = runtime.core.algorithm.score_name if has_choices else "action"

    def __enter__(self) -> "Filming":
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def play(self, episodes: int, steps: int) -> Iterator[Moment]:
        envs, size = self._envs, self._layout.team_size
        seeds = env_seeds(envs.streams, self._seed, Purpose.WATCHING)
        policy = seated(self._runtime, self._factory, envs, (self._seed,))
        player = cast(AgentPolicy, policy.player if isinstance(policy, Match) else policy)
        envs.reset(seeds)
        screen: Any = self._screen and self._screen.reset(seed=np.array(seeds))[0]
        total, members, age = 0.0, np.zeros(size, bool), 0
        for _ in range(steps):
            active, scores = envs.ready.copy(), player.scores(envs)
            chosen, own = policy.choose(envs, active), (active & policy.own)[:size]
            acting = own if envs.percept.alive is None else own & envs.percept.alive[:size]
            if active[0]:
                members |= own if self._factory.is_game else acting
                caption = f"step {age}   return {total / members.sum():.4g}"
                picture = self._picture() if screen is None else screen[0, -1]
                self.has_picture |= picture is not None
                yield Moment(picture, list(self._bars(scores, chosen, acting)), caption)
            if self._screen is not None:
                screen = self._screen.step(np.asarray(self._layout.actions.to_env(chosen)))[0]
            reward, _, ended = step_frozen(policy, envs, chosen, active)
            total, age = total + float(reward[:size] @ own), age + int(active[0])
            if ended[0]:
                self.returns.append(total / members.sum())
                total, members[:], age = 0.0, False, 0
                if len(self.returns) == episodes:
                    return

    def _picture(self) -> Any:
        """The environment's own, or else the first image that the agent sees."""
        env = self._factory.example
        picture: Any = None
        with suppress(NotImplementedError, TypeError):  # an old `render` wants its mode
            try:
                picture = env.render() if getattr(env, "render_mode", None) else None
            except gymnasium.error.DependencyNotInstalled as error:
                raise EnvError(f"The environment cannot draw itself: {error}") from None
        picture = picture[0] if isinstance(picture, tuple | list) and picture else picture
        if np.ndim(picture) in (2, 3):
            picture = np.array(picture)
            return picture * 255 if picture.dtype.kind in "fb" and picture.max() <= 1 else picture
        for field, _ in self._layout.leaves:
            if isinstance(field.place, int):
                whole = {"frame_size": (), "grey": False}
                frames = Frames(field, self._runtime.settings.model_copy(update=whole))
                image = np.array(frames(self._envs.percept.observation.images[field.place][:1]))
                return (image[0, -1] - field.bounds[0]) * (255 / np.ptp(field.bounds))
        return None

    def _bars(self, scores: Any, chosen: Action, acting: np.ndarray) -> Iterator[Bar]:
        """One for each choice, and for each continuous entry; a team's, for each member."""
        team, shows_all = self._team, self._team is None or self._factory.is_game
        for member in np.flatnonzero(acting).tolist():
            who, actions, own = "", self._layout.actions, take(chosen, np.array([member]))
            shown = take((self._envs.percept.mask, scores), member)
            if team is not None:
                who, actions = f"{team.names[member]}: ", team.layouts[member].actions
                own = team.own_part(chosen, member)
                shown = jax.tree.map(partial(team.own_scores, index=member), shown)
            for label, place, value in _entries(actions, own, is_discrete=False):
                # Beside probabilities, a bar runs from 0 to 1.
                size = (place + 1) / 2 if actions.spec.is_hybrid else place
                yield Bar(who + label, size, f"{value:.3g}", True)
            for branch, index in () if scores is None else np.argwhere(shown[0]):
                if (is_chosen := own.discrete[0, branch] == index) or shows_all:
                    score = float(shown[1][branch, index])
                    yield Bar(
                        who + self._name(actions, branch, index), score, f"{score:.4g}", is_chosen
                    )

    def _name(self, actions: Actions, branch: int, index: int) -> str:
        blank = actions.blank(1)
        blank.discrete[0, branch] = index
        labels, _, values = zip(*_entries(actions, blank, is_discrete=True), strict=True)
        action = values[branch]
        if len(values) > blank.discrete.size:  # the entries are one branch
            return ", ".join(map(str, values))
        if len(actions.parts) > 1:
            return f"{labels[branch]} {action}"
        if blank.discrete.size > 1:
            return f"[{branch}] {action}"
        if self._screen is not None:
            return str(self._screen.ale.get_action_set()[action].name)
        env = getattr(self._factory.example, "unwrapped", None)
        is_named = hasattr(env, "get_action_meanings")
        return str(env.get_action_meanings()[action] if env and is_named else action)


def _entries(
    actions: Actions, one: Action, *, is_discrete: bool
) -> Iterator[tuple[str, float, Any]]:
    """Those of one kind in an action [1, ...]: a label, the network's number, and the space's."""
    for (name, part), own in zip(actions.parts.items(), actions.split(one), strict=True):
        if bool(part.spec.branches) == is_discrete:
            values, key = part.to_env(own).ravel(), " ".join(re.findall(r"\w+", name)[1:])
            places = own.discrete[0] if is_discrete else own.continuous[0].clip(-1, 1)
            for entry, (place, value) in enumerate(zip(places, values, strict=True)):
                label = key if key and len(values) == 1 else f"{key} {entry}".strip()
                yield label, float(place), value


def drawing(env: str, env_args: Mapping[str, Any], mode: str = "rgb_array") -> EnvFactory:
    """The environment with that `render_mode`, if it has a way to be told."""
    env = anchored(env)
    found, factory = find(env), EnvFactory(env, env_args, held_out=True)
    example = factory.example
    modes = getattr(example, "metadata", {}).get("render_modes")
    if example is None or getattr(example, "render_mode", None) == mode:
        return factory
    if modes and mode not in modes:
        return factory
    takes_mode = isinstance(found, EnvSpec) and bool(modes)
    with suppress(TypeError, ValueError):
        inspect.signature(found).bind_partial(render_mode=mode)
        takes_mode = bool(modes) or "render_mode" in inspect.signature(found).parameters
    if takes_mode and factory.compiled is None:
        with factory:
            return EnvFactory(env, {**env_args, "render_mode": mode}, held_out=True)
    with suppress(AttributeError):
        example.unwrapped.render_mode = mode
    return factory
