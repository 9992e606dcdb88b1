"""Five units against five equal ones, each of which attacks its nearest foe."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from tolman.envs.compiled_team import CompiledTeam

_UNITS = 5
_HEALTH, _SHIELD, _RECHARGE = 4.0, 2.0, 0.02  # in hits; the last is for each step
_RANGE, _SPEED, _COOLDOWN = 3.0, 0.5, 2
_ARENA, _START, _SCATTER = 8.0, 3.5, 1.5  # from the centre to a wall, and to a side's start
_WIN_BONUS = 1.0

_ANGLES = np.arange(8) * np.pi / 4
_DIRECTIONS = np.array([np.cos(_ANGLES), np.sin(_ANGLES)], np.float32).T
_SIDE = np.array([1, -1], np.float32).repeat(_UNITS)
_OTHERS = np.array([[j for j in range(2 * _UNITS) if j != i] for i in range(_UNITS)], np.int32)


class Battle(NamedTuple):
    """The team's units, and then the enemy's."""

    position: Array  # [10, 2]
    health: Array
    shield: Array
    cooldown: Array
    target: Array  # int32 [10]: whom each has just hit, or -1


class Skirmish(CompiledTeam):
    """Actions 0 to 4 attack that enemy, walking up to it if need be; 5 to 12 move.

    An attack on a dead enemy goes to the nearest one.

    A unit sees its own health, shield, cooldown, range and side, and the bearing, the distance and
    those five of each other unit: first its allies, then the enemies; zeros for the dead. All are
    paid the damage dealt less the damage taken, as a share of one side's strength, and 1 for a win.
    """

    size, member_name, max_episode_steps = _UNITS, "unit", 100

    def __init__(self) -> None:
        self.observation_space = spaces.Box(
            -np.inf, np.inf, (5 + 7 * (2 * _UNITS - 1),), np.float32
        )
        self.action_space = spaces.Discrete(_UNITS + len(_DIRECTIONS))

    def reset(self, key: Array) -> tuple[Battle, Array]:
        scatter = jax.random.uniform(key, (2 * _UNITS, 2), minval=-_SCATTER, maxval=_SCATTER)
        position = scatter - _SIDE[:, None] * np.array([_START, 0], np.float32)
        each = jnp.ones(2 * _UNITS)
        state = Battle(position, _HEALTH * each, _SHIELD * each, 0 * each, -each.astype(np.int32))
        return state, _observe(state)

    def step(self, state: Battle, action: Array, key: Array) -> tuple[Battle, Array, Array, Array]:
        living, nearest = state.health > 0, _nearest_foes(state)
        target = jnp.concatenate([_UNITS + action.clip(0, _UNITS - 1), nearest[_UNITS:]])
        moves = jnp.concatenate([action >= _UNITS, jnp.zeros(_UNITS, bool)])
        target, attacks = (
            jnp.where(living[target], target, nearest),
            living & ~moves & living[nearest],
        )
        towards = state.position[target] - state.position
        distance = jnp.linalg.norm(towards, axis=1)
        fires = attacks & (distance <= _RANGE) & (state.cooldown == 0)

        heading = jnp.asarray(_DIRECTIONS)[jnp.tile(action - _UNITS, 2).clip(0)]
        chase = towards / jnp.maximum(distance, _RANGE)[:, None]
        stride = (living & moves)[:, None] * heading
        stride += (attacks & (distance > _RANGE))[:, None] * chase
        hits = (fires & (target == np.arange(2 * _UNITS, dtype=np.int32)[:, None])).sum(1)
        absorbed = jnp.minimum(hits, state.shield)
        wounds = jnp.minimum(hits - absorbed, state.health)
        health = state.health - wounds
        state = Battle(
            position=(state.position + _SPEED * stride).clip(-_ARENA, _ARENA),
            health=health,
            shield=jnp.minimum(state.shield - absorbed + _RECHARGE, _SHIELD) * (health > 0),
            cooldown=jnp.where(fires, _COOLDOWN, jnp.maximum(state.cooldown - 1, 0)),
            target=jnp.where(fires, target, -1),
        )
        balance = -(_SIDE * (absorbed + wounds)).sum() / (_UNITS * (_HEALTH + _SHIELD))
        reward = balance + _WIN_BONUS * self.info(state)["won"]
        return state, _observe(state), reward, ~_standing(state).all()

    def alive(self, state: Battle) -> Array:
        return state.health[:_UNITS] > 0

    def info(self, state: Battle) -> dict[str, Array]:
        ours, theirs = _standing(state)
        return {"won": ours & ~theirs, "lost": theirs & ~ours}

    def render(self, state: Any) -> np.ndarray[Any, Any]:
        """The team is blue. A unit's disc is its health, its ring its shield, a line its shot."""
        axis = np.linspace(-_ARENA, _ARENA, 400)
        plane = axis + 1j * axis[::-1, None]
        picture = np.full((*plane.shape, 3), 245, np.uint8)
        places = state.position @ [1, 1j]
        colours = np.where(_SIDE[:, None] > 0, [50, 110, 220], [220, 70, 50])
        for unit in np.flatnonzero(state.target >= 0):
            shot = places[state.target[unit]] - places[unit]
            along = ((plane - places[unit]) / (shot or 1e-9)).real.clip(0, 1)
            picture[np.abs(plane - places[unit] - along * shot) < 0.025] = colours[unit] // 2 + 110
        for unit in np.flatnonzero(state.health > 0):
            radius = np.abs(plane - places[unit])
            picture[(radius > 0.3) & (radius < 0.3 + 0.08 * state.shield[unit] / _SHIELD)] = 120
            picture[radius < 0.08 + 0.2 * state.health[unit] / _HEALTH] = colours[unit]
        return picture


def _standing(state: Battle) -> Array:
    """bool [2]: each side has a unit left."""
    return (state.health > 0).reshape(2, _UNITS).any(1)


def _nearest_foes(state: Battle) -> Array:
    squares = jnp.square(state.position[:, None] - state.position).sum(2)
    return jnp.where((_SIDE[:, None] != _SIDE) & (state.health > 0), squares, jnp.inf).argmin(1)


def _observe(state: Battle) -> Array:
    traits = [state.health / _HEALTH, state.shield / _SHIELD, state.cooldown / _COOLDOWN]
    units = jnp.column_stack([*traits, np.full(2 * _UNITS, _RANGE / _ARENA, np.float32), _SIDE])
    x, y = jnp.moveaxis(state.position[_OTHERS] - state.position[:_UNITS, None], 2, 0)
    where = jnp.stack([jnp.arctan2(y, x) / np.pi, jnp.hypot(x, y) / _ARENA], axis=2)
    others = jnp.concatenate([where, units[_OTHERS]], axis=2) * (state.health[_OTHERS, None] > 0)
    return jnp.concatenate([units[:_UNITS], others.reshape(_UNITS, -1)], axis=1)
