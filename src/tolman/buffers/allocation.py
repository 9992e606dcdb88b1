"""Makes the kind of buffer that an algorithm declares, on a device that has room for it."""

from collections.abc import Callable

import jax

from tolman.buffers.accelerator import accelerator_room
from tolman.buffers.replay import ReplayBuffer
from tolman.buffers.ring import BufferState, RingBuffer
from tolman.buffers.rollouts import RolloutBuffer
from tolman.errors import SettingError
from tolman.experience import Row
from tolman.machine import free_memory
from tolman.settings.regimes import AgentSettings, OffPolicySettings, OnPolicySettings


def make_buffer(row: Row, streams: int, settings: AgentSettings, team_size: int) -> RingBuffer:
    if isinstance(settings, OffPolicySettings):
        return ReplayBuffer(row, streams, settings, team_size)
    assert isinstance(settings, OnPolicySettings)
    return RolloutBuffer(row, streams, settings, team_size)


def allocate(make: Callable[[], BufferState], is_on_host: bool) -> BufferState:
    if not is_on_host:
        return make()
    with jax.default_device(host := jax.devices("cpu")[-1]):
        state: BufferState = jax.device_put(make(), host)
    return state


def needs_host(buffer: RingBuffer, settings: AgentSettings) -> bool:
    """Whether it is compressed, or too large for the accelerator. Raises if it fits nowhere."""
    room = accelerator_room()
    if room is not None and buffer.nbytes <= room and not buffer.compresses:
        return False
    if buffer.nbytes > (free := free_memory()):
        size = getattr(settings, settings.size_setting)
        smaller = ", or shrink images with frame_size" * buffer.has_images
        raise SettingError(
            f"{settings.size_setting}={size:,} needs {buffer.nbytes / 1e9:,.1f} GB of memory, but "
            f"{free / 1e9:.1f} GB are free. Use at most "
            f"{int(0.8 * size * free / buffer.nbytes):,}{smaller}."
        )
    return room is not None or buffer.compresses


def check_room(buffer: RingBuffer, settings: AgentSettings) -> None:
    """Raises unless the buffer fits, and a batch from it."""
    needs_host(buffer, settings)
    if buffer.batch_bytes > (free := max(free_memory(), accelerator_room() or 0)):
        raise SettingError(
            f"batch_size={settings.batch_size:,} needs at least {buffer.batch_bytes / 1e9:,.1f} GB "
            f"of memory, but {free / 1e9:.1f} GB are free."
        )
