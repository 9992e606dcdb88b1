"""The traffic junction of Sukhbaatar, Szlam and Fergus (2016)."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from tolman.envs.compiled_team import CompiledTeam
from tolman.spaces.sizes import LARGEST_TASK

_AGE_COST, _COLLISION_COST = 0.01, 10.0
_COLOURS = np.array(
    [(240, 200, 60), (70, 150, 240), (90, 200, 120), (200, 130, 230)], np.uint8
)  # by entry
Cell = tuple[int, int]


class Level(NamedTuple):
    side: int
    cars: int
    steps: int
    arrival: float
    vision: int  # cells seen in each direction
    routes: list[list[list[Cell]]]  # for each entry


def _one_way_routes(side: int) -> list[list[list[Cell]]]:
    middle = side // 2
    east, south = [(middle, i) for i in range(side)], [(i, middle) for i in range(side)]
    return [[a, a[:middle] + b[middle:]] for a, b in ((east, south), (south, east))]


def _two_way_routes(side: int) -> list[list[list[Cell]]]:
    """Keeping right: straight on, to the right and to the left, from each of four entries."""
    far = side // 2
    near, east = far - 1, [(far, column) for column in range(side)]
    right = east[:near] + [(row, near) for row in range(far, side)]
    left = east[:far] + [(row, far) for row in range(far, -1, -1)]
    entries = [[east, right, left]]
    for _ in range(3):
        entries.append([[(column, side - 1 - row) for row, column in r] for r in entries[-1]])
    return entries


_LEVELS = {
    "easy": Level(7, 5, 20, 0.3, 0, _one_way_routes(7)),
    "medium": Level(14, 10, 40, 0.2, 1, _two_way_routes(14)),
}


class Traffic(NamedTuple):
    driving: Array  # bool [cars]
    route: Array  # int32 [cars]
    progress: Array  # int32 [cars]
    age: Array  # int32 [cars]
    collided: Array  # bool []: at any time in this episode
    through: Array  # int32 []: the cars that have finished their routes


class TrafficJunction(CompiledTeam):
    """Cars on fixed routes brake (0) or drive one cell on (1).

    A car sees its `route`, its `progress` along it and, on `medium`, how many other cars are on
    each `nearby` cell. Each step costs it 0.01 × its age, and 10 if it shares its cell.
    """

    member_name = "car"

    def __init__(self, level: str = "easy", size: int | None = None) -> None:
        if level not in _LEVELS:
            raise ValueError(f"level must be one of {', '.join(_LEVELS)}")
        self._level = chosen = _LEVELS[level]
        self.size, self.max_episode_steps = chosen.cars if size is None else size, chosen.steps
        if not 1 <= self.size <= LARGEST_TASK:
            raise ValueError(f"size must be at least 1, and at most {LARGEST_TASK:,}")
        routes = [route for entry in chosen.routes for route in entry]
        self._lengths = np.array([len(route) for route in routes], np.int32)
        longest, shortest = int(self._lengths.max()), int(self._lengths.min())
        self._cells = np.array(
            [route + route[-1:] * (longest - len(route)) for route in routes], np.int32
        )
        self.max_members = self.size * math.ceil(chosen.steps / (shortest + 1))
        parts: dict[str, spaces.Space[Any]] = {
            "route": spaces.Discrete(len(routes)),
            "progress": spaces.Discrete(longest),
        }
        if chosen.vision:
            parts["nearby"] = spaces.Box(0, np.inf, (2 * chosen.vision + 1,) * 2, np.float32)
        self.observation_space, self.action_space = spaces.Dict(parts), spaces.Discrete(2)

    def reset(self, key: Array) -> tuple[Traffic, dict[str, Array]]:
        nobody, zeros = jnp.zeros(self.size, bool), jnp.zeros(self.size, np.int32)
        state = self._arrive(
            Traffic(nobody, zeros, zeros, zeros, nobody[0], zeros[0]), ~nobody, key
        )
        return state, self._observe(state)

    def step(self, state: Traffic, action: Array, key: Array) -> tuple[Any, ...]:
        progress, age = state.progress + action, state.age + 1
        finished = state.driving & (progress == jnp.asarray(self._lengths)[state.route])
        driving = state.driving & ~finished
        moved = state._replace(driving=driving, progress=progress * driving, age=age)
        crashed = driving & (self._cars_at(moved, self._places(moved)) > 1)
        moved = moved._replace(
            collided=state.collided | crashed.any(), through=state.through + finished.sum()
        )
        moved = self._arrive(moved, ~state.driving, key)
        reward = -_AGE_COST * age - _COLLISION_COST * crashed
        return moved, self._observe(moved), reward, jnp.array(False)

    def alive(self, state: Traffic) -> Array:
        return state.driving

    def info(self, state: Traffic) -> dict[str, Array]:
        return {"collided": state.collided, "through": state.through}

    def render(self, state: Any) -> np.ndarray[Any, Any]:
        """Cars are coloured by their entry, and red where they share a cell."""
        side = self._level.side
        ground = np.full((side, side, 3), 235, np.uint8)
        ground[tuple(self._cells.reshape(-1, 2).T)] = 90
        scale = 336 // side
        picture, margin = ground.repeat(scale, 0).repeat(scale, 1), scale // 6
        routes = state.route[state.driving]
        places = self._cells[routes, state.progress[state.driving]]
        for route, place in zip(routes, places, strict=True):
            is_shared = (places == place).all(1).sum() > 1
            body = tuple(slice(i * scale + margin, (i + 1) * scale - margin) for i in place)
            entry = route // len(self._level.routes[0])
            picture[body] = (230, 40, 40) if is_shared else _COLOURS[entry]
        return picture

    def _places(self, state: Traffic) -> Array:
        return jnp.asarray(self._cells)[state.route, state.progress]

    def _cars_at(self, state: Traffic, cells: Any) -> Any:
        """The number of cars on each of `cells` [..., 2]."""
        return ((cells[..., None, :] == self._places(state)).all(-1) & state.driving).sum(-1)

    def _arrive(self, state: Traffic, free: Array, key: Array) -> Traffic:
        """At each clear entry a car may come, while `free` agent slots [cars] last."""
        entries, choices = len(self._level.routes), len(self._level.routes[0])
        chance, choice, order = jax.random.uniform(key, (3, entries))
        is_clear = self._cars_at(state, self._cells[::choices, 0]) == 0
        comes = (chance < self._level.arrival) & is_clear
        rank = (comes & (order < order[:, None])).sum(1)  # at random, so that no entry is favoured
        takes = free[:, None] & comes & (free.cumsum()[:, None] - 1 == rank)  # [cars, entries]
        route = choices * np.arange(entries, dtype=np.int32) + (choices * choice).astype(np.int32)
        is_new = takes.any(1)
        return state._replace(
            driving=state.driving | is_new,
            route=jnp.where(is_new, (takes * route).sum(1), state.route),
            age=state.age * ~is_new,
        )

    def _observe(self, state: Traffic) -> dict[str, Array]:
        seen = {"route": state.route, "progress": state.progress}
        if reach := self._level.vision:
            offsets = np.moveaxis(np.indices((2 * reach + 1,) * 2, np.int32), 0, -1) - reach
            counts = self._cars_at(state, self._places(state)[:, None, None] + offsets)
            itself = ~offsets.any(-1) & state.driving[:, None, None]
            seen["nearby"] = (counts - itself).astype(np.float32)
        return seen
