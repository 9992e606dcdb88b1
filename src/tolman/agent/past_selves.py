"""Takes what an agent acts by out of its train state, and puts that into another."""

from tolman.agent.runtime import PastSelf, Runtime
from tolman.stored_names import by_name, from_names, part_of

_FOR_LEARNING = "target", "optimizer", "gradient"


def remember(runtime: Runtime, rating: float) -> None:
    """Adds the agent as it is to its pool, from which the oldest may go."""
    arrays = by_name(runtime.unpacked_state())
    kept = {
        name: array.copy()
        for name, array in arrays.items()
        if part_of(name)[1] not in _FOR_LEARNING
    }
    pool = (*runtime.past_selves, PastSelf(runtime.clock.steps, rating, kept))
    runtime.past_selves = pool[-runtime.settings.pool_size :]


def become(runtime: Runtime, past: PastSelf) -> None:
    state = runtime.unpacked_state()
    runtime.set_unpacked_state(from_names(state, by_name(state) | past.arrays))
