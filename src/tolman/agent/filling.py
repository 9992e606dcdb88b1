"""Puts logged episodes into a replay buffer, in bulk."""

from typing import Any

import jax
import numpy as np

from tolman.agent.runtime import Runtime
from tolman.buffers.ring import BufferState
from tolman.data.episodes import Episodes
from tolman.errors import SettingError
from tolman.experience import Row
from tolman.maths import randomness
from tolman.maths.donation import InPlaceJit
from tolman.maths.trees import merge_axes, take

_BLOCK_BYTES, _LONGEST_BLOCK = 2**22, 2**14


def with_data(
    runtime: Runtime, episodes: Episodes, streams: int, before: int = 0, room: int = 0
) -> Runtime:
    """The agent with a new buffer, whose last `streams` hold the `episodes`.

    So many streams come `before` those, and each has `room` for more rows than it is given.
    """
    settings: Any = runtime.settings
    if settings.buffer != "replay" or runtime.spec.team or runtime.spec.seats:
        raise SettingError("data needs a single off-policy agent, such as `iql`, `dqn` or `sac`.")
    if runtime.core.transform.remembers or settings.action_repeat > 1:
        raise SettingError(
            "data cannot go with action_repeat, a predictor, or an encoder of several frames."
        )
    places = episodes.dealt(streams)
    longest = max(map(len, places))
    size = (before + streams) * (longest + room + 2 * settings.sample_rows)
    runtime = runtime.with_settings(
        replay_size=max(settings.replay_size, size), replacement="oldest"
    )
    runtime.use_streams(before + streams)
    runtime.data_streams = streams * bool(before)
    runtime.has_met_mask |= bool((runtime.spec.layout.actions.all_legal > episodes.rows.mask).any())
    core, ring = runtime.core, runtime.core.buffer(before + streams)
    length = min(
        max(_BLOCK_BYTES // (streams * runtime.jitted.step_input.nbytes), 1),
        _LONGEST_BLOCK,
        longest,
    )
    actor = core.actor(length * streams, randomness.make_key(0), exploring=False)

    def store(
        buffer: BufferState, weights: Any, block: Row, counts: Any
    ) -> tuple[BufferState, Any]:
        row = core.stored(actor, core.transform(weights, actor.transform, merge_axes(block, 2))[1])
        row = jax.tree.map(lambda a: a.reshape(length, streams, *a.shape[1:]), row)
        return ring.extend(buffer, ring.packing.pack(row), counts, jax.numpy.int32(before))

    compiled = InPlaceJit(store, donate_argnums=0)
    for start in range(0, longest, length):
        own = [each[start : start + length] for each in places]
        block = take(episodes.rows, np.stack([np.resize(each, length) for each in own], 1))
        counts = np.array([*map(len, own)], np.int32)
        runtime.add_rows(compiled, runtime.buffer, runtime.encoder_weights, block, counts)
    return runtime
