"""Random shifts of the images that are learnt from (Kostrikov et al., 2021)."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.experience import AnyArray, Observation
from tolman.maths import randomness


def shift_images(obs: Observation, share: float, key: AnyArray) -> Observation:
    """Moves each stack [N, history, H, W, C] by up to that `share` of its sides, in whole pixels.

    An observation's frames and images move together. The pixels at the edge fill the gap.
    """

    def shifted(stack: AnyArray, draw: Array) -> Array:
        most = [int(share * side) for side in stack.shape[1:3]]
        wide = jnp.pad(stack, [(0, 0), *((each, each) for each in most), (0, 0)], "edge")
        down, across = (draw * (2 * np.array(most, np.float32) + 1)).astype(np.int32)
        return jax.lax.dynamic_slice(wide, (0, down, across, 0), stack.shape)

    draws = randomness.uniform(key, (len(obs.vector), 2))
    return obs._replace(images=tuple(jax.vmap(shifted)(each, draws) for each in obs.images))
