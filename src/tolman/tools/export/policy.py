"""An agent's greedy policy as one pure function of a raw observation and a flat state."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tolman.agent.runtime import Runtime
from tolman.errors import ExportError
from tolman.experience import Action, Percept
from tolman.maths import randomness
from tolman.maths.trees import take
from tolman.spaces.layout import Layout
from tolman.spaces.leaves import MASK_KEY
from tolman.spaces.padding import Padding

STATE, ALIVE = "state", "alive"
_FLOAT = np.dtype(np.float32)


class Port(NamedTuple):
    """An input or an output, without its batch axis."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class Part:
    """The inputs and outputs of a single agent, or of one member of a team."""

    def __init__(
        self, name: str, layout: Layout, padding: Padding | None, mask: bool, has_scores: bool
    ) -> None:
        """`layout` is its own, and `name` goes before those of its ports."""
        self.layout, self.padding, actions = layout, padding, layout.actions
        self.inputs = _distinct(
            Port(name + _name(f.name), f.shape, np.dtype(s.dtype)) for f, s in layout.leaves
        )
        self.outputs = _distinct(
            Port(name + _name(key), part.space.shape or (), np.dtype(part.space.dtype))
            for key, part in actions.parts.items()
        )
        self.has_mask = bool(actions.spec.branches) and (mask or layout.has_mask)
        if self.has_mask:
            given: Any = layout.space[MASK_KEY].dtype if layout.has_mask else None  # type: ignore[index]
            self.inputs.append(Port(name + MASK_KEY, (actions.mask_size,), np.dtype(given or bool)))
        self.has_scores = has_scores and bool(actions.spec.branches)
        if self.has_scores:
            self.outputs.append(Port(f"{name}scores", (sum(actions.spec.branches),), _FLOAT))

    def percept(self, inputs: Iterator[Array]) -> Percept:
        """Takes its own from the `inputs`."""
        values = list(islice(inputs, len(self.layout.leaves)))
        return (self.padding or self.layout).join(values, next(inputs) if self.has_mask else None)

    def own(self, action: Action, scores: Any) -> tuple[Action, Any]:
        """Its part of the network's actions [B, ...], and of its scores [B, branches, actions]."""
        if self.padding is None:
            return action, scores
        return self.padding.own_part(action), self.has_scores and self.padding.own_scores(scores)

    def results(self, action: Action, scores: Any) -> list[Any]:
        """For a batch of one."""
        actions, (action, scores) = self.layout.actions, self.own(action, scores)
        chosen = [part[0] for part in actions.leaves(actions.to_env(action, jnp))]
        return [*chosen, scores[0][actions.all_legal]] if self.has_scores else chosen


class GreedyFunction:
    def __init__(self, runtime: Runtime, mask: bool) -> None:
        self._core, self._state = runtime.core, runtime.get_state()
        self._encoder_weights, layout = runtime.encoder_weights, runtime.core.layout
        if mask and not layout.actions.spec.branches:
            raise ExportError("Continuous actions take no mask.")
        members = layout.team_size
        self._actor = self._core.actor(members, randomness.make_key(0), exploring=False)
        self._blank_state = self._remembered(self._actor, layout.actions.blank(members))
        size = sum(leaf.size for leaf in jax.tree.leaves(self._blank_state))
        row = self._core.blank_row(layout.empty(members))
        own = runtime.jitted.greedy.eval_shape(
            runtime.state, runtime.encoder_weights, self._actor, row
        )
        each: Iterable[tuple[str, Layout, Padding | None]] = [("", layout, None)]
        if layout.is_team:
            team = runtime.spec.team_layout
            each = zip(
                (f"{name}." for name in team.names), team.layouts, team.paddings, strict=True
            )
        self.parts = [Part(*part, mask, own.scores is not None) for part in each]
        self.inputs = _distinct(port for part in self.parts for port in part.inputs)
        self.outputs = _distinct(port for part in self.parts for port in part.outputs)
        self.has_state = size > 0
        is_heard = getattr(
            runtime.settings, "communication_rounds", "algorithm" in runtime.spec.own_code
        )
        self.has_alive = layout.is_team and bool(self.has_state or is_heard)
        if self.has_alive:
            self.inputs.append(Port(ALIVE, (members,), np.dtype(bool)))
        if self.has_state:
            self.inputs.append(Port(STATE, (members + size,), _FLOAT))
            self.outputs.append(Port(f"next_{STATE}", (members + size,), _FLOAT))

    def __call__(self, *inputs: Array) -> list[Array]:
        """A state begins with a 0 for each whose episode starts, so that zeros are a fresh one."""
        core, rest, members = self._core, iter(inputs), len(self.parts)
        percept = jax.tree.map(
            lambda *each: jnp.stack(each), *(p.percept(rest) for p in self.parts)
        )
        alive = next(rest) if self.has_alive else np.ones(members, bool)
        row = core.blank_row(percept._replace(alive=alive if core.layout.is_team else None))
        actor = self._actor
        if self.has_state:
            past, carry, transform, previous = _unflatten(inputs[-1][members:], self._blank_state)
            actor = actor._replace(past=past, carry=carry, transform=transform)
            row = row._replace(first=inputs[-1][:members] == 0)
            row = row if previous is None else row._replace(action=previous)
        transform, row = core.transform(self._encoder_weights, actor.transform, row)
        actor, own = core.policy(self._state, actor._replace(transform=transform), row)
        outputs = [
            result
            for member, part in enumerate(self.parts)
            for result in part.results(*take((own.action, own.scores), slice(member, member + 1)))
        ]
        if self.has_state:
            leaves = jax.tree.leaves([alive, self._remembered(actor, own.action)])
            outputs.append(jnp.concatenate([leaf.ravel().astype(np.float32) for leaf in leaves]))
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
