"""A creature with nine eyes among walls, food and poison, after ConvNetJS's deep Q demo.

Points and directions are complex numbers, and the unit of length is one step.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from tolman.envs.compiled import CompiledEnv

_WIDTH, _HEIGHT = 40, 30
_WALLS = np.array(  # from, to: the four sides, and two within
    [(0, 40), (40, 40 + 30j), (40 + 30j, 30j), (30j, 0), (10 + 8j, 10 + 22j), (30 + 8j, 30 + 22j)],
    np.complex64,
)
_BODY, _ITEM = 0.8, 0.7  # radii; a body wider than a step cannot jump a wall
_SIGHT = 8.0
_EYES = np.exp(0.25j * np.arange(4, -5, -1)).astype(np.complex64)  # from left to right
_TURNS = np.array([0, 0.25, -0.25, 0.7, -0.7], np.float32)  # radians, to the left
_IS_FOOD = np.arange(40) < 20  # as much poison as food, so that blind play earns nothing
_MEAL, _BUMP = 5.0, 0.25
_COLOURS = np.array([(70, 70, 70), (60, 160, 60), (200, 60, 60)], np.uint8)  # wall, food, poison
_PIXELS = 12  # to a step


class Meadow(NamedTuple):
    position: Array  # complex
    heading: Array  # radians
    items: Array  # complex [40]: the food, then the poison


class Forage(CompiledEnv):
    """Each eye, from left to right, gives three numbers: for wall, food and poison.

    That of the nearest thing in its line is 1 - distance / 8, and the others are 0. An action turns
    the creature (not at all; gently left, right; sharply left, right) and moves it one step. Food
    pays 5 and poison -5, and both reappear elsewhere. It bounces off a wall, which costs 0.25.
    """

    max_episode_steps = 500

    def __init__(self) -> None:
        self.observation_space = spaces.Box(0, 1, (3 * len(_EYES),), np.float32)
        self.action_space = spaces.Discrete(len(_TURNS))

    def reset(self, key: Array) -> tuple[Meadow, Array]:
        for_heading, for_items = jax.random.split(key)
        centre = jnp.array(complex(_WIDTH, _HEIGHT) / 2, np.complex64)
        heading = jax.random.uniform(for_heading, maxval=math.tau)
        state = Meadow(centre, heading, _scatter(for_items, centre))
        return state, _look(state).ravel()

    def step(self, state: Meadow, action: Array, key: Array) -> tuple[Meadow, Array, Array, Array]:
        direction = jnp.exp(1j * (state.heading + jnp.asarray(_TURNS)[action]))
        gaps = jnp.abs(_offset(state.position + direction, *_WALLS.T))
        bumped = gaps.min() < _BODY
        normal = _offset(state.position, *_WALLS.T)[gaps.argmin()]
        mirrored = -direction.conj() * normal**2
        heading = jnp.angle(jnp.where(bumped, mirrored, direction))
        position = jnp.where(bumped, state.position, state.position + direction)

        eaten = jnp.abs(state.items - position) < _BODY + _ITEM
        reward = (eaten * jnp.where(_IS_FOOD, _MEAL, -_MEAL)).sum() - _BUMP * bumped
        state = Meadow(position, heading, jnp.where(eaten, _scatter(key, position), state.items))
        return state, _look(state).ravel(), reward, jnp.array(False)

    def render(self, state: Any) -> np.ndarray[Any, Any]:
        """From above. Each eye's line has the colour of what it sees, and ends there."""
        across, up = (
            np.arange(-0.5, side + 0.5, 1 / _PIXELS, dtype=np.float32) for side in (_WIDTH, _HEIGHT)
        )
        plane = across + 1j * up[::-1, None]
        picture = np.full((*plane.shape, 3), 255, np.uint8)
        for wall in _WALLS:
            picture[np.abs(_offset(plane, *wall)) < 0.15] = _COLOURS[0]
        for item, is_food in zip(state.items, _IS_FOOD, strict=True):
            picture[np.abs(plane - item) < _ITEM] = _COLOURS[1 if is_food else 2]
        for eye, seen in zip(_EYES, np.asarray(_look(state)), strict=True):
            end = state.position + eye * np.exp(1j * state.heading) * _SIGHT * (1 - seen.max())
            colour = _COLOURS[seen.argmax()] if seen.any() else 205
            picture[np.abs(_offset(plane, state.position, end)) < 0.06] = colour
        picture[np.abs(plane - state.position) < _BODY] = (60, 110, 210)
        return picture


def _scatter(key: Array, creature: Array) -> Array:
    """A new place for every item, more than a step out of the creature's reach."""

    def place(across: Array, up: Array) -> Array:
        return _ITEM + across * (_WIDTH - 2 * _ITEM) + 1j * (_ITEM + up * (_HEIGHT - 2 * _ITEM))

    across, up = jax.random.uniform(key, (2, len(_IS_FOOD)))
    is_near = jnp.abs(place(across, up) - creature) < _BODY + _ITEM + 1
    return place((across + 0.5 * is_near) % 1, up)


def _offset(point: Any, start: Any, end: Any) -> Any:
    """To `point` from the nearest point of a segment."""
    along = ((point - start) / (end - start)).real.clip(0, 1)
    return point - start - along * (end - start)


def _look(state: Meadow) -> Array:
    """Proximities [eyes, 3]."""
    # In an eye's own frame it sits at 0 and looks along the real axis.
    into_frames = (_EYES * jnp.exp(1j * state.heading)).conj()[:, None]
    start, end, items = ((p - state.position) * into_frames for p in (*_WALLS.T, state.items))

    crosses = (start.imag > 0) != (end.imag > 0)
    share = start.imag / jnp.where(crosses, start.imag - end.imag, 1)
    to_walls = jnp.where(crosses, start.real + share * (end.real - start.real), jnp.inf)
    half_chord = jnp.sqrt(jnp.maximum(_ITEM**2 - items.imag**2, 0))
    to_items = jnp.where(half_chord > 0, items.real - half_chord, jnp.inf)

    kinds = ((to_walls, True), (to_items, _IS_FOOD), (to_items, ~_IS_FOOD))
    distances = jnp.stack([jnp.where(own & (d >= 0), d, _SIGHT).min(1) for d, own in kinds], 1)
    is_nearest = distances.argmin(1, keepdims=True) == np.arange(3)
    return is_nearest * jnp.maximum(1 - distances / _SIGHT, 0)
