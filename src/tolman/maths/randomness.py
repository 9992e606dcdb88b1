"""Counter-based random numbers that fuse into the kernels that use them.

On a CPU each `jax.random` draw compiles to a loop of its own, which would dominate the start-up
of a small agent. A key here is a 64-bit counter, uint32 [2], and a draw hashes it.
"""

import math
from enum import IntEnum

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.experience import AnyArray


class Purpose(IntEnum):
    """Follows a seed, to tell its random streams apart. Uses that never meet may share one."""

    WEIGHTS = 0
    FROZEN_PLAY = 1
    EXPLORATION = 2
    TRAINING_EPISODES = 3
    EVALUATION = 4
    PERIODIC_EVALUATION = 5
    WORKERS = RECORDING = 6
    PROBING = WATCHING = 7
    CONFIRMATION = 8  # and the two that follow, for its stages
    FINAL_EVALUATION = 11
    PREDICTION = 12
    PAST_SELVES = HINDSIGHT = 13
    OPPONENT = 14
    PERSON = 15
    COLLECTING = 16
    SAMPLING_TRIAL = 17


def make_key(*entropy: int) -> np.ndarray:
    return np.random.SeedSequence(entropy).generate_state(2)


def advance(key: AnyArray) -> Array:
    """The key for the next step."""
    return jnp.asarray(key) + jnp.where(
        np.array([True, False]), True, key[0] == np.uint32(0xFFFFFFFF)
    )


def fold(key: AnyArray, purpose: int) -> Array:
    """An independent key for one of several draws in the same step."""
    return jnp.asarray(key) * np.uint32(0x2C1B3C6D) + jnp.asarray(make_key(purpose))


def _mix(word: Array) -> Array:
    """MurmurHash3's finaliser: a bijection in which every input bit affects every output bit."""
    word = (word ^ (word >> 16)) * np.uint32(0x85EBCA6B)
    word = (word ^ (word >> 13)) * np.uint32(0xC2B2AE35)
    return word ^ (word >> 16)


def bits(key: AnyArray, shape: tuple[int, ...]) -> Array:
    key = jnp.asarray(key)
    position = jax.lax.iota(np.uint32, math.prod(shape)).reshape(shape)
    return _mix(_mix(position + _mix(key[0])) + key[0] * np.uint32(0x9E3779B9) + key[1])


def uniform(key: AnyArray, shape: tuple[int, ...]) -> Array:
    """Strictly between 0 and 1."""
    return ((bits(key, shape) >> 9).astype(np.float32) + 0.5) / 2**23


def below(key: AnyArray, limit: AnyArray | int, shape: tuple[int, ...]) -> Array:
    """Integers from 0 to `limit` - 1."""
    return jax.lax.rem(bits(key, shape), jnp.asarray(limit, np.uint32)).astype(np.int32)


def normal(key: AnyArray, shape: tuple[int, ...]) -> Array:
    return math.sqrt(2) * jax.lax.erf_inv(2 * uniform(key, shape) - 1)
