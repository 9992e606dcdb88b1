"""An agent's greedy policy as one pure function of a raw observation and a flat state."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.agent.runtime import Runtime
from tolman.errors import ExportError
from tolman.maths import randomness
from tolman.maths.trees import take
from tolman.spaces.layout import MASK_KEY

STATE = "state"


class Port(NamedTuple):
    """An input or an output, without its batch axis."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class Policy:
    def __init__(self, runtime: Runtime, mask: bool) -> None:
        self._core, self._state = runtime.core, runtime.get_state()
        self._encoder_weights, layout = runtime.encoder_weights, runtime.core.layout
        branches = layout.actions.spec.branches
        if layout.is_team:
            raise ExportError("A team cannot be exported, since its members are no fixed batch.")
        if mask and not branches:
            raise ExportError("Continuous actions take no mask.")
        self._actor = self._core.actor(1, randomness.make_key(0), exploring=False)
        self._blank_state = self._remembered(self._actor, layout.actions.blank(1))
        size = sum(leaf.size for leaf in jax.tree.leaves(self._blank_state))

        self.inputs = _distinct(
            Port(_name(f.name), f.shape, np.dtype(s.dtype)) for f, s in layout.leaves
        )
        self.outputs = _distinct(
            Port(_name(name), part.space.shape or (), np.dtype(part.space.dtype))
            for name, part in layout.actions.parts.items()
        )
        self._leaf_count, float32 = len(self.inputs), np.dtype(np.float32)
        self.has_mask = bool(branches) and (mask or layout.has_mask)
        if self.has_mask:
            given: Any = layout.space[MASK_KEY].dtype if layout.has_mask else None  # type: ignore[index]
            self.inputs.append(Port(MASK_KEY, (layout.actions.mask_size,), np.dtype(given or bool)))
        row = self._core.blank_row(layout.empty(1))
        own = runtime.jitted.greedy.eval_shape(
            runtime.state, runtime.encoder_weights, self._actor, row
        )
        if own.scores is not None:
            self.outputs.append(Port("scores", (sum(branches),), float32))
        self.has_state = size > 0
        if self.has_state:
            self.inputs.append(Port(STATE, (1 + size,), float32))
            self.outputs.append(Port(f"next_{STATE}", (1 + size,), float32))

    def __call__(self, *inputs: Array) -> list[Array]:
        """A state's first entry is 0 where an episode starts, so that zeros are a fresh state."""
        core, layout = self._core, self._core.layout
        mask = inputs[self._leaf_count] if self.has_mask else None
        percept = layout.join(list(inputs[: self._leaf_count]), mask)
        actor, row = self._actor, core.blank_row(take(percept, None))
        if self.has_state:
            past, carry, transform, previous = _unflatten(inputs[-1][1:], self._blank_state)
            actor = actor._replace(past=past, carry=carry, transform=transform)
            row = row._replace(first=inputs[-1][:1] == 0)
            row = row if previous is None else row._replace(action=previous)
        transform, row = core.transform(self._encoder_weights, actor.transform, row)
        actor, own = core.policy(self._state, actor._replace(transform=transform), row)
        outputs = [
            part[0] for part in layout.actions.leaves(layout.actions.to_env(own.action, jnp))
        ]
        if own.scores is not None:
            outputs.append(own.scores[0][layout.actions.all_legal])
        if self.has_state:
            leaves = jax.tree.leaves(self._remembered(actor, own.action))
            flat = [leaf.ravel().astype(np.float32) for leaf in leaves]
            outputs.append(jnp.concatenate([jnp.ones(1), *flat]))
        return [jnp.asarray(each) for each in outputs]

    def _remembered(self, actor: Any, action: Any) -> tuple[Any, ...]:
        settings = self._core.settings
        sees_action = settings.recurrent or settings.past_actions != "none"
        return actor.past, actor.carry, actor.transform, action if sees_action else None


def _name(field: str) -> str:
    """`observation['arm'][0]` becomes `observation.arm.0`."""
    return re.sub(r"""\[['"]?(.*?)['"]?\]""", r".\1", field)


def _distinct(given: Iterable[Port]) -> list[Port]:
    ports = list(given)
    if len({port.name for port in ports}) == len(ports):
        return ports
    return [port._replace(name=f"{port.name}.{index}") for index, port in enumerate(ports)]


def _unflatten(flat: Array, like: Any) -> Any:
    leaves, nesting = jax.tree.flatten(like)
    parts = jnp.split(flat, np.cumsum([leaf.size for leaf in leaves])[:-1])
    pairs = zip(parts, leaves, strict=True)
    return jax.tree.unflatten(nesting, [a.reshape(b.shape).astype(b.dtype) for a, b in pairs])
