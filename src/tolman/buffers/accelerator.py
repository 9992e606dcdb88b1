"""The room that an accelerator has for a buffer."""

import jax

_SHARE_OF_ACCELERATOR = 0.75  # the rest is for the network and its activations


def accelerator_room() -> int | None:
    """The bytes that a buffer may take on the default device; None if that is the CPU."""
    statistics = jax.devices()[0].memory_stats()
    if not statistics or "bytes_limit" not in statistics:
        return None
    return int(_SHARE_OF_ACCELERATOR * (statistics["bytes_limit"] - statistics["bytes_in_use"]))
