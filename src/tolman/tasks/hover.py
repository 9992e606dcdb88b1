"""Holding a quadcopter over a spot, in gusts."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from tolman.envs.compiled import CompiledEnv

_SECONDS, _GRAVITY, _DRAG = 0.02, 9.81, 0.2  # a step; m/s²; per second
_INERTIA = np.array(
    [1.0, 1.0, 1.8], np.float32
)  # about the roll, pitch and yaw axes; only the ratios matter
_FULL_DEMAND = math.radians(15)
_FARTHEST, _FASTEST, _STEEPEST = 0.5, 1.0, math.radians(30)
_WORST_COST = _FARTHEST**2 + _FASTEST**2
_STEPS = 6000

# The inner PID loops: gains for height, roll, pitch and yaw, as accelerations.
_PROPORTIONAL = np.array([16, 225, 225, 36], np.float32)
_INTEGRAL = np.array([8, 50, 50, 10], np.float32)
_DERIVATIVE = np.array([8, 24, 24, 12], np.float32)

# Gusts are accelerations along and about each axis, which fade over a second.
_GUSTS = np.array([0.3, 0.3, 0.15, 0.5, 0.5, 0.2], np.float32)
_GUST_KEPT = math.exp(-_SECONDS)


class Flight(NamedTuple):
    body: Array  # [12]: the observation
    integral: Array  # [4]
    gust: Array  # [6], in standard deviations
    age: Array


class Hover(CompiledEnv):
    """Observes position, velocity, angles (roll, pitch, yaw) and their body rates, in SI units.

    The action demands a pitch, which moves it along x, and a roll, which moves it along -y. Each
    step costs x² + y² + vx² + vy². Beyond 0.5 m, 1 m/s or 30° it has crashed, and pays the worst
    possible cost for each step that was left and for 100 more, so a crash never pays.
    """

    max_episode_steps = _STEPS

    def __init__(self) -> None:
        self.observation_space = spaces.Box(-np.inf, np.inf, (12,), np.float32)
        self.action_space = spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, key: Array) -> tuple[Flight, Array]:
        distance, bearing = jax.random.uniform(key, (2,))
        offset = (0.1 + 0.15 * distance) * jnp.exp(2j * math.pi * bearing)
        body = jnp.concatenate([jnp.stack([offset.real, offset.imag]), jnp.zeros(10)])
        return Flight(body, jnp.zeros(4), jnp.zeros(6), jnp.zeros((), np.int32)), body

    def step(self, state: Flight, action: Array, key: Array) -> tuple[Flight, Array, Array, Array]:
        position, velocity, angles, rates = state.body.reshape(4, 3)
        fresh = math.sqrt(1 - _GUST_KEPT**2) * jax.random.normal(key, (6,))
        gust = _GUST_KEPT * state.gust + fresh
        push, twist = jnp.split(gust * _GUSTS, 2)

        pitch, roll = _FULL_DEMAND * action.clip(-1, 1)
        error = jnp.stack([-position[2], roll - angles[0], pitch - angles[1], -angles[2]])
        integral = state.integral + _SECONDS * error
        speeds = jnp.concatenate([velocity[2:], rates])
        control = _PROPORTIONAL * error + _INTEGRAL * integral - _DERIVATIVE * speeds

        (sin_r, sin_p, sin_y), (cos_r, cos_p, cos_y) = jnp.sin(angles), jnp.cos(angles)
        forward, sideways = cos_r * sin_p, -sin_r
        up = jnp.stack(
            [forward * cos_y - sideways * sin_y, forward * sin_y + sideways * cos_y, cos_r * cos_p]
        )
        thrust = jnp.clip((_GRAVITY + control[0]) / up[2], 0, 2 * _GRAVITY)
        weight = np.array([0, 0, _GRAVITY], np.float32)
        velocity += _SECONDS * (thrust * up - weight - _DRAG * velocity + push)
        position += _SECONDS * velocity
        rates += _SECONDS * (control[1:] - jnp.cross(rates, _INERTIA * rates) / _INERTIA + twist)
        turning = (rates[1] * sin_r + rates[2] * cos_r) / cos_p
        angles += _SECONDS * jnp.stack(
            [rates[0] + turning * sin_p, rates[1] * cos_r - rates[2] * sin_r, turning]
        )

        crashed = (
            (jnp.linalg.norm(position) > _FARTHEST)
            | (jnp.linalg.norm(velocity) > _FASTEST)
            | (jnp.abs(angles).max() > _STEEPEST)
        )
        cost = jnp.square(position[:2]).sum() + jnp.square(velocity[:2]).sum()
        penalty = _WORST_COST * (jnp.maximum(_STEPS - state.age, 0) + 100)
        body = jnp.concatenate([position, velocity, angles, rates])
        reward = -jnp.where(crashed, penalty, cost)
        return Flight(body, integral, gust, state.age + 1), body, reward, crashed

    def render(self, state: Any) -> np.ndarray[Any, Any]:
        """From above, with the limit and the gust, and from the side."""
        x, y, z, *_ = state.body
        pitch, yaw = state.body[7:9]
        axis = np.linspace(-0.65, 0.65, 240)
        plane = axis + 1j * axis[::-1, None]
        above, side = np.full((2, *plane.shape, 3), 255, np.uint8)

        def bar(start: complex, end: complex, width: float) -> Any:
            along = (plane - start) / (end - start or 1e-9)
            return np.abs(plane - start - along.real.clip(0, 1) * (end - start)) < width

        for picture in (above, side):
            picture[np.abs(np.abs(plane) - _FARTHEST) < 0.004] = (200, 60, 60)
            picture[np.abs(plane) < 0.012] = (60, 160, 60)
        centre = x + 1j * y
        above[bar(centre, centre + 0.1 * complex(*state.gust[:2]), 0.005)] = (90, 150, 230)
        for arm in 0.08 * np.exp(1j * (yaw + math.pi / 4 * np.array([1, 3, 5, 7]))):
            above[bar(centre, centre + arm, 0.007) | (np.abs(plane - centre - arm) < 0.03)] = 40
        centre, arm = x + 1j * z, 0.08 * np.exp(-1j * pitch)
        side[bar(centre - arm, centre + arm, 0.009)] = 40
        for rotor in (centre + 0.3j * arm - arm, centre + 0.3j * arm + arm):
            side[bar(rotor - 0.4 * arm, rotor + 0.4 * arm, 0.005)] = 40
        return np.concatenate([above, side], axis=1)
